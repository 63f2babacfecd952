//! Cuts a stream of server-sent events into events, each with the bytes that it came in.

use super::MAX_EVENT;
use crate::Problem;

/// One event of a stream, one WebSocket message, or a whole answer.
#[derive(Debug, PartialEq)]
pub struct Event {
    pub bytes: Vec<u8>,
    /// Its JSON is in `data:` lines.
    pub is_server_sent: bool,
}

impl Event {
    pub fn bare(bytes: Vec<u8>) -> Self {
        Self { bytes, is_server_sent: false }
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let bytes = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        bytes.split(|it| matches!(it, b'\n' | b'\r')).filter(|it| !it.is_empty())
    }

    pub(super) fn data(&self) -> std::borrow::Cow<'_, [u8]> {
        if !self.is_server_sent {
            return self.bytes.as_slice().into();
        }
        self.lines()
            .filter_map(|it| it.strip_prefix(b"data:"))
            .collect::<Vec<_>>()
            .join(&b'\n')
            .into()
    }

    /// Whether it has an object on a line that is no field or comment of a stream.
    pub(super) fn has_stray_json(&self) -> bool {
        let is_field =
            |line: &[u8]| ["data:", ":"].iter().any(|it| line.starts_with(it.as_bytes()));
        self.is_server_sent && self.lines().any(|it| !is_field(it) && it.contains(&b'{'))
    }

    pub(super) fn set_data(&mut self, data: &str) {
        self.bytes = if self.is_server_sent {
            let others = self.lines().filter(|it| !it.starts_with(b"data:"));
            let last = format!("data: {data}\n\n");
            others.chain([last.as_bytes()]).collect::<Vec<_>>().join(&b'\n')
        } else {
            data.into()
        };
    }
}

#[derive(Default)]
pub struct Splitter {
    partial: Vec<u8>,
    /// How many line ends are at the end of `partial`.
    line_ends: u8,
}

impl Splitter {
    /// The events that this chunk completes.
    pub fn push(&mut self, mut chunk: &[u8]) -> Result<Vec<Event>, Problem> {
        let mut events = Vec::new();
        while !chunk.is_empty() {
            let text = memchr::memchr2(b'\n', b'\r', chunk).unwrap_or(chunk.len());
            let is_second_half = chunk[0] == b'\n' && self.partial.last() == Some(&b'\r');
            let end = if chunk[text..].starts_with(b"\r\n") {
                2
            } else {
                usize::from(text < chunk.len())
            };
            let before = if text > 0 { 0 } else { self.line_ends };
            self.line_ends = before + u8::from(end > 0 && !is_second_half);
            self.partial.extend(chunk.split_off(..text + end).unwrap_or_default());
            if self.partial.len() > MAX_EVENT {
                return Err("an event of the model's stream is over 16 MiB");
            }
            if self.line_ends == 2 {
                events.extend(self.finish());
            }
        }
        Ok(events)
    }

    /// What has come since the last event.
    pub fn finish(&mut self) -> Option<Event> {
        let Self { partial: bytes, .. } = std::mem::take(self);
        (!bytes.is_empty()).then_some(Event { bytes, is_server_sent: true })
    }
}
