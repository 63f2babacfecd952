//! The lines of a file that grows, and that may be truncated at any time.

use sandwatch_core::model::Time;
use sandwatch_core::model::file_view::FileStatus;
use sandwatch_harness::{Problem, json::trimmed};
use sandwatch_linux::files::Reader;
use serde::{Deserialize, Serialize};
use std::{
    io,
    time::{Duration, SystemTime},
};

/// A longer line is reported and skipped.
pub const MAX_LINE: usize = 16 << 20;
const CHUNK: usize = 64 << 10;
/// How many bytes are kept from each end of what was read, to notice that the file was rewritten.
const SAMPLE: usize = 512;
/// What a line costs of a budget besides its bytes, so that a flood of tiny lines is bounded too.
const LINE_COST: usize = 256;
/// Longer than the coarsest step of a file's times, within which it could change unnoticed.
const SETTLES: Duration = Duration::from_secs(2);

pub enum Line<'a> {
    /// The file's first line, which was there before following began.
    Header(&'a [u8]),
    /// A line's number, its bytes or why it is skipped, and the offset that it has reached. That is `u64::MAX` if the
    /// file was rewritten.
    New(u64, Result<&'a [u8], Problem>, u64),
}

/// What takes the lines.
pub type Each<'a> = &'a mut dyn FnMut(Line);

#[derive(Default, Serialize, Deserialize)]
pub struct Tail {
    /// The bytes before this are old, and are read only to count their lines.
    pub start: u64,
    offset: u64,
    /// Newlines before `offset`.
    lines: u64,
    #[serde(skip)]
    partial: Vec<u8>,
    too_long: bool,
    was_rewritten: bool,
    /// The lines between these offsets have been given already, before following began again at an earlier one.
    #[serde(default)]
    given: (u64, u64),
    /// How much of the file is known, and a hash of both ends of that.
    sample: Option<(u64, u32)>,
    /// The time of its last change, if it has been read since that settled.
    #[serde(skip)]
    settled: Option<Time>,
}

impl Tail {
    pub fn from(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    /// Follows from an earlier `start`. What has been given is not given again, unless the file has been rewritten.
    pub fn rewind(&mut self, start: u64, file: Option<&Reader>) {
        let is_intact = self.sample.zip(file).is_some_and(|((end, hash), file)| {
            Self::take_sample(file, end).is_ok_and(|now| now == Some(hash))
        });
        let given = if is_intact { (self.start, self.saved().offset) } else { (0, 0) };
        *self = Self { given, ..Self::from(start) };
    }

    /// Remembers how the known part of the file looks.
    pub fn mark(&mut self, file: &Reader) {
        let end = self.offset.max(self.start);
        // An earlier sample is still true of what it covers.
        if let Ok(hash) = Self::take_sample(file, end) {
            self.sample = hash.map(|hash| (end, hash));
        }
    }

    /// The same position without the half line, which is then read again.
    pub fn saved(&self) -> Self {
        Self { offset: self.offset - self.partial.len() as u64, partial: Vec::new(), ..*self }
    }

    /// None if the file is shorter than `end`.
    fn take_sample(file: &Reader, end: u64) -> io::Result<Option<u32>> {
        let half = usize::try_from(end).map_or(SAMPLE, |end| end.min(SAMPLE));
        let sample = [file.read_at(0, half)?, file.read_at(end - half as u64, half)?].concat();
        let hash = blake3::hash(&sample).as_bytes().first_chunk().copied().map(u32::from_le_bytes);
        Ok(hash.filter(|_| sample.len() == 2 * half))
    }

    /// Gives new lines until the file or `budget` runs out. Returns what it spent.
    pub fn read(&mut self, file: &Reader, budget: usize, each: Each) -> io::Result<usize> {
        let FileStatus { size, modified, .. } = file.stat()?;
        if size == self.offset && self.settled == Some(modified) {
            return Ok(0);
        }
        let age = (SystemTime::UNIX_EPOCH + modified.since(Time(0))).elapsed();
        let rewritten = match self.sample {
            Some((end, hash)) => Self::take_sample(file, end)? != Some(hash),
            None => false,
        };
        self.settled = age.is_ok_and(|age| age > SETTLES).then_some(modified);
        if size < self.offset.max(self.start) || rewritten {
            *self = Self { was_rewritten: true, ..Self::default() };
        }
        if size == self.offset {
            return Ok(0);
        }
        let mut spent = 0;
        while spent < budget && self.offset < size {
            let old = self.offset < self.start;
            let left = if old { self.start } else { size } - self.offset;
            let wanted = usize::try_from(left).map_or(CHUNK, |left| left.min(CHUNK));
            let chunk = file.read_at(self.offset, wanted)?;
            if chunk.is_empty() {
                break;
            }
            self.offset += chunk.len() as u64;
            // Sampled before the lines are handled, which leaves a truncation little time to slip by.
            self.mark(file);
            spent += if old { self.skip(&chunk, each) } else { self.split(&chunk, each) };
        }
        Ok(spent)
    }

    /// Gives a last line that has no newline.
    pub fn flush(&mut self, each: Each) {
        if self.offset > self.start && !self.partial.is_empty() {
            self.end_line(self.offset, each);
        }
    }

    fn line<'a>(&self, bytes: Result<&'a [u8], Problem>, end: u64) -> Line<'a> {
        Line::New(self.lines + 1, bytes, if self.was_rewritten { u64::MAX } else { end })
    }

    fn skip(&mut self, bytes: &[u8], each: Each) -> usize {
        if self.lines == 0 {
            let end = memchr::memchr(b'\n', bytes);
            self.extend(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() || self.offset == self.start {
                each(Line::Header(trimmed(&std::mem::take(&mut self.partial))));
                self.too_long = false;
            }
        }
        self.lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
        // Counting is far cheaper than parsing.
        bytes.len().div_ceil(8)
    }

    fn split(&mut self, bytes: &[u8], each: Each) -> usize {
        let mut cost = bytes.len();
        let mut from = 0;
        for end in memchr::memchr_iter(b'\n', bytes).map(Some).chain([None]) {
            let piece = &bytes[from..end.unwrap_or(bytes.len())];
            from = end.map_or(bytes.len(), |end| end + 1);
            let reached = self.offset - (bytes.len() - from) as u64;
            if self.extend(piece) {
                each(self.line(Err("longer than 16 MiB"), reached));
            }
            if end.is_some() {
                if self.given.0 + (self.partial.len() as u64) < reached && reached <= self.given.1 {
                    self.partial.clear();
                }
                self.end_line(reached, each);
                cost += LINE_COST;
            }
        }
        cost
    }

    /// Returns whether these bytes are the ones that make the line too long.
    fn extend(&mut self, mut bytes: &[u8]) -> bool {
        if self.too_long {
            return false;
        }
        if self.partial.is_empty() {
            // A writer that does not append leaves a hole of zeros after a truncation.
            bytes = &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..];
        }
        self.too_long = self.partial.len() + bytes.len() > MAX_LINE;
        if self.too_long {
            self.partial = Vec::new();
        } else {
            self.partial.extend_from_slice(bytes);
        }
        self.too_long
    }

    fn end_line(&mut self, end: u64, each: Each) {
        let line = std::mem::take(&mut self.partial);
        let line = trimmed(&line);
        if !line.is_empty() {
            each(self.line(Ok(line), end));
        }
        self.lines += 1;
        self.too_long = false;
    }

    /// The memory that half a line takes.
    pub fn held(&self) -> usize {
        self.partial.len()
    }

    /// Gives up on the half line, and returns its number.
    pub fn drop_line(&mut self) -> u64 {
        self.partial = Vec::new();
        self.too_long = true;
        self.lines + 1
    }

    pub fn has_unread(&self, file: &Reader) -> bool {
        file.stat().is_ok_and(|found| found.size > self.offset)
    }
}
