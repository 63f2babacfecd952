//! JSON from a log: parsing lines that are not quite Unicode, and turning their strings into event text.

use std::fmt::Write;

use sandwatch_core::model::text;
use serde_json::{Map, Value};

pub use sandwatch_core::model::text::CUT;

/// A byte that is not UTF-8 passes through the parser as this private-use character plus its value.
const RAW_BYTE: u32 = 0x10_ff00;

/// How many bytes of one string a call's input shows.
const MAX_STRING: usize = 4 << 10;
/// How many bytes a call's input shows in all, apart from its command.
const MAX_INPUT: usize = 64 << 10;
/// How many bytes of a command are kept. The sensor keeps half as much of an exec, so no longer one could match.
pub(crate) const MAX_COMMAND: usize = 256 << 10;
/// What each value counts for besides its text, so that a flood of small ones is cut too.
pub(crate) const VALUE_COST: usize = 8;
/// The limit on the values that one text is parsed into. A parsed value takes far more memory than its text: the worst
/// input within this limit takes about 300 MiB.
pub const MAX_VALUES: usize = 1 << 20;

/// Whether `text` is within [`MAX_VALUES`], and so is safe to parse.
pub fn is_modest(text: &[u8]) -> bool {
    if text.len() <= MAX_VALUES / 2 {
        return true;
    }
    let (mut values, mut in_string, mut escaped) = (0, false, false);
    for byte in text {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b',' | b'[' if !in_string => values += 1,
            b'{' if !in_string => values += 2,
            _ => {}
        }
    }
    values <= MAX_VALUES
}

/// Why [`parse`] gave nothing for this text, if that is not `otherwise`.
pub fn problem(text: &[u8], otherwise: &'static str) -> &'static str {
    if is_modest(text) { otherwise } else { "it holds more than a million JSON values" }
}

/// A line without a byte order mark, a carriage return or other white space around it.
pub fn trimmed(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

pub fn parse(line: &[u8]) -> Option<Value> {
    if !is_modest(line) {
        return None;
    }
    serde_json::from_slice(line).or_else(|_| serde_json::from_str(&repaired(line))).ok()
}

fn raw_byte(byte: u32) -> char {
    char::from_u32(RAW_BYTE + (byte & 0xff)).unwrap_or(char::REPLACEMENT_CHARACTER)
}

/// The line without bad bytes and lone surrogates. JavaScript writes the latter when it cuts a string, and
/// Python for each bad byte of a file name.
fn repaired(line: &[u8]) -> String {
    let unit = |text: &str| u32::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut fixed = String::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some(at) = rest.find('\\') {
            fixed.push_str(&rest[..at]);
            rest = &rest[at..];
            let (length, stand_in) = match (unit(rest), rest.get(6..).and_then(unit)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, None),
                (Some(byte @ 0xdc80..0xdd00), _) => (6, Some(raw_byte(byte))),
                (Some(0xd800..0xe000), _) => (6, Some(char::REPLACEMENT_CHARACTER)),
                _ => (if rest.starts_with("\\\\") { 2 } else { 1 }, None),
            };
            let _ = match stand_in {
                Some(stand_in) => fixed.write_char(stand_in),
                None => fixed.write_str(&rest[..length]),
            };
            rest = &rest[length..];
        }
        fixed.push_str(rest);
        fixed.extend(chunk.invalid().iter().map(|byte| raw_byte(u32::from(*byte))));
    }
    fixed
}

/// The bytes that a parsed string stands for.
pub fn bytes(string: &str) -> Vec<u8> {
    // Every stand-in starts with this byte, and next to nothing else does.
    if !string.as_bytes().contains(&0xf4) {
        return string.into();
    }
    let mut bytes = Vec::with_capacity(string.len());
    for c in string.chars() {
        match u32::from(c).checked_sub(RAW_BYTE).and_then(|byte| u8::try_from(byte).ok()) {
            Some(byte @ 0x80..) => bytes.push(byte),
            _ => bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

/// A parsed string, spelled as the same bytes in an argv or a path would be.
pub fn text(string: &str) -> String {
    text::from_bytes(&bytes(string))
}

/// A call's input as events show it: cut down to size, with more room for its field `command`.
pub fn shown(input: &Value, command: &str) -> Value {
    let mut shown = cut(input, MAX_STRING, &mut { MAX_INPUT });
    if let Some(fields) = shown.as_object_mut()
        && let Some(value) = input.get(command)
    {
        let room = &mut { MAX_COMMAND + VALUE_COST };
        fields.insert(command.to_owned(), cut(value, MAX_COMMAND, room));
    }
    shown
}

fn cut(value: &Value, limit: usize, room: &mut usize) -> Value {
    *room = room.saturating_sub(VALUE_COST);
    match value {
        Value::String(string) => cut_string(string, limit, room).into(),
        Value::Array(items) => {
            let mut kept = Vec::new();
            for item in items {
                if *room == 0 {
                    kept.push(CUT.into());
                    break;
                }
                kept.push(cut(item, limit, room));
            }
            kept.into()
        }
        Value::Object(fields) => {
            let mut kept = Map::new();
            for (key, field) in fields {
                if *room == 0 {
                    kept.insert(CUT.into(), Value::Null);
                    break;
                }
                kept.insert(cut_string(key, limit, room), cut(field, limit, room));
            }
            kept.into()
        }
        other => other.clone(),
    }
}

fn cut_string(string: &str, limit: usize, room: &mut usize) -> String {
    let kept = head(string, limit.min(*room));
    *room = room.saturating_sub(kept.len());
    kept
}

/// A parsed string as [`text`] of about `limit` bytes at most. Cuts only at white space: redaction comes later,
/// and would not know half of a key.
pub fn head(string: &str, limit: usize) -> String {
    if string.len() <= limit {
        return text(string);
    }
    let head = &string.as_bytes()[..=limit];
    let end = head.iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
    text(&string[..end]) + CUT
}
