//! The secrets that differ between policies and builds: `[files] secrets`, and the harnesses' credentials.

use crate::{
    harness::Specs,
    model::PolicySource,
    policy::{
        document::{Node, Result},
        except::{Pattern, WILDCARDS},
    },
};

/// Every open is checked against every entry.
const MAX_ENTRIES: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Listed {
    entries: Vec<Entry>,
    pub harnesses: Specs,
}

#[derive(Clone, Debug)]
struct Entry {
    written: String,
    pattern: Pattern,
    /// The prefix and suffix of every match, which rule out most paths before the pattern is tried.
    base: String,
    end: String,
}

impl Entry {
    fn parse(text: &str, source: &PolicySource) -> Result<Self, String> {
        let pattern = Pattern::parse(text, source)?;
        let (plain, end) = match text.find(WILDCARDS).zip(text.rfind(WILDCARDS)) {
            Some((first, last)) => {
                let plain = text[..first].rfind('/').map_or("/", |slash| &text[..=slash]);
                (plain, text[last + 1..].rsplit('/').next().unwrap_or_default())
            }
            None => (text, ""),
        };
        if text[plain.len()..].split('/').any(|part| part == "..") {
            return Err("`..` can't follow a wildcard".into());
        }
        let base = Pattern::parse(plain, source)?.literal().unwrap_or("/").to_owned();
        if base == "/" && text.chars().all(|it| matches!(it, '/' | '*')) {
            return Err("this makes every file a secret; name a folder or a kind of file".into());
        }
        Ok(Self { written: text.into(), pattern, base, end: end.trim_end_matches('.').into() })
    }

    fn covers(&self, path: &str) -> bool {
        path.starts_with(&self.base)
            && path.trim_end_matches('.').ends_with(&self.end)
            && self.pattern.matches(path)
    }
}

impl Listed {
    pub(in crate::policy) fn built_in(harnesses: Specs) -> Self {
        Self { entries: Vec::new(), harnesses }
    }

    pub(in crate::policy) fn parse(
        field: &Node,
        source: &PolicySource,
        harnesses: Specs,
    ) -> Result<Self> {
        let entries = field.list(|text| Entry::parse(text, source))?;
        if entries.len() > MAX_ENTRIES {
            return Err(field.error(format!(
                "`files.secrets` has at most {MAX_ENTRIES} entries; name folders in place of their files"
            )));
        }
        Ok(Self { entries, harnesses })
    }

    pub fn written(&self) -> impl Iterator<Item = String> {
        self.entries.iter().map(|entry| entry.written.clone())
    }

    pub fn covers(&self, path: &str) -> bool {
        self.entries.iter().any(|entry| entry.covers(path))
    }

    /// Whether `path` is covered by an entry that names a folder, unlike `**/.env`.
    pub(crate) fn singles_out(&self, path: &str) -> bool {
        self.entries.iter().any(|entry| entry.base != "/" && entry.covers(path))
    }

    /// The file or the folder that each entry lies in.
    pub fn bases(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.base.as_str()).filter(|base| *base != "/")
    }
}
