//! Finds the value of a shell variable with a secret's name, from the arguments of a program that is given it.
//!
//! After `API_KEY=$(cat key); deploy "$API_KEY"`, the value is in no command and no environment. But the next exec of
//! `deploy` with one argument has it.

use std::collections::VecDeque;

use super::{
    lexer::{self, Kind, Word, is_name_byte},
    names,
};
use crate::model::text::file_name;

const MAX_COMMANDS: usize = 32;
const MAX_COMMAND_BYTES: usize = 2048;
/// The words that can stand before a program in a simple command, and leave its arguments as they are.
const PREFIXES: &[&str] =
    &["!", "{", "command", "do", "elif", "else", "exec", "if", "then", "time", "until", "while"];

#[derive(PartialEq)]
enum Argument {
    Literal(Vec<u8>),
    /// The expansion of a secret, with the text around it.
    Secret {
        before: Vec<u8>,
        after: Vec<u8>,
    },
    Unknown,
}

/// The latest simple commands that expand a secret, newest first.
#[derive(Default)]
pub struct Expansions(VecDeque<Vec<Argument>>);

impl Expansions {
    pub fn note(&mut self, script: &str) {
        if !script.contains('$') {
            return;
        }
        let (mut command, mut bytes) = (Vec::new(), 0);
        lexer::words(script.as_bytes(), &mut |word| {
            if word.starts_command {
                self.keep(std::mem::take(&mut command), std::mem::take(&mut bytes));
            }
            // The 2 of `2>file` is no argument.
            let end = word.units.last().map_or(0, |unit| unit.source.end);
            let is_descriptor = word.text.iter().all(u8::is_ascii_digit)
                && matches!(script.as_bytes().get(end), Some(b'<' | b'>'));
            let is_argument = matches!(word.kind, Kind::Plain | Kind::Quoted) && !is_descriptor;
            if is_argument && !(command.is_empty() && is_prefix(word)) {
                bytes += word.text.len() + 1;
                command.push(argument(word));
            }
        });
        self.keep(command, bytes);
    }

    fn keep(&mut self, command: Vec<Argument>, bytes: usize) {
        let has_secret = command.iter().skip(1).any(|it| matches!(it, Argument::Secret { .. }));
        if has_secret && bytes <= MAX_COMMAND_BYTES {
            self.0.retain(|known| *known != command);
            self.0.push_front(command);
            self.0.truncate(MAX_COMMANDS);
        }
    }

    /// What the secrets have expanded to, if `argv` is one of the commands.
    pub fn values_in<'a>(&self, argv: &'a [String]) -> Vec<&'a [u8]> {
        self.0.iter().filter_map(|command| values(command, argv)).flatten().collect()
    }
}

fn is_prefix(word: &Word) -> bool {
    let name = word.text.iter().take_while(|byte| is_name_byte(**byte)).count();
    name > 0 && word.text.get(name) == Some(&b'=')
        || PREFIXES.iter().any(|prefix| prefix.as_bytes() == word.text)
}

fn argument(word: &Word) -> Argument {
    let expands = |unit: &lexer::Unit| unit.expands;
    let (Some(first), Some(last)) =
        (word.units.iter().position(expands), word.units.iter().rposition(expands))
    else {
        return Argument::Literal(word.text.clone());
    };
    let name = match &word.text[first..=last] {
        // As in `${NAME}` and `${NAME:?}`.
        [b'$', b'{', inside @ .., b'}'] => {
            inside.split(|byte| *byte == b':').next().unwrap_or(inside)
        }
        [_, name @ ..] => name,
        [] => &[],
    };
    if !names::is_secret(name) {
        return Argument::Unknown;
    }
    Argument::Secret { before: word.text[..first].into(), after: word.text[last + 1..].into() }
}

fn values<'a>(command: &[Argument], argv: &'a [String]) -> Option<Vec<&'a [u8]>> {
    // A script's interpreter comes before the words of the command.
    let argv = &argv[argv.len().checked_sub(command.len())?..];
    if let Argument::Literal(program) = command.first()?
        && file_name(&String::from_utf8_lossy(program)) != file_name(&argv[0])
    {
        return None;
    }
    let mut found = Vec::new();
    for (argument, word) in command.iter().zip(argv.iter().map(String::as_bytes)).skip(1) {
        match argument {
            Argument::Literal(text) if text != word && !text.starts_with(b"~") => return None,
            Argument::Secret { before, after } => {
                found.push(word.strip_prefix(&before[..])?.strip_suffix(&after[..])?);
            }
            _ => {}
        }
    }
    Some(found)
}
