//! Everything that a shell command could run, for rules that must hold against a hostile command.
//!
//! The parser takes a subset of bash in one pass, and gives up on all else.

mod builtins;
mod expansion;
mod grammar;
mod launchers;
pub(super) mod outline;
mod redirect;
mod word;

pub use word::{ANY, Word};

use crate::model::{Command, text};

const MAX_DEPTH: usize = 48;
/// Bounds the work and the memory: each byte parsed and each word kept is paid for, also when `eval` repeats them.
const BUDGET: usize = 4 << 20;
const WORD_COST: usize = 64;

/// Why nobody can tell what a command runs. It completes "the command …".
pub type Unreadable = &'static str;
type Result<T = ()> = std::result::Result<T, Unreadable>;

const SYNTAX: Unreadable = "has syntax that is wrong or that sandwatch does not follow";
const COMPUTED: Unreadable = "works out what to run only as it runs";
const TOO_BIG: Unreadable = "is too long or too deeply nested";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A simple command.
    Run,
    /// One word, `NAME=value`.
    Set,
    /// One word, the file that output is sent to.
    Write,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub kind: Kind,
    /// Never empty.
    pub words: Vec<Word>,
    /// If false, the step is harmless, or all that it does is listed as other steps.
    pub needs_rule: bool,
}

#[derive(Debug, Default)]
pub struct Steps {
    pub list: Vec<Step>,
    /// Why its words may not mean what they say. It completes "the command …".
    pub doubt: Option<&'static str>,
}

/// What `~` and the work folder are.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub home: String,
    pub cwd: String,
}

pub fn of(command: &Command, place: &Place) -> Result<Steps> {
    let scan = |trusts_cat| {
        let mut scan = Scan { trusts_cat, place: place.clone(), ..Scan::default() };
        match command {
            Command::Shell(script) => scan.script(&text::to_bytes(script), Dialect::Bash),
            Command::Argv(argv) => {
                let words = argv.iter().map(|word| Word::plain(&text::to_bytes(word)));
                scan.run(&words.collect::<Vec<_>>(), Dialect::Bash)
            }
            Command::Cut { .. } => Err(TOO_BIG),
        }
        .map(|()| scan)
    };
    let mut found = scan(true)?;
    let sets = |step: &Step| step.kind == Kind::Set && step.words[0].shape.starts_with(b"PATH=");
    if found.took_cat && (found.steps.doubt.is_some() || found.steps.list.iter().any(sets)) {
        found = scan(false)?;
    }
    if found.evaluates && found.quotes_code {
        return Err(COMPUTED);
    }
    Ok(found.steps)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Bash,
    /// May be dash, where `((`, `[[`, `&>` and `$'` mean something else.
    Posix,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent findings")]
#[derive(Default)]
struct Scan {
    place: Place,
    steps: Steps,
    outline: outline::Outline,
    /// Simple commands go into the outline as they are written, and what they run in turn is not followed.
    only_outlines: bool,
    depth: usize,
    spent: usize,
    /// `$(cat <<'EOF' … EOF)` may be taken for its text.
    trusts_cat: bool,
    took_cat: bool,
    /// Bash takes some text as arithmetic or as a variable's name, and runs the substitutions in its subscripts.
    evaluates: bool,
    /// Some word holds a substitution as text.
    quotes_code: bool,
}

impl Scan {
    fn pay(&mut self, cost: usize) -> Result {
        self.spent = self.spent.saturating_add(cost);
        if self.spent > BUDGET { Err(TOO_BIG) } else { Ok(()) }
    }

    fn descend(&mut self) -> Result {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(TOO_BIG) } else { Ok(()) }
    }

    fn script(&mut self, text: &[u8], dialect: Dialect) -> Result {
        grammar::Parser::new(self, text, dialect)?.script()
    }

    fn add(&mut self, kind: Kind, words: &[Word], needs_rule: bool) -> Result {
        self.pay(words.iter().map(|word| WORD_COST + word.shape.len()).sum())?;
        self.steps.list.push(Step { kind, words: words.to_vec(), needs_rule });
        Ok(())
    }

    fn doubt(&mut self, why: &'static str) {
        self.steps.doubt.get_or_insert(why);
    }

    fn evaluate(&mut self) {
        self.evaluates = true;
        self.doubt("has the shell evaluate text, which can set variables and run commands");
    }

    fn note_text(&mut self, text: &[u8]) {
        self.quotes_code |= text.contains(&b'`') || text.windows(2).any(|two| two == b"$(");
    }
}
