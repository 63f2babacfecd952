use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use sandwatch_harness::{
    HARNESSES, by_command,
    hook::{Absence, Start},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{LocalFiles, announce::is_denial, install};

const PROGRAM: &str = "/opt/my tools/sandwatch";
const SETTINGS: &str = r#"{
    "model": "opus",
    "hooks": {
        "Stop": [],
        "PreToolUse": [
            {
                "matcher": "Bash",
                "hooks": [
                    {
                        "type": "command",
                        "command": "lint && sandwatch hook"
                    }
                ]
            }
        ]
    },
    "env": {
        "Z": 1.5,
        "A": null
    }
}
"#;

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        for (name, text) in files {
            fs::write(folder.path(name), text).unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// Gives how many files changed.
    fn set(&self, command: &str, is_wanted: bool) -> anyhow::Result<usize> {
        Ok(install::set(
            by_command(command).unwrap(),
            self.0.path(),
            Path::new(PROGRAM),
            is_wanted,
        )?
        .len())
    }
}

#[test]
fn installing_twice_and_uninstalling_leaves_a_linked_private_file_as_it_was() {
    let folder = Folder::with(&[("real", SETTINGS)]);
    fs::set_permissions(folder.path("real"), Permissions::from_mode(0o640)).unwrap();
    symlink("real", folder.path("settings.json")).unwrap();

    assert_eq!([true, true].map(|it| folder.set("claude", it).unwrap()), [1, 0]);
    let added = &folder.json("real")["hooks"]["PreToolUse"][1]["hooks"][0];
    assert_eq!(added["command"], "'/opt/my tools/sandwatch' hook claude");
    assert_eq!([false, false].map(|it| folder.set("claude", it).unwrap()), [1, 0]);

    assert_eq!(folder.text("real"), SETTINGS);
    assert!(folder.path("settings.json").is_symlink());
    assert_eq!(fs::metadata(folder.path("real")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn the_users_layout_and_repeated_keys_are_kept_and_the_last_of_those_counts() {
    let text = "{\n\t\"//\": 1e2,\n\t\"//\": [1, 2],\n\t\"hooks\": 1,\n\t\"hooks\": {\n\t\t\"Stop\": []\n\t}\n}\n";
    let folder = Folder::with(&[("settings.json", text)]);
    folder.set("claude", true).unwrap();
    assert_eq!(folder.json("settings.json")["hooks"]["PreToolUse"][0]["matcher"], ".*");
    folder.set("claude", false).unwrap();
    assert_eq!(folder.text("settings.json"), text);
}

#[test]
fn a_path_that_needs_escapes_is_installed_in_a_new_file_and_taken_out_again() {
    let (folder, program) = (Folder::with(&[]), "/a\\b \"c\"\t/sandwatch");
    let set = |is_wanted| {
        let harness = by_command("claude").unwrap();
        install::set(harness, folder.0.path(), program.as_ref(), is_wanted).unwrap().len()
    };
    assert_eq!([true, true].map(set), [1, 0]);
    let settings = folder.json("settings.json");
    let command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    assert_eq!(shlex::split(command).unwrap(), [program, "hook", "claude"]);
    assert!(folder.text("settings.json").starts_with("{\n  \"hooks\": {\n    \"PreToolUse\": [\n"));
    assert_eq!(set(false), 1);
    assert_eq!(folder.json("settings.json"), json!({}));
}

#[test]
fn the_hook_of_another_copy_is_replaced_where_it_stands() {
    let settings = |command| {
        let groups = json!([{"hooks": [{"command": command}, {"command": "lint"}]}]);
        json!({"hooks": {"BeforeTool": groups, "AfterTool": groups}})
    };
    let folder = Folder::with(&[("settings.json", &settings("/old/sandwatch hook").to_string())]);
    folder.set("gemini", true).unwrap();
    let mut expected = settings("'/opt/my tools/sandwatch' hook gemini");
    expected["hooks"]["BeforeTool"][0]["hooks"][0]["timeout"] = json!(3_660_000);
    assert_eq!(folder.json("settings.json"), expected);
}

#[test]
fn nothing_is_written_unless_every_file_can_be_parsed() {
    for (name, text) in [
        ("hooks.json", "{ // mine\n}"),
        ("hooks.json", "[]"),
        ("hooks.json", r#"{"hooks": []}"#),
        ("hooks.json", r#"{"hooks": {"PostToolUse": {}}}"#),
        ("config.toml", "model = "),
        ("config.toml", "hooks = 1"),
    ] {
        let folder = Folder::with(&[(name, text)]);
        let error = folder.set("codex", true).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
        assert_eq!(folder.text(name), text);
        assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 1);
    }
    let empty = Folder::with(&[]);
    assert_eq!(empty.set("codex", false).unwrap(), 0);
}

#[test]
fn codex_trusts_the_hook_and_goes_on_trusting_the_users_own_when_it_is_gone() {
    let config = "# mine\nmodel = 'x' # too\n\n[features]\nplugins = false\n";
    let folder = Folder::with(&[("config.toml", config)]);
    assert_eq!([true, true].map(|it| folder.set("codex", it).unwrap()), [2, 0]);
    assert_eq!(folder.text("config.toml").matches("trusted_hash").count(), 2);

    let mut hooks = folder.json("hooks.json");
    let own = json!({"hooks": [{"type": "command", "command": "lint"}]});
    hooks["hooks"]["PreToolUse"].as_array_mut().unwrap().push(own.clone());
    fs::write(folder.path("hooks.json"), hooks.to_string()).unwrap();
    let trust = |group| {
        let key = format!("{}:pre_tool_use:{group}:0", folder.path("hooks.json").display());
        format!("\n[hooks.state.{key:?}]\ntrusted_hash = \"theirs\"\n")
    };
    fs::write(folder.path("config.toml"), folder.text("config.toml") + &trust(1)).unwrap();

    folder.set("codex", false).unwrap();
    assert_eq!(folder.json("hooks.json"), json!({"hooks": {"PreToolUse": [own]}}));
    assert_eq!(folder.text("config.toml"), config.to_owned() + &trust(0));
}

#[test]
fn only_a_denial_is_passed_on_to_the_harness() {
    let passes = |reply: Value| is_denial(reply.to_string().as_bytes());
    let own = |decision| json!({"permissionDecision": decision});
    assert!(passes(json!({"decision": "deny", "reason": "no"})));
    assert!(passes(json!({"hookSpecificOutput": own("deny")})));
    assert!(!passes(json!({"hookSpecificOutput": own("allow")})));
    assert!(!passes(json!({"decision": "deny", "hookSpecificOutput": own("allow")})));
    assert!(!passes(json!({"decision": "approve"})));
    assert!(!is_denial(b""));
}

/// What is said of a harness that has the hook installed, with these files, variables and arguments. A file's name
/// starts with `home/`, `work/` or `etc/`, and its text is added to what is there.
fn skipped(line: &str, files: &[(&str, &str)]) -> Option<String> {
    let root = TempDir::new().unwrap();
    let [home, cwd, etc] = ["home", "work", "etc"].map(|name| root.path().join(name));
    for harness in HARNESSES
        .iter()
        .filter(|it| it.hook.template.is_none() || line.starts_with(it.spec.command))
    {
        let folder = home.join(harness.spec.folder);
        install::set(harness, &folder, PROGRAM.as_ref(), true).unwrap();
    }
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let text = text.replace("ROOT", root.path().to_str().unwrap());
        fs::write(&path, text + &fs::read_to_string(&path).unwrap_or_default()).unwrap();
    }
    let mut env = vec![("HOME".into(), home.into())];
    let mut words = line.split(' ').peekable();
    while let Some((name, value)) =
        words.next_if(|it| it.contains('=')).and_then(|it| it.split_once('='))
    {
        env.push((name.into(), value.into()));
    }
    let argv: Vec<_> = words.map(Into::into).collect();
    Start { argv: &argv, env: &env, cwd: &cwd, etc: &etc, files: &LocalFiles }.absence().map(
        |absence| match absence {
            Absence::Skipped { cause, .. } => cause,
            Absence::NotInstalled(name) => panic!("the hook of {name} is installed"),
        },
    )
}

#[test]
fn each_setting_that_turns_the_hook_off_is_named() {
    let (off, on) = (r#"{"disableAllHooks": true}"#, r#"{"disableAllHooks": false}"#);
    let (project, local) = ("work/.claude/settings.json", "work/.claude/settings.local.json");
    let only_managed = r#"{"allowManagedHooksOnly": true}"#;
    let managed_hook = r#"{"hooks": {"PreToolUse": [{"hooks": [{"command": "sandwatch hook"}]}]}}"#;
    let (managed, more) =
        ("etc/claude-code/managed-settings.json", "etc/claude-code/managed-settings.d/a.json");
    let (config, no_hooks) = ("home/.codex/config.toml", "features.hooks = false\n");
    let in_project = ("work/.codex/config.toml", no_hooks);
    let trusted = (config, "projects.'ROOT/work'.trust_level = 'trusted'\n");
    let folders = "home/.gemini/trustedFolders.json";
    let gemini_off = ("work/.gemini/settings.json", r#"{"hooksConfig": {"enabled": false}}"#);
    for (line, files, cause) in [
        ("claude", &[][..], ""),
        ("claude", &[(project, off)], "settings.json sets disableAllHooks to true"),
        ("claude", &[(project, off), (local, on)], ""),
        ("claude", &[(more, only_managed)], "allowManagedHooksOnly"),
        ("claude", &[(managed, managed_hook), (more, only_managed)], ""),
        (r#"claude --settings={"disableAllHooks":true}"#, &[], "--settings sets"),
        ("claude --setting-sources project", &[], "leave out"),
        ("claude --restricted", &[], "leave out"),
        ("claude --bare", &[], "--bare"),
        ("claude -- --bare", &[], ""),
        ("codex", &[], ""),
        ("codex", &[(config, no_hooks)], "features.hooks to false"),
        ("codex --enable hooks", &[(config, no_hooks)], ""),
        ("codex exec --disable hooks", &[], "--disable sets"),
        ("codex -c features.hooks=false", &[], "-c sets"),
        ("codex", &[in_project], ""),
        ("codex", &[in_project, trusted], "work/.codex/config.toml"),
        (
            "codex",
            &[("etc/codex/requirements.toml", "allow_managed_hooks_only = true")],
            "allow_managed",
        ),
        ("gemini", &[], "does not trust"),
        ("gemini --skip-trust", &[], ""),
        ("GEMINI_CLI_TRUST_WORKSPACE=true gemini", &[gemini_off], "hooksConfig.enabled"),
        ("gemini", &[(folders, r#"{"ROOT/home": "TRUST_PARENT"}"#)], ""),
        (
            "gemini",
            &[(folders, r#"{"ROOT": "TRUST_FOLDER", "ROOT/work": "DO_NOT_TRUST"}"#)],
            "not trust",
        ),
        ("pi", &[], ""),
        ("pi --no-extensions", &[], "--no-extensions"),
        ("opencode --pure", &[], "no plugins"),
        ("copilot", &[("home/.copilot/settings.json", off)], "disableAllHooks"),
        ("./agent.sh", &[(project, off)], ""),
        ("./agent.sh", &[(project, off), (config, no_hooks)], "Claude Code will not"),
    ] {
        let found = skipped(line, files);
        let is_right =
            found.as_ref().map_or(cause.is_empty(), |it| !cause.is_empty() && it.contains(cause));
        assert!(is_right, "{line} with {files:?}: {found:?}");
    }
}
