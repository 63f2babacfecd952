//! A TOML document whose values know their name and line, so that every error can give both.

use std::{fmt::Display, ops::RangeInclusive};

use toml::de::{DeTable, DeValue};

use super::{PolicyError, url};
use crate::model::text::printable;

pub type Result<T, E = PolicyError> = std::result::Result<T, E>;

pub struct Document<'a> {
    file: &'a str,
    newlines: Vec<usize>,
    root: DeValue<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(file: &'a str, text: &'a str) -> Result<Self> {
        let newlines: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        match DeTable::parse(text) {
            Ok(root) => Ok(Self { file, newlines, root: DeValue::Table(root.into_inner()) }),
            Err(error) => {
                let line = error.span().map(|span| line_at(&newlines, span.start));
                let cause = line.and_then(|line| lookalike(text.lines().nth(line - 1)?));
                let problem =
                    format!("not valid TOML: {}", cause.as_deref().unwrap_or(error.message()));
                Err(PolicyError::new(file, line, problem))
            }
        }
    }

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
        line_at(&self.document.newlines, self.offset)
    }

    pub fn error(&self, problem: impl Display) -> PolicyError {
        PolicyError::new(self.document.file, Some(self.line()), problem)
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

    pub fn items(&self) -> Result<impl Iterator<Item = Self>> {
        let array = self.value.as_array().ok_or_else(|| self.wrong_type("a list in [ ]"))?;
        Ok(array.iter().map(|item| Self {
            document: self.document,
            name: self.name.clone(),
            key: self.key,
            offset: item.span().start,
            value: item.get_ref(),
        }))
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.wrong_type("text in quotes"))
    }

    pub fn flag(&self) -> Result<bool> {
        let not_bool = || self.error(format!("`{}` is true or false, without quotes", self.key));
        self.value.as_bool().ok_or_else(not_bool)
    }

    /// None unless the value is a whole number in `range`.
    pub fn number_in(&self, range: RangeInclusive<u64>) -> Option<u64> {
        let number = self.value.as_integer()?;
        u64::from_str_radix(number.as_str(), number.radix()).ok().filter(|it| range.contains(it))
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
        self.items()?.map(|item| item.parse(&parse)).collect()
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
        self.error(format!("unknown key `{}`; {}", self.name, hint(self.key, known)))
    }
}

/// Checks the `version` of a policy or a config. Call it first: another version's keys would give misleading errors.
pub(crate) fn check_version(fields: &[Node], kind: &str) -> Result<()> {
    let Some(field) = fields.iter().find(|field| field.key == "version") else { return Ok(()) };
    match field.value.as_integer().map(toml::de::DeInteger::as_str) {
        Some("1") => Ok(()),
        Some(other) => Err(field.error(format!(
            "{kind} version {other} is not supported by this version of sandwatch, which reads version 1"
        ))),
        None => Err(field.error("`version` is a whole number without quotes: write version = 1")),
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
