//! Patterns whose only wildcard is `*`, compared with text or with each other. Patterns of paths are in `globs`.

/// Stands for any text. No word of a command can hold this byte.
pub const ANY: u8 = 0;

/// Takes each `*` for a wildcard.
pub fn from_stars(text: &str) -> Vec<u8> {
    text.bytes().map(|byte| if byte == b'*' { ANY } else { byte }).collect()
}

/// Whether `text` matches a pattern in which `*` stands for any text.
pub fn matches(pattern: &str, text: &str) -> bool {
    covers(&from_stars(pattern), text.as_bytes())
}

/// The same text for all spellings that differ only in case. Going by way of upper case joins `ſ` and `s`.
pub fn fold(text: &str) -> String {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// Whether `pattern` matches all that `text` can stand for.
pub fn covers(pattern: &[u8], text: &[u8]) -> bool {
    let mut parts = pattern.split(|byte| *byte == ANY);
    let Some(rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let Some(rest) = rest.strip_suffix(last) else { return false };
    parts
        .try_fold(0, |at, part| Some(at + memchr::memmem::find(&rest[at..], part)? + part.len()))
        .is_some()
}

/// Whether some text matches both.
pub fn overlap(one: &[u8], other: &[u8]) -> bool {
    if !one.contains(&ANY) || !other.contains(&ANY) {
        return covers(one, other) || covers(other, one);
    }
    let is_known = |(one, other): &(&u8, &u8)| **one != ANY && **other != ANY;
    let is_same = |(one, other): (&u8, &u8)| one == other;
    one.iter().zip(other).take_while(is_known).all(is_same)
        && one.iter().rev().zip(other.iter().rev()).take_while(is_known).all(is_same)
}
