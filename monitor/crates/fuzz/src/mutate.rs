//! Makes inputs from samples.

use std::ops::Range;

use serde_json::{Value, json};

/// What means something to at least one of the parsers.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\"", "'", "`", "\\", "\\\\", "\\\"", "\n", "\r\n", " ", "\0", "(", ")", "[", "]", "{", "}", "$(", "${", "$((", "$'",
    "\"$(", "<(", "<<", "<<E ", "<", ">", "&", "|", ";", "#", "=", ":", ",", ".", "..", "/", "../", "*", "**/", "?", "~",
    "@", "-", "--", "%", "://", "é", "\u{202e}", "\u{1f600}", "\\ud800", "\\udc80", "\\u", "\\x", "0", "-1", "65536",
    "4294967296", "9223372036854775807", "18446744073709551615", "1e999", "a", "a=", "eval ", "env ", "sh -c ", "if ",
    "! ", "token", "password=", "sk-", "eyJ", "-----BEGIN ",
];
const BYTES: &[u8] = &[0, 1, 0x0c, 0x3f, 0x40, 0x7f, 0x80, 0xc0, 0xf4, 0xff];

/// `SplitMix64`, so that a seed means the same inputs with any version of any library.
pub struct Dice(pub u64);

/// An input with two parts that can be repeated, such as an opening and a closing bracket.
pub struct Stretch {
    around: [Vec<u8>; 3],
    parts: [Vec<u8>; 2],
}

impl Stretch {
    pub fn to(&self, length: usize) -> Vec<u8> {
        let (Self { around: [head, middle, tail], parts: [one, other] }, mut all) = (self, vec![]);
        let times = length / (one.len() + other.len()).max(1);
        for part in [head, &one.repeat(times), middle, &other.repeat(times), tail] {
            all.extend(part);
        }
        all
    }
}

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from((mixed ^ (mixed >> 31)) >> 32).unwrap() % limit.max(1)
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }

    fn span(&mut self, bytes: &[u8]) -> Range<usize> {
        let (start, most) = (self.below(bytes.len() + 1), self.pick(&[2, 8, 48]));
        start..(start + 1 + self.below(most)).min(bytes.len())
    }

    pub fn mutant(&mut self, samples: &[&[u8]]) -> Vec<u8> {
        let mut bytes = self.pick(samples).to_vec();
        for _ in 0..=self.below(4) {
            if self.below(4) == 0 || self.change_json(&mut bytes, samples).is_none() {
                self.change_bytes(&mut bytes, samples);
            }
        }
        bytes
    }

    pub fn stretch(&mut self, samples: &[&[u8]]) -> Stretch {
        let sample = self.pick(samples);
        let mut spans = [self.span(sample), self.span(sample)];
        spans.sort_by_key(|span| span.start);
        let (first, second) = (spans[0].start, spans[1].start);
        let mut parts = spans.map(|span| match self.below(3) {
            0 => self.pick(TOKENS).into(),
            1 => [self.pick(TOKENS), self.pick(TOKENS)].concat().into_bytes(),
            _ => sample[span].to_vec(),
        });
        if let Some(part) = parts.get_mut(self.below(3)) {
            part.clear();
        }
        let around = [&sample[..first], &sample[first..second], &sample[second..]].map(Vec::from);
        Stretch { around, parts }
    }

    fn change_bytes(&mut self, bytes: &mut Vec<u8>, samples: &[&[u8]]) {
        let (span, other) = (self.span(bytes), self.pick(samples));
        let (at, one) = (span.start, span.start..span.end.min(span.start + 1));
        let (old, new) = match self.below(8) {
            0 => (one, vec![self.pick(BYTES)]),
            1 => (one.clone(), bytes[one].iter().map(|it| it ^ (1 << self.below(8))).collect()),
            2 => (span, Vec::new()),
            3 => (at..bytes.len(), Vec::new()),
            4 => (at..at, other[self.span(other)].to_vec()),
            5 => (span, self.pick(TOKENS).into()),
            _ => (at..at, self.pick(TOKENS).into()),
        };
        bytes.splice(old, new);
    }

    /// Changes one value of one line, so that what lies behind a JSON parser is reached.
    fn change_json(&mut self, bytes: &mut Vec<u8>, samples: &[&[u8]]) -> Option<()> {
        let mut lines: Vec<_> = bytes.split(|byte| *byte == b'\n').map(Vec::from).collect();
        let line = self.below(lines.len());
        let mut value = serde_json::from_slice(&lines[line]).ok()?;
        self.change_value(&mut value, samples);
        lines[line] = value.to_string().into();
        *bytes = lines.join(&b'\n');
        Some(())
    }

    fn change_value(&mut self, value: &mut Value, samples: &[&[u8]]) {
        match (value, self.below(8)) {
            (Value::Object(fields), 1..) if !fields.is_empty() => {
                let index = self.below(fields.len());
                self.change_value(fields.values_mut().nth(index).unwrap(), samples);
            }
            (Value::Array(items), 1..) if !items.is_empty() => {
                let index = self.below(items.len());
                self.change_value(&mut items[index], samples);
            }
            (Value::String(text), 3..) => {
                let mut bytes = std::mem::take(text).into_bytes();
                self.change_bytes(&mut bytes, samples);
                *text = String::from_utf8_lossy(&bytes).into_owned();
            }
            (value, _) => {
                let odd = json!([
                    null,
                    true,
                    0,
                    -1,
                    i64::MAX,
                    i64::MIN,
                    u64::MAX,
                    1e308,
                    "",
                    "a",
                    [],
                    {},
                    [value],
                    "9999-12-30T00:00:00Z",
                    "0000-01-01T00:00:00Z",
                    u64::MAX.to_string(),
                ]);
                *value = odd[self.below(odd.as_array().unwrap().len())].clone();
            }
        }
    }
}
