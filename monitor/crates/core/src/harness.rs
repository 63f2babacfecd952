//! The facts about an agent harness that policies, rules and the jail need, as plain data.
//!
//! The harness crate has the values, and whoever builds a policy or an engine passes them in. [`Spec`] has no default,
//! so a new harness does not compile until it has answered every question here.

use std::path::{Path, PathBuf};

/// One kind of harness.
#[derive(Debug)]
pub struct Spec {
    /// Its name in events, alerts and checkpoints.
    pub name: &'static str,
    /// Its name in a sentence.
    pub title: &'static str,
    /// The command that starts it, which is also its name in `sandwatch hook` and `sandwatch policy init`.
    pub command: &'static str,
    /// The folder of its settings, from the home. It starts with a dot.
    pub folder: &'static str,
    /// Its settings in a project. The first is their folder.
    pub in_project: &'static [&'static str],
    /// The environment variable that moves its folder out of the home.
    pub folder_variable: FolderVariable,
    pub credentials: Credentials,
    pub tools: Tools,
    pub state: State,
    /// The code and instructions in its home folder, which a jail keeps read-only. A name that ends in `/` is a folder.
    pub protected: &'static [&'static str],
    /// The hosts and packages from which its own children fetch its updates and plugins.
    pub sources: &'static [&'static str],
    pub order: Order,
    /// Some of its releases log the calls of one answer only when they have all ended.
    pub logs_afterwards: bool,
    /// The text of its starter policy, which lists the hosts that it needs and those that it can do without.
    pub starter: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub enum FolderVariable {
    /// The variable names the folder itself.
    Folder(&'static str),
    /// The variable names the folder above it, in place of `HOME`.
    Parent(&'static str),
    /// The variable names the folder just above it, as `XDG_CONFIG_HOME` does.
    Xdg(&'static str),
}

/// What tells the calls of one answer apart, if they run the same command at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Nothing that holds for all its releases. Commands that ran in turn are taken to be in the model's order.
    Unknown,
    /// It starts them together and in any order, so quick ones may only seem to have run in turn.
    Any,
    /// It starts the commands in the model's order.
    OfStarts,
    /// It starts each command as soon as that call's hook is answered, so the monitor can set the order.
    OfHooks,
}

/// Paths are relative to the home.
#[derive(Debug)]
pub struct Credentials {
    /// The file that it logs in with.
    pub login: &'static str,
    /// Files that may hold a key beside settings. They count as secrets, but a learned policy does not hide them.
    pub others: &'static [&'static str],
    /// The file names of its program or script, which may read these when a tool starts it.
    pub programs: &'static [&'static str],
}

/// The names of its built-in tools.
#[derive(Debug)]
pub struct Tools {
    /// Those that run a command, each with the argument that holds it. The first is its usual one.
    pub shell: &'static [(&'static str, &'static str)],
    /// Those that read or write files, and run no command.
    pub file: &'static [&'static str],
    /// Those with which its own process fetches an address, each with the argument that holds it.
    pub web: &'static [(&'static str, &'static str)],
    /// The file tool that it runs in place of a shell command of the same name.
    pub patch: Option<&'static str>,
}

/// The files that outlive a session and steer the next. A relative path starts with a dot and counts below any folder,
/// unless its field says otherwise.
#[derive(Debug)]
pub struct State {
    /// The names of the files that it takes instructions from, in any folder.
    pub instructions: &'static [&'static str],
    /// Where the model keeps notes.
    pub memory: &'static [&'static str],
    pub project_memory: Option<ProjectMemory>,
    /// Settings and extensions, which it also writes for itself.
    pub settings: &'static [&'static str],
    /// Settings that it rewrites at every start, and so can't be made read-only.
    pub rewritten: &'static [&'static str],
    /// An administrator's settings, as absolute paths below `/etc`.
    pub system: &'static [&'static str],
    /// Folders among a project's settings that hold checkouts of the project, and so are not protected.
    pub worktrees: &'static [&'static str],
}

/// Notes that are kept for each project, in `PARENT/PROJECT/NAME`.
#[derive(Debug)]
pub struct ProjectMemory {
    pub parent: &'static str,
    /// Gives `PROJECT` for a work folder.
    pub project: fn(&str) -> String,
    pub name: &'static str,
}

impl Spec {
    pub fn variable(&self) -> &'static str {
        let (FolderVariable::Folder(name)
        | FolderVariable::Parent(name)
        | FolderVariable::Xdg(name)) = self.folder_variable;
        name
    }

    /// Where its folder is when [`Self::variable`] has this value.
    pub fn moved_folder(&self, value: &Path) -> PathBuf {
        match self.folder_variable {
            FolderVariable::Folder(_) => value.to_owned(),
            FolderVariable::Parent(_) => value.join(self.folder),
            FolderVariable::Xdg(_) => value.join(crate::model::text::file_name(self.folder)),
        }
    }
}

/// Every harness that sandwatch knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Specs {
    pub known: &'static [&'static Spec],
    /// The starter policy for any other harness.
    pub generic_starter: &'static str,
}

impl Specs {
    pub fn each(self) -> impl Iterator<Item = &'static Spec> + Clone {
        self.known.iter().copied()
    }

    /// Chains the same list from every harness.
    pub fn all<T: Copy + 'static>(
        self,
        list: impl Fn(&'static Spec) -> &'static [T],
    ) -> impl Iterator<Item = T> {
        self.each().flat_map(list).copied()
    }

    /// The argument that holds the command, if `tool` is a harness's shell tool.
    pub fn command_argument(self, tool: &str) -> Option<&'static str> {
        self.all(|it| it.tools.shell).find(|(name, _)| *name == tool).map(|(_, field)| field)
    }

    /// Whether this folder among a project's settings holds checkouts of the project.
    pub fn holds_worktrees(self, folder: &Path) -> bool {
        self.all(|it| it.state.worktrees).any(|it| folder.ends_with(it))
    }
}

#[cfg(test)]
pub(crate) mod tests;
