//! What an exec runs, and the execs that led up to a process.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Exec, Time, path::joined, text::file_name};
use crate::policy::shell::Shell;

const MAX_ARGS: usize = 24;
const MAX_WORD_BYTES: usize = 256;
const MAX_GENERATIONS: usize = 24;

/// Where a process takes its instructions from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Code {
    /// It is no interpreter.
    Own,
    /// The absolute path of a script, with its symlinks not followed.
    Script(String),
    /// A module that `python -m` runs.
    Module(String),
    /// The text after `-c` or `-e`.
    Inline(String),
    Stdin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub time: Time,
    pub exe: Arc<str>,
    /// The file name in `argv[0]`, which the caller chooses.
    pub called: String,
    pub code: Code,
    /// Its first arguments. None if they were too many to keep.
    pub args: Option<Vec<String>>,
    pub cwd: String,
    /// Its script's path steps back from this folder with `..`, which leads elsewhere if the folder is a symlink.
    #[serde(default)]
    pub detour: Option<String>,
}

/// A file's name without a version at its end: `pip` for `/usr/bin/pip3.12`.
pub fn stem(path: &str) -> &str {
    file_name(path).trim_end_matches(|it: char| it.is_ascii_digit() || it == '.')
}

fn cut(word: &str) -> String {
    word[..word.floor_char_boundary(MAX_WORD_BYTES)].into()
}

/// Reads an interpreter's options, up to the one that says what it runs.
fn code_of(interpreter: &str, args: &[String], cwd: &str) -> Code {
    let is_shell = Shell::named(interpreter).is_some();
    // The letters that give code, and the letters and words that take some other value.
    let (inline, letters, words): (_, _, &[_]) = match interpreter {
        _ if is_shell => ("c", "oO", &["--rcfile", "--init-file"]),
        "python" | "pypy" => ("c", "WX", &[]),
        "node" | "nodejs" => ("ep", "rC", &["--require", "--import", "--loader"]),
        "perl" | "ruby" | "lua" => ("eE", "Ir", &[]),
        "php" => ("r", "cd", &[]),
        _ => return Code::Own,
    };
    let (mut args, mut is_inline) = (args.iter().map(String::as_str), false);
    while let Some(word) = args.next() {
        let cluster =
            word.strip_prefix('-').filter(|it| it.bytes().all(|it| it.is_ascii_alphabetic()));
        match (word, cluster) {
            ("--version" | "--help" | "-V", _) => return Code::Own,
            ("-v", _) if !is_shell && interpreter != "python" => return Code::Own,
            ("-", _) => return Code::Stdin,
            ("--eval" | "--print", _) => is_inline = true,
            (_, Some(it)) if is_shell && it.contains('s') && !it.contains('c') => {
                return Code::Stdin;
            }
            (_, Some(it)) if interpreter == "python" && it.ends_with('m') => {
                return Code::Module(cut(args.next().unwrap_or_default()));
            }
            (_, Some(it)) => {
                is_inline |= it.contains(|letter| inline.contains(letter));
                if it.ends_with(|letter| letters.contains(letter)) {
                    args.next();
                }
            }
            _ if words.contains(&word) => drop(args.next()),
            _ if word.starts_with('-') => {}
            _ if is_inline => return Code::Inline(cut(word)),
            ("/dev/stdin", _) => return Code::Stdin,
            _ => return Code::Script(joined(cwd, word)),
        }
    }
    if is_inline { Code::Inline(String::new()) } else { Code::Stdin }
}

impl Program {
    pub fn new(time: Time, exe: Arc<str>, exec: &Exec) -> Self {
        // `busybox sh` runs the applet that is its first argument.
        let skipped = usize::from(exec.argv.first().is_some_and(|it| file_name(it) == "busybox"));
        let words = exec.argv.get(skipped..).unwrap_or_default();
        let (called, args) = words.split_first().map_or(("", &[][..]), |(it, args)| (it, args));
        let mut program = Self {
            time,
            exe,
            called: cut(file_name(called)),
            code: Code::Own,
            args: (args.len() <= MAX_ARGS).then(|| args.iter().map(|it| cut(it)).collect()),
            cwd: exec.cwd.clone(),
            detour: None,
        };
        program.code = code_of(program.binary(), args, &exec.cwd);
        let spelled = |path| args.iter().find(|it| joined(&exec.cwd, it) == path);
        let detour = program.script().and_then(spelled).and_then(|it| detour(it, &exec.cwd));
        program.detour = detour;
        program
    }

    /// The name of the file that runs, or of the applet if that is `busybox`.
    pub fn binary(&self) -> &str {
        Some(stem(&self.exe)).filter(|it| *it != "busybox").unwrap_or(&self.called)
    }

    pub fn is_shell(&self) -> bool {
        Shell::named(self.binary()).is_some()
    }

    pub fn script(&self) -> Option<&str> {
        if let Code::Script(path) = &self.code { Some(path) } else { None }
    }

    /// What a person would call it: `npm` for `node /usr/bin/npm`, and `ssh` for `sh -c 'ssh example.com'`.
    pub fn name(&self) -> &str {
        match &self.code {
            Code::Script(path) => stem(path),
            Code::Module(module) => module,
            Code::Inline(text) if self.is_shell() && is_one_command(text) => {
                stem(text.split_whitespace().next().unwrap_or_default())
            }
            _ => self.binary(),
        }
    }
}

/// A path that steps back in two places counts as going through `/proc`, where it could lead anywhere.
fn detour(path: &str, cwd: &str) -> Option<String> {
    let (folder, rest) = path.split_once("/../")?;
    let is_twice = rest.trim_start_matches("../").contains("/../");
    Some(if is_twice { "/proc".into() } else { joined(cwd, folder) })
}

fn is_one_command(text: &str) -> bool {
    let plain = text.strip_suffix(" \"$@\"").unwrap_or(text);
    text.len() < MAX_WORD_BYTES - 3 && !plain.contains([';', '&', '|', '<', '>', '$', '`', '\n'])
}

/// The execs of a process and of its ancestors, oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ancestry(Arc<[Arc<Program>]>);

impl Ancestry {
    /// Past the limit, the newest exec takes the place of the one before it.
    #[must_use]
    pub fn with(&self, program: Program) -> Self {
        Self(self.0.iter().take(MAX_GENERATIONS - 1).cloned().chain([program.into()]).collect())
    }

    /// Takes the latest exec to run this script, whatever its arguments said.
    pub fn runs_script(&mut self, path: &str) {
        let Some((last, above)) = self.0.split_last() else { return };
        let program = Program { code: Code::Script(path.into()), ..Program::clone(last) };
        self.0 = above.iter().cloned().chain([program.into()]).collect();
    }

    /// Whether no exec has been left out.
    pub fn is_whole(&self) -> bool {
        self.0.len() < MAX_GENERATIONS
    }

    pub fn since(&self, time: Time) -> &[Arc<Program>] {
        &self.0[self.0.iter().take_while(|it| it.time < time).count()..]
    }

    pub fn last(&self) -> Option<&Program> {
        self.0.last().map(|it| &**it)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interpreters_options_say_where_its_code_is() {
        let script = |path: &str| Code::Script(path.into());
        for (line, code, name) in [
            ("/bin/bash -i", Code::Stdin, "bash"),
            ("/bin/bash -s -- a", Code::Stdin, "bash"),
            ("/bin/bash -euo pipefail ../a.sh", script("/a.sh"), "a.sh"),
            ("/bin/bash -c -l make", Code::Inline("make".into()), "make"),
            ("/bin/dash -c a;b", Code::Inline("a;b".into()), "dash"),
            ("/bin/bash --version", Code::Own, "bash"),
            ("/bin/busybox sh", Code::Stdin, "sh"),
            ("/usr/bin/python3.11 -W error -Im pip", Code::Module("pip".into()), "pip"),
            ("/usr/bin/python3 -", Code::Stdin, "python"),
            ("/usr/bin/node -r a --no-warnings /usr/bin/npm -e", script("/usr/bin/npm"), "npm"),
            ("/usr/bin/perl -MPOSIX -le print", Code::Inline("print".into()), "perl"),
            ("/usr/bin/git -c a=b", Code::Own, "git"),
        ] {
            let argv: Vec<_> = line.split(' ').map(String::from).collect();
            let exe = argv[0].as_str().into();
            let program =
                Program::new(Time(0), exe, &Exec { argv, cwd: "/w".into(), ..Exec::default() });
            assert_eq!((&program.code, program.name()), (&code, name), "{line}");
        }
    }
}
