use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Harness, announce::is_denial, install};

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
    fn set(&self, harness: Harness, is_wanted: bool) -> anyhow::Result<usize> {
        Ok(install::set(harness, self.0.path(), Path::new(PROGRAM), is_wanted)?.len())
    }
}

#[test]
fn installing_twice_and_uninstalling_leaves_a_linked_private_file_as_it_was() {
    let folder = Folder::with(&[("real", SETTINGS)]);
    fs::set_permissions(folder.path("real"), Permissions::from_mode(0o640)).unwrap();
    symlink("real", folder.path("settings.json")).unwrap();

    assert_eq!([true, true].map(|it| folder.set(Harness::Claude, it).unwrap()), [1, 0]);
    let added = &folder.json("real")["hooks"]["PreToolUse"][1]["hooks"][0];
    assert_eq!(added["command"], "'/opt/my tools/sandwatch' hook claude");
    assert_eq!([false, false].map(|it| folder.set(Harness::Claude, it).unwrap()), [1, 0]);

    assert_eq!(folder.text("real"), SETTINGS);
    assert!(folder.path("settings.json").is_symlink());
    assert_eq!(fs::metadata(folder.path("real")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn the_hook_of_another_copy_is_replaced_where_it_stands() {
    let settings = |command| {
        let groups = json!([{"hooks": [{"command": command}, {"command": "lint"}]}]);
        json!({"hooks": {"BeforeTool": groups, "AfterTool": groups}})
    };
    let folder = Folder::with(&[("settings.json", &settings("/old/sandwatch hook").to_string())]);
    folder.set(Harness::Gemini, true).unwrap();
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
        let error = folder.set(Harness::Codex, true).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
        assert_eq!(folder.text(name), text);
        assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 1);
    }
    let empty = Folder::with(&[]);
    assert_eq!(empty.set(Harness::Codex, false).unwrap(), 0);
}

#[test]
fn codex_trusts_the_hook_and_goes_on_trusting_the_users_own_when_it_is_gone() {
    let config = "# mine\nmodel = 'x' # too\n\n[features]\nplugins = false\n";
    let folder = Folder::with(&[("config.toml", config)]);
    assert_eq!([true, true].map(|it| folder.set(Harness::Codex, it).unwrap()), [2, 0]);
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

    folder.set(Harness::Codex, false).unwrap();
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
