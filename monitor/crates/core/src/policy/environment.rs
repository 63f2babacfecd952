//! `[env]`: which variables the sandbox's command has.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
};

use globset::Glob;

use super::document::{Node, Result};
use crate::model::{PolicySource, text::path::path_of};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment {
    /// Patterns of names.
    pub dropped: BTreeSet<String>,
    pub set: BTreeMap<String, String>,
}

impl Environment {
    pub(super) fn add(&mut self, table: &Node, source: &PolicySource) -> Result<()> {
        let is_odd = |name: &str| name.is_empty() || name.contains(['=', '$', ' ', '\0']);
        let pattern = |text: &str| {
            if is_odd(text) {
                return Err("write a variable's name, in which `*` is any text".to_owned());
            }
            Glob::new(text).map(|_| text.to_owned()).map_err(|it| it.kind().to_string())
        };
        let keys = table.table(&["drop", "set"])?;
        self.dropped.extend(keys.read("drop", |field| field.list(pattern))?);
        for field in keys.read("set", Node::fields)? {
            let value = field.text()?;
            if is_odd(field.key) || value.contains('\0') {
                return Err(
                    field.error("write a variable's name and its value, as in NAME = \"value\"")
                );
            }
            let at_home = value.strip_prefix("~/").map(|rest| format!("{}/{rest}", source.home));
            self.set.insert(field.key.into(), at_home.unwrap_or_else(|| value.into()));
        }
        Ok(())
    }

    /// `env` without the variables of `drop`, and with those of `set`.
    pub fn apply(&self, env: &[(OsString, OsString)]) -> Vec<(OsString, OsString)> {
        let dropped: Vec<_> = self
            .dropped
            .iter()
            .flat_map(|it| Glob::new(it))
            .map(|it| it.compile_matcher())
            .collect();
        let goes = |name: &OsString| {
            dropped.iter().any(|it| it.is_match(name))
                || name.to_str().is_some_and(|it| self.set.contains_key(it))
        };
        let set = self.set.iter().map(|(name, value)| (name.into(), path_of(value).into()));
        env.iter().filter(|(name, _)| !goes(name)).cloned().chain(set).collect()
    }
}
