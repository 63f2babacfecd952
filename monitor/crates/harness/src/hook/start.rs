//! Whether a harness will run the hook, going by its arguments, its environment and all of its settings.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::SettingsFiles;
use crate::{HARNESSES, Harness};

/// Why calls will not be announced.
#[derive(Debug, PartialEq)]
pub enum Absence {
    /// The hook has yet to be installed for this harness.
    NotInstalled(&'static str),
    /// It is installed, and the harness will skip it.
    Skipped {
        /// A clause that names the harness and the setting.
        cause: String,
        /// The harness is known to keep a log, without which the kernel can't tell its commands from other processes.
        has_log: bool,
    },
}

/// How a command is about to be started.
pub struct Start<'a> {
    pub argv: &'a [OsString],
    pub env: &'a [(OsString, OsString)],
    pub cwd: &'a Path,
    /// The folder of the machine's settings, `/etc`.
    pub etc: &'a Path,
    pub files: &'a dyn SettingsFiles,
}

/// Settings, each with where they come from. A later one overrides an earlier one.
pub type Layers = Vec<(String, Value)>;

/// The cause, if the setting at `pointer` ends up as `value`.
pub fn is_set(layers: &Layers, pointer: &str, value: bool) -> Option<String> {
    let (source, found) =
        layers.iter().rev().find_map(|(source, it)| Some((source, it.pointer(pointer)?)))?;
    (*found == value)
        .then(|| format!("{source} sets {} to {value}", pointer[1..].replace('/', ".")))
}

impl Start<'_> {
    /// None if the hook will run, as far as can be known. An unknown program may start any harness.
    pub fn absence(&self) -> Option<Absence> {
        if let Some(harness) = crate::by_program(self.argv.first()?.as_ref()) {
            return self.absence_in(harness);
        }
        let unknown = Start { argv: &[], ..*self };
        let absences: Option<Vec<_>> = HARNESSES.iter().map(|it| unknown.absence_in(it)).collect();
        let skipped = absences?.into_iter().find(|it| matches!(it, Absence::Skipped { .. }));
        skipped.or(Some(Absence::NotInstalled("HARNESS")))
    }

    fn absence_in(&self, harness: &Harness) -> Option<Absence> {
        let (spec, hook) = (&harness.spec, &harness.hook);
        let managed = (hook.managed)(self);
        let is_managed = managed.iter().any(|(_, it)| hook.is_in(it));
        let folder = harness.user_folder(|name| self.var(name).map(Into::into), self.files);
        let folder = folder.map(|it| self.cwd.join(it).components().collect::<PathBuf>());
        let Some(folder) = folder.filter(|it| is_managed || hook.is_installed(it, self.files))
        else {
            return Some(Absence::NotInstalled(spec.command));
        };
        let cause = (hook.skips)(self, &folder, managed, is_managed)?;
        let cause = format!("{} will not run the hook, because {cause}", spec.title);
        Some(Absence::Skipped { cause, has_log: !self.argv.is_empty() && !(hook.lacks_log)(self) })
    }

    pub(crate) fn var(&self, name: &str) -> Option<&Path> {
        let (_, value) = self.env.iter().find(|(it, value)| it == name && !value.is_empty())?;
        Some(Path::new(value))
    }

    pub(crate) fn is_var(&self, name: &str, values: &[&str]) -> bool {
        self.var(name).is_some_and(|found| values.iter().any(|it| found.as_os_str() == *it))
    }

    fn words(&self) -> impl Iterator<Item = &str> + Clone {
        self.argv
            .iter()
            .skip(1)
            .map(|it| it.to_str().unwrap_or_default())
            .take_while(|it| *it != "--")
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        self.words().any(|word| word == flag)
    }

    /// The values of an option, given as `FLAG VALUE` or as `FLAG=VALUE`.
    pub(crate) fn values(&self, flag: &str) -> Vec<&str> {
        let pairs = self.words().zip(self.words().skip(1).chain([""]));
        pairs
            .filter_map(|(word, next)| match word.strip_prefix(flag)? {
                "" => Some(next),
                rest => rest.strip_prefix('='),
            })
            .collect()
    }

    pub(crate) fn layers(&self, files: impl IntoIterator<Item = PathBuf>) -> Layers {
        files
            .into_iter()
            .map(|path| (path.display().to_string(), self.files.parsed(&path)))
            .collect()
    }
}
