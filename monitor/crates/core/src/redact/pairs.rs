//! Secrets that are known by the text just before them: `NAME=value`, JSON and YAML pairs, and URLs.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use super::{
    names,
    scan::{Mask, Syntax, compile},
};

/// Every name that [`names::is_secret`] takes has one of these near its end.
pub const NAME_ENDINGS: &str = "token|secret|pass|pwd|key|auth|cookie|credential|[_-]pat";

/// Too vague as names in general, but not in a URL.
const QUERY_NAMES: &str = "key|sig|signature|x-amz-signature|x-goog-signature|code|jwt|sessionid";

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile(&format!(r#"(?i-u)([\w.-]*(?:{NAME_ENDINGS})\w*)["']?[ \t]*(?::=|=>|[=:])[ \t]*"#))
});
/// In each of these, the one group that takes part in a match is the secret.
static MARKED: LazyLock<Regex> = LazyLock::new(|| {
    let marked = [
        r#"://[^\s/:@"']*:([^\s/?#"']+)@"#,
        // A token in place of the user. A login name is shorter.
        r"://([\w%-]{20,})(?::x-oauth-basic|:)?@",
        &format!(r#"[?&](?:{QUERY_NAMES})=([^\s&#"'\\;|<>()`]{{8,}})"#),
        r"\bbearer +([\w.~+/=-]{16,})",
        r"authorization: *(?:bearer|basic|token) +([\w.~+/=-]+)",
    ];
    compile(&format!("(?i-u){}", marked.join("|")))
});

pub fn find(text: &[u8], syntax: Syntax) -> Mask {
    let mut mask = Mask::default();
    let mut add = |range: Range<usize>| {
        if names::may_be_secret(&text[range.clone()]) {
            mask.set(range);
        }
    };
    for found in MARKED.captures_iter(text) {
        found.iter().skip(1).flatten().for_each(|secret| add(secret.range()));
    }
    let mut done = 0;
    for found in NAME.captures_iter(text) {
        let (head, Some(name)) = (found.get_match(), found.get(1)) else { continue };
        if head.start() < done || !names::is_secret(name.as_bytes()) {
            continue;
        }
        // `PASS:` is a test's result, not a password.
        if head.as_bytes().starts_with(b"PASS:") {
            continue;
        }
        let pair = Pair {
            before: &text[..head.start()],
            joint: &text[name.end()..head.end()],
            rest: &text[head.end()..],
        };
        let value = pair.value(syntax);
        let value = head.end() + value.start..head.end() + value.end;
        done = value.end;
        add(value.start + names::scheme_len(&text[value.clone()])..value.end);
    }
    mask
}

/// The text around a secret's name.
struct Pair<'a> {
    before: &'a [u8],
    /// The `=` or `:` after the name, with any quote and spaces.
    joint: &'a [u8],
    rest: &'a [u8],
}

impl Pair<'_> {
    /// Where in `rest` the value is. Empty if this is prose or code, and no pair.
    fn value(&self, syntax: Syntax) -> Range<usize> {
        let assignment = self.joint == b"=";
        let until = |ends: &[u8]| {
            self.rest
                .iter()
                .take_while(|it| !it.is_ascii_whitespace() && !ends.contains(it))
                .count()
        };
        match self.rest {
            // The quote may just as well close a string, as in `grep "token=" file`. The lexer knows which.
            [b'"' | b'\'', ..] if assignment && syntax == Syntax::Shell => 0..0,
            [b'"' | b'\'', b' ' | b';' | b')' | b'|', ..]
            | [b'$' | b'=' | b':' | b'{' | b'[', ..] => 0..0,
            [quote @ (b'"' | b'\''), inside @ ..] => 1..1 + quoted_len(inside, *quote),
            _ if assignment && syntax == Syntax::Data && self.starts_line() => 0..until(b""),
            _ if assignment => 0..until(b"\"'\\&;|<>(),`"),
            _ if !self.starts_line() => 0..0,
            _ => {
                let line =
                    self.rest.split(|it| *it == b'\n').next().unwrap_or_default().trim_ascii_end();
                let len = until(b"()");
                let after = line[len..].trim_ascii_start();
                if self.is_header(line) {
                    0..line.len()
                } else if after.is_empty() || after.starts_with(b"#") {
                    0..len
                } else {
                    0..0
                }
            }
        }
    }

    /// Indentation, a list's dash and a patch's plus sign aside.
    fn starts_line(&self) -> bool {
        let before = self.before.strip_suffix(b"export ").unwrap_or(self.before);
        before.iter().rfind(|it| !b" \t-+".contains(it)).is_none_or(|it| *it == b'\n')
    }

    /// A value that has spaces in it and is yet no prose: a scheme and its credentials, or cookies.
    fn is_header(&self, value: &[u8]) -> bool {
        let first = value.split(|it| *it == b' ').next().unwrap_or_default();
        self.joint.starts_with(b":") && (names::scheme_len(value) > 0 || first.contains(&b'='))
    }
}

fn quoted_len(inside: &[u8], quote: u8) -> usize {
    let mut escaped = false;
    let ends = |byte: &u8| {
        let ends = *byte == b'\n' || *byte == quote && !escaped;
        escaped = !escaped && *byte == b'\\';
        ends
    };
    inside.iter().position(ends).unwrap_or(inside.len())
}
