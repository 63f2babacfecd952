//! Looking at an exec's argv and environment.

use sandwatch_core::model::{Hints, Housekeeping, Offspring, Origin};

pub use sandwatch_core::{model::text::file_name, policy::shell::is_shell};

const INTERPRETERS: &[&str] = &["bun", "env", "node", "perl", "python", "ruby"];

/// A program, its exact arguments, and the programs that it goes on to run.
pub type Fixed = (&'static str, &'static [&'static str], &'static [&'static str]);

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

    /// The entry of `table` that this exec is, word for word.
    pub(crate) fn fixed_housekeeping(&self, table: &[Fixed]) -> Option<Hints> {
        let (_, _, runs) = table
            .iter()
            .find(|(program, args, _)| self.args_of(program).is_some_and(|given| given == *args))?;
        Some(housekeeping(runs))
    }

    /// The words from git's subcommand on, if this is git with `-c setting`, by which a harness's own use of
    /// it is known.
    pub(crate) fn git_with(&self, setting: &str) -> Option<Vec<&'a str>> {
        let args = self.args_of("git")?;
        let (mut rest, mut found) = (args.as_slice(), false);
        loop {
            rest = match rest {
                ["-c", given, tail @ ..] => {
                    found |= *given == setting;
                    tail
                }
                ["-C", _, tail @ ..] | ["--no-optional-locks" | "--no-pager", tail @ ..] => tail,
                _ => return found.then(|| rest.to_vec()),
            };
        }
    }

    /// Whether this is tmux, and only asks its server about the terminal.
    pub(crate) fn queries_tmux(&self) -> bool {
        let Some(args) = self.args_of("tmux") else { return false };
        let commands = match args.as_slice() {
            ["-L" | "-S", _, commands @ ..] | commands => commands,
        };
        // A format may only name variables, since others can run commands. A word that ends in `;` ends a command.
        let names_variable = |format: &str| {
            let name = format.strip_prefix('{').and_then(|it| it.split_once('}'));
            name.is_some_and(|(name, _)| {
                name.chars().all(|it| it.is_ascii_lowercase() || "_-".contains(it))
            })
        };
        let is_inert =
            |word: &&str| !word.ends_with(';') && word.split('#').skip(1).all(names_variable);
        commands.split(|word| *word == ";").all(|command| {
            command.iter().all(is_inert)
                && match command {
                    ["display-message" | "display", rest @ ..] => rest.contains(&"-p"),
                    ["-V"]
                    | [
                        "show" | "show-options" | "show-option" | "show-environment" | "showenv",
                        ..,
                    ] => true,
                    _ => false,
                }
        })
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

/// Housekeeping that runs only these programs.
pub fn housekeeping(programs: &[&str]) -> Hints {
    let offspring = Offspring::Only(programs.iter().map(|name| (*name).to_owned()).collect());
    Hints {
        housekeeping: Some(Housekeeping { origin: Origin::Harness, offspring }),
        ..Hints::default()
    }
}

/// Something that runs the user's own code: start-up files, a hook or a server.
pub fn users_code(origin: Origin) -> Hints {
    Hints {
        housekeeping: Some(Housekeeping { origin, offspring: Offspring::Any }),
        ..Hints::default()
    }
}

/// Whether git, given these words from its subcommand on, only reports on a repository.
pub fn git_only_reports(words: &[&str]) -> bool {
    match words {
        // A key with no value is only read.
        ["config", key] if key.contains('.') && !key.starts_with('-') => true,
        ["config", flags @ ..] => flags
            .iter()
            .take_while(|flag| flag.starts_with('-'))
            .any(|flag| matches!(*flag, "--get" | "--get-all" | "--get-regexp" | "--list")),
        ["diff" | "log" | "show", flags @ ..] => !flags.iter().any(|f| f.starts_with("--output")),
        ["--man-path" | "--version" | "remote"]
        | ["branch", "--show-current"]
        | ["remote", "-v" | "get-url", ..]
        | ["symbolic-ref", "--quiet" | "--short" | "-q", _]
        | ["worktree", "list", ..]
        | [
            "cat-file" | "check-ignore" | "for-each-ref" | "ls-files" | "ls-tree" | "merge-base"
            | "rev-list" | "rev-parse" | "show-ref" | "status",
            ..,
        ] => true,
        _ => false,
    }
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
    let rest = path.strip_prefix(folder)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tmux_command_is_a_query_only_if_it_can_run_and_change_nothing() {
        for (line, is_query) in [
            ("tmux display-message -p -t %0 #{session_name}:#{window_id}", true),
            ("/usr/bin/tmux -S /tmp/socket show -gv mouse ; show-environment -g A", true),
            ("tmux", false),
            ("tmux run-shell make", false),
            ("tmux -c make show", false),
            ("tmux display-message -p #(make)", false),
            ("tmux display-message -p #{E:status-right}", false),
            ("tmux show ; run-shell make", false),
            ("tmux show mouse; run-shell make", false),
        ] {
            let argv: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(Exec { argv: &argv, env: &[] }.queries_tmux(), is_query, "{line}");
        }
    }
}
