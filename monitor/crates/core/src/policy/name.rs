//! Host names: as a policy spells them, and as a lookup does.

use idna::AsciiDenyList;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A name from a policy, as lower-case A-labels with no trailing dot.
pub fn canonical(text: &str) -> Result<String, String> {
    let ascii = idna::domain_to_ascii_cow(text.as_bytes(), AsciiDenyList::EMPTY)
        .map_err(|_| "not a valid international host name")?;
    let name = ascii.strip_suffix('.').unwrap_or(&ascii);
    if let Some(odd) = name.chars().find(|c| !c.is_ascii_alphanumeric() && !"-_.".contains(*c)) {
        return Err(format!("a host name can't hold `{odd}`"));
    }
    if name.split('.').any(str::is_empty) {
        return Err("a host name has something before each dot".into());
    }
    if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
        return Err(format!(
            "a host name has at most {MAX_NAME} characters, and {MAX_LABEL} between two dots"
        ));
    }
    Ok(name.to_owned())
}

/// Whether resolver libraries read this as an address and never look it up, as with `127.1` or `0x7f000001`.
pub fn is_numeric(name: &str) -> bool {
    let last = name.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
    match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

/// Resolver libraries answer `localhost` and the names below it by themselves, with a loopback address.
pub fn is_localhost(name: &str) -> bool {
    name.rsplit('.').next() == Some("localhost")
}

/// Whether a name is below a suffix that is kept out of the public DNS, so that nobody outside can own it.
pub fn is_reserved_private(name: &str) -> bool {
    const SUFFIXES: [&str; 6] = ["internal", "local", "home.arpa", "test", "corp", "home"];
    parents(name).any(|parent| SUFFIXES.iter().any(|it| parent.eq_ignore_ascii_case(it)))
}

/// The names above this one, nearest first. A dot after a backslash is part of a label, so `a\.example.com`
/// lies below `com` and not below `example.com`.
pub fn parents(name: &str) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    name.bytes().enumerate().filter_map(move |(at, byte)| {
        let ends_label = byte == b'.' && !is_escaped && at > 0;
        is_escaped = byte == b'\\' && !is_escaped;
        ends_label.then(|| &name[at + 1..])
    })
}
