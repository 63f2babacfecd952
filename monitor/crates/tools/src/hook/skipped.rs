//! Whether a harness will run the hook, going by its arguments, its environment and all of its settings.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use clap::ValueEnum;
use serde_json::Value;

use super::{
    Harness, install,
    installed::{self, has_hook, settings},
};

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
}

/// Settings, each with where they come from. A later one overrides an earlier one.
type Layers = Vec<(String, Value)>;

fn layers(files: impl IntoIterator<Item = PathBuf>) -> Layers {
    files.into_iter().map(|path| (path.display().to_string(), settings(&path))).collect()
}

/// The cause, if the setting at `pointer` ends up as `value`.
fn is_set(layers: &Layers, pointer: &str, value: bool) -> Option<String> {
    let (source, found) =
        layers.iter().rev().find_map(|(source, it)| Some((source, it.pointer(pointer)?)))?;
    (*found == value)
        .then(|| format!("{source} sets {} to {value}", pointer[1..].replace('/', ".")))
}

impl Start<'_> {
    /// None if the hook will run, as far as can be known. An unknown program may start any harness.
    pub fn absence(&self) -> Option<Absence> {
        let all = Harness::value_variants();
        let program = Path::new(self.argv.first()?);
        if let Some(harness) = all.iter().find(|it| program.ends_with(it.word())) {
            return self.absence_in(*harness);
        }
        let unknown = Start { argv: &[], ..*self };
        let absences: Option<Vec<_>> = all.iter().map(|it| unknown.absence_in(*it)).collect();
        let skipped = absences?.into_iter().find(|it| matches!(it, Absence::Skipped { .. }));
        skipped.or(Some(Absence::NotInstalled("HARNESS")))
    }

    fn absence_in(&self, harness: Harness) -> Option<Absence> {
        let managed = self.managed(harness);
        let is_managed = managed.iter().any(|(_, it)| has_hook(harness, it));
        let folder = install::folder_in(harness, |name| self.var(name).map(Into::into)).ok();
        let Some(folder) = folder.filter(|it| is_managed || installed::is_installed(harness, it))
        else {
            return Some(Absence::NotInstalled(harness.word()));
        };
        let (name, cause) = match harness {
            Harness::Claude => ("Claude Code", self.claude(&folder, managed, is_managed)),
            Harness::Codex => ("Codex", self.codex(&folder, managed, is_managed)),
            Harness::Gemini => ("Gemini CLI", self.gemini(&folder, managed)),
        };
        let cause = format!("{name} will not run the hook, because {}", cause?);
        let lacks_log =
            ["--no-session-persistence", "--ephemeral"].iter().any(|it| self.has_flag(it))
                || self.var("CLAUDE_CODE_SKIP_PROMPT_HISTORY").is_some();
        Some(Absence::Skipped { cause, has_log: !self.argv.is_empty() && !lacks_log })
    }

    fn var(&self, name: &str) -> Option<&Path> {
        let (_, value) = self.env.iter().find(|(it, value)| it == name && !value.is_empty())?;
        Some(Path::new(value))
    }

    fn is_var(&self, name: &str, values: &[&str]) -> bool {
        self.var(name).is_some_and(|found| values.iter().any(|it| found.as_os_str() == *it))
    }

    fn words(&self) -> impl Iterator<Item = &str> + Clone {
        self.argv
            .iter()
            .skip(1)
            .map(|it| it.to_str().unwrap_or_default())
            .take_while(|it| *it != "--")
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.words().any(|word| word == flag)
    }

    /// The values of an option, given as `FLAG VALUE` or as `FLAG=VALUE`.
    fn values(&self, flag: &str) -> Vec<&str> {
        let pairs = self.words().zip(self.words().skip(1).chain([""]));
        pairs
            .filter_map(|(word, next)| match word.strip_prefix(flag)? {
                "" => Some(next),
                rest => rest.strip_prefix('='),
            })
            .collect()
    }

    /// What an administrator has set, which overrides the user's settings.
    fn managed(&self, harness: Harness) -> Layers {
        match harness {
            Harness::Claude => {
                let folder = self.etc.join("claude-code");
                let more = fs::read_dir(folder.join("managed-settings.d")).into_iter().flatten();
                let mut more: Vec<_> = more.flatten().map(|it| it.path()).collect();
                more.retain(|path| path.extension().is_some_and(|it| it == "json"));
                more.sort();
                layers([folder.join("managed-settings.json")].into_iter().chain(more))
            }
            Harness::Codex => layers(
                ["managed_config.toml", "requirements.toml"]
                    .map(|it| self.etc.join("codex").join(it)),
            ),
            Harness::Gemini => layers([self
                .var("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
                .map_or_else(|| self.etc.join("gemini-cli/settings.json"), Into::into)]),
        }
    }

    fn claude(&self, folder: &Path, managed: Layers, is_managed: bool) -> Option<String> {
        if is_managed {
            return is_set(&managed, "/disableAllHooks", true);
        }
        let only_managed = is_set(&managed, "/allowManagedHooksOnly", true);
        let sources = self.values("--setting-sources").pop().unwrap_or("user,project,local");
        let is_restricted =
            self.has_flag("--restricted") || self.is_var("CLAUDE_CODE_RESTRICTED", &["1", "true"]);
        let is_loaded = |source| !is_restricted && sources.split(',').any(|it| it.trim() == source);
        let files = [
            ("user", folder.join("settings.json")),
            ("project", self.cwd.join(".claude/settings.json")),
            ("local", self.cwd.join(".claude/settings.local.json")),
        ];
        let mut all = layers(files.into_iter().filter(|(it, _)| is_loaded(*it)).map(|(_, it)| it));
        all.extend(self.values("--settings").into_iter().map(|given| {
            let parsed =
                serde_json::from_str(given).unwrap_or_else(|_| settings(&self.cwd.join(given)));
            ("--settings".into(), parsed)
        }));
        all.extend(managed);
        let is_left_out = !all.iter().any(|(_, it)| has_hook(Harness::Claude, it));
        let flag = ["--bare", "--safe-mode"].into_iter().find(|flag| self.has_flag(flag));
        let variable = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"]
            .into_iter()
            .find(|name| self.is_var(name, &["1", "true"]));
        only_managed
            .or_else(|| is_set(&all, "/disableAllHooks", true))
            .or_else(|| flag.or(variable).map(|it| format!("{it} turns hooks off")))
            .or_else(|| is_left_out.then(|| "its arguments leave out the user's settings".into()))
    }

    fn codex(&self, folder: &Path, managed: Layers, is_managed: bool) -> Option<String> {
        let only_managed =
            is_set(&managed, "/allow_managed_hooks_only", true).filter(|_| !is_managed);
        let mut all = layers([self.etc.join("codex/config.toml"), folder.join("config.toml")]);
        let projects = &all[1].1["projects"];
        // It reads a project's own settings only if the user trusts the project.
        let is_trusted = |it: &Path| projects[&*it.to_string_lossy()]["trust_level"] == "trusted";
        let depth = self.cwd.ancestors().position(is_trusted).map_or(0, |at| at + 1);
        let project: Vec<_> = self.cwd.ancestors().take(depth).collect();
        all.extend(layers(project.iter().rev().map(|it| it.join(".codex/config.toml"))));
        let mut give = |flag: &str, line: &str| {
            all.push((flag.into(), toml::from_str(line).unwrap_or_default()));
        };
        for flag in ["-c", "--config"] {
            self.values(flag).into_iter().for_each(|line| give(flag, line));
        }
        for (flag, value) in [("--enable", true), ("--disable", false)] {
            if self.values(flag).contains(&"hooks") {
                give(flag, &format!("features.hooks = {value}"));
            }
        }
        all.extend(managed);
        let is_disabled = || {
            let (source, config) = &all[1];
            let hooks = settings(&folder.join("hooks.json"));
            let keys = installed::trust_keys(&folder.join("hooks.json"), &hooks);
            let is_off = |key: &String| config["hooks"]["state"][key]["enabled"] == false;
            (!is_managed && keys.iter().all(is_off)).then(|| format!("{source} disables it"))
        };
        only_managed.or_else(|| is_set(&all, "/features/hooks", false)).or_else(is_disabled)
    }

    fn gemini(&self, folder: &Path, managed: Layers) -> Option<String> {
        let mut all = layers([folder.join("settings.json")]);
        all.extend(managed);
        if let Some(cause) = self.gemini_distrust(folder, &all) {
            return Some(cause);
        }
        all.splice(1..1, layers([self.cwd.join(".gemini/settings.json")]));
        let lists_hook = |(_, it): &&(String, Value)| {
            let names = it["hooksConfig"]["disabled"].as_array().into_iter().flatten();
            names.filter_map(Value::as_str).any(install::is_hook)
        };
        is_set(&all, "/hooksConfig/enabled", false).or_else(|| {
            let (source, _) = all.iter().find(lists_hook)?;
            Some(format!("{source} lists it in hooksConfig.disabled"))
        })
    }

    /// In a folder that it does not trust, Gemini CLI runs no hook from any settings.
    fn gemini_distrust(&self, folder: &Path, all: &Layers) -> Option<String> {
        let cause = || format!("it does not trust the folder {}", self.cwd.display());
        let is_skipped = self.has_flag("--skip-trust");
        if self.is_var("GEMINI_RESTRICTED_MODE", &["true"])
            || self.is_var("GEMINI_CLI_TRUST_WORKSPACE", &["false"]) && !is_skipped
        {
            return Some(cause());
        }
        if is_skipped
            || self.is_var("GEMINI_CLI_TRUST_WORKSPACE", &["true"])
            || is_set(all, "/security/folderTrust/enabled", false).is_some()
        {
            return None;
        }
        let file = self.var("GEMINI_CLI_TRUSTED_FOLDERS_PATH");
        let rules = settings(&file.map_or_else(|| folder.join("trustedFolders.json"), Into::into));
        let covers = |(path, level): &(&String, &Value)| {
            let path = Path::new(path);
            let path = path.parent().filter(|_| *level == "TRUST_PARENT").unwrap_or(path);
            self.cwd.starts_with(path.canonicalize().unwrap_or_else(|_| path.into()))
        };
        let rule =
            rules.as_object().into_iter().flatten().filter(covers).max_by_key(|(it, _)| it.len());
        rule.is_none_or(|(_, level)| level == "DO_NOT_TRUST").then(cause)
    }
}
