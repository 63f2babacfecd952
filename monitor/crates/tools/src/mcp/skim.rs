//! Keeps the outline of a line of JSON, however long it is. A message's id may come after all its content.

use serde_json::Value;

const MAX_STRING: usize = 16 << 10;
const MAX_OUTLINE_BYTES: usize = 512 << 10;
/// Less than the parser's own limit.
const MAX_DEPTH: usize = 64;
/// The depth of `params.arguments` and of `result.content`.
const CONTENT: usize = 3;

#[derive(Default)]
pub struct Skimmer {
    kept: Vec<u8>,
    /// Where in `kept` each open object or array begins.
    open: Vec<usize>,
    /// The depth of nesting within an object or array that is being left out.
    skipped: usize,
    string: Option<Text>,
    is_hopeless: bool,
}

struct Text {
    start: usize,
    is_kept: bool,
    is_escaping: bool,
}

impl Skimmer {
    pub fn take(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.is_hopeless {
                return;
            }
            if self.string.is_some() {
                self.in_string(byte);
            } else {
                self.between_strings(byte);
            }
        }
    }

    /// Whether the rest of the line can make no difference.
    pub fn is_hopeless(&self) -> bool {
        self.is_hopeless
    }

    /// The line so far, with `"[cut]"` for what was too large. The next line starts here.
    pub fn finish(&mut self) -> Option<Value> {
        let line = std::mem::take(self);
        (!line.is_hopeless).then(|| sandwatch_harness::json::parse(&line.kept))?
    }

    fn in_string(&mut self, byte: u8) {
        let Some(text) = &mut self.string else { return };
        let ends = byte == b'"' && !text.is_escaping;
        text.is_escaping = byte == b'\\' && !text.is_escaping;
        if text.is_kept {
            self.kept.push(byte);
            // The whole string is cut, since redaction would not recognise half of a key.
            if self.kept.len() - text.start > MAX_STRING {
                text.is_kept = false;
                cut(&mut self.kept, text.start);
            }
        }
        if ends {
            self.string = None;
        }
    }

    fn between_strings(&mut self, byte: u8) {
        if self.kept.len() > MAX_OUTLINE_BYTES && self.skipped == 0 {
            self.make_room();
        }
        let (start, is_kept) = (self.kept.len(), self.skipped == 0);
        if is_kept && !byte.is_ascii_whitespace() {
            self.kept.push(byte);
        }
        match byte {
            b'"' => self.string = Some(Text { start, is_kept, is_escaping: false }),
            b'{' | b'[' if is_kept => {
                self.open.push(start);
                if self.open.len() > MAX_DEPTH {
                    self.leave_out(MAX_DEPTH);
                }
            }
            b'{' | b'[' => self.skipped += 1,
            b'}' | b']' if is_kept => drop(self.open.pop()),
            b'}' | b']' => self.skipped -= 1,
            _ => {}
        }
    }

    fn make_room(&mut self) {
        let batch = usize::from(self.kept.starts_with(b"["));
        let is_large = |start: &usize| self.kept.len() - start > MAX_OUTLINE_BYTES / 2;
        match self.open.iter().take(CONTENT + batch).rposition(is_large) {
            Some(level) if level > batch => self.leave_out(level),
            _ => self.is_hopeless = true,
        }
    }

    fn leave_out(&mut self, level: usize) {
        cut(&mut self.kept, self.open[level]);
        self.skipped = self.open.drain(level..).len();
    }
}

fn cut(kept: &mut Vec<u8>, start: usize) {
    kept.truncate(start);
    kept.extend(br#""[cut]""#);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn skim(line: &str) -> Option<Value> {
        let mut skimmer = Skimmer::default();
        for piece in line.as_bytes().chunks(7) {
            skimmer.take(piece);
            assert!(
                skimmer.kept.len() < MAX_OUTLINE_BYTES + 2 * MAX_STRING
                    && skimmer.open.len() <= MAX_DEPTH
            );
        }
        skimmer.finish()
    }

    #[test]
    fn a_small_message_is_kept_whole() {
        let message = json!({"id": 1, "params": {"a": ["} \" ]\\", {"b": null}], "é": 1.5}});
        assert_eq!(skim(&format!("{message:#}\r\n")), Some(message));
    }

    #[test]
    fn an_id_is_found_behind_any_amount_of_content() {
        let long = format!("\"{}\"", "\\\"x".repeat(MAX_OUTLINE_BYTES));
        let many = format!("[{}0]", "{\"a\":\"]\"},".repeat(MAX_OUTLINE_BYTES / 4));
        let deep = "[".repeat(MAX_OUTLINE_BYTES) + &"]".repeat(MAX_OUTLINE_BYTES);
        for content in [long, many, deep] {
            let line = format!(r#"{{"result":{{"content":{content},"isError":true}},"id":7}}"#);
            let batch = skim(&format!("[{line}]")).unwrap();
            for found in [&skim(&line).unwrap(), &batch[0]] {
                assert_eq!((&found["id"], &found["result"]["isError"]), (&json!(7), &json!(true)));
            }
        }
    }

    #[test]
    fn what_is_not_json_gives_nothing() {
        for line in ["", "}]", "{\"id\":1", "{\"id\":\"1}", &"x".repeat(2 * MAX_OUTLINE_BYTES)] {
            assert_eq!(skim(line), None);
        }
    }

    #[test]
    fn a_fuzzed_line_that_needs_no_cut_is_read_as_a_parser_reads_it() {
        let call = json!({"id": 1, "method": "tools/call", "params": {"arguments": {"a": ["\\\"]", 1.5]}}});
        sandwatch_fuzz::run("mcp", &[call.to_string(), format!("[{call}, {{}}]")], |bytes| {
            let mut skimmer = Skimmer::default();
            bytes.chunks(7).for_each(|piece| skimmer.take(piece));
            let (outline, whole) = (skimmer.finish(), serde_json::from_slice::<Value>(bytes));
            if bytes.len() < 1024 && whole.is_ok() {
                assert_eq!(outline, whole.ok());
            }
        });
    }
}
