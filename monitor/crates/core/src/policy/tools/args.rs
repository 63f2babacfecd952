//! Matches a rule's `args` against a call's input.

use std::{fmt, path::Path};

use serde_json::Value;

use super::Fit;
use crate::{
    model::{Intent, text::CUT},
    policy::{
        files::collapse_parents,
        globs::Pattern,
        shell::steps::Place,
        wildcard::{self, fold},
    },
};

/// What harnesses call the file or folder of a file tool.
const PATH_KEYS: [&str; 4] = ["file_path", "path", "notebook_path", "dir_path"];

#[derive(Clone, Debug)]
pub struct ArgPattern {
    /// Keys joined by dots.
    pub(super) key: String,
    /// Any of them may match.
    pub(super) wanted: Vec<Wanted>,
}

#[derive(Clone, Debug)]
pub(super) enum Wanted {
    Text(String),
    /// The pattern, and its [`Pattern::folded`] form.
    Path(Pattern, Option<Box<Pattern>>),
    Number(f64),
    Flag(bool),
}

impl fmt::Display for ArgPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} =", self.key)?;
        for (index, wanted) in self.wanted.iter().enumerate() {
            f.write_str(if index == 0 { " " } else { " or " })?;
            match wanted {
                Wanted::Text(text) => write!(f, "\"{text}\""),
                Wanted::Path(pattern, _) => write!(f, "\"{}\"", pattern.written),
                Wanted::Number(number) => write!(f, "{number}"),
                Wanted::Flag(flag) => write!(f, "{flag}"),
            }?;
        }
        Ok(())
    }
}

/// The absolute path with no `.` or `..`, going by its text alone.
pub(super) fn normalise(path: &str, place: &Place) -> String {
    let (base, rest) = match path.split_once('/').unwrap_or((path, "")) {
        ("", _) if !path.is_empty() => ("", path),
        ("~", rest) => (place.home.as_str(), rest),
        _ => (place.cwd.as_str(), path),
    };
    collapse_parents(Path::new(&format!("/{base}/{rest}"))).to_string_lossy().into_owned()
}

/// Certain if all are, and possible if any is.
fn together(fits: impl IntoIterator<Item = Fit>) -> Option<Fit> {
    fits.into_iter().reduce(|one, other| if one == other { one } else { Fit::Possible })
}

fn certain_if(matches: bool) -> Fit {
    if matches { Fit::Certain } else { Fit::No }
}

fn is_same(one: f64, other: Option<f64>) -> bool {
    other.and_then(|other| one.partial_cmp(&other)).is_some_and(std::cmp::Ordering::is_eq)
}

impl Wanted {
    fn fit(&self, value: &Value, place: &Place) -> Fit {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (is_plain, matches) = match self {
            _ if text.ends_with(CUT) => return Fit::Possible,
            Self::Text(pattern) => {
                let climbs = pattern.contains('/')
                    && pattern.contains('*')
                    && text.split('/').any(|part| part == "..");
                // SQL, host names and many file systems ignore case.
                let is_exact = wildcard::matches(pattern, &text);
                let matches = is_exact || wildcard::matches(&fold(pattern), &fold(&text));
                (value.is_string() && !climbs && is_exact, matches)
            }
            Self::Path(pattern, folded) => {
                let path = text.strip_prefix("file://").unwrap_or(&text);
                // The tool may take it for a URL, a variable or another user's home.
                let is_path = value.is_string()
                    && !text.contains("://")
                    && !text.starts_with(['$', ' '])
                    && (!text.starts_with('~') || text.starts_with("~/") || text == "~");
                let path = normalise(path, place);
                let is_exact = pattern.matches(&path);
                let matches =
                    is_exact || folded.as_ref().is_some_and(|it| it.matches(&fold(&path)));
                (is_path && is_exact, !value.is_null() && matches)
            }
            Self::Number(number) => (value.is_number(), is_same(*number, text.trim().parse().ok())),
            Self::Flag(flag) => {
                let is_off =
                    ["false", "0", "no", "off", "null", ""].contains(&text.to_lowercase().as_str());
                (value.is_boolean(), *flag != is_off)
            }
        };
        // A server may turn "true" into true, or may not.
        certain_if(matches).min(if is_plain { Fit::Certain } else { Fit::Possible })
    }
}

impl ArgPattern {
    pub(super) fn fit(&self, intent: &Intent, input: &Value, place: &Place) -> Fit {
        match intent {
            Intent::Read { paths, .. } | Intent::Write { paths, .. }
                if PATH_KEYS.contains(&self.key.as_str()) =>
            {
                let folder = format!("{}/", place.cwd.trim_end_matches('/'));
                let fit = |path: &str| self.value(&path.into(), place);
                // A pattern such as `src/*` is text, and is written from the work folder.
                let fits = paths
                    .iter()
                    .map(|path| fit(path).max(path.strip_prefix(&folder).map_or(Fit::No, fit)));
                together(fits).unwrap_or(Fit::Possible)
            }
            _ if input.is_object() => self.below(&self.key, input, place),
            _ => Fit::Possible,
        }
    }

    fn below(&self, key: &str, value: &Value, place: &Place) -> Fit {
        match value {
            Value::Array(items) => {
                together(items.iter().map(|it| self.below(key, it, place))).unwrap_or(Fit::No)
            }
            Value::Object(fields) => {
                // A key may hold dots itself, so there can be more than one way down.
                let found = fields.iter().filter_map(|(name, field)| {
                    let dot = key.match_indices('.').nth(name.matches('.').count());
                    let (head, rest) =
                        dot.map_or((key, None), |(at, _)| (&key[..at], Some(&key[at + 1..])));
                    // Some servers, such as those in Go, ignore the case of a key.
                    let best = if head == name { Fit::Certain } else { Fit::Possible };
                    (fold(head) == fold(name)).then(|| match rest {
                        None => self.value(field, place).min(best),
                        Some(rest) => self.below(rest, field, place).min(best),
                    })
                });
                let is_cut = fields.keys().any(|name| name.ends_with(CUT));
                together(found).unwrap_or(if is_cut { Fit::Possible } else { Fit::No })
            }
            // Some servers parse a string where they expect an object.
            Value::String(text)
                if text.ends_with(CUT) || text.trim_start().starts_with(['{', '[']) =>
            {
                Fit::Possible
            }
            _ => Fit::No,
        }
    }

    fn value(&self, value: &Value, place: &Place) -> Fit {
        match value {
            Value::Array(items) => {
                together(items.iter().map(|it| self.value(it, place))).unwrap_or(Fit::No)
            }
            Value::Object(_) => Fit::Possible,
            _ => self.wanted.iter().map(|it| it.fit(value, place)).max().unwrap_or(Fit::No),
        }
    }
}
