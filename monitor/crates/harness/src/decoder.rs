//! How one sandbox's logs and processes are read as those of a harness.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use sandwatch_core::model::Hints;
use serde_json::Value;

use super::{
    exec::Exec,
    paths::{self, Files},
    record::Reading,
};

/// What is wrong with a line. Being static, it can't hold the line's text.
pub type Problem = &'static str;

pub trait Decoder: Send {
    fn name(&self) -> &'static str;

    /// Where it writes its logs, with symlinks resolved.
    fn log_folder(&self) -> Option<&Path>;

    /// Whether the harness gives its logs such a name.
    fn named(&self, log: &Path) -> bool;

    /// Its name on npm.
    fn package(&self) -> Option<&'static str>;

    /// Its version, if this record of its own gives that.
    fn version<'a>(&self, _record: &'a Value) -> Option<&'a str> {
        None
    }

    /// Whether a record is in its format.
    fn wrote(&self, record: &Value) -> bool;

    /// Reports the calls and results in one of its records.
    fn read(&self, record: &Value, log: &mut Reading) -> Result<(), Problem>;

    /// What an exec means, if the harness is known to run it. The caller fills in [`Hints::harness`].
    fn hints(&self, exec: &Exec) -> Option<Hints>;

    /// The files that say which hooks it runs.
    fn hook_files(&self) -> &[PathBuf];

    /// Whether its own process writes this file for itself.
    fn keeps(&self, path: &str) -> bool;
}

/// The environment and folder that the command starts with.
pub struct Launch<'a> {
    env: &'a [(OsString, OsString)],
    pub cwd: PathBuf,
    pub files: Files,
}

impl<'a> Launch<'a> {
    pub fn new(env: &'a [(OsString, OsString)], cwd: &Path, files: Files) -> Self {
        Self { env, cwd: paths::resolve(&*files, cwd), files }
    }

    pub fn resolve(&self, path: &Path) -> PathBuf {
        paths::resolve(&*self.files, path)
    }

    /// An empty variable counts as unset.
    pub fn var(&self, name: &str) -> Option<&Path> {
        debug_assert!(
            crate::launch_variables().any(|it| it == name),
            "{name} is not kept from a hosted sandbox's execs"
        );
        let (_, value) = self.env.iter().find(|(key, value)| key == name && !value.is_empty())?;
        Some(Path::new(value))
    }

    /// The path in a variable, with symlinks resolved.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.resolve(&self.cwd.join(self.var(name)?)))
    }

    /// The path in a variable, or else `default` under HOME.
    pub(crate) fn path_or_home(&self, name: &str, default: &str) -> Option<PathBuf> {
        self.path(name).or_else(|| self.in_home(default))
    }

    pub(crate) fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.resolve(&self.path("HOME")?.join(path)))
    }

    /// Each of `names` in each of `folders`, both as it is spelled and as it resolves.
    pub(crate) fn files_in(&self, folders: &[Option<PathBuf>], names: &[&str]) -> Vec<PathBuf> {
        let paths = folders.iter().flatten().flat_map(|it| names.iter().map(|name| it.join(name)));
        let mut paths: Vec<_> = paths.flat_map(|path| [self.resolve(&path), path]).collect();
        paths.dedup();
        paths
    }

    /// `/tmp` and the folders in these variables, as events spell them.
    pub(crate) fn temp_folders(&self, names: &[&str]) -> Vec<String> {
        let set = names.iter().filter_map(|name| self.path(name));
        set.chain([self.resolve(Path::new("/tmp"))]).map(|path| paths::text(&path)).collect()
    }
}
