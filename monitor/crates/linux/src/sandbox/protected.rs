//! The paths in a sandbox's writable folders that it must leave as they are.
//!
//! The jail decides which they are, and mounts over those that it can. The keeper puts back what a mount can't stop.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use sandwatch_core::jail::{GIT_COMMON, GIT_CONFIGS, GIT_HOOKS};
use serde::{Deserialize, Serialize};

use super::nofollow;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Allows {
    #[default]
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
const IGNORE_ALL: &str =
    "# This folder is a placeholder of sandwatch's, and goes when the run ends.\n*\n";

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

    pub(crate) fn make_placeholder(&self) -> io::Result<()> {
        let path = &self.path;
        match self.placeholder.as_ref().ok_or(io::ErrorKind::NotFound)? {
            Placeholder::File(content) => nofollow::create(path, content.as_bytes(), 0o644),
            Placeholder::Folder => nofollow::make_folder(path, 0o755),
            Placeholder::IgnoredFolder => {
                nofollow::make_folder(path, 0o755)?;
                nofollow::create(&path.join(".gitignore"), IGNORE_ALL.as_bytes(), 0o644)
            }
        }
    }

    /// Removes the placeholder, unless the user has filled it meanwhile.
    pub(crate) fn remove_placeholder(&self) -> io::Result<()> {
        let path = &self.path;
        if let Placeholder::File(content) =
            self.placeholder.as_ref().ok_or(io::ErrorKind::NotFound)?
        {
            return nofollow::remove_unchanged(path, content);
        }
        nofollow::remove_unchanged(&path.join(".gitignore"), IGNORE_ALL)?;
        let is_empty = nofollow::list(path)?.is_empty();
        if is_empty { nofollow::with_access(path, nofollow::remove) } else { Ok(()) }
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
