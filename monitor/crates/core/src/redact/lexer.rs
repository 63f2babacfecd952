//! Splits any text into shell words, and keeps where each unquoted byte came from.
//!
//! This is no parser: it is given source code, prose and cut-off commands as well, and never fails.

use std::ops::Range;

#[derive(Default)]
pub struct Word {
    /// With one layer of quoting removed.
    pub text: Vec<u8>,
    /// One for each byte of `text`.
    pub units: Vec<Unit>,
    /// How many bytes come before the first quote or escape.
    pub unquoted: usize,
    pub kind: Kind,
    pub starts_command: bool,
}

pub struct Unit {
    /// The byte, with the backslash that escapes it.
    pub source: Range<usize>,
    /// Part of `$NAME`, `${…}` or a command substitution.
    pub expands: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Plain,
    Quoted,
    /// A here-document in which expansions are live.
    Script,
    /// A comment, or a here-document in which they are not.
    Data,
}

pub fn words(text: &[u8], each: &mut dyn FnMut(&Word)) {
    let word = Word { starts_command: true, ..Word::default() };
    Lexer { text, at: 0, word, each, delimiter_next: false, heredocs: Vec::new() }.run();
}

struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
    word: Word,
    each: &'a mut dyn FnMut(&Word),
    delimiter_next: bool,
    /// The delimiters of the here-documents that begin on the next line.
    heredocs: Vec<(Vec<u8>, Kind)>,
}

impl Lexer<'_> {
    fn run(&mut self) {
        loop {
            match self.text[self.at..] {
                [] => return self.end_word(),
                [b' ' | b'\t' | b'\r', ..] => self.gap(1, false),
                [b'\n', ..] => {
                    self.gap(1, true);
                    self.heredoc_bodies();
                }
                [b'<', b'<', b'<', ..] => self.gap(3, true),
                [b'<', b'<', ref rest @ ..] => {
                    self.gap(if rest.starts_with(b"-") { 3 } else { 2 }, true);
                    self.delimiter_next = true;
                }
                [b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>' | b'`', ..] => self.gap(1, true),
                [b'#', ..] if self.word.text.is_empty() && self.word.kind == Kind::Plain => {
                    self.at += 1;
                    self.block(self.line().len(), Kind::Data);
                }
                [b'\\', b'\n', ..] => self.at += 2,
                [b'\\', byte, ..] => self.escaped(byte),
                [b'\'', ..] => self.single_quoted(false),
                [b'$', b'\'', ..] => {
                    self.at += 1;
                    self.single_quoted(true);
                }
                [b'"', ..] => self.double_quoted(),
                [b'$', b'(', ..] => self.take(1, true),
                _ => self.byte_or_expansion(),
            }
        }
    }

    fn line(&self) -> &[u8] {
        self.text[self.at..].split(|byte| *byte == b'\n').next().unwrap_or_default()
    }

    fn gap(&mut self, len: usize, ends_command: bool) {
        self.end_word();
        self.word.starts_command |= ends_command;
        self.at += len;
    }

    fn end_word(&mut self) {
        if self.word.text.is_empty() && self.word.kind == Kind::Plain {
            return;
        }
        if std::mem::take(&mut self.delimiter_next) {
            let kind = if self.word.kind == Kind::Quoted { Kind::Data } else { Kind::Script };
            self.heredocs.push((self.word.text.clone(), kind));
        }
        (self.each)(&self.word);
        self.word = Word::default();
    }

    fn take(&mut self, len: usize, expands: bool) {
        let range = self.at..self.at + len;
        self.word.text.extend(&self.text[range.clone()]);
        self.word.units.extend(range.map(|at| Unit { source: at..at + 1, expands }));
        self.at += len;
        if self.word.kind == Kind::Plain {
            self.word.unquoted = self.word.text.len();
        }
    }

    fn escaped(&mut self, meaning: u8) {
        self.word.kind = Kind::Quoted;
        self.word.text.push(meaning);
        self.word.units.push(Unit { source: self.at..self.at + 2, expands: false });
        self.at += 2;
    }

    fn block(&mut self, len: usize, kind: Kind) {
        self.word.kind = kind;
        self.take(len, false);
        self.end_word();
    }

    fn heredoc_bodies(&mut self) {
        for (delimiter, kind) in std::mem::take(&mut self.heredocs) {
            let lines = self.text[self.at..].split_inclusive(|byte| *byte == b'\n');
            let len =
                lines.take_while(|line| line.trim_ascii() != delimiter).map(<[u8]>::len).sum();
            self.block(len, kind);
            self.at += self.line().len();
        }
    }

    fn single_quoted(&mut self, escapes: bool) {
        self.word.kind = Kind::Quoted;
        self.at += 1;
        loop {
            match self.text[self.at..] {
                [] => return,
                [b'\'', ..] => break self.at += 1,
                [b'\\', b'n', ..] if escapes => self.escaped(b'\n'),
                [b'\\', byte, ..] if escapes => self.escaped(byte),
                _ => self.take(1, false),
            }
        }
    }

    fn double_quoted(&mut self) {
        self.word.kind = Kind::Quoted;
        self.at += 1;
        loop {
            match self.text[self.at..] {
                [] => return,
                [b'"', ..] => break self.at += 1,
                [b'\\', byte @ (b'$' | b'`' | b'"' | b'\\'), ..] => self.escaped(byte),
                _ => self.byte_or_expansion(),
            }
        }
    }

    fn byte_or_expansion(&mut self) {
        let rest = &self.text[self.at..];
        let len = match rest {
            [b'$', b'(', ..] => enclosed(rest, b'(', b')'),
            [b'$', b'{', ..] => enclosed(rest, b'{', b'}'),
            [b'`', tail @ ..] => {
                tail.iter().position(|it| *it == b'`').map_or(rest.len(), |at| at + 2)
            }
            [b'$', b'0'..=b'9' | b'@' | b'*' | b'?' | b'$' | b'!' | b'#', ..] => 2,
            [b'$', tail @ ..] if tail.first().is_some_and(|it| is_name_byte(*it)) => {
                1 + tail.iter().take_while(|it| is_name_byte(**it)).count()
            }
            _ => return self.take(1, false),
        };
        // What is inside brackets may be a command with quotes and secrets of its own.
        if matches!(rest, [b'`', ..] | [_, b'(', ..]) {
            self.word.kind = Kind::Quoted;
        }
        self.take(len, true);
    }
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The length up to the bracket that closes the first one. With none, only the opening counts.
fn enclosed(text: &[u8], open: u8, close: u8) -> usize {
    // Bounded, so that a run of unclosed brackets can't take quadratic time.
    const LOOK_AHEAD: usize = 512;
    let mut depth = 0;
    let closes = |byte: &u8| {
        depth += i32::from(*byte == open) - i32::from(*byte == close);
        *byte == close && depth == 0
    };
    text.iter().take(LOOK_AHEAD).position(closes).map_or(2, |at| at + 1)
}
