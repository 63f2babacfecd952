//! Secrets that are known by their form alone. This runs on every path, so it is one pass of one automaton.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use super::scan::{Mask, compile};

/// Prefixes that also occur inside ordinary words, as `sk-` does in `task-`, so they must start one.
const WORDS: &[&str] = &[
    r"sk-(?:[A-Za-z0-9]+-){0,2}[A-Za-z0-9]{20}[\w-]*", // OpenAI's older keys, and its imitators'
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",          // AWS
    r"akia[a-z2-7]{16}\b", // the same in a host name, which has lost its letter case
    r"(?:aiza[\w-]{35,}|gocspx-[\w-]{20,})", // Google's, likewise
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}", // Stripe
    r"hf_[A-Za-z0-9]{30,}", // Hugging Face
];

const ANYWHERE: &[&str] = &[
    r"sk-ant-[a-z]{2,8}[0-9]{2}-[\w-]{8,}",        // Anthropic
    r"\bsk-(?:ant|proj|svcacct|admin)-[\w-]{16,}", // Anthropic, OpenAI
    r"gh[pousr]_[A-Za-z0-9]{20,}",                 // GitHub
    r"github_pat_\w{20,}",
    r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{20,}(?:\.[0-9a-z]{2}\.[0-9a-z]{9})?", // GitLab
    r"AIza[\w-]{35,}",                                                        // Google
    r"ya29\.[\w.-]{20,}",
    r"GOCSPX-[\w-]{20,}",
    r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{10,}", // Slack
    r"T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/[A-Za-z0-9]{24}",
    r"whsec_[A-Za-z0-9]{24,}",             // Stripe
    r"npm_[A-Za-z0-9]{36,}",               // npm
    r"pypi-Ag[\w-]{40,}",                  // PyPI
    r"eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]*", // JWT
];

pub const PRIVATE_KEY_HEADER: &str = "-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----";

static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let header = PRIVATE_KEY_HEADER;
    compile(&format!(r"(?-u)\b(?:{})|{}|{header}", WORDS.join("|"), ANYWHERE.join("|")))
});

static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    // Lines may be joined by a newline, by a spelled-out `\n`, or by the quotes of one string for each.
    // Only the last of a key may be short, which keeps the words after a lone header out of it.
    let gap = r#"(?:[\s"',]|\\+[rn]?)*"#;
    let private_key = format!(
        r"(?-u)^(?:{gap}(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]*){{0,4}}{gap}((?:[A-Za-z0-9+/=]{{16,}}{gap})+(?:(?:[A-Za-z0-9+/=]+{gap}){{1,2}}-----END)?)"
    );
    compile(&private_key)
});

/// Where the tokens are. Of a private key, this gives only the header.
pub fn tokens(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    TOKENS.find_iter(text).map(|found| found.range())
}

pub fn find(text: &[u8], mask: &mut Mask) {
    for found in TOKENS.find_iter(text) {
        if !found.as_bytes().starts_with(b"-----") {
            mask.set(found.range());
        } else if let Some(body) =
            PRIVATE_KEY.captures(&text[found.end()..]).and_then(|it| it.get(1))
        {
            let lines = body.as_bytes().strip_suffix(b"-----END").unwrap_or(body.as_bytes());
            mask_lines(lines, found.end() + body.start(), mask);
        }
    }
}

/// Masks the base64 and leaves what joins its lines, which may be a shell's quotes.
fn mask_lines(lines: &[u8], start: usize, mask: &mut Mask) {
    let mut escaped = false;
    for (at, byte) in (start..).zip(lines) {
        if !escaped && (byte.is_ascii_alphanumeric() || b"+/=".contains(byte)) {
            mask.set(at..at + 1);
        }
        escaped = *byte == b'\\';
    }
}
