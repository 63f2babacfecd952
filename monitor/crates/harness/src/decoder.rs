//! How one sandbox's logs and processes are read as those of a harness.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use sandwatch_core::{harness::Spec, model::Hints};
use serde_json::Value;

use super::{
    exec::{Exec, below},
    paths::{self, Files},
    record::Reading,
};

/// What is wrong with a line. Being static, it can't hold the line's text.
pub type Problem = &'static str;

/// A harness in one sandbox: its names, the files that are its own, and the reader of its records.
pub struct Decoder {
    pub name: &'static str,
    /// Its name on npm.
    pub package: Option<&'static str>,
    /// Where it writes its logs, with symlinks resolved.
    pub logs: Option<PathBuf>,
    /// A file that it opens for writing as it starts, and so shows itself by, though that holds no lines to follow.
    pub marker: Option<PathBuf>,
    /// The SQLite database that it logs to. `marker` is its write-ahead log.
    pub database: Option<PathBuf>,
    /// The files that say which hooks it runs.
    pub hook_files: Vec<PathBuf>,
    /// Files and folders that are its own, with all below them.
    state: Vec<String>,
    /// The temporary folders that it may use.
    temp: Vec<String>,
    pub format: Box<dyn Format>,
}

/// How a harness's records and processes look.
pub trait Format: Send {
    /// Whether the harness gives its logs such a name.
    fn named(&self, _log: &Path) -> bool {
        false
    }

    /// Its version, if this record of its own gives that.
    fn version<'a>(&self, _record: &'a Value) -> Option<&'a str> {
        None
    }

    /// Whether a record is in its format.
    fn wrote(&self, record: &Value) -> bool;

    /// Reports the calls and results in one of its records.
    fn read(&self, record: &Value, log: &mut Reading) -> Result<(), Problem>;

    /// A number in a command's output that rises with the order in which it started its commands.
    fn start_number(&self, _output: &str) -> Option<u64> {
        None
    }

    /// Whether a call's output says that its command is still running.
    fn leaves_running(&self, _output: &Value) -> bool {
        false
    }

    /// What an exec means, if the harness is known to run it. The caller fills in [`Hints::harness`].
    fn hints(&self, _exec: &Exec) -> Option<Hints> {
        None
    }

    /// Whether it makes an entry of this name in a temporary folder for itself.
    fn is_temp_entry(&self, _name: &str) -> bool {
        false
    }

    /// Whether it writes this file for itself, outside its state and its temporary entries.
    fn also_keeps(&self, _path: &str) -> bool {
        false
    }
}

impl Decoder {
    /// For a harness with no files of its own.
    pub(crate) fn bare(name: &'static str, format: Box<dyn Format>) -> Self {
        let (hook_files, state, temp) = Default::default();
        Self {
            name,
            package: None,
            logs: None,
            marker: None,
            database: None,
            hook_files,
            state,
            temp,
            format,
        }
    }

    /// `logs` is in its folder at home. Each of `hook_files` may be there, or in its folder in the project.
    pub(crate) fn new(
        launch: &Launch,
        spec: &Spec,
        package: &'static str,
        logs: &str,
        hook_files: &[&str],
        format: impl Format + 'static,
    ) -> Self {
        let folder = launch.folder(spec);
        let logs = folder.as_ref().map(|it| launch.resolve(&it.join(logs)));
        let folders = folder.iter().cloned().chain([launch.cwd.join(spec.in_project[0])]);
        let spelled = folders.flat_map(|it| hook_files.iter().map(move |name| it.join(name)));
        let mut hook_files: Vec<_> = spelled.flat_map(|it| [launch.resolve(&it), it]).collect();
        hook_files.dedup();
        let bare = Self::bare(spec.name, Box::new(format));
        let mut new = Self { package: Some(package), logs, hook_files, ..bare };
        new.add_state(&[folder, new.logs.clone()]);
        new.add_temp(&[launch.path("TMPDIR"), Some(launch.resolve(Path::new("/tmp")))]);
        new
    }

    pub(crate) fn add_state(&mut self, own: &[Option<PathBuf>]) {
        self.state.extend(own.iter().flatten().map(|it| paths::text(it)));
    }

    pub(crate) fn add_temp(&mut self, folders: &[Option<PathBuf>]) {
        self.temp.extend(folders.iter().flatten().map(|it| paths::text(it)));
    }

    /// Whether its own process writes this file for itself.
    pub fn keeps(&self, path: &str) -> bool {
        let mut in_temp = self.temp.iter().filter_map(|temp| below(path, temp)?.split('/').next());
        self.state.iter().any(|own| below(path, own).is_some())
            || in_temp.any(|name| self.format.is_temp_entry(name))
            || self.format.also_keeps(path)
    }
}

/// A path as a tool's argument gives it, in which `~` is the home.
pub(crate) fn expand(path: &str, home: Option<&PathBuf>) -> PathBuf {
    let path = super::record::path(path);
    match (path.strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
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

    /// A harness's folder at home.
    pub(crate) fn folder(&self, spec: &Spec) -> Option<PathBuf> {
        let moved = self.path(spec.variable()).map(|it| self.resolve(&spec.moved_folder(&it)));
        moved.or_else(|| self.in_home(spec.folder))
    }

    /// A file of settings, which may have comments. Null if it is missing or not valid, which the harness itself reports.
    pub(crate) fn json(&self, path: &Path) -> Value {
        let text = paths::read_config(&*self.files, path).unwrap_or_default();
        jsonc_parser::parse_to_serde_value(&text, &jsonc_parser::ParseOptions::default())
            .unwrap_or_default()
    }

    /// A path in an XDG folder, such as `XDG_CACHE_HOME`, whose `usual` place is in the home.
    pub(crate) fn xdg(&self, variable: &str, usual: &str, path: &str) -> Option<PathBuf> {
        Some(self.path(variable).or_else(|| self.in_home(usual))?.join(path))
    }

    pub(crate) fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.resolve(&self.path("HOME")?.join(path)))
    }
}
