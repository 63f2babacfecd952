use sandwatch_harness::SPECS;
use serde_json::{Value, json};

use sandwatch_core::{
    model::{Folders, PolicySource, SandboxInfo},
    policy::{Effect, Host, Policy, Restrictions},
};

use super::{Survey, Visit, audit, draft, places};

fn folders() -> Folders {
    Folders { work: "/home/ann/app".into(), home: "/home/ann".into(), temp: String::new() }
}

fn merged(mut base: Value, more: &Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// One call, and what it did. A record with a `rule` is an alert.
fn surveyed(is_hosted: bool, tool: &str, input: &Value, actions: &[Value]) -> Survey {
    let mut survey = Survey::new(SPECS);
    let folders = (!is_hosted).then(folders);
    let mut visit =
        Visit::new(&mut survey, &SandboxInfo { is_hosted, folders, ..SandboxInfo::default() });
    let base = json!({"schema": 1, "id": "e", "time": "2026-01-05T10:00:00Z", "sandbox": "box", "session": "s",
        "origin": "call", "call": {"id": "c1", "tool": tool, "method": "id"}, "verdict": "would_deny", "pid": 2,
        "announced": true, "cwd": "/", "ppid": 1, "uid": 1, "node": "n", "count": 1, "evidence": []});
    for record in [&json!({"kind": "call", "input": input})].into_iter().chain(actions) {
        let record = merged(base.clone(), record);
        if record["rule"].is_string() {
            visit.alert(&serde_json::from_value(record).unwrap());
        } else {
            visit.event(&serde_json::from_value(record).unwrap());
        }
    }
    visit.finish();
    survey
}

fn ran(command: &str, actions: &[Value]) -> Survey {
    surveyed(false, "Bash", &json!({"command": command}), actions)
}

fn connect(domain: &str) -> Value {
    json!({"kind": "connect", "proto": "tcp", "addr": "192.0.2.1", "port": 443, "domain": domain})
}

fn exec(exe: &str, argv: &[&str]) -> Value {
    json!({"kind": "exec", "exe": exe, "argv": argv})
}

fn file(op: &str, path: &str) -> Value {
    json!({"kind": "file", "op": op, "path": path})
}

fn source(text: &str) -> PolicySource {
    let Folders { work: cwd, home, .. } = folders();
    PolicySource { text: text.into(), cwd, home, ..PolicySource::default() }
}

fn drafted(survey: &Survey) -> String {
    draft::of(survey, true).unwrap().text
}

fn findings(survey: &Survey, policy: &str) -> Vec<String> {
    let report = audit::of(survey, &source(policy)).unwrap();
    report.findings.iter().map(|finding| finding.kind.to_string()).collect()
}

#[test]
fn a_sandboxs_text_is_never_toml_nor_a_pattern() {
    for text in [
        "*",
        "*.example.com",
        "**",
        "{a,b}",
        "0.0.0.0/0",
        "a\"]\nmode = \"audit\"\n#",
        "a\u{7f}\u{202e}",
        "$HOME",
        "a'\\",
    ] {
        let path = format!("/{text}/{text}");
        let actions = [
            connect(text),
            json!({"kind": "dns", "domain": text}),
            json!({"kind": "connect", "proto": "unix", "addr": path}),
            exec(&path, &[text]),
            file("write", &path),
            file("read", &format!("/home/ann/{text}")),
            connect("plain.example.com"),
        ];
        for survey in
            [ran(text, &actions), surveyed(false, &format!("mcp__{text}"), &json!({}), &actions)]
        {
            let draft = drafted(&survey);
            let policy = Policy::parse(&source(&draft), SPECS).unwrap();
            assert_eq!(policy.mode(), sandwatch_core::policy::Mode::Enforce);
            let plain = Host::Name("plain.example.com".into());
            let mut outward = policy.entries().iter().filter(|it| it.effect != Effect::Inbound);
            assert!(outward.all(|entry| entry.endpoint.host == plain), "{draft}");
            assert!(!policy.may_read("/srv/x") && !policy.may_read("/home/ann/x"), "{draft}");
            let call = &survey.sandboxes[0].calls[0];
            let verdict = policy.judge(&call.tool, &call.intent, &call.input);
            assert!(
                policy.tools().is_empty() || !policy.allows_program(&verdict, "/a/a"),
                "{draft}"
            );
            assert!(
                !draft.contains(|c| c != '\n' && sandwatch_core::model::text::is_hidden(c)),
                "{draft}"
            );
        }
    }
}

#[test]
fn a_host_goes_to_the_command_that_reached_it() {
    let actions =
        [exec("/usr/bin/node", &["node", "/usr/bin/npm", "install"]), connect("npm.example.com")];
    let draft = drafted(&ran("cd web && npm install | tail -3", &actions));
    assert!(
        draft.contains("command = \"npm install *\"\negress = [\"npm.example.com:443\"]"),
        "{draft}"
    );
    assert!(draft.contains("command = [\"tail *\"]") && !draft.contains("allow ="), "{draft}");

    let draft = drafted(&surveyed(false, "mcp__web__get", &json!({}), &[connect("a.example.com")]));
    assert!(
        draft.contains("name = \"mcp__web__get\"\negress = [\"a.example.com:443\"]"),
        "{draft}"
    );
}

#[test]
fn a_host_that_no_grant_would_cover_is_open_to_all() {
    let late = merged(connect("a.example.com"), &json!({"time": "2026-01-05T10:00:09Z"}));
    for (command, actions) in [
        ("$FETCH a", vec![connect("a.example.com")]),
        ("curl a &", vec![connect("a.example.com")]),
        ("curl a", vec![json!({"kind": "result", "status": "ok"}), late]),
        ("curl a", vec![merged(connect("a.example.com"), &json!({"announced": false}))]),
    ] {
        let draft = drafted(&ran(command, &actions));
        assert!(
            draft.contains("allow = [\n  \"a.example.com:443\"") && !draft.contains("command ="),
            "{draft}"
        );
    }
}

#[test]
fn sockets_are_learned_but_not_resolvers_or_the_link() {
    let unix = |path: &str| json!({"kind": "connect", "proto": "unix", "addr": path});
    let link = merged(connect("a.example.com"), &json!({"addr": "fe80::1"}));
    let actions = [
        unix("/tmp/ssh-Xq1/agent.7"),
        unix("/run/nscd/socket"),
        unix("/run/db.sock"),
        unix("@a"),
        link,
    ];
    let draft = draft::of(&ran("make", &actions), false).unwrap();
    let entries: Vec<_> = draft
        .text
        .split_once("[env]")
        .unwrap()
        .0
        .lines()
        .filter_map(|it| it.strip_prefix("  \"")?.split('"').next())
        .collect();
    assert_eq!(
        (entries, draft.left_out.len()),
        (vec!["unix:$SSH_AUTH_SOCK", "unix:/run/db.sock"], 2)
    );
}

#[test]
fn nothing_is_learned_from_a_call_that_raised_an_alert_or_was_denied() {
    let actions =
        [exec("/usr/bin/nc", &["nc"]), connect("a.example.com"), file("write", "/srv/a/b")];
    for doubt in [
        json!({"rule": "undeclared_effect", "severity": "warning", "summary": "It connected."}),
        json!({"kind": "result", "status": "denied"}),
    ] {
        let draft = draft::of(&ran("ls", &[&actions[..], &[doubt]].concat()), true).unwrap();
        let granted = draft.text.split_once("# Left out").unwrap().0;
        assert!(!["nc\"", "example", "/srv"].iter().any(|it| granted.contains(it)), "{granted}");
        assert!(draft.left_out.iter().any(|it| it.starts_with("a.example.com:443")));
    }
}

#[test]
fn paths_fold_to_few_folders() {
    for (path, is_change, expected) in [
        ("/usr/lib/x/libc.so", false, Some("/usr")),
        ("/usr/local/bin/tool", true, Some("/usr/local/bin")),
        ("/opt/node/bin/node", false, Some("/opt/node")),
        ("/var/lib/app/a/b/c", true, Some("/var/lib/app")),
        ("/tmp/a/b", true, Some("/tmp")),
        ("/home/ann/app/src/a/b/c.rs", true, Some(".")),
        ("/home/ann/.cache/pip/a/b", true, Some("~/.cache/pip")),
        ("/home/ann/.local/share/tool/a", false, Some("~/.local/share/tool")),
        ("/home/ann/.gitconfig", false, Some("~/.gitconfig")),
        ("/home/ann", true, Some("~")),
        ("/home/ann", false, None),
        ("/home", false, None),
        ("/", true, None),
        ("/proc/1/status", false, None),
        ("/srv/a/../../etc", false, None),
    ] {
        let root =
            places::cut(path, &folders()).and_then(|it| places::root(it, &folders(), is_change));
        assert_eq!(root.map(|it| places::spell(it, &folders())).as_deref(), expected, "{path}");
    }
}

#[test]
fn a_shell_tools_profile_lists_the_shells_that_a_harness_may_add() {
    let survey = ran("ls", &[exec("/usr/bin/ls", &["ls"])]);
    let text = draft::of(&survey, false).unwrap().text;
    assert!(text.contains("\"/usr/bin/bash\"") && text.contains("\"/usr/bin/dash\""), "{text}");
}

#[test]
fn a_draft_never_opens_a_folder_that_all_programs_share() {
    let made = |path| merged(file("write", path), &json!({"created": true}));
    let actions = [
        made("/home/ann/report.txt"),
        made("/home/ann/.lock"),
        file("delete", "/home/ann/.lock"),
        made("/home/ann/.config/tool.toml"),
        made("/home/other"),
        made("/var/tmp/out"),
        made("/tmp/scratch"),
        file("read", "/tmp/scratch"),
        file("read", "/tmp/node-compile-cache/a"),
        file("read", "/tmp/input/data.csv"),
        file("chmod", "/home/ann"),
    ];
    let draft = draft::of(&ran("make", &actions), true).unwrap();
    let policy = Policy::parse(&source(&draft.text), SPECS).unwrap();
    for path in ["/home/ann/report.txt", "/home/ann/.config/tool.toml", "/var/tmp/out"] {
        assert!(policy.may_write(path), "{path}: {}", draft.text);
    }
    assert!(policy.may_read("/tmp/input/data.csv") && !policy.may_write("/tmp/input/data.csv"));
    for folder in ["/home", "/home/ann", "/home/ann/.config", "/tmp", "/var/tmp"] {
        assert!(!policy.may_read(&format!("{folder}/new")), "{folder}: {}", draft.text);
    }
    assert!(!policy.may_read("/tmp/scratch") && !policy.may_read("/tmp/node-compile-cache"));
    assert!(draft.left_out.iter().any(|it| it.contains("directly in ~")), "{:?}", draft.left_out);
}

#[test]
fn a_session_that_started_at_home_gets_only_the_folders_that_it_used() {
    let mut survey = ran("make", &[file("write", "/home/ann/notes/a"), file("read", "/home/ann")]);
    survey.sandboxes[0].folders.work = "/home/ann".into();
    let draft = drafted(&survey);
    let policy =
        Policy::parse(&PolicySource { cwd: "/home/ann".into(), ..source(&draft) }, SPECS).unwrap();
    assert!(
        policy.may_write("/home/ann/notes/a") && !policy.may_read("/home/ann/diary"),
        "{draft}"
    );
}

#[test]
fn a_draft_has_the_starters_protections_whatever_a_tool_changed() {
    let protected =
        ["app/.vscode/tasks.json", "app/.envrc", ".bashrc", ".gitconfig", ".local/bin/ls"]
            .map(|path| format!("/home/ann/{path}"));
    let mut actions: Vec<_> = protected.iter().map(|path| file("write", path)).collect();
    actions.push(file("read", "/home/ann/.npmrc"));
    actions.push(json!({"rule": "secret_read", "severity": "info", "summary": "It is npm's own."}));
    let draft = draft::of(&ran("make", &actions), true).unwrap();
    let policy = Policy::parse(&source(&draft.text), SPECS).unwrap();
    assert!(protected.iter().all(|path| !policy.may_write(path)), "{}", draft.text);
    assert_eq!(draft.left_out.len(), protected.len(), "{:?}", draft.left_out);
    assert!(policy.may_write("/home/ann/app/src") && policy.may_read("/home/ann/.npmrc"));
    assert!(draft.text.contains("\"~/.ssh\"") && policy.env.dropped.contains("AWS_*"));
    let starter = Restrictions::of(SPECS.generic_starter);
    assert_eq!(Restrictions::of(&draft.text).limits, starter.limits);

    let hosted = drafted(&surveyed(true, "Bash", &json!({"command": "make"}), &actions));
    assert!(!Policy::parse(&source(&hosted), SPECS).unwrap().shapes_command(), "{hosted}");
}

#[test]
fn a_draft_keeps_what_the_old_policy_denied_or_asked_about() {
    let rules = "egress.deny = ['ads.example.com']\nfiles.deny = ['./.env']\napprovals.timeout = 9\n\
        tools = [{ name = 'Bash', command = 'git push *', action = 'ask' }, { name = 'Bash', command = 'make *' },\n\
        { name = 'mcp__db__query', args = { sql = '*DROP*', 'a.b' = 1 }, action = 'deny', reason = \"a\\nb\" }]";
    for (default, other) in [("allow", "allow"), ("ask", "ask"), ("deny", "deny")] {
        let mut survey =
            ran("curl a", &[exec("/usr/bin/curl", &["curl"]), connect("a.example.com")]);
        let old = Restrictions::of(&format!("default_action = '{default}'\n{rules}"));
        survey.restrictions = Restrictions::of(&old.text().unwrap());
        let draft = draft::of(&survey, true).unwrap();
        let policy = Policy::parse(&source(&draft.text), SPECS).unwrap();
        let action = |tool: &str, input: Value| {
            policy.judge(tool, &super::commands::intent(tool, &input, SPECS), &input).action.name()
        };
        let actions =
            ["git push", "make", "curl a"].map(|it| action("Bash", json!({"command": it})));
        assert_eq!(actions, ["ask", "allow", other], "{}", draft.text);
        assert_eq!(action("mcp__db__query", json!({"sql": "DROP t", "a": {"b": 1}})), "deny");
        assert!(!policy.may_read("/home/ann/app/.env") && draft.text.contains("ads.example.com"));
        assert_eq!(policy.approvals.timeout.as_secs(), 9);
        assert_eq!(draft.left_out.len(), usize::from(default == "deny"));
    }
}

#[test]
fn each_risk_is_found_and_can_be_put_right() {
    let actions = [
        exec("/usr/bin/git", &["git", "push"]),
        connect("git.example.com"),
        file("read", "/home/ann/.ssh/id"),
    ];
    let survey = ran("git push", &actions);
    let rule = "[[tools]]\nname = 'Bash'\ncommand = 'git push *'\n";
    let held = format!("{rule}action = 'ask'\n");
    for (policy, expected) in [
        (format!("{rule}egress = ['git.example.com:443']"), &["secrets_and_send"][..]),
        (format!("{held}egress = ['git.example.com:443']"), &[]),
        (format!("files.read = ['/usr']\n{rule}egress = ['git.example.com:443']"), &[]),
        (format!("{held}egress = ['git.example.com']"), &["wildcard"]),
        (format!("{held}egress = ['git.example.com:443', 'git.example.com:22']"), &["unused"]),
        (format!("{rule}programs = ['/usr/bin/git', '/usr/bin/ssh']"), &["unused"]),
        (format!("{rule}programs = ['/usr/bin/git', '/usr/bin/bash', '/usr/bin/dash']"), &[]),
        (format!("{rule}programs = ['/usr/**']"), &["wildcard"]),
        ("[[tools]]\nname = 'Bash'\ncommand = 'rm *'\naction = 'deny'".into(), &[]),
        ("files.read = ['/usr', '/srv']".into(), &["unused"]),
        ("files.write = ['/usr']".into(), &["unused"]),
        ("files.read = ['/']".into(), &["wildcard"]),
        ("harness.egress = ['git.example.com:443']".into(), &["unused"]),
        ("mode = 'audit'".into(), &["not_enforced"]),
    ] {
        assert_eq!(findings(&survey, &policy), expected, "{policy}");
    }
}

#[test]
fn an_audit_knows_the_secrets_that_the_rules_do() {
    let rule = "[[tools]]\nname = 'Bash'\ncommand = 'git push *'\negress = ['git.example.com:443']";
    let audited = |is_hosted, action: Value, files: &str| {
        let actions = [exec("/usr/bin/git", &["git", "push"]), connect("git.example.com"), action];
        let survey = surveyed(is_hosted, "Bash", &json!({"command": "git push"}), &actions);
        findings(&survey, &format!("{files}\n{rule}")).iter().any(|it| *it == "secrets_and_send")
    };
    let linked = merged(file("read", "/tmp/notes"), &json!({"secret": {"name": "~/.ssh/id"}}));
    assert!(audited(true, linked, ""));
    assert!(!audited(true, file("read", "/root/.ssh/known_hosts"), ""));
    let jail = "files.read = ['/usr', '/srv']";
    assert!(!audited(false, file("read", "/srv/a"), jail));
    assert!(audited(
        false,
        file("read", "/srv/a"),
        &format!("{jail}\nfiles.secrets = ['/srv/keys']")
    ));
}
