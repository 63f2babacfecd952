//! What a harness's settings say of the hook.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;

use super::{Change, Dialect, Trust};
use crate::Harness;

/// The file name by which the hook is known.
pub const PROGRAM: &str = "sandwatch";
/// What an older `hook install` wrote, and so what an entry that can't be found is taken to have.
const UNKNOWN_TIMEOUT: Duration = Duration::from_secs(10);
/// For an entry with no `timeout`: the least of the harnesses' defaults.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);

/// The files that a harness takes its settings from. What can't be read is empty.
pub trait SettingsFiles {
    fn text(&self, path: &Path) -> String;

    fn list(&self, folder: &Path) -> Vec<PathBuf>;

    /// With symlinks resolved, if the path exists.
    fn resolve(&self, path: &Path) -> PathBuf;

    /// A JSON or TOML file. Null if it is missing or can't be parsed.
    fn parsed(&self, path: &Path) -> Value {
        if path.extension().is_some_and(|it| it == "toml") {
            toml::from_str(&self.text(path)).unwrap_or_default()
        } else {
            serde_json::from_str(&self.text(path)).unwrap_or_default()
        }
    }
}

/// Whether a command is just the hook, of this copy of sandwatch or another.
pub fn is_hook(command: &str) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    let ([first, second] | [first, second, _]) = words.as_slice() else { return false };
    second == "hook" && Path::new(first).ends_with(PROGRAM)
}

impl Harness {
    /// Where it keeps the user's settings, spelled as it would spell that.
    pub fn user_folder(
        &self,
        env: impl Fn(&str) -> Option<OsString>,
        files: &dyn SettingsFiles,
    ) -> Option<PathBuf> {
        let var = |name| env(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let moved = var(self.spec.variable()).map(|it| self.spec.moved_folder(&it));
        let moved = moved.map(|it| if self.hook.resolves_folder { files.resolve(&it) } else { it });
        moved.or_else(|| Some(var("HOME")?.join(self.spec.folder)))
    }

    /// The file that it logs in with.
    pub fn login(
        &self,
        env: impl Fn(&str) -> Option<OsString>,
        files: &dyn SettingsFiles,
    ) -> Option<PathBuf> {
        let login = self.spec.credentials.login;
        if let Ok(name) = Path::new(login).strip_prefix(self.spec.folder) {
            return Some(self.user_folder(env, files)?.join(name));
        }
        let data = env("XDG_DATA_HOME").filter(|it| !it.is_empty());
        let moved = login.strip_prefix(".local/share/").zip(data);
        let (rest, folder) = moved.or_else(|| Some((login, env("HOME")?)))?;
        Some(PathBuf::from(folder).join(rest))
    }

    /// The text of the files in which it notes its user's answers.
    pub fn noted_answers(
        &self,
        env: impl Fn(&str) -> Option<OsString>,
        files: &dyn SettingsFiles,
    ) -> String {
        let folders =
            env("HOME").map(PathBuf::from).into_iter().chain(self.user_folder(&env, files));
        let paths =
            folders.flat_map(|it| self.spec.state.rewritten.iter().map(move |name| it.join(name)));
        paths.map(|it| files.text(&it)).collect()
    }

    /// How long it lets the hook run, going by the settings in the user's folder and in the project.
    pub fn hook_timeout(
        &self,
        user_folder: Option<&Path>,
        project: &Path,
        files: &dyn SettingsFiles,
    ) -> Duration {
        let (hook, project) = (&self.hook, project.join(self.spec.in_project[0]));
        if hook.template.is_some() {
            return super::LONGEST_WAIT;
        }
        let paths = hook.project_files.iter().map(|it| project.join(it));
        let paths = paths.chain(user_folder.map(|it| it.join(hook.file)));
        let all: Vec<_> = paths.map(|path| files.parsed(&path)).collect();
        let of = |(_, entry): (_, &Value)| {
            let seconds = entry["timeout"].as_f64().map(|it| it / f64::from(hook.ticks_a_second));
            seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).unwrap_or(DEFAULT_TIMEOUT)
        };
        all.iter().flat_map(|it| hook.entries(it)).map(of).min().unwrap_or(UNKNOWN_TIMEOUT)
    }
}

impl Dialect {
    /// Each entry of sandwatch's that runs before a call, with its group.
    fn entries<'a>(&self, settings: &'a Value) -> impl Iterator<Item = (&'a Value, &'a Value)> {
        let groups = settings["hooks"][self.events[0]].as_array().into_iter().flatten();
        groups
            .flat_map(|group| {
                group["hooks"].as_array().into_iter().flatten().map(move |it| (group, it))
            })
            .filter(|(_, hook)| hook["command"].as_str().is_some_and(is_hook))
    }

    /// Whether these settings run the hook before a call of any tool.
    pub(crate) fn is_in(&self, settings: &Value) -> bool {
        self.entries(settings)
            .any(|(group, _)| matches!(group["matcher"].as_str(), None | Some("" | "*" | ".*")))
    }

    /// Whether the user's settings have the hook for every tool, and trust it where that is needed.
    pub(super) fn is_installed(&self, folder: &Path, files: &dyn SettingsFiles) -> bool {
        let file = &folder.join(self.file);
        if self.template.is_some() {
            return files.text(file).contains(PROGRAM);
        }
        let settings = &files.parsed(file);
        let unchanged = Change { file, events: &self.events[..1], old: settings, new: settings };
        let is_trusted = |trust: &Trust| {
            (trust.update)(&files.text(&folder.join(trust.file)), &unchanged)
                .is_ok_and(|it| it.is_none())
        };
        self.is_in(settings) && self.trust.as_ref().is_none_or(is_trusted)
    }
}
