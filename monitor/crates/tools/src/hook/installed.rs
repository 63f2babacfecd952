//! What a harness's settings say of the hook.

use std::{fs::File, io::Read, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use serde_json::Value;

use super::{Harness, install, trust};

/// What an older `hook install` wrote, and so what an entry that can't be found is taken to have.
const UNKNOWN: Duration = Duration::from_secs(10);
/// For an entry with no `timeout`: the least of the harnesses' defaults.
const DEFAULT: Duration = Duration::from_mins(1);
const MOST_BYTES: u64 = 4 << 20;

/// The sandbox can write these files, so one may be a pipe, or huge.
pub(super) fn read(path: &Path) -> String {
    let mut text = String::new();
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let _ = file.and_then(|file| file.take(MOST_BYTES).read_to_string(&mut text));
    text
}

/// A JSON or TOML file. Null if it is missing or can't be parsed.
pub(super) fn settings(path: &Path) -> Value {
    let text = read(path);
    if path.extension().is_some_and(|it| it == "toml") {
        toml::from_str(&text).unwrap_or_default()
    } else {
        serde_json::from_str(&text).unwrap_or_default()
    }
}

/// Each entry of ours that runs before a call, with its group.
fn entries(harness: Harness, settings: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    let groups = settings["hooks"][harness.events()[0]].as_array().into_iter().flatten();
    groups
        .flat_map(|group| {
            group["hooks"].as_array().into_iter().flatten().map(move |it| (group, it))
        })
        .filter(|(_, hook)| hook["command"].as_str().is_some_and(install::is_hook))
}

/// How long the harness lets the hook run, going by the user's settings and the project's.
pub fn timeout(harness: Harness, cwd: &Path) -> Duration {
    let project = cwd.join(format!(".{}", harness.word()));
    let own = install::folder(harness).ok().map(|it| it.join(harness.file()));
    let files =
        own.into_iter().chain([harness.file(), "settings.local.json"].map(|it| project.join(it)));
    let all: Vec<_> = files.map(|path| settings(&path)).collect();
    let of = |(_, hook): (_, &Value)| {
        let seconds = hook["timeout"].as_f64().map(|it| it / f64::from(harness.ticks_a_second()));
        seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).unwrap_or(DEFAULT)
    };
    all.iter().flat_map(|it| entries(harness, it)).map(of).min().unwrap_or(UNKNOWN)
}

/// Whether the user's settings have the hook for every tool, and trust it where that is needed.
pub(super) fn is_installed(harness: Harness, folder: &Path) -> bool {
    let path = folder.join(harness.file());
    let settings = settings(&path);
    let hooks =
        trust::Hooks { file: &path, events: &harness.events()[..1], is_ours: install::is_hook };
    let is_trusted = || {
        let config = read(&folder.join("config.toml"));
        hooks.follow(&config, &settings, &settings).is_ok_and(|change| change.is_none())
    };
    has_hook(harness, &settings) && (harness != Harness::Codex || is_trusted())
}

/// Whether these settings run the hook before a call of any tool.
pub(super) fn has_hook(harness: Harness, settings: &Value) -> bool {
    entries(harness, settings)
        .any(|(group, _)| matches!(group["matcher"].as_str(), None | Some("" | "*" | ".*")))
}

/// The keys under which Codex keeps the state of our hooks that run before a call.
pub(super) fn trust_keys(file: &Path, settings: &Value) -> Vec<String> {
    let events = &Harness::Codex.events()[..1];
    trust::Hooks { file, events, is_ours: install::is_hook }.own_keys(settings)
}
