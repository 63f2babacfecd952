//! The lines of a file that grows, and that may be truncated at any time.

use sandwatch_harness::json::trimmed;
use serde::{Deserialize, Serialize};
use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    time::{Duration, SystemTime},
};

/// A longer line is reported and skipped.
pub const MAX_LINE: usize = 16 << 20;
const CHUNK: usize = 64 << 10;
/// How many bytes are kept from each end of what was read, to notice that the file was rewritten.
const SAMPLE: u64 = 512;
/// What a line costs of a budget besides its bytes, so that a flood of tiny lines is bounded too.
const LINE_COST: usize = 256;
/// Longer than the coarsest step of a file's times, within which it could change unnoticed.
const SETTLES: Duration = Duration::from_secs(2);

pub enum Line<'a> {
    /// The file's first line, which was there before following began.
    Header(&'a [u8]),
    New(u64, &'a [u8]),
    TooLong(u64),
    /// The line that was just given ends at this offset; at the greatest one, if the file was rewritten.
    End(u64),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tail {
    /// The bytes before this are old, and are read only to count their lines.
    start: u64,
    offset: u64,
    /// Newlines before `offset`.
    lines: u64,
    #[serde(skip)]
    partial: Vec<u8>,
    too_long: bool,
    #[serde(default)]
    was_rewritten: bool,
    /// How much of the file is known, and a hash of both ends of that.
    sample: Option<(u64, u32)>,
    /// The time of its last change, if it has been read since that settled.
    #[serde(skip)]
    settled: Option<SystemTime>,
}

impl Tail {
    pub fn from(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    /// Remembers how the known part of the file looks.
    pub fn mark(&mut self, file: &File) {
        let end = self.offset.max(self.start);
        self.sample = Self::take_sample(file, end).map(|hash| (end, hash));
    }

    /// The same position without the half line, which is then read again.
    pub fn saved(&self) -> Self {
        Self { offset: self.offset - self.partial.len() as u64, partial: Vec::new(), ..*self }
    }

    fn take_sample(file: &File, end: u64) -> Option<u32> {
        let length = end.min(SAMPLE);
        let half = usize::try_from(length).ok()?;
        let mut sample = vec![0; 2 * half];
        file.read_exact_at(&mut sample[..half], 0).ok()?;
        file.read_exact_at(&mut sample[half..], end - length).ok()?;
        blake3::hash(&sample).as_bytes().first_chunk().copied().map(u32::from_le_bytes)
    }

    /// Gives new lines until the file or `budget` runs out. Returns what it spent.
    pub fn read(
        &mut self,
        file: &File,
        budget: usize,
        each: &mut impl FnMut(Line),
    ) -> io::Result<usize> {
        let found = file.metadata()?;
        let (size, changed) = (found.len(), found.modified()?);
        if size == self.offset && self.settled == Some(changed) {
            return Ok(0);
        }
        self.settled = changed.elapsed().is_ok_and(|age| age > SETTLES).then_some(changed);
        let rewritten =
            self.sample.is_some_and(|(end, hash)| Self::take_sample(file, end) != Some(hash));
        if size < self.offset.max(self.start) || rewritten {
            *self = Self { was_rewritten: true, ..Self::default() };
        }
        if size == self.offset {
            return Ok(0);
        }
        let mut chunk = vec![0; CHUNK];
        let mut spent = 0;
        while spent < budget && self.offset < size {
            let old = self.offset < self.start;
            let left = if old { self.start } else { size } - self.offset;
            let wanted = usize::try_from(left).map_or(CHUNK, |left| left.min(CHUNK));
            let count = file.read_at(&mut chunk[..wanted], self.offset)?;
            if count == 0 {
                break;
            }
            self.offset += count as u64;
            // Sampled before the lines are handled, which leaves a truncation little time to slip by.
            self.mark(file);
            spent += if old {
                self.skip(&chunk[..count], each)
            } else {
                self.split(&chunk[..count], each)
            };
        }
        Ok(spent)
    }

    /// Gives a last line that has no newline.
    pub fn flush(&mut self, each: &mut impl FnMut(Line)) {
        if self.offset > self.start && !self.partial.is_empty() {
            self.end_line(each);
            each(self.end(0));
        }
    }

    fn end(&self, bytes_ahead: usize) -> Line<'static> {
        Line::End(if self.was_rewritten { u64::MAX } else { self.offset - bytes_ahead as u64 })
    }

    fn skip(&mut self, bytes: &[u8], each: &mut impl FnMut(Line)) -> usize {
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

    fn split(&mut self, bytes: &[u8], each: &mut impl FnMut(Line)) -> usize {
        let mut cost = bytes.len();
        let mut from = 0;
        for end in memchr::memchr_iter(b'\n', bytes).map(Some).chain([None]) {
            if self.extend(&bytes[from..end.unwrap_or(bytes.len())]) {
                each(Line::TooLong(self.lines + 1));
            }
            if let Some(end) = end {
                self.end_line(each);
                from = end + 1;
                each(self.end(bytes.len() - from));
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

    fn end_line(&mut self, each: &mut impl FnMut(Line)) {
        self.lines += 1;
        self.too_long = false;
        let line = std::mem::take(&mut self.partial);
        let line = trimmed(&line);
        if !line.is_empty() {
            each(Line::New(self.lines, line));
        }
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

    pub fn has_unread(&self, file: &File) -> bool {
        file.metadata().is_ok_and(|found| found.len() > self.offset)
    }
}
