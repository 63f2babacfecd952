//! What a shell command says that it will do.
//!
//! The answers are conservative: a command is said not to write, or not to connect, only when all of it is understood.

mod programs;
pub mod steps;
#[cfg(test)]
mod tests;

use programs::Reach;

use crate::model::{Command, text::file_name};

/// A command with more bytes, or more `|` characters, is not analysed.
const MAX_BYTES: usize = 128 << 10;
const MAX_PIPES: usize = 1024;

/// A shell, by how much of its language sandwatch reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shell {
    Bash,
    Posix,
    /// It takes POSIX commands, and adds things that sandwatch does not know.
    Extended,
    Foreign,
}

impl Shell {
    pub fn named(file_name: impl AsRef<[u8]>) -> Option<Self> {
        match file_name.as_ref() {
            b"bash" | b"zsh" => Some(Self::Bash),
            b"sh" | b"dash" => Some(Self::Posix),
            b"ash" | b"ksh" | b"mksh" | b"rbash" => Some(Self::Extended),
            b"csh" | b"tcsh" | b"fish" => Some(Self::Foreign),
            _ => None,
        }
    }
}

/// Whether a program, by its file name, is a shell that takes POSIX commands.
pub fn is_shell(path: &str) -> bool {
    Shell::named(file_name(path)).is_some_and(|shell| shell != Shell::Foreign)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    /// Each simple command's words. `None` stands for a word with an expansion in it.
    pub commands: Vec<Vec<Option<String>>>,
    /// The command explicitly leaves a job running in the background.
    pub backgrounds: bool,
    pub may_write: bool,
    pub may_connect: bool,
}

impl Script {
    fn unknown() -> Self {
        Self { may_write: true, may_connect: true, ..Self::default() }
    }

    fn add(&mut self, reach: Reach) {
        self.may_write |= reach != Reach::Reads;
        self.may_connect |= reach == Reach::Anything;
    }
}

pub fn analyse(command: &Command) -> Script {
    let shell = |text| parse(text).unwrap_or_else(Script::unknown);
    match command {
        Command::Shell(text) => shell(text),
        Command::Cut { .. } => Script::unknown(),
        Command::Argv(argv) => {
            let words: Vec<_> = argv.iter().cloned().map(Some).collect();
            // This is how a harness that takes only argv arrays is given a shell command.
            let (mut script, reach) = match argv.as_slice() {
                [program, flag, text] if programs::is_known_shell(program) && flag == "-c" => {
                    (shell(text), Reach::Reads)
                }
                [program, flag, text] if programs::is_known_shell(program) && flag == "-lc" => {
                    (shell(text), Reach::Anything)
                }
                _ => (Script::default(), programs::reach(&words)),
            };
            script.add(reach);
            script.commands.insert(0, words);
            script
        }
    }
}

/// None if the text is too long, or is full of syntax errors.
fn parse(text: &str) -> Option<Script> {
    if text.len() > MAX_BYTES || text.matches('|').count() > MAX_PIPES {
        return None;
    }
    steps::outline::of(text)
}
