//! What a command prints, and how it exits.

use std::{
    fmt,
    io::{self, BufWriter, StdoutLock, Write},
};

use sandwatch_core::model::text::{is_hidden, printable};
use serde::Serialize;

/// The exit status of `run` when sandwatch itself failed, as with `env` and `timeout`.
pub const RUN_FAILED: u8 = 125;

/// Unlike `eprintln!`, this survives a closed pipe and a terminal that has hung up.
pub fn complain(message: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("sandwatch: {message}\n").as_bytes());
}

/// Standard output, with a sandbox's text escaped so that it can't steer a terminal.
pub struct Printer(BufWriter<StdoutLock<'static>>);

impl Default for Printer {
    fn default() -> Self {
        Self(BufWriter::new(io::stdout().lock()))
    }
}

impl Printer {
    /// Has `work` print, and flushes. A reader that has gone is no error.
    pub fn with(work: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut printer = Self::default();
        let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        match work(&mut printer).and_then(|()| Ok(printer.flush()?)) {
            Err(error) if error.downcast_ref().is_some_and(is_closed) => Ok(()),
            other => other,
        }
    }

    pub fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.0, "{}", printable(text.trim_end_matches(' '), usize::MAX))
    }

    /// Prints a line of JSON. Hidden characters that JSON leaves raw are escaped too, which a parser undoes.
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
