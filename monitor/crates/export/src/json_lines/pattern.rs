//! File events come in runs that differ only in id, time and path. The rest of such a line is copied from the first.

use memchr::memmem::find;
use sandwatch_core::model::{Detail, Event, FileAccess};

use super::is_plain;

pub struct Pattern {
    event: Event,
    /// The line up to the id, from the time to the path, and after the path.
    parts: [Vec<u8>; 3],
}

impl Pattern {
    /// `line` is the event's JSON. A string's quotes are escaped, so nothing in one is taken for a field's name.
    pub fn of(event: &Event, line: &[u8]) -> Option<Self> {
        let Detail::File(FileAccess { from: None, .. }) = event.detail else { return None };
        let after = |name: &[u8]| Some(find(line, name)? + name.len());
        let parts = [
            0..after(br#","id":"#)?,
            find(line, br#","sandbox":"#)?..after(br#","path":"#)?,
            find(line, br#","verdict":"#)?..line.len(),
        ];
        Some(Self { event: event.clone(), parts: parts.map(|part| line[part].to_vec()) })
    }

    /// Adds the event's JSON to `line` if it fits the pattern, and gives whether it did.
    pub fn write(&mut self, event: &Event, line: &mut Vec<u8>) -> serde_json::Result<bool> {
        let (Detail::File(own), Detail::File(file)) = (&mut self.event.detail, &event.detail)
        else {
            return Ok(false);
        };
        own.path.clone_from(&file.path);
        self.event.id.clone_from(&event.id);
        self.event.time = event.time;
        if self.event != *event {
            return Ok(false);
        }
        let [start, middle, end] = &self.parts;
        line.extend_from_slice(start);
        write_text(&event.id, line)?;
        line.extend_from_slice(br#","time":"#);
        match event.time.spelled() {
            Some(time) => quote(&time, line),
            None => serde_json::to_writer(&mut *line, &event.time)?,
        }
        line.extend_from_slice(middle);
        write_text(&file.path, line)?;
        line.extend_from_slice(end);
        Ok(true)
    }
}

fn write_text(text: &str, line: &mut Vec<u8>) -> serde_json::Result<()> {
    if !is_plain(text) {
        return serde_json::to_writer(line, text);
    }
    quote(text.as_bytes(), line);
    Ok(())
}

fn quote(plain: &[u8], line: &mut Vec<u8>) {
    line.push(b'"');
    line.extend_from_slice(plain);
    line.push(b'"');
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use sandwatch_core::model::Time;

    fn event(number: i64, path: &str, pid: u32) -> Event {
        let tricky = r#","id":"","sandbox":"","path":"","verdict":"","#;
        let event = json!({
            "schema": 1, "id": format!("ab-{number}"), "time": Time(number), "sandbox": tricky, "pod": tricky,
            "pid": pid, "exe": tricky, "call": {"id": tricky, "tool": "t", "method": "id"}, "count": 2,
            "kind": "file", "op": "write", "path": format!("{path}{tricky}"), "verdict": "denied", "created": true,
            "secret": {"name": tricky},
        });
        serde_json::from_value(event).unwrap()
    }

    #[test]
    fn a_line_from_a_pattern_is_the_one_that_serde_writes() {
        let (first, next) = (event(9, "/a", 1), event(10, "/b\n\\é", 1));
        let mut pattern = Pattern::of(&first, &serde_json::to_vec(&first).unwrap()).unwrap();
        let mut line = Vec::new();
        assert!(!pattern.write(&event(10, "/a", 2), &mut line).unwrap());
        assert!(pattern.write(&next, &mut line).unwrap());
        assert_eq!(String::from_utf8(line).unwrap(), serde_json::to_string(&next).unwrap());
    }
}
