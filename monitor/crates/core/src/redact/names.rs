//! Which names announce a secret, and which values could be one.

use super::lexer::is_name_byte;
use crate::model::text::REDACTED;

const MAX_NAME_LEN: usize = 100;

const ENDINGS: &[&str] = &[
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "secretkey",
    "accesskey",
    "privatekey",
    "authkey",
    "credential",
    "credentials",
    "sshpass",
    "storepass",
    "keypass",
];
const LAST_WORDS: &[&str] = &["pass", "auth", "authorization", "cookie"];
const SECRET_KEYS: &[&str] = &[
    "access",
    "account",
    "admin",
    "api",
    "app",
    "auth",
    "client",
    "deploy",
    "encryption",
    "license",
    "master",
    "private",
    "secret",
    "service",
    "session",
    "signing",
    "subscription",
];
const PLAIN_KEYS: &[&str] = &["cache", "foreign", "gpg", "partition", "primary", "public", "sort"];
/// `--no-password` and its like take no value.
const SWITCHES: &[&str] = &["ask", "no", "skip", "use", "with"];

/// Only the end of a name counts: `API_TOKEN` holds a secret, and `TOKEN_FILE` and `max_tokens` don't.
pub fn is_secret(name: &[u8]) -> bool {
    if name.len() > MAX_NAME_LEN
        || !name.iter().all(|byte| is_name_byte(*byte) || b"-.".contains(byte))
    {
        return false;
    }
    let is_upper_case = !name.iter().any(u8::is_ascii_lowercase);
    let words: Vec<_> = name
        .chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase()))
        .flat_map(|piece| piece.split(|byte| !byte.is_ascii_alphabetic()))
        .filter(|word| !word.is_empty())
        .map(|word| String::from_utf8_lossy(word).to_ascii_lowercase())
        .collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => false,
        [first, _, ..] if name.starts_with(b"-") && SWITCHES.contains(&first) => false,
        // Compilers and encoders have passes.
        [_, .., "pass"] if name.starts_with(b"-") => false,
        [.., kind, "key"] => {
            SECRET_KEYS.contains(&kind) || is_upper_case && !PLAIN_KEYS.contains(&kind)
        }
        [.., "secret", "key", "base"] | [.., _, "pwd" | "pat"] => true,
        [.., last] => {
            LAST_WORDS.contains(&last) || ENDINGS.iter().any(|ending| last.ends_with(ending))
        }
    }
}

/// False for a placeholder, a variable reference, a path or a plain word such as `true`.
pub fn may_be_secret(value: &[u8]) -> bool {
    const PLAIN: &[&str] =
        &["", "0", "1", "true", "false", "yes", "no", "on", "off", "null", "none", "str", "string"];
    let is_reference = match value {
        [b'$' | b'{', b'{', .., b'}'] | [b'$', b'(', .., b')'] => true,
        [b'$', name @ ..] => name.iter().all(|byte| is_name_byte(*byte)),
        _ => false,
    };
    let is_marker = value.starts_with(REDACTED.as_bytes()) && value.len() <= REDACTED.len() + 13;
    !is_reference
        && !is_marker
        && !is_path(value)
        && !PLAIN.iter().any(|plain| value.eq_ignore_ascii_case(plain.as_bytes()))
}

fn is_path(value: &[u8]) -> bool {
    // One base64 key in 64 starts with a slash.
    let base64 = value.len() >= 20
        && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
        && value.iter().filter(|byte| byte.is_ascii_uppercase()).count() >= value.len() / 6;
    ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start.as_bytes())) && !base64
}

/// Whether a value can be searched for everywhere. A short or stock one would blank out ordinary paths.
pub fn is_distinctive(value: &str) -> bool {
    const STOCK: &[&str] =
        &["changeme", "database", "disabled", "keycloak", "password", "postgres", "rabbitmq"];
    value.len() >= 8 && !STOCK.contains(&value)
}

/// The length of the `Bearer ` or the like that an authorization header's value starts with.
pub fn scheme_len(value: &[u8]) -> usize {
    let starts = |scheme: &&&str| {
        value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    ["bearer ", "basic ", "token ", "bot ", "apikey "].iter().find(starts).map_or(0, |it| it.len())
}
