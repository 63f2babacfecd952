//! What a harness's settings say of the hook.

use std::{
    ffi::OsString, fs::File, io::Read, os::unix::fs::OpenOptionsExt, path::Path, time::Duration,
};

use clap::ValueEnum;
use serde_json::Value;

use super::{Harness, install, trust};

/// What an older `hook install` wrote, and so what an entry that can't be found is taken to have.
const UNKNOWN: Duration = Duration::from_secs(10);
/// For an entry with no `timeout`: the least of the harnesses' defaults.
const DEFAULT: Duration = Duration::from_mins(1);
const MOST_BYTES: u64 = 4 << 20;

/// The sandbox can write these files, so one may be a pipe, or huge.
fn read(path: &Path) -> String {
    let mut text = String::new();
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let _ = file.and_then(|file| file.take(MOST_BYTES).read_to_string(&mut text));
    text
}

fn settings(path: &Path) -> Value {
    serde_json::from_str(&read(path)).unwrap_or_default()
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

fn is_installed(harness: Harness, env: &[(OsString, OsString)]) -> bool {
    let var = |name: &str| env.iter().find(|(it, _)| it == name).map(|(_, value)| value.clone());
    let Ok(folder) = install::folder_in(harness, var) else { return false };
    let path = folder.join(harness.file());
    let settings = settings(&path);
    let is_off = settings["disableAllHooks"] == true || settings["hooksConfig"]["enabled"] == false;
    let hooks =
        trust::Hooks { file: &path, events: &harness.events()[..1], is_ours: install::is_hook };
    let is_trusted = || {
        let config = read(&folder.join("config.toml"));
        hooks.follow(&config, &settings, &settings).is_ok_and(|change| change.is_none())
    };
    let sees_all =
        |group: &Value| matches!(group["matcher"].as_str(), None | Some("" | "*" | ".*"));
    entries(harness, &settings).any(|(group, _)| sees_all(group))
        && !is_off
        && (harness != Harness::Codex || is_trusted())
}

/// The harness to install the hook for, if `program` would run without it. An unknown program may start any.
pub fn missing(program: &Path, env: &[(OsString, OsString)]) -> Option<&'static str> {
    let all = Harness::value_variants();
    match all.iter().find(|it| program.ends_with(it.word())) {
        Some(harness) => (!is_installed(*harness, env)).then(|| harness.word()),
        None => (!all.iter().any(|it| is_installed(*it, env))).then_some("HARNESS"),
    }
}
