//! Secrets that are worth an alert. Redaction may hide a harmless value, but an alert must be certain.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use super::{names, scan::compile, shapes};

const MIN_LEN: usize = 20;
/// More than a private key of 8,192 bits takes, with a number before each line.
const MAX_BLOCK_BYTES: usize = 8 << 10;
/// How far after its header a private key's first line may begin.
const HEADER_GAP: usize = 200;

/// How each known form begins. The first that fits counts.
const ISSUERS: &[(&[&str], &str)] = &[
    (&["sk-ant-"], "Anthropic key"),
    (&["sk-proj-", "sk-svcacct-", "sk-admin-"], "OpenAI key"),
    (&["sk-"], "API key"),
    (&["AKIA", "ASIA"], "AWS key id"),
    (&["sk_live_", "rk_live_", "whsec_"], "Stripe key"),
    (&["hf_"], "Hugging Face token"),
    (&["gh", "github_pat_"], "GitHub token"),
    (&["gl"], "GitLab token"),
    (&["AIza", "ya29.", "GOCSPX-"], "Google key"),
    (&["xox", "xapp-", "T"], "Slack token"),
    (&["npm_"], "npm token"),
    (&["pypi-"], "PyPI token"),
    (&["eyJ"], "JWT"),
];

/// In lower case. The last two are from the examples of GitHub's manual and of jwt.io.
const PLACEHOLDERS: &[&str] = &[
    "000000",
    "123456",
    "a1b2c3",
    "abc123",
    "abcdef",
    "changeme",
    "dummy",
    "example",
    "fake",
    "insecure",
    "placeholder",
    "redacted",
    "sample",
    "test",
    "xxxx",
    "your",
    "16c7e42f292c",
    "eyjzdwiioiixmjm0nty3odkw",
];
/// What stands before a key id or a JWT in a signed link, which is made to be passed around.
const IN_LINKS: &[&str] = &["Credential=", "AccessKeyId=", "jwt="];
/// Words that mark a token's name as no credential.
const PLAIN_TOKENS: &[&str] =
    &["CONTINUATION", "CSRF", "IDEMPOTENCY", "NEXT", "PAGE", "PUBLIC", "SYNC", "XSRF"];

/// A name that can mean nothing else, or what comes before a password in a URL or a header; and then the value.
static ANNOUNCED: LazyLock<Regex> = LazyLock::new(|| {
    let name = "(?i:(?:api|access|secret|private)[_-]?key|(?:access|api|auth|refresh)[_-]?token|secret|passw(?:or)?d)|TOKEN";
    compile(&format!(
        r#"(?-u)(?:({name})["']?[ \t]*(?::=|=>|[=:]|[ \t]is[ \t])[ \t]*["']?|\b[Bb]earer +|://[^\s/:@"']*(:))([\w+/~-][\w+/.~-]{{19,}}={{0,2}})"#
    ))
});
static BLOCK: LazyLock<Regex> = LazyLock::new(|| compile(shapes::PRIVATE_KEY_HEADER));
static LINE: LazyLock<Regex> = LazyLock::new(|| compile(r"(?:\\[rn])?([A-Za-z0-9+/]{40,})"));

pub struct Found {
    pub what: &'static str,
    /// Where its value is. A private key has one for each line.
    pub parts: Vec<Range<usize>>,
    pub name: Option<Range<usize>>,
}

impl Found {
    pub fn at(what: &'static str, value: Range<usize>) -> Self {
        Self { what, parts: vec![value], name: None }
    }
}

/// The keys that are recognised by their form alone.
pub fn shaped(text: &[u8]) -> impl Iterator<Item = Found> {
    shapes::tokens(text).filter_map(|range| {
        let (before, value) = (&text[..range.start], &text[range.clone()]);
        let starts = |prefix: &&str| value.starts_with(prefix.as_bytes());
        let (_, what) = ISSUERS.iter().find(|(prefixes, _)| prefixes.iter().any(starts))?;
        // Enough base64, such as an image, has every short prefix somewhere in it.
        let is_within = before.last().is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'+')
            && !before.ends_with(br"\n")
            || text.get(range.end) == Some(&b'+');
        let is_whole = match *what {
            "AWS key id" => true,
            "JWT" => value.rsplit(|it| *it == b'.').next().is_some_and(|it| it.len() >= MIN_LEN),
            _ => changes(value) >= 5 && (!starts(&"AIza") || value.len() == 39),
        };
        let is_link = IN_LINKS.iter().any(|it| before.ends_with(it.as_bytes()));
        (is_whole && !is_within && !is_link && !is_made_up(value)).then(|| Found::at(what, range))
    })
}

/// The keys that are recognised by the text before them.
pub fn announced(text: &[u8]) -> impl Iterator<Item = Found> {
    let pairs = ANNOUNCED.captures_iter(text).filter_map(|found| {
        let value = found.get(3)?;
        let range = value.start()..value.start() + without_final_dots(value.as_bytes()).len();
        let name = found.get(1).map(|ending| {
            let before = text[..ending.start()].iter().rev().take(64);
            let more = before.take_while(|it| it.is_ascii_alphanumeric() || b"_-".contains(it));
            ending.start() - more.count()..ending.end()
        });
        let next = text.get(value.end());
        let fits = match &name {
            // After a slash it is a file's name, as in a list of checksums.
            Some(name) => {
                !text[..name.start].ends_with(b"/")
                    && !is_plain(&text[name.clone()])
                    && !matches!(next, Some(b'(' | b'['))
            }
            None => found.get(2).is_none() || next == Some(&b'@'),
        };
        let what = if found.get(2).is_some() { "password" } else { "secret" };
        (fits && is_random(&text[range.clone()])).then(|| Found { name, ..Found::at(what, range) })
    });
    pairs.chain(private_keys(text))
}

fn private_keys(text: &[u8]) -> impl Iterator<Item = Found> {
    let mut done = 0;
    BLOCK.find_iter(text).filter_map(move |header| {
        let start = Some(header.end()).filter(|start| *start >= done)?;
        let block = &text[start..text.len().min(start + MAX_BLOCK_BYTES)];
        let block = &block[..memchr::memmem::find(block, b"-----").unwrap_or(block.len())];
        done = start + block.len();
        let lines = LINE.captures_iter(block).filter_map(|line| line.get(1));
        let parts: Vec<_> = lines.map(|line| start + line.start()..start + line.end()).collect();
        let first = parts.first().filter(|first| first.start - start <= HEADER_GAP)?;
        let first = &text[first.clone()];
        // A key's first line is mostly fixed, and a hash in hex has letters of one case.
        let is_key = changes(first) >= 5
            && first.iter().any(u8::is_ascii_uppercase)
            && first.iter().any(u8::is_ascii_lowercase)
            && !has_placeholder(first);
        is_key.then_some(Found { what: "private key", parts, name: None })
    })
}

fn is_plain(name: &[u8]) -> bool {
    let mut words = name.split(|it| b"_-".contains(it));
    words.any(|word| PLAIN_TOKENS.iter().any(|plain| word.eq_ignore_ascii_case(plain.as_bytes())))
}

/// The value without trailing dots, which may end a sentence.
pub fn without_final_dots(value: &[u8]) -> &[u8] {
    &value[..value.len() - value.iter().rev().take_while(|it| **it == b'.').count()]
}

/// Whether a value looks drawn at random, unlike an identifier, a path or a lock file's checksum.
pub fn is_random(value: &[u8]) -> bool {
    let is_integrity = ["sha1-", "sha256-", "sha384-", "sha512-", "sk_test_", "rk_test_"];
    value.len() >= MIN_LEN
        && value.iter().all(|it| it.is_ascii_alphanumeric() || b"+/=_.~-".contains(it))
        && value.iter().any(u8::is_ascii_digit)
        && changes(value) * 4 >= value.len()
        && !is_integrity.iter().any(|it| value.starts_with(it.as_bytes()))
        && names::may_be_secret(value)
        && !is_made_up(value)
}

/// How often a digit meets a letter, or a capital follows a small letter. In words that is rare.
fn changes(value: &[u8]) -> usize {
    let changes = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    value.windows(2).filter(changes).count()
}

fn is_made_up(value: &[u8]) -> bool {
    let letters = value.iter().filter(|it| it.is_ascii_alphanumeric());
    letters.fold(0_u128, |set, it| set | 1 << it).count_ones() < 10 || has_placeholder(value)
}

fn has_placeholder(value: &[u8]) -> bool {
    let value = String::from_utf8_lossy(value).to_ascii_lowercase();
    PLACEHOLDERS.iter().any(|word| value.contains(word))
}
