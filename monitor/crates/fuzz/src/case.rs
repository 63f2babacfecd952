//! What bolero generates and shrinks: edits to one of a parser's sound samples. Random bytes alone would not get past
//! the first token of most parsers.

use bolero::generator::{TypeGenerator, produce};

/// What means something to at least one of the parsers.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\"", "'", "`", "\\", "\\\\", "\\\"", "\n", "\r\n", " ", "\0", "(", ")", "[", "]", "{", "}", "$(", "${", "$((", "$'",
    "\"$(", "<(", "<<", "<<E ", "<", ">", "&", "|", ";", "#", "=", ":", ",", ".", "..", "/", "../", "*", "**/", "?", "~",
    "@", "-", "--", "%", "://", "é", "\u{202e}", "\u{1f600}", "\\ud800", "\\udc80", "\\u", "\\x", "0", "-1", "65536",
    "4294967296", "9223372036854775807", "18446744073709551615", "1e999", "a", "a=", "eval ", "env ", "sh -c ", "if ",
    "! ", "token", "password=", "sk-", "eyJ", "-----BEGIN ",
];
#[rustfmt::skip]
const JSON_VALUES: &[&str] = &[
    "null", "true", "0", "-1", "9223372036854775807", "-9223372036854775808", "18446744073709551615", "1e308", "[]", "{}",
    "[1]", r#""""#, r#""a""#, r#""9999-12-30T00:00:00Z""#, r#""0000-01-01T00:00:00Z""#, r#""18446744073709551615""#,
];
/// How many bytes an edit may remove. The last cuts the input short.
const REMOVALS: &[usize] = &[0, 0, 0, 0, 0, 1, 1, 1, 2, 8, 48, usize::MAX];

/// Each number in a case is an index, which wraps round.
#[derive(Debug, TypeGenerator)]
pub struct Case {
    sample: u16,
    #[generator(produce::<Vec<Edit>>().with().len(1_usize..=4))]
    edits: Vec<Edit>,
}

#[derive(Debug, TypeGenerator)]
struct Edit {
    at: u16,
    removal: u16,
    insertion: Insertion,
}

#[derive(Debug, TypeGenerator)]
enum Insertion {
    Nothing,
    Byte(u8),
    Token(u16),
    Tokens(u16, u16),
    Excerpt {
        sample: u16,
        start: u16,
        length: u8,
    },
    /// Gives the next JSON field another value and leaves the JSON valid, so that the code behind the parser is reached.
    JsonValue(u16),
}

fn pick<T: Copy>(all: &[T], index: u16) -> T {
    all[usize::from(index) % all.len()]
}

impl Edit {
    /// Where the edit is, how many bytes it removes, and what it inserts.
    fn resolve(&self, text: &[u8], samples: &[&[u8]]) -> (usize, usize, Vec<u8>) {
        let at = usize::from(self.at) % (text.len() + 1);
        let inserted = match self.insertion {
            Insertion::Nothing => Vec::new(),
            Insertion::Byte(byte) => vec![byte],
            Insertion::Token(token) => pick(TOKENS, token).into(),
            Insertion::Tokens(one, other) => {
                [pick(TOKENS, one), pick(TOKENS, other)].concat().into()
            }
            Insertion::Excerpt { sample, start, length } => {
                let sample = pick(samples, sample);
                let rest = &sample[usize::from(start) % (sample.len() + 1)..];
                rest[..rest.len().min(usize::from(length % 48) + 1)].into()
            }
            Insertion::JsonValue(value) => {
                let field = text[at..].windows(2).position(|two| two == b"\":");
                let value = format!(r#"{},"_":"#, pick(JSON_VALUES, value));
                return (field.map_or(at, |field| at + field + 2), 0, value.into());
            }
        };
        (at, pick(REMOVALS, self.removal), inserted)
    }
}

impl Case {
    /// The edited sample. What the edits insert is repeated until it adds up to about `stretch` bytes.
    pub fn input(&self, samples: &[&[u8]], stretch: usize) -> Vec<u8> {
        let sample = pick(samples, self.sample);
        let mut edits: Vec<_> = self.edits.iter().map(|it| it.resolve(sample, samples)).collect();
        edits.sort_by_key(|(at, ..)| *at);
        let inserted: usize = edits.iter().map(|(.., bytes)| bytes.len()).sum();
        let times = (stretch / inserted.max(1)).max(1);
        let (mut input, mut taken) = (Vec::new(), 0);
        for (at, removed, bytes) in edits {
            input.extend(&sample[taken..at.max(taken)]);
            input.extend(bytes.repeat(times));
            taken = at.saturating_add(removed).clamp(taken, sample.len());
        }
        input.extend(&sample[taken..]);
        input
    }
}
