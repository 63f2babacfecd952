//! Which values look drawn at random, and so can be hidden wherever they stand.
//!
//! The sandbox chooses these values. A word, a host, a path or a piece of shell syntax must never pass for one.

use std::ops::Range;

pub const MIN_LEN: usize = 12;
const MAX_LEN: usize = 2048;
/// How far around a value the rest of a path or of a host name is looked for.
const MAX_CONTEXT: usize = 256;

/// Whether a random value can hold this byte. Spaces, quotes, brackets and shell operators end one.
pub fn is_value_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=_-.~!@#$%^*?".contains(&byte)
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+_-".contains(&byte)
}

/// The runs of such bytes that are long enough to be a value.
pub fn runs(text: &[u8], is_part: fn(u8) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    text.split(move |byte| !is_part(*byte)).filter_map(move |run| {
        let range = start..start + run.len();
        start = range.end + 1;
        (run.len() >= MIN_LEN).then_some(range)
    })
}

/// What is random in `text`: each whole run if it can be, and otherwise its parts, such as the token in a URL.
pub fn parts(text: &[u8]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for run in runs(text, is_value_byte) {
        if is_random(&text[run.clone()]) {
            found.push(run);
            continue;
        }
        let tokens = runs(&text[run.clone()], is_token_byte);
        let tokens = tokens.map(|token| run.start + token.start..run.start + token.end);
        found.extend(tokens.filter(|token| is_random(&text[token.clone()])));
    }
    found
}

/// More lenient than [`super::keys::is_random`], which decides on an alert: here a miss is a leak.
pub fn is_random(value: &[u8]) -> bool {
    (MIN_LEN..=MAX_LEN).contains(&value.len())
        && value.iter().all(|byte| is_value_byte(*byte))
        && !holds_name(value)
        && value.iter().fold(0_u128, |set, byte| set | 1 << byte).count_ones() >= 6
        && (mixes_kinds(value) || mixes_cases(value) || is_unpronounceable(value))
}

/// Whether it has the dots of a host, an address or a file's name, or the slashes of a path.
fn holds_name(value: &[u8]) -> bool {
    let is_label = |after_dot: &[u8]| {
        let label =
            after_dot.split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
        let kinds = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
        !label.is_empty() && kinds.iter().any(|kind| label.iter().all(kind))
    };
    let is_base64 = || {
        value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
            && count(value, u8::is_ascii_uppercase) * 6 >= value.len()
    };
    value.split(|byte| *byte == b'.').skip(1).any(is_label) || value.contains(&b'/') && !is_base64()
}

fn count(value: &[u8], is_kind: fn(&u8) -> bool) -> usize {
    value.iter().filter(|byte| is_kind(byte)).count()
}

/// Letters, digits and symbols alternate often. The separators of words don't count.
fn mixes_kinds(value: &[u8]) -> bool {
    let kind = |byte: u8| {
        (!b"-_./".contains(&byte)).then_some((byte.is_ascii_alphabetic(), byte.is_ascii_digit()))
    };
    let changes = |pair: &&[u8]| kind(pair[0]).zip(kind(pair[1])).is_some_and(|(a, b)| a != b);
    let changes = value.windows(2).filter(changes).count();
    changes >= 4 && changes * 6 >= value.len()
}

/// Capitals follow small letters, and it is no camel case: there are too many of them, or digits or symbols too.
fn mixes_cases(value: &[u8]) -> bool {
    let rises = |pair: &&[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
    value.windows(2).filter(rises).count() >= 2
        && (count(value, u8::is_ascii_uppercase) * 3 >= value.len()
            || value.iter().any(|byte| !byte.is_ascii_alphabetic() && !b"-_.=".contains(byte)))
}

/// One long word has few vowels, as hex does.
fn is_unpronounceable(value: &[u8]) -> bool {
    runs(value, |byte| byte.is_ascii_alphanumeric()).map(|run| &value[run]).any(|word| {
        let is_vowel = |byte: &u8| b"aeiouyAEIOUY".contains(byte);
        word.split(is_vowel).any(|consonants| consonants.len() >= 6)
            || count(word, is_vowel) * 5 <= word.len()
    })
}

/// Whether this part of a text belongs to the path of a file or to the name of a host.
pub fn is_in_path_or_host(text: &[u8], part: &Range<usize>) -> bool {
    let before = &text[part.start.saturating_sub(MAX_CONTEXT)..part.start];
    let after = &text[part.end..text.len().min(part.end + MAX_CONTEXT)];
    let ends_word = |byte: &u8| byte.is_ascii_whitespace() || b"\"'`=;&|<>()".contains(byte);
    let word = before.rsplit(ends_word).next().unwrap_or_default();
    if word.len() < MAX_CONTEXT
        && ["/", "./", "../", "~/"].iter().any(|start| word.starts_with(start.as_bytes()))
    {
        return true;
    }
    let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let lead = &word[..word.len() - word.iter().rev().take_while(in_name).count()];
    let (tail, rest) = after.split_at(after.iter().take_while(in_name).count());
    match (lead, rest) {
        // A user or a password in a URL; or a path or a query in one.
        (_, [b'@', ..]) => false,
        ([.., b':', b'/', b'/'], [b':', next, ..]) if !next.is_ascii_digit() => false,
        ([.., b':', b'/', b'/'], _) => true,
        ([.., b'/'], _) => false,
        _ => tail.windows(2).any(|pair| pair[0] == b'.' && pair[1].is_ascii_alphabetic()),
    }
}
