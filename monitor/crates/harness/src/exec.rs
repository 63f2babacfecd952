//! Looking at an exec's argv and environment.

use sandwatch_core::model::{Hints, Housekeeping, Origin};

pub use sandwatch_core::{model::text::file_name, policy::shell::is_shell};

const INTERPRETERS: &[&str] = &["bun", "env", "node", "perl", "python", "ruby"];

pub struct Exec<'a> {
    pub argv: &'a [String],
    /// `NAME=value`.
    pub env: &'a [String],
}

impl<'a> Exec<'a> {
    pub fn var(&self, name: &str) -> Option<&'a str> {
        self.env.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    /// The file name in `argv[0]`.
    pub fn program(&self) -> &'a str {
        self.argv.first().map_or("", |first| file_name(first))
    }

    /// The arguments, if this runs `program`. For a script, the kernel puts its interpreter and at most one
    /// more word first.
    pub(crate) fn args_of(&self, program: &str) -> Option<Vec<&'a str>> {
        let at = self.argv.iter().take(3).position(|word| file_name(word) == program)?;
        let interpreted = || {
            let name = self.program().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            (is_shell(name) || INTERPRETERS.contains(&name))
                && self.argv[at].contains('/')
                && !self.argv[at].contains(char::is_whitespace)
                && (at == 1 || !matches!(self.argv[1].as_str(), "-c" | "-lc" | "-e"))
        };
        (at == 0 || interpreted()).then(|| self.argv[at + 1..].iter().map(String::as_str).collect())
    }

    /// CMD, if argv ends in a shell, its flags with `-c` among them, and CMD.
    pub fn shell_command(&self) -> Option<&'a str> {
        let (command, before) = self.argv.split_last()?;
        let shell = before.iter().rposition(|word| !word.starts_with('-'))?;
        let runs = |flag: &String| !flag.starts_with("--") && flag.contains('c');
        (is_shell(&before[shell]) && before[shell + 1..].iter().any(runs)).then_some(command)
    }

    /// The same, if this exec is that shell itself.
    pub fn script(&self) -> Option<&'a str> {
        let between = self.argv.get(1..self.argv.len().checked_sub(1)?)?;
        self.shell_command().filter(|_| between.iter().all(|word| word.starts_with('-')))
    }
}

/// A hook or a server, which runs the user's own code.
pub fn users_code(origin: Origin) -> Hints {
    Hints { housekeeping: Some(Housekeeping { origin }), ..Hints::default() }
}

/// Splits off a script's last word and unquotes it, if it is bare or in single quotes.
///
/// It works backwards, so that nothing depends on the long and changing script before the word.
pub fn split_last_word(script: &str) -> Option<(&str, String)> {
    if !script.ends_with('\'') {
        let (before, word) = script.rsplit_once(' ')?;
        return (!word.contains(['\'', '"', '\\'])).then(|| (before, word.to_owned()));
    }
    let mut pieces = Vec::new();
    let mut rest = script;
    loop {
        let (before, piece) = rest.strip_suffix('\'')?.rsplit_once('\'')?;
        pieces.push(piece);
        if let Some(before) = before.strip_suffix(' ') {
            pieces.reverse();
            return Some((before, pieces.join("'")));
        }
        rest = before.strip_suffix(r#""'""#).or_else(|| before.strip_suffix(r"\'"))?;
    }
}

/// The rest of `path`, if it is `folder` or below it.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    // Most folders are ruled out by the lack of a slash where they would end, so that is tested first.
    let (head, rest) = path.split_at_checked(folder.len())?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }.filter(|_| head == folder)
}
