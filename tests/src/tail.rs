//! Follows a file of JSON Lines that grows too fast to be read whole at every look.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::Path,
};

use serde_json::Value;

pub struct Tail {
    file: BufReader<File>,
    line: Vec<u8>,
}

impl Tail {
    /// Starts at the file's present end.
    pub(crate) fn of(path: &Path) -> Self {
        let mut file = File::open(path).unwrap();
        file.seek(SeekFrom::End(0)).unwrap();
        Self { file: BufReader::new(file), line: Vec::new() }
    }

    /// The next record whose line contains `text`, if one has been written yet.
    pub fn next_with(&mut self, text: &str) -> Option<Value> {
        loop {
            self.file.read_until(b'\n', &mut self.line).unwrap();
            self.line.pop_if(|last| *last == b'\n')?;
            let line = std::mem::take(&mut self.line);
            if String::from_utf8_lossy(&line).contains(text) {
                return Some(serde_json::from_slice(&line).unwrap());
            }
        }
    }
}
