//! A TOML document whose values know their name and line, so that every error can give both.

use std::{borrow::Cow, fmt::Display, ops::RangeInclusive, time::Duration};

use toml::de::{DeTable, DeValue};

use super::{PolicyError, url};
use crate::model::text::{decode_file, printable};

pub type Result<T, E = PolicyError> = std::result::Result<T, E>;

/// What sets a policy file and a config file apart.
pub struct Format {
    pub name: &'static str,
    pub max_bytes: usize,
    /// What a file with only a version does. It completes "to …".
    pub bare_meaning: &'static str,
    /// The top-level keys that are not tables.
    pub top_keys: &'static [&'static str],
}

impl Format {
    pub fn check_size(&self, file: &str, bytes: usize) -> Result<()> {
        if bytes > self.max_bytes {
            let problem = format!("a {} is at most {} MiB", self.name, self.max_bytes >> 20);
            return Err(PolicyError::new(file, None, problem));
        }
        Ok(())
    }

    pub fn decode<'a>(&self, file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
        self.check_size(file, bytes.len())?;
        let problem = format!("this is not UTF-8 text; save the {} as UTF-8", self.name);
        decode_file(bytes).map_err(|line| PolicyError::new(file, Some(line), problem))
    }

    /// Checks the version before any other key, since another version's keys would give misleading errors.
    pub fn open<'a>(&'a self, file: &'a str, text: &'a str) -> Result<Document<'a>> {
        let Self { name, bare_meaning, top_keys, .. } = self;
        let newlines: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let root = DeTable::parse(text).map_err(|error| {
            let line = error.span().map(|span| line_at(&newlines, span.start));
            let cause = line.and_then(|line| lookalike(text.lines().nth(line - 1)?));
            let cause = cause.as_deref().unwrap_or(error.message());
            PolicyError::new(file, line, format!("not valid TOML: {cause}"))
        })?;
        if root.get_ref().is_empty() {
            // More likely a file that failed to be written than a wish for that.
            let problem = format!("the {name} is empty; to {bare_meaning}, write version = 1");
            return Err(PolicyError::new(file, None, problem));
        }
        let root = DeValue::Table(root.into_inner());
        let document = Document { file, top_keys, newlines, root, lines_before: 0 };
        if let Some(field) = document.root().child("version") {
            let problem = "`version` is a whole number without quotes: write version = 1";
            let version = field.value.as_integer().ok_or_else(|| field.error(problem))?.as_str();
            if version != "1" {
                return Err(field.error(format!(
                    "{name} version {version} is not supported by this version of sandwatch, which reads version 1"
                )));
            }
        }
        Ok(document)
    }
}

pub struct Document<'a> {
    file: &'a str,
    top_keys: &'a [&'a str],
    newlines: Vec<usize>,
    root: DeValue<'a>,
    /// Added to [`Node::line`], for a file that is one of several.
    pub lines_before: usize,
}

impl Document<'_> {
    pub fn root(&self) -> Node<'_> {
        Node { document: self, name: String::new(), key: "", offset: 0, value: &self.root }
    }
}

/// Text that is pasted from a web page can look right and not be.
fn lookalike(line: &str) -> Option<String> {
    line.chars().take_while(|c| *c != '#').find_map(|c| {
        let plain = match c {
            '\u{2018}'..='\u{201f}' => "a straight quote",
            c if c.is_whitespace() && !c.is_ascii() => "a plain space",
            _ => return None,
        };
        Some(format!("write {plain} in place of the character U+{:04X}", u32::from(c)))
    })
}

fn line_at(newlines: &[usize], offset: usize) -> usize {
    newlines.partition_point(|at| *at < offset) + 1
}

pub struct Node<'a> {
    document: &'a Document<'a>,
    /// The dotted name from the root.
    pub name: String,
    /// The last part of `name`.
    pub key: &'a str,
    offset: usize,
    pub value: &'a DeValue<'a>,
}

impl<'a> Node<'a> {
    pub fn line(&self) -> usize {
        self.document.lines_before + line_at(&self.document.newlines, self.offset)
    }

    pub fn error(&self, problem: impl Display) -> PolicyError {
        PolicyError::new(
            self.document.file,
            Some(self.line() - self.document.lines_before),
            problem,
        )
    }

    fn wrong_type(&self, wanted: &str) -> PolicyError {
        let found = self.value.type_str();
        self.error(format!("`{}`: expected {wanted}, found {found}", self.name))
    }

    /// The keys of a table, in the order of the file.
    pub fn fields(&self) -> Result<Vec<Self>> {
        let table = self.value.as_table().ok_or_else(|| self.wrong_type("a table"))?;
        let dot = if self.name.is_empty() { "" } else { "." };
        let mut fields: Vec<_> = table
            .iter()
            .map(|(key, value)| Self {
                document: self.document,
                name: format!("{}{dot}{}", self.name, printable(key.get_ref(), 80)),
                key: key.get_ref(),
                offset: key.span().start,
                value: value.get_ref(),
            })
            .collect();
        fields.sort_by_key(|field| field.offset);
        Ok(fields)
    }

    pub fn child(&self, key: &str) -> Option<Self> {
        self.fields().ok()?.into_iter().find(|field| field.key == key)
    }

    /// A table that may have only the `known` keys.
    pub fn table(&self, known: &[&str]) -> Result<Table<'a>> {
        let fields = self.fields()?;
        match fields.iter().find(|field| !known.contains(&field.key)) {
            Some(field) => Err(field.unknown(known)),
            None => Ok(Table(fields)),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        if self.value.is_table()
            && self.name == self.key
            && !self.document.top_keys.contains(&self.key)
        {
            return Err(self.error(format!("write [[{}]], with two brackets", self.key)));
        }
        let array = self.value.as_array().ok_or_else(|| self.wrong_type("a list in [ ]"))?;
        let items = array.iter().map(|item| Self {
            name: self.name.clone(),
            offset: item.span().start,
            value: item.get_ref(),
            ..*self
        });
        Ok(items.collect())
    }

    /// Refuses a list with more than `max` items. `advice` ends the message.
    pub fn at_most(&self, max: usize, advice: &str) -> Result<&Self> {
        let problem = format!("`{}` has at most {max} entries{advice}", self.name);
        self.items()?.get(max).map_or(Ok(self), |extra| Err(extra.error(problem)))
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.wrong_type("text in quotes"))
    }

    pub fn flag(&self) -> Result<bool> {
        let not_bool = || self.error(format!("`{}` is true or false, without quotes", self.key));
        self.value.as_bool().ok_or_else(not_bool)
    }

    pub fn integer(&self) -> Option<i64> {
        self.value.as_integer().and_then(|it| i64::from_str_radix(it.as_str(), it.radix()).ok())
    }

    pub fn number(&self, unit: &str, range: RangeInclusive<u64>) -> Result<u64> {
        let (name, min, max) = (&self.name, range.start(), range.end());
        let problem =
            format!("`{name}` is a whole number of {unit} from {min} to {max}, without quotes");
        let number = self.integer().and_then(|it| u64::try_from(it).ok());
        number.filter(|it| range.contains(it)).ok_or_else(|| self.error(problem))
    }

    pub fn seconds(&self, range: RangeInclusive<u64>) -> Result<Duration> {
        self.number("seconds", range).map(Duration::from_secs)
    }

    /// Parses a string value. An error quotes the value.
    pub fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        let text = self.text()?;
        parse(text).map_err(|problem| {
            self.error(format!("\"{}\": {problem}", printable(&url::without_secrets(text), 120)))
        })
    }

    /// Parses a list of string values.
    pub fn list<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>> {
        self.items()?.iter().map(|item| item.parse(&parse)).collect()
    }

    /// The meaning of a string value that must be one of `choices`.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.parse(|text| {
            let found = choices.iter().find(|(name, _)| *name == text);
            found.map(|(_, meaning)| *meaning).ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                format!("not a value of `{}`; {}", self.name, hint(text, &names))
            })
        })
    }

    pub fn unknown(&self, known: &[&str]) -> PolicyError {
        // In TOML a key that is added at the end of a file lands in the last table.
        if self.document.top_keys.contains(&self.key) {
            return self.misplaced("at the top, before the first [table]");
        }
        self.error(format!("unknown key `{}`; {}", self.name, hint(self.key, known)))
    }

    pub fn misplaced(&self, place: &str) -> PolicyError {
        self.error(format!("`{}` belongs {place}", self.key))
    }
}

pub struct Table<'a>(Vec<Node<'a>>);

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<&Node<'a>> {
        self.0.iter().find(|field| field.key == key)
    }

    /// The default value if the key is absent.
    pub fn read<T: Default>(&self, key: &str, read: impl Fn(&Node<'a>) -> Result<T>) -> Result<T> {
        self.get(key).map_or_else(|| Ok(T::default()), read)
    }
}

fn hint(given: &str, known: &[&str]) -> String {
    let given = printable(given, 80).to_lowercase();
    let nearest = known.iter().map(|name| (strsim::osa_distance(&given, name), *name)).min();
    match nearest {
        Some((distance, name)) if distance <= name.len() / 3 || given.starts_with(name) => {
            format!("did you mean `{name}`?")
        }
        _ => format!("expected one of: {}", known.join(", ")),
    }
}
