//! Events or alerts as JSON Lines.

use std::{
    fs::File,
    io::{self, Write},
};

use sandwatch_core::model::{Output, SandboxInfo};
use serde::Serialize;

use super::Sink;

const BUFFER_BYTES: usize = 64 << 10;

pub enum JsonLines {
    Events(Lines),
    Alerts(Lines),
}

impl Sink for JsonLines {
    fn write(&mut self, _: &SandboxInfo, output: &Output) -> io::Result<()> {
        match (self, output) {
            (Self::Events(lines), Output::Event(event)) => lines.push(event),
            // Flushed at once, so that another sink which writes to the same file can't split the line.
            (Self::Alerts(lines), Output::Alert(alert)) => {
                lines.push(alert).and_then(|()| lines.flush())
            }
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let (Self::Events(lines) | Self::Alerts(lines)) = self;
        lines.flush()
    }
}

/// A buffer that, unlike `BufWriter`, is only ever written out at the end of a line.
pub struct Lines {
    file: File,
    buffer: Vec<u8>,
}

impl Lines {
    pub fn new(file: File) -> Self {
        Self { file, buffer: Vec::new() }
    }

    pub fn push(&mut self, value: &impl Serialize) -> io::Result<()> {
        let start = self.buffer.len();
        serde_json::to_writer(&mut self.buffer, value)
            .inspect_err(|_| self.buffer.truncate(start))?;
        self.buffer.push(b'\n');
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let written = self.file.write_all(&self.buffer);
        // Even after a failure: a full disk must not fill memory too.
        self.buffer.clear();
        written
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        // A caller that cares about errors has flushed already.
        let _ = self.flush();
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::NamedTempFile;

    use super::*;
    use crate::samples::{alert, exec};

    #[test]
    fn a_reader_sees_only_whole_lines_of_the_right_kind() {
        let file = NamedTempFile::new().unwrap();
        let mut sink = JsonLines::Events(Lines::new(file.reopen().unwrap()));
        let event = exec("c1", "/bin/a\nb");
        for _ in 0..1000 {
            sink.write(&SandboxInfo::default(), &event).unwrap();
            sink.write(&SandboxInfo::default(), &alert("a", "warning", 1)).unwrap();
        }
        assert!(fs::read_to_string(&file).unwrap().ends_with("}\n"));
        sink.flush().unwrap();
        let text = fs::read_to_string(&file).unwrap();
        let events: Vec<_> =
            text.lines().map(|it| Output::Event(serde_json::from_str(it).unwrap())).collect();
        assert_eq!(events, vec![event; 1000]);
    }

    #[test]
    fn a_full_disk_is_an_error() {
        let mut sink =
            JsonLines::Alerts(Lines::new(File::options().write(true).open("/dev/full").unwrap()));
        let error = sink.write(&SandboxInfo::default(), &alert("a", "warning", 1)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }
}
