//! A command's [`Script`]: its simple commands as they are written, its redirections and its background jobs.

use super::{Dialect, Kind, Result, Scan, Word, grammar::Parser};
use crate::{
    model::text,
    policy::shell::{
        Script,
        programs::{self, Reach},
    },
};

const MAX_SYNTAX_ERRORS: usize = 256;

#[derive(Default)]
pub(super) struct Outline {
    pub script: Script,
    /// The `&` jobs of the current shell that nothing has waited for.
    pub jobs: usize,
}

/// A command with a syntax error may do anything. Reading goes on after the error, to find its commands and jobs.
/// None if there are too many errors.
pub fn of(command: &str) -> Option<Script> {
    let command = text::to_bytes(command);
    let mut scan = Scan { only_outlines: true, ..Scan::default() };
    let mut parser = Parser::new(&mut scan, &command, Dialect::Bash).ok()?;
    let errors = (0..=MAX_SYNTAX_ERRORS).find(|_| {
        let is_read = parser.script().is_ok();
        parser.at += 1;
        (parser.pending, parser.substitutions, parser.scan.depth) = (Vec::new(), 0, 0);
        is_read
    })?;
    let Outline { mut script, jobs } = scan.outline;
    script.backgrounds |= jobs > 0;
    let assignments = scan.steps.list.iter().filter(|step| step.kind == Kind::Set);
    let mut names =
        assignments.filter_map(|step| step.words[0].shape.split(|it| *it == b'=').next());
    if errors > 0
        || (scan.evaluates && scan.quotes_code)
        || !names.all(|name| programs::is_inert_variable(&text::from_bytes(name)))
    {
        script.add(Reach::Anything);
    }
    Some(script)
}

impl Outline {
    /// `index` puts the command before those that are substituted into its words.
    pub fn command(&mut self, index: usize, words: &[Word]) {
        match words {
            [] => return,
            [program] if program.is("wait") => self.jobs = 0,
            [program, ids @ ..] if program.is("wait") => {
                self.jobs = self.jobs.saturating_sub(ids.len());
            }
            [program, ..] => self.script.backgrounds |= program.is("disown") && self.jobs > 0,
        }
        let words: Vec<_> = words.iter().map(|word| word.literal().map(text::from_bytes)).collect();
        self.script.add(programs::reach(&words));
        self.script.commands.insert(index, words);
    }

    pub fn redirect(&mut self, operator: &str, target: &Word) {
        self.script.add(match (operator, target.literal()) {
            ("<<<", _) => Reach::Writes,
            (_, None) => Reach::Anything,
            _ if target.could_be_socket() => Reach::Anything,
            ("<" | "<&", _) | (_, Some(b"/dev/null")) => Reach::Reads,
            (">&", Some(fd)) if fd.iter().all(u8::is_ascii_digit) => Reach::Reads,
            _ => Reach::Writes,
        });
    }
}

impl Parser<'_> {
    /// Reads a subshell. A `wait` reaches only the jobs of its own shell.
    pub(super) fn with_own_jobs(&mut self, read: impl FnOnce(&mut Self) -> Result) -> Result {
        let outer = std::mem::take(&mut self.scan.outline.jobs);
        let result = read(self);
        let outline = &mut self.scan.outline;
        outline.script.backgrounds |= std::mem::replace(&mut outline.jobs, outer) > 0;
        result
    }

    /// Reads a substitution or a function's body, whose jobs do not count as explicitly backgrounded.
    pub(super) fn ignoring_jobs(&mut self, read: impl FnOnce(&mut Self) -> Result) -> Result {
        let outer = self.scan.outline.script.backgrounds;
        let result = self.with_own_jobs(read);
        self.scan.outline.script.backgrounds = outer;
        result
    }
}
