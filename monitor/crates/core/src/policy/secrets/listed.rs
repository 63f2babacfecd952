//! The secrets that differ between policies and builds: `[files] secrets`, and the harnesses' credentials.

use crate::{
    harness::Specs,
    model::PolicySource,
    policy::{
        document::{Node, Result},
        globs::Pattern,
    },
};

/// Every open is checked against every entry.
const MAX_ENTRIES: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Listed {
    entries: Vec<Pattern>,
    pub harnesses: Specs,
}

impl Listed {
    pub(in crate::policy) fn add(&mut self, field: &Node, source: &PolicySource) -> Result<()> {
        let field = field.at_most(MAX_ENTRIES, "; name folders in place of their files")?;
        self.entries = field.list(|text| match Pattern::parse(text, source)? {
            it if it.wild_part().split('/').any(|part| part == "..") => {
                Err("`..` can't follow a wildcard".to_owned())
            }
            it if it.is_everything() => {
                Err("this makes every file a secret; name a folder or a kind of file".into())
            }
            it => Ok(it),
        })?;
        Ok(())
    }

    pub fn written(&self) -> impl Iterator<Item = String> {
        self.entries.iter().map(|entry| entry.written.clone())
    }

    pub fn covers(&self, path: &str) -> bool {
        self.entries.iter().any(|entry| entry.matches(path))
    }

    /// Whether `path` is covered by an entry that names a folder, unlike `**/.env`.
    pub(crate) fn singles_out(&self, path: &str) -> bool {
        self.entries.iter().any(|entry| entry.base != "/" && entry.matches(path))
    }

    /// The file or the folder that each entry lies in.
    pub fn bases(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.base.as_str()).filter(|base| *base != "/")
    }
}
