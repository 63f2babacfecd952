//! The only way from the store to standard output, so that no text of a sandbox's can steer a terminal.

use std::io::{self, BufWriter, StdoutLock, Write};

use serde::Serialize;

use crate::model::text::{is_hidden, printable};

pub struct Printer(BufWriter<StdoutLock<'static>>);

impl Printer {
    pub fn new() -> Self {
        Self(BufWriter::new(io::stdout().lock()))
    }

    pub fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.0, "{}", printable(text.trim_end_matches(' '), usize::MAX))
    }

    /// JSON itself escapes only the first 32 characters. A parser gets the others back as they were.
    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_string(value)?;
        let mut done = 0;
        for (at, hidden) in text.match_indices(is_hidden) {
            self.0.write_all(&text.as_bytes()[done..at])?;
            hidden.encode_utf16().try_for_each(|unit| write!(self.0, "\\u{unit:04x}"))?;
            done = at + hidden.len();
        }
        writeln!(self.0, "{}", &text[done..])
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
