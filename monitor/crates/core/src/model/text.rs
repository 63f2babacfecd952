//! Turning a sandbox's bytes into text, and its text into something safe to print.

use std::{borrow::Cow, fmt::Write};

/// How the text that stands in for a secret begins. A hash and `]` follow.
pub const REDACTED: &str = "[redacted:";
/// Ends a text, a list or a table of which the rest was left out.
pub const CUT: &str = "[cut]";

/// Whether `rest`, which follows a backslash, would read as one of [`from_bytes`]'s escapes.
fn escaped_byte(rest: &[u8]) -> Option<u8> {
    let digit = |byte: u8| {
        b"0123456789abcdef".iter().zip(0u8..).find(|(digit, _)| **digit == byte).map(|(_, n)| n)
    };
    let [b'x', high, low, ..] = *rest else { return None };
    Some(digit(high)? << 4 | digit(low)?).filter(|byte| *byte >= 0x80 || *byte == b'\\')
}

/// Bytes as text. A byte that is not UTF-8 becomes `\xNN`, and a backslash becomes `\x5c` only where it
/// would otherwise read as such an escape, so ordinary text is unchanged and [`to_bytes`] undoes it.
pub fn from_bytes(bytes: &[u8]) -> String {
    if let Ok(text) = str::from_utf8(bytes)
        && memchr::memchr(b'\\', bytes).is_none()
    {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let mut pieces = chunk.valid().split('\\');
        text.push_str(pieces.next().unwrap_or_default());
        for piece in pieces {
            text.push_str(if escaped_byte(piece.as_bytes()).is_some() { "\\x5c" } else { "\\" });
            text.push_str(piece);
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The inverse of [`from_bytes`].
pub fn to_bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let Some(backslash) = memchr::memchr(b'\\', rest) {
        bytes.extend_from_slice(&rest[..backslash]);
        let escaped = escaped_byte(&rest[backslash + 1..]);
        bytes.push(escaped.unwrap_or(b'\\'));
        rest = &rest[backslash + if escaped.is_some() { 4 } else { 1 }..];
    }
    bytes.extend_from_slice(rest);
    bytes
}

/// The text of a file that a person wrote: UTF-8, or UTF-16 with a byte order mark. Otherwise gives the number of the
/// first line that is not text.
pub fn decode_file(bytes: &[u8]) -> Result<Cow<'_, str>, usize> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    match text.find(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) {
        Some(at) => Err(text[..at].split('\n').count()),
        None => Ok(text),
    }
}

/// Paths as events spell them, for serde too, which by itself refuses a path that is not UTF-8.
pub mod path {
    use std::{
        ffi::OsString,
        os::unix::ffi::{OsStrExt, OsStringExt},
        path::{Path, PathBuf},
    };

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn spell(path: &Path) -> String {
        super::from_bytes(path.as_os_str().as_bytes())
    }

    /// The inverse of [`spell`].
    pub fn path_of(spelled: &str) -> PathBuf {
        OsString::from_vec(super::to_bytes(spelled)).into()
    }

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&spell(path))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(path_of(&String::deserialize(deserializer)?))
    }
}

pub fn file_name(path: &str) -> &str {
    memchr::memrchr(b'/', path.as_bytes()).map_or(path, |slash| &path[slash + 1..])
}

/// Characters that steer a terminal, reorder text or take no room.
pub fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// One line for a person: hidden characters made visible, and at most `limit` characters before an ellipsis.
pub fn printable(text: &str, limit: usize) -> String {
    if text.len() <= limit && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let mut shown = String::new();
    for (count, c) in text.chars().enumerate() {
        if count == limit {
            shown.push('…');
            break;
        }
        if is_hidden(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Undoes the escapes that [`printable`] gives to hidden characters.
pub fn from_printable(shown: &str) -> String {
    let unescape = |piece: &str| {
        let (c, rest) = match piece.split_at_checked(1)? {
            ("t", rest) => ('\t', rest),
            ("n", rest) => ('\n', rest),
            ("r", rest) => ('\r', rest),
            _ => {
                let (digits, rest) = piece.strip_prefix("u{")?.split_once('}')?;
                (char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest)
            }
        };
        is_hidden(c).then(|| format!("{c}{rest}"))
    };
    let mut pieces = shown.split('\\');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    text.extend(pieces.map(|piece| unescape(piece).unwrap_or_else(|| format!("\\{piece}"))));
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ordinary_backslashes_are_left_alone() {
        assert_eq!(from_bytes(br"sed 's/\x1b\[m//' C:\x"), r"sed 's/\x1b\[m//' C:\x");
    }

    #[test]
    fn a_bad_byte_differs_from_text_that_spells_it() {
        assert_eq!(from_bytes(b"a\xff"), r"a\xff");
        assert_eq!(from_bytes(br"a\xff"), r"a\x5cxff");
    }

    #[test]
    fn printable_text_cannot_steer_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é", 80), r"a\u{1b}[2J\n\u{202e}é");
        assert_eq!(printable("abcdef", 3), "abc…");
    }

    #[test]
    fn printed_text_can_be_read_back() {
        for text in ["a\tb\r\n", "\x1b[31m\u{202e}é", r"a\xff\é\u{41}\u{\"] {
            assert_eq!(from_printable(&printable(text, 80)), text);
        }
    }

    proptest! {
        #[test]
        fn escaping_is_reversible(bytes in prop::collection::vec(prop::sample::select(&b"\\x5cf8a\xff\xc3\xa9"[..]), 0..24)) {
            prop_assert_eq!(to_bytes(&from_bytes(&bytes)), bytes);
        }
    }
}
