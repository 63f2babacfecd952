//! The places that any call may change, and the work that well-known programs do elsewhere.

use std::sync::LazyLock;

use serde::Deserialize;

use super::{
    detect::{PathSet, Spellings},
    wildcard,
};
use crate::model::{FileAccess, FileOp, program::Program};

pub static KNOWN: LazyLock<KnownWork> = LazyLock::new(|| {
    toml::from_str(include_str!("known_work.toml")).expect("the built-in lists are valid")
});

/// `known_work.toml` says what each field means.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownWork {
    pub temporary: Vec<String>,
    pub caches: PathSet,
    pub toolchains: Vec<String>,
    pub launchers: Vec<String>,
    pub file_tools: Vec<String>,
    tool: Vec<Tool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    programs: Vec<String>,
    helpers: Vec<String>,
    pub installs: PathSet,
    pub configures: PathSet,
    keeps: PathSet,
    locks: PathSet,
    unless: Vec<String>,
    /// It counts as named when a package's own script starts it, for an installer that the call names.
    pub from_package_script: bool,
    /// It may be installed in the project, and then has its rights only there.
    pub anywhere: bool,
}

impl KnownWork {
    pub fn tool(&self, program: &Program) -> Option<&Tool> {
        let name = program.name();
        self.tool.iter().find(|tool| tool.programs.iter().any(|it| it == name))
    }
}

impl Tool {
    pub fn has_helper(&self, program: &Program) -> bool {
        self.helpers.iter().any(|it| wildcard::matches(it, program.name()))
    }

    /// Whether this is how it changes a file that it keeps.
    pub fn keeps(&self, file: &FileAccess, path: &Spellings) -> bool {
        let unlocked = file.from.as_ref().and_then(|it| it.strip_suffix(".lock"));
        let is_commit = file.op == FileOp::Rename && unlocked == Some(&path.absolute);
        self.keeps.contains(path)
            && (is_commit || file.op == FileOp::Chmod || !self.locks.contains(path))
    }

    /// Whether its arguments let the caller choose what it writes to the files that it keeps.
    pub fn is_steered(&self, program: &Program) -> bool {
        let is_listed = |word: &String| self.unless.iter().any(|it| wildcard::matches(it, word));
        !self.unless.is_empty()
            && program.args.as_ref().is_none_or(|args| args.iter().any(is_listed))
    }
}
