//! The parts of a program's path that differ from one build or run to the next.

/// Where packages put programs, under stable names.
const INSTALLED: [&str; 5] = ["/usr/", "/bin/", "/sbin/", "/lib/", "/opt/"];
const SEPARATORS: [char; 4] = ['/', '-', '_', '.'];

/// A pattern for this path, with `*` for each hash, serial number or random suffix. All else in it is literal.
pub fn steady(path: &str) -> String {
    if INSTALLED.iter().any(|folder| path.starts_with(folder)) {
        return globset::escape(path);
    }
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    // A file name that is all wildcard would match every program in the folder.
    let name = Some(starred(name))
        .filter(|it| it.contains(char::is_alphabetic))
        .unwrap_or_else(|| globset::escape(name));
    starred(folder) + &name
}

fn starred(text: &str) -> String {
    let piece = |piece: &str| {
        let word = piece.trim_end_matches(SEPARATORS);
        if is_random(word) { format!("*{}", &piece[word.len()..]) } else { globset::escape(piece) }
    };
    text.split_inclusive(SEPARATORS).map(piece).collect()
}

fn is_random(word: &str) -> bool {
    let count = |test: fn(&u8) -> bool| word.bytes().filter(test).count();
    let (digits, upper) = (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase));
    let has_inner_digit =
        word.trim_end_matches(|c: char| c.is_ascii_digit()).contains(|c: char| c.is_ascii_digit());
    count(u8::is_ascii_alphanumeric) == word.len()
        && (digits >= 4 || word.len() >= 6 && (has_inner_digit || upper >= 2))
}

#[cfg(test)]
mod tests {
    use super::steady;

    #[test]
    fn only_what_changes_becomes_a_wildcard() {
        for (path, pattern) in [
            ("/app/target/debug/deps/app-1f0c52b7a9de33aa", "/app/target/debug/deps/app-*"),
            ("/tmp/go-build2841197/b001/exe/main", "/tmp/go-*/b001/exe/main"),
            ("/tmp/tmp.kQzPwrtyAb/a.out", "/tmp/tmp.*/a.out"),
            ("/app/.venv/bin/python3.13", "/app/.venv/bin/python3.13"),
            ("/usr/bin/sha256sum", "/usr/bin/sha256sum"),
            ("/tmp/x8Kq2m", "/tmp/x8Kq2m"),
            ("/tmp/*/{a,b}?", "/tmp/[*]/[{]a,b[}][?]"),
        ] {
            assert_eq!(steady(path), pattern);
        }
    }
}
