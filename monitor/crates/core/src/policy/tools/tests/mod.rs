mod commands;

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    harness::tests::SPECS,
    model::{Command, Intent, Permission, ToolVerdict},
    policy::{Policy, PolicyError, source},
};

fn load(text: &str) -> Result<Policy, PolicyError> {
    let env = [("HOME".into(), "/home/me".into())];
    Policy::parse(&source("policy.toml", text.as_bytes(), Path::new("/src/app"), &env)?, SPECS)
}

fn rule(keys: &str) -> Policy {
    load(&format!("[[tools]]\n{}", keys.replace("; ", "\n"))).unwrap()
}

fn shell(policy: &Policy, command: &str) -> ToolVerdict {
    policy.judge("Bash", &Intent::Run(Command::Shell(command.into())), &json!({"command": command}))
}

/// Whether a rule with these `args` allows the call, and whether it denies it.
fn args_fit(args: &str, intent: &Intent, input: &Value) -> (bool, bool) {
    let allow =
        load(&format!("default_action = 'deny'\n[[tools]]\nname = 't'\nargs = {{ {args} }}"))
            .unwrap();
    let deny = rule(&format!("name = 't'; action = 'deny'; args = {{ {args} }}"));
    (
        allow.judge("t", intent, input).action == Permission::Allow,
        deny.judge("t", intent, input).action == Permission::Deny,
    )
}

const CERTAIN: (bool, bool) = (true, true);
const POSSIBLE: (bool, bool) = (false, true);
const NO: (bool, bool) = (false, false);

#[test]
fn an_argument_is_allowed_when_it_surely_matches_and_denied_when_it_could() {
    for (args, input, expected) in [
        ("a = 'x*'", json!({"a": "xy"}), CERTAIN),
        ("a = 'x*'", json!({"a": "yx"}), NO),
        ("a = 'x*'", json!({"b": "xy"}), NO),
        ("a = ['x', 'y']", json!({"a": ["y", "x"]}), CERTAIN),
        ("a = ['x', 'y']", json!({"a": ["y", "z"]}), POSSIBLE),
        ("a = 'x'", json!({"a": []}), NO),
        ("a = 'x', b = 2", json!({"a": "x", "b": 2.0}), CERTAIN),
        ("a = 'x', b = 2", json!({"a": "x", "b": 3}), NO),
        ("a = 2", json!({"a": "2"}), POSSIBLE),
        ("'o.force' = true", json!({"o": {"force": true}}), CERTAIN),
        ("o.force = true", json!({"o": {"force": false}}), NO),
        ("o.force = true", json!({"o": {"force": "yes"}}), POSSIBLE),
        ("o.force = true", json!({"o": "{\"force\": true}"}), POSSIBLE),
        ("o.force = false", json!({"o.force": false, "o": {"force": true}}), POSSIBLE),
        (
            "edits.to = './src'",
            json!({"edits": [{"to": "src/a"}, {"to": "/src/app/src/b"}]}),
            CERTAIN,
        ),
        ("edits.to = './src'", json!({"edits": [{"to": "src/a"}, {}]}), POSSIBLE),
        ("a = './src/**'", json!({"a": "src/../../../etc/passwd"}), NO),
        ("a = 'docs/*'", json!({"a": "docs/../x"}), POSSIBLE),
        ("a = '~/.ssh'", json!({"a": "/tmp/../home//me/./.ssh/id"}), CERTAIN),
        ("a = '~/.ssh'", json!({"a": "file:///home/me/.ssh/id"}), POSSIBLE),
        ("a = './**'", json!({"a": "~root/x"}), POSSIBLE),
        // A change of case evades no denial, and gains no permission.
        ("sql = '*DROP*'", json!({"sql": "drop table t"}), POSSIBLE),
        ("sql = 'select *'", json!({"sql": "ſELECT 1"}), POSSIBLE),
        ("a = '/Admin/*.PHP'", json!({"a": "/aDMIN/x.php"}), POSSIBLE),
        ("a = '~/.ssh'", json!({"a": "~/.SSH/id"}), POSSIBLE),
        ("o.sql = 'x'", json!({"O": {"SQL": "x"}}), POSSIBLE),
        ("sql = 'x'", json!({"sql": "x", "SQL": "y"}), POSSIBLE),
        ("sql = 'x'", json!({"SQL": "y"}), NO),
        // What was cut to size, or never came.
        ("a = 'x *'", json!({"a": "x [cut]"}), POSSIBLE),
        ("a = '*DROP*'", json!({"a": "SELECT [cut]"}), POSSIBLE),
        ("a = 'x'", json!({"a": ["x", "[cut]"]}), POSSIBLE),
        ("z = 'x'", json!({"a": "padding", "[cut]": null}), POSSIBLE),
        ("a.z = 'x'", json!({"a": null}), NO),
        ("a.z = 'x'", json!({"a": "[cut]"}), POSSIBLE),
        ("a = 'x'", Value::Null, POSSIBLE),
        ("a = 'x'", json!({"a": "x", "b": "long [cut]"}), CERTAIN),
    ] {
        assert_eq!(args_fit(args, &Intent::Unknown, &input), expected, "{args} on {input}");
    }
}

#[test]
fn a_file_tool_is_judged_by_every_path_that_it_leads_to() {
    for (args, paths, expected) in [
        ("file_path = './src/**'", &["/src/app/src/a.rs"][..], CERTAIN),
        ("path = 'src/*'", &["/src/app/src/a.rs"], CERTAIN),
        ("file_path = './src/**'", &["/src/app/src/link", "/etc/passwd"], POSSIBLE),
        ("file_path = './src/**'", &["/src/app/src/a.rs", "[cut]"], POSSIBLE),
        ("file_path = './src/**'", &[], POSSIBLE),
        ("file_path = '**/.env'", &["/src/app/a.env"], NO),
    ] {
        let intent =
            Intent::Write { paths: paths.iter().map(|&it| it.into()).collect(), spawns: false };
        assert_eq!(args_fit(args, &intent, &json!("a patch")), expected, "{args} on {paths:?}");
    }
}

#[test]
fn one_name_serves_every_harness() {
    let run = Intent::Run(Command::Argv(vec!["bash".into(), "-lc".into(), "rm x".into()]));
    let deny = rule("name = 'Bash'; command = 'rm *'; action = 'deny'");
    for tool in ["Bash", "Monitor", "exec_command", "run_shell_command", "my_terminal"] {
        assert_eq!(deny.judge(tool, &run, &Value::Null).action, Permission::Deny, "{tool}");
    }
    assert_eq!(deny.judge("exec_command", &Intent::Unknown, &json!({})).action, Permission::Deny);
    assert_eq!(deny.judge("WebFetch", &Intent::Unknown, &json!({})), ToolVerdict::FREE);

    let deny = rule("name = 'mcp__my-git__git_*'; action = 'deny'");
    let denies = |tool| deny.judge(tool, &Intent::Unknown, &json!({})).action == Permission::Deny;
    assert!(
        ["mcp__my-git__git_add", "mcp__my_git__git_add", "mcp_my-git_git_add"]
            .into_iter()
            .all(denies)
    );
    assert!(!["mcp__my__git_git_add", "mcp__my-git2__git_add", "git_add"].into_iter().any(denies));

    let deny = rule("name = 'mcp__*'; command = 'rm *'; action = 'deny'");
    let action = |input| deny.judge("mcp__box__run", &Intent::Unknown, &input).action;
    assert_eq!(action(json!({"command": "ls; rm x"})), Permission::Deny);
    assert_eq!(action(json!({"command": "ls [cut]"})), Permission::Deny);
    assert_eq!(action(json!({"query": "rm x"})), Permission::Allow);
}

#[test]
fn a_patch_in_a_shell_call_is_a_patch_only_if_it_is_nothing_else() {
    let policy = load("default_action = 'deny'\n[[tools]]\nname = 'apply_patch'").unwrap();
    let intent = Intent::Write { paths: vec!["/src/app/a".into()], spawns: true };
    let action = |folder: &str| {
        let input =
            json!({"cmd": format!("cd {folder} && apply_patch <<'EOF'\n*** Begin Patch\nEOF")});
        policy.judge("exec_command", &intent, &input).action
    };
    assert_eq!((action("src"), action("\"$(rm x)\"")), (Permission::Allow, Permission::Deny));
}

#[test]
fn a_profile_is_the_programs_of_the_rules_that_matched() {
    let policy = rule(
        "name = 'Bash'; command = 'git *'; programs = ['/usr/bin/git', '/usr/lib/git-core/*']",
    );
    let git = shell(&policy, "git gc");
    assert!(policy.allows_program(&git, "/usr/lib/git-core/git-gc"));
    assert!(!policy.allows_program(&git, "/usr/bin/curl"));
    assert!(policy.allows_program(&shell(&policy, "curl x"), "/usr/bin/curl"));
    assert!(!policy.gates_calls() && policy.needs_synchronous().is_empty());
}

#[test]
fn what_needs_a_synchronous_source_is_listed() {
    let policy = load(
        "default_action = 'ask'\ntools = [\n{ name = 'Read' },\n{ name = 'Bash', command = 'rm *', action = 'deny' },\n\
         { name = 'WebFetch', egress = ['example.com'] },\n]",
    );
    let policy = policy.unwrap();
    let lines = policy.needs_synchronous();
    assert_eq!(lines, [1, 4, 5]);
    assert_eq!(
        policy.needs_announcing().unwrap(),
        "default_action = \"ask\" and the [[tools]] rules at lines 4, 5"
    );
}

#[test]
fn mistakes_in_a_rule_get_a_line_and_a_hint() {
    for (keys, expected) in [
        ("action = 'deny'", ":1: a [[tools]] rule needs a `name`"),
        ("name = 'Bash(git push:*)'", ":2: \"Bash(git push:*)\": `name` is only the tool's name"),
        ("name = 'Edit|Write'", "only `*` is a wildcard"),
        ("name = 't'\ncomand = 'x'", ":3: unknown key `tools.comand`; did you mean `command`?"),
        ("name = 't'\naction = 'Deny'", "did you mean `deny`?"),
        ("name = 't'\ncommand = 'a | b'", "list each command on its own"),
        ("name = 't'\ncommand = 'A=1 b'", "a variable is matched on its own"),
        ("name = 't'\ncommand = 'a $B'", "no expansions"),
        ("name = 't'\ncommand = 'a \"b'", "a quote is not closed"),
        ("name = 't'\ncommand = ' '", "it is empty"),
        ("name = 't'\ncommand = []", "an empty list"),
        ("name = 't'\nargs = {}", "is empty"),
        ("name = 't'\nargs.a = 2024-01-01", "expected text, a number"),
        ("name = 't'\negress = ['unix:/a']", "can't be shown to one call"),
        ("name = 't'\negress = ['example.com']\naction = 'deny'", "a denied call gets no `egress`"),
        ("name = 't'\nprograms = ['git']", "a pattern starts with"),
        ("name = 't'\ndefault_action = 'deny'", "belongs at the top"),
    ] {
        let problem = load(&format!("[[tools]]\n{keys}")).unwrap_err().to_string();
        assert!(problem.contains(expected), "{problem}");
    }
}
