//! Words, and what is known of them before they are expanded.

use super::{Result, SYNTAX, grammar::Parser};
use crate::{model::text, policy::wildcard};

pub use crate::policy::wildcard::ANY;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    /// The word as the program gets it, with [`ANY`] for each part that is not known.
    pub shape: Vec<u8>,
    /// It becomes any number of words of this shape.
    pub repeats: bool,
    /// The unknown parts are any text, and not only parts of file names.
    pub expands: bool,
}

impl Word {
    pub fn plain(text: &[u8]) -> Self {
        Self { shape: text.to_vec(), repeats: false, expands: text.contains(&ANY) }
    }

    pub(crate) fn any_words() -> Self {
        Self { shape: vec![ANY], repeats: true, expands: true }
    }

    pub fn literal(&self) -> Option<&[u8]> {
        (!self.repeats && !self.shape.contains(&ANY)).then_some(&self.shape)
    }

    pub fn is(&self, text: &str) -> bool {
        self.literal() == Some(text.as_bytes())
    }

    /// `shape` may hold [`ANY`] too.
    pub(crate) fn could_be(&self, shape: impl AsRef<[u8]>) -> bool {
        wildcard::overlap(&self.shape, shape.as_ref())
    }

    /// As a redirection's target, it may make bash open a connection.
    pub(super) fn could_be_socket(&self) -> bool {
        self.could_be("/dev/tcp/\0") || self.could_be("/dev/udp/\0")
    }

    pub fn file_name(&self) -> &[u8] {
        self.shape.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    /// The word without a leading `/usr/bin/` or `/bin/`. A program in any other folder could be anything.
    pub fn system_name(&self) -> &[u8] {
        let bare = |folder: &[u8]| self.shape.strip_prefix(folder).filter(|it| !it.contains(&b'/'));
        bare(b"/usr/bin/").or_else(|| bare(b"/bin/")).unwrap_or(&self.shape)
    }

    /// As a path, it may lead out of the folder that it starts with.
    pub(crate) fn may_climb(&self) -> bool {
        let is_up = |part: &[u8]| part.starts_with(b".") && wildcard::overlap(part, b"..");
        self.expands || self.shape.split(|byte| *byte == b'/').any(is_up)
    }

    pub fn shown(&self) -> String {
        let known: Vec<_> = self.shape.split(|byte| *byte == ANY).map(text::from_bytes).collect();
        known.join("*")
    }
}

/// A word while it is read.
#[derive(Default)]
pub(super) struct Draft {
    pub word: Word,
    /// Where the first expansion ends that is split into words.
    split: Option<usize>,
    /// Where the first `[` and the first `{` are.
    bracket: Option<usize>,
    brace: Option<usize>,
    has_comma: bool,
    /// From the first opener to the last closer of a bracket pattern or a brace expansion.
    choice: Option<(usize, usize)>,
}

impl Draft {
    pub fn push(&mut self, text: &[u8]) {
        self.word.shape.extend(text);
    }

    pub fn unknown(&mut self, splits: bool) {
        self.word.shape.push(ANY);
        self.word.expands = true;
        if splits {
            self.split.get_or_insert(self.word.shape.len());
        }
    }

    fn unquoted(&mut self, byte: u8) {
        let at = self.word.shape.len();
        let opener = match byte {
            b'*' | b'?' => {
                self.word.repeats = true;
                return self.word.shape.push(ANY);
            }
            b']' => self.bracket,
            b'}' => self.brace.filter(|_| self.has_comma),
            _ => None,
        };
        match byte {
            b'[' => self.bracket = self.bracket.or(Some(at)),
            b'{' => self.brace = self.brace.or(Some(at)),
            b',' => self.has_comma |= self.brace.is_some(),
            b'.' => self.has_comma |= self.brace.is_some() && self.word.shape.ends_with(b"."),
            _ => {}
        }
        if let Some(opener) = opener {
            self.choice = Some((self.choice.map_or(opener, |(first, _)| first.min(opener)), at));
            self.word.expands |= byte == b'}';
        }
        self.word.shape.push(byte);
    }

    /// One word, and a second for the rest of an expansion that is split.
    pub fn finish(self) -> Vec<Word> {
        let Self { mut word, split, choice, .. } = self;
        if let Some((first, last)) = choice {
            word.shape[first..=last].fill(ANY);
            word.repeats = true;
        }
        word.shape.truncate(split.unwrap_or(usize::MAX));
        word.shape.dedup_by(|one, other| *one == ANY && *other == ANY);
        match split {
            None => vec![word],
            Some(_) if word.shape == [ANY] => vec![Word::any_words()],
            Some(_) => vec![word, Word::any_words()],
        }
    }
}

fn spans_cases(range: &[u8]) -> bool {
    matches!(range, [from, b'.', b'.', to, ..] if from.is_ascii_lowercase() != to.is_ascii_lowercase())
}

pub(super) fn ends_word(byte: u8) -> bool {
    b" \t\n;&|()<>".contains(&byte)
}

pub(super) fn name_length(text: &[u8]) -> usize {
    if text.first().is_some_and(u8::is_ascii_digit) {
        return 0;
    }
    text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count()
}

impl Parser<'_> {
    pub fn at_word(&self) -> bool {
        matches!(self.rest(), [b'<' | b'>', b'(', ..])
            || self.peek().is_some_and(|byte| !ends_word(byte))
    }

    pub fn word(&mut self) -> Result<Vec<Word>> {
        if !self.at_word() {
            return Err(SYNTAX);
        }
        Ok(self.draft()?.finish())
    }

    /// Reads up to the end of a word, which may be empty.
    pub fn draft(&mut self) -> Result<Draft> {
        let mut draft = Draft::default();
        let start = self.at;
        while self.at_word() {
            match self.next()? {
                b'\\' => match self.next()? {
                    b'\n' if matches!(self.since(start), [.., b'\'' | b'"', _, _]) => {}
                    // After no quote, a line continuation could join the halves of a keyword or of an assignment.
                    b'\n' if !matches!(self.peek(), None | Some(b' ' | b'\t' | b'\n')) => {
                        return Err(SYNTAX);
                    }
                    b'\n' => {}
                    byte => draft.push(&[byte]),
                },
                b'\'' => draft.push(self.until(b'\'')?),
                b'"' => self.quoted(&mut draft, Some(b'"'))?,
                // Braces are expanded first, and can make a `$x` of `{$,}x` or a backquote of `{Z..a}`.
                b'$' if draft.brace.is_some() && matches!(self.peek(), Some(b',' | b'}')) => {
                    return Err(SYNTAX);
                }
                b'{' if spans_cases(self.rest()) => return Err(SYNTAX),
                b'$' => self.dollar(&mut draft, false)?,
                b'`' => self.backquotes(&mut draft, false)?,
                b'<' | b'>' => {
                    self.at += 1;
                    self.substitution()?;
                    draft.push(b"/dev/fd/");
                    draft.unknown(false);
                }
                b'~' if self.at == start + 1 => self.tilde(&mut draft),
                b'~' if matches!(draft.word.shape.last(), Some(b'=' | b':')) => {
                    draft.unknown(false);
                    self.skip_user();
                }
                // An outline takes a redaction marker for plain text. Tool rules can't, since it may be forged.
                b'[' if self.scan.only_outlines
                    && self.rest().starts_with(&text::REDACTED.as_bytes()[1..]) =>
                {
                    draft.push(b"[");
                }
                byte => draft.unquoted(byte),
            }
        }
        self.scan.note_text(&draft.word.shape);
        Ok(draft)
    }

    fn tilde(&mut self, draft: &mut Draft) {
        let home = &self.scan.place.home;
        if home.starts_with('/') && self.peek().is_none_or(|next| next == b'/' || ends_word(next)) {
            return draft.push(&text::to_bytes(home));
        }
        draft.unknown(false);
        self.skip_user();
    }

    fn skip_user(&mut self) {
        while self.peek().is_some_and(|it| it.is_ascii_alphanumeric() || b"_-+.".contains(&it)) {
            self.at += 1;
        }
    }
}
