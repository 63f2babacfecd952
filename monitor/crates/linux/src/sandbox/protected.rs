//! The paths in a sandbox's writable folders that it must leave as they are.
//!
//! The jail decides which they are, and mounts over those that it can. The keeper puts back what a mount can't stop.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

pub use sandwatch_core::jail::{GIT_COMMON, GIT_CONFIGS, GIT_HOOKS, is_named_like_gits};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Protected {
    #[serde(with = "sandwatch_core::model::text::path")]
    pub path: PathBuf,
    /// What blocks changes while the path exists.
    pub mount: Option<Mount>,
    /// Which of the sandbox's changes stay, where no mount blocked them.
    pub allows: Allows,
    /// What is made for the run if the path is missing, since a mount needs something to rest on.
    pub placeholder: Option<Placeholder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mount {
    ReadOnly,
    Hidden,
    /// This other file or link is seen in its place, read-only.
    StandIn(#[serde(with = "sandwatch_core::model::text::path")] PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Allows {
    Nothing,
    /// The content is not watched. Only the mount is renewed, when the path is replaced.
    Anything,
    /// Contents that the repository had at the start: each a path as events spell it, and a blob's id.
    Checkouts(BTreeSet<(String, String)>),
    /// The `.sample` files of a folder of git hooks.
    Samples,
    /// The keys of a git config that run nothing.
    InertKeys,
    /// A `.git` or `commondir` file that leads to a folder of the project.
    PointerIntoProject,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placeholder {
    File(String),
    Folder,
    /// A folder in a work tree, with a `.gitignore` that keeps `git clean` and `git stash` away from it.
    IgnoredFolder,
}

/// With this content, git behaves as it does with no such file, but that it ignores `core.worktree`.
pub(crate) const GIT_COMMON_PLACEHOLDER: &str = ".\n";

impl Protected {
    pub fn new(path: PathBuf, mount: Option<Mount>, allows: Allows) -> Self {
        Self { path, mount, allows, placeholder: None }
    }

    pub fn read_only(path: PathBuf, allows: Allows) -> Self {
        Self::new(path, Some(Mount::ReadOnly), allows)
    }

    #[must_use]
    pub(crate) fn or_placeholder(self, placeholder: Placeholder) -> Self {
        Self { placeholder: Some(placeholder), ..self }
    }

    /// For a git folder that the sandbox may make and remove, and so has no mounts in it.
    pub(crate) fn in_git_folder(folder: &Path) -> Vec<Self> {
        let configs = GIT_CONFIGS.map(|name| (name, Allows::InertKeys));
        let others = [(GIT_HOOKS, Allows::Samples), (GIT_COMMON, Allows::PointerIntoProject)];
        let all = configs.into_iter().chain(others);
        all.map(|(name, allows)| Self::new(folder.join(name), None, allows)).collect()
    }

    /// For a git config that is blocked: the copy that the sandbox works on.
    pub fn working_copy(&self) -> Option<PathBuf> {
        match (&self.mount, &self.allows) {
            (Some(Mount::StandIn(link)), Allows::InertKeys) => Some(link.with_extension("")),
            _ => None,
        }
    }
}

/// The name of the folders that hold, in each git folder, what exists for this run alone.
pub(crate) fn private_name(run: &str) -> PathBuf {
    format!("sandwatch-{run}").into()
}
