//! Finds the secret bytes of a text, through every layer of shell quoting.
//!
//! A harness wraps a command in quotes, sometimes twice. Each layer is unquoted and searched in turn, and what
//! is found is traced back to the bytes that spell it. Quotes and operators stay, so the command keeps its shape.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::bytes::Regex;

use super::{
    arguments::Arguments,
    keys,
    lexer::{self, Kind, Word},
    pairs, random, shapes,
};

const MAX_LAYERS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// Must still parse the same way afterwards.
    Shell,
    /// A file's content or other free text, which may hold commands too.
    Data,
}

/// Which bytes of a text are secret. Takes no memory until one is.
#[derive(Default)]
pub struct Mask(Vec<bool>);

impl Mask {
    pub fn set(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.0.resize(self.0.len().max(range.end), false);
            self.0[range].fill(true);
        }
    }

    fn has(&self, index: usize) -> bool {
        self.0.get(index) == Some(&true)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        self.0.chunk_by(|a, b| a == b).filter_map(move |run| {
            end += run.len();
            run[0].then(|| end - run.len()..end)
        })
    }
}

/// Something that every secret known by its surroundings has near it. Most text has none, and is passed at once.
static CLUE: LazyLock<Regex> = LazyLock::new(|| {
    compile(&format!(
        "(?i-u){}|bearer|://|curl|mysql|mariadb|login|redis-cli|vault|put-parameter",
        pairs::NAME_ENDINGS
    ))
});

/// Compiling takes milliseconds, so each pattern is compiled when first needed, and shared by all sandboxes.
pub fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

#[derive(Default)]
pub struct Scanner {
    secrets: Vec<String>,
    learned: Option<AhoCorasick>,
    learned_any_case: Option<AhoCorasick>,
    /// A piece of each learned secret that no quoting would change.
    learned_clues: Option<AhoCorasick>,
}

impl Scanner {
    pub fn learn(&mut self, secrets: Vec<String>) {
        if secrets.is_empty() {
            return;
        }
        self.secrets.extend(secrets);
        let clues = self.secrets.iter().filter_map(|secret| {
            secret
                .split(|c: char| c.is_ascii() && !c.is_alphanumeric())
                .max_by_key(|piece| piece.len())
        });
        // Every sandbox has its own, and a DFA takes 25 kB for each key.
        let mut builder = AhoCorasick::builder();
        builder.kind(Some(AhoCorasickKind::ContiguousNFA));
        // Building fails only past two gigabytes of patterns, far more than an environment can hold.
        self.learned_clues = builder.build(clues).ok();
        self.learned = builder.build(&self.secrets).ok();
        self.learned_any_case = builder.ascii_case_insensitive(true).build(&self.secrets).ok();
    }

    /// Secrets that are known by their value alone.
    pub fn values(&self, text: &[u8]) -> Mask {
        Self::values_of(self.learned.as_ref(), text)
    }

    pub fn learned_in(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.learned.iter().flat_map(move |it| it.find_iter(text)).map(|found| found.range())
    }

    /// As [`Self::values`], in a host name, which has lost its letter case.
    pub fn domain(&self, text: &[u8]) -> Mask {
        Self::values_of(self.learned_any_case.as_ref(), text)
    }

    fn values_of(learned: Option<&AhoCorasick>, text: &[u8]) -> Mask {
        let mut mask = Mask::default();
        shapes::find(text, &mut mask);
        for found in learned.iter().flat_map(|learned| learned.find_overlapping_iter(text)) {
            mask.set(found.range());
        }
        mask
    }

    pub fn text(&self, text: &[u8], syntax: Syntax) -> Mask {
        self.layer(text, syntax, 0)
    }

    pub fn argv(&self, argv: &[String]) -> Vec<Mask> {
        let mut arguments = Arguments::default();
        let masks = argv.iter().map(|word| {
            let mut mask = self.text(word.as_bytes(), Syntax::Shell);
            mask.set(arguments.next(word.as_bytes(), 0).unwrap_or_default());
            mask
        });
        masks.collect()
    }

    fn layer(&self, text: &[u8], syntax: Syntax, depth: usize) -> Mask {
        let mut mask = self.values(text);
        if !CLUE.is_match(text) && !self.learned_clues.as_ref().is_some_and(|it| it.is_match(text))
        {
            return mask;
        }
        // A key that could raise an alert must always be hidden.
        keys::announced(text).flat_map(|found| found.parts).for_each(|part| mask.set(part));
        let paired = pairs::find(text, syntax);
        if syntax == Syntax::Data || depth == MAX_LAYERS {
            paired.runs().for_each(|run| mask.set(run));
        }
        if depth == MAX_LAYERS {
            return mask;
        }
        let mut arguments = Arguments::default();
        // Where the random words of this command are, and those of the command that is piped into it.
        let (mut printed, mut piped) = (Vec::new(), Vec::new());
        let mut end = 0;
        lexer::words(text, &mut |word| {
            let start = word.units.first().map_or(end, |unit| unit.source.start);
            let gap = &text[end..start];
            end = word.units.last().map_or(end, |unit| unit.source.end);
            let is_random =
                !word.units.iter().any(|it| it.expands) && random::is_random(&word.text);
            if word.starts_command {
                let is_here_string = memchr::memmem::find(gap, b"<<<").is_some();
                if is_random && is_here_string && arguments.takes_secret_input() {
                    word.units.iter().for_each(|unit| mask.set(unit.source.clone()));
                }
                piped = std::mem::take(&mut printed);
                if memchr::memchr_iter(b'|', gap).count() != 1 {
                    piped.clear();
                }
                arguments = Arguments::default();
            } else if is_random {
                printed.extend(word.units.iter().map(|unit| unit.source.clone()));
            }
            let argument = match word.kind {
                Kind::Plain | Kind::Quoted => {
                    arguments.next(&word.text, word.unquoted).unwrap_or_default()
                }
                Kind::Script | Kind::Data => 0..0,
            };
            if arguments.takes_secret_input() {
                piped.drain(..).for_each(|source| mask.set(source));
            }
            let inner = self.inside(word, depth);
            for (index, unit) in word.units.iter().enumerate() {
                let found = argument.contains(&index) || paired.has(unit.source.end - 1);
                if found && !unit.expands || inner.has(index) {
                    mask.set(unit.source.clone());
                }
            }
        });
        mask
    }

    fn inside(&self, word: &Word, depth: usize) -> Mask {
        match word.kind {
            Kind::Plain => Mask::default(),
            Kind::Quoted | Kind::Script => self.layer(&word.text, Syntax::Shell, depth + 1),
            Kind::Data => self.layer(&word.text, Syntax::Data, depth + 1),
        }
    }
}
