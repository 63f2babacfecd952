//! Matches a rule's `command` against one step of a call.

use std::fmt;

use super::{Fit, args::normalise};
use crate::{
    model::text,
    policy::{
        shell::steps::{ANY, Kind, Place, Step, Word},
        wildcard,
    },
};

/// The longest group of short options, such as `-rf`. A longer word is one option, such as find's `-delete`.
const MAX_GROUPED: usize = 3;

#[derive(Clone, Debug)]
pub struct CommandPattern {
    written: String,
    kind: Kind,
    words: Vec<Word>,
    /// Any words may follow.
    is_open: bool,
}

impl fmt::Display for CommandPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

fn split(pattern: &str, place: &Place) -> Result<Vec<Word>, String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let bytes = text::to_bytes(pattern);
    let mut bytes = bytes.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let byte = match (byte, quote) {
            (ANY, _) => return Err("no command can hold a NUL".into()),
            (b' ' | b'\t', None) => {
                words.extend(word.take());
                continue;
            }
            (b'\'' | b'"', _) if quote.is_none_or(|open| open == byte) => {
                quote = quote.xor(Some(byte));
                word.get_or_insert_default();
                continue;
            }
            (b'~', None) if word.is_none() && matches!(bytes.peek(), None | Some(b'/' | b' ')) => {
                if !place.home.starts_with('/') {
                    return Err(
                        "`~` needs HOME to be an absolute path in the command's environment".into(),
                    );
                }
                word = Some(text::to_bytes(&place.home));
                continue;
            }
            (b'\\', None) => bytes.next().ok_or("it ends in a backslash")?,
            (b'\\', Some(b'"')) => bytes.next_if(|it| b"\"\\$`".contains(it)).unwrap_or(byte),
            (b'*', None) => ANY,
            (b';' | b'&' | b'|' | b'<' | b'>' | b'(' | b')' | b'\n', None) => {
                return Err("a pattern is the words of one command; list each command on its own, as in command = [\"make *\", \"tail *\"]".into());
            }
            (b'$' | b'`', None) => {
                return Err("a pattern has no expansions; write `*` for any text".into());
            }
            _ => byte,
        };
        word.get_or_insert_default().push(byte);
    }
    if quote.is_some() {
        return Err("a quote is not closed".into());
    }
    Ok(words.into_iter().chain(word).map(|shape| Word { shape, ..Word::default() }).collect())
}

fn is_option(word: &Word) -> bool {
    matches!(word.shape.as_slice(), [b'-', _, ..])
}

/// The letters of a group of short options.
fn letters(word: &Word) -> Option<&[u8]> {
    word.shape
        .strip_prefix(b"-")
        .filter(|it| it.iter().all(|it| it.is_ascii_alphanumeric() || *it == ANY))
}

fn is_certainly(pattern: &Word, word: &Word) -> bool {
    let is_folder = pattern.shape.contains(&b'/') && pattern.shape.contains(&ANY);
    wildcard::covers(&pattern.shape, &word.shape)
        && !(is_folder && word.may_climb() && !pattern.may_climb())
}

fn is_possibly(pattern: &Word, word: &Word, place: &Place) -> bool {
    let absolute = |word: &Word| normalise(&text::from_bytes(&word.shape), place);
    word.could_be(&pattern.shape)
        || (pattern.shape.contains(&b'/')
            && matches!(pattern.shape.first(), Some(b'/' | b'.'))
            && wildcard::overlap(absolute(pattern).as_bytes(), absolute(word).as_bytes()))
}

/// Whether the option could be among the words, alone or in a group.
fn has_option(option: &Word, words: &[Word]) -> bool {
    let has_letter = |letter: &u8| {
        words.iter().any(|word| {
            word.could_be([b'-', *letter])
                || letters(word).is_some_and(|it| it.contains(letter) || it.contains(&ANY))
        })
    };
    let with_value = [&option.shape[..], b"=\0"].concat();
    words.iter().any(|word| {
        word.could_be(&option.shape)
            || (word.shape.starts_with(b"--") && word.could_be(&with_value))
    }) || letters(option).is_some_and(|it| {
        it.len() <= MAX_GROUPED && !it.contains(&ANY) && it.iter().all(has_letter)
    })
}

impl CommandPattern {
    pub(super) fn parse(written: &str, place: &Place) -> Result<Self, String> {
        let target = written.trim_start().strip_prefix('>');
        let mut words = split(target.unwrap_or(written), place)?;
        let first =
            &words.first().ok_or("it is empty; for every command, leave `command` out")?.shape;
        let name = first.split(|it| *it == b'=').next().filter(|it| it.len() < first.len());
        let kind = match name {
            _ if target.is_some() => Kind::Write,
            Some(name) if !name.contains(&b'/') => Kind::Set,
            _ => Kind::Run,
        };
        match kind {
            Kind::Write if words.len() > 1 => return Err("one file follows `>`".into()),
            Kind::Set if words.len() > 1 => {
                return Err("a variable is matched on its own, as in command = [\"NODE_ENV=*\", \"npm test\"]".into());
            }
            _ => {}
        }
        let is_open = kind == Kind::Run && words.pop_if(|last| last.shape == [ANY]).is_some();
        Ok(Self { written: written.to_owned(), kind, words, is_open })
    }

    /// Whether it matches every command.
    pub fn is_everything(&self) -> bool {
        self.words.is_empty()
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        let more = other.is_open.then(Word::any_words);
        let words: Vec<_> = other.words.iter().cloned().chain(more).collect();
        self.is_everything()
            || (self.kind == other.kind && !other.is_everything() && self.is_certain(&words))
    }

    pub(super) fn fit(&self, step: &Step, place: &Place) -> Fit {
        if self.is_everything() || (self.kind == step.kind && self.is_certain(&step.words)) {
            Fit::Certain
        } else if self.kind == step.kind && self.is_possible(&step.words, place) {
            Fit::Possible
        } else {
            Fit::No
        }
    }

    fn is_certain(&self, words: &[Word]) -> bool {
        let count = self.words.len();
        let fits = |(at, (pattern, word)): (usize, (&Word, &Word))| {
            if at == 0 && self.kind == Kind::Run && !pattern.shape.contains(&b'/') {
                let name = word.system_name();
                return !name.contains(&b'/') && wildcard::covers(&pattern.shape, name);
            }
            // A word that may expand to several can only be last, or it would shift those that follow.
            (!word.repeats || at + 1 == count) && is_certainly(pattern, word)
        };
        (words.len() == count || (self.is_open && words.len() > count))
            && self.words.iter().zip(words).enumerate().all(fits)
    }

    fn is_possible(&self, words: &[Word], place: &Place) -> bool {
        let (Some((first, patterns)), Some((program, args))) =
            (self.words.split_first(), words.split_first())
        else {
            return false;
        };
        if self.kind != Kind::Run {
            return is_possibly(first, program, place);
        }
        let all: Vec<_> = patterns.iter().collect();
        let (options, operands): (Vec<_>, Vec<_>) = patterns.iter().partition(|it| is_option(it));
        wildcard::overlap(first.file_name(), program.file_name())
            && (self.lines_up(&all, args, false, place)
                || (options.iter().all(|option| has_option(option, args))
                    && self.lines_up(&operands, args, true, place)))
    }

    /// Whether the words could be the patterns in their order. `skips` passes over options and their values.
    fn lines_up(&self, patterns: &[&Word], words: &[Word], skips: bool, place: &Place) -> bool {
        // Whether the words so far can have used up that many patterns.
        let mut reached = vec![false; patterns.len() + 1];
        reached[0] = true;
        let mut follows_option = false;
        for word in words {
            if self.is_open && reached[patterns.len()] {
                break;
            }
            let may_be_option = word.could_be("-\0") || word.shape.starts_with(b"+");
            let stays = word.repeats || (skips && (may_be_option || follows_option));
            follows_option = may_be_option && !word.shape.contains(&b'=');
            let before = reached.clone();
            for it in &mut reached {
                *it &= stays;
            }
            // Nothing may follow a pattern that is not open.
            reached[patterns.len()] &= word.repeats;
            for (at, pattern) in patterns.iter().enumerate() {
                let is_next = before[at] || (word.repeats && reached[at]);
                reached[at + 1] |= is_next && is_possibly(pattern, word, place);
            }
        }
        reached[patterns.len()]
    }
}
