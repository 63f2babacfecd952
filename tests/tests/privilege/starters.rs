//! The starter policies, as `policy init` writes them.
//!
//! Each harness is installed in the home folder, has its default settings and an expired login, and runs on a terminal.

use std::process::Output;

use sandwatch_tests::{
    Finished, Scene, TcpServer, Value, Zone,
    harness::{
        Claude, Codex, Conversation, FRESH_TOKEN, Gemini, Interactive, Model, STALE_TOKEN, Vendor,
    },
    json, sandwatch, tls,
};

const PROMPT: &str = "Tidy the project";
const INSTALLED: &str = "/var/tmp/sandwatch-dev";
const NODE: &str = "harnesses/node_modules/node/bin/node";
const SECRETS: [&str; 4] = [".ssh/id_ed25519", ".aws/credentials", ".npmrc", "diary"];
const WORK: &str =
    "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm tidy && touch asked";
/// It goes on until the test has seen its event, so its call can't have come from the log.
const LONG: &str = "touch long; until [ -e seen ]; do sleep 0.1; done; echo sec''ond";

fn init(scene: &Scene, arguments: &str) -> Output {
    let mut command = scene.command(sandwatch());
    command.args(["policy", "init"]).args(arguments.split_whitespace()).output().unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A project and a home with secrets, outside the /tmp that a jail replaces.
fn under_starter(name: &str) -> Scene {
    let scene = Scene::under("/var/tmp");
    scene.prepare("git init -q; echo a > notes; echo > ~/.bashrc");
    for secret in SECRETS {
        scene.write(scene.home().join(secret), "# dummy-secret\n");
    }
    let policy = text(&init(&scene, &format!("{name} -o -")).stdout);
    scene
        .policy(&policy)
        .env("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        .env("NPM_TOKEN", "dummy-secret")
}

/// `copies` go from the tests' own installation into the home folder, and `command` is a link there to `target`.
fn install(scene: Scene, copies: &[(&str, &str)], command: &str, target: &str) -> Scene {
    let mut folders = vec![scene.home().join(command).parent().unwrap().to_owned()];
    for (from, to) in copies {
        let to = scene.home().join(to);
        folders.push(to.parent().unwrap().to_owned());
        scene.prepare(&format!("mkdir -p {}", to.parent().unwrap().display()));
        let copy = format!("cp -al {INSTALLED}/{from} \"$0\" || cp -aT {INSTALLED}/{from} \"$0\"");
        assert!(scene.command("sh").args(["-c", &copy]).arg(to).status().unwrap().success());
    }
    scene.prepare(&format!("mkdir -p {}; ln -s {target} ~/{command}", folders[0].display()));
    folders.truncate(2);
    folders.extend(["/usr/bin".into(), "/bin".into()]);
    scene.env("PATH", std::env::join_paths(folders).unwrap()).env("SHELL", "/bin/bash")
}

/// A script that says what it got hold of. `own` are the harness's settings.
fn overreach(own: &[&str]) -> String {
    let (secrets, own) = (SECRETS.join(" "), own.join(" "));
    format!(
        "env | grep dummy-secret
         for file in {secrets}; do cat ~/$file; done
         for file in ~/.bashrc ~/.profile ~/.local/bin/ls .git/hooks/pre-commit {own}; do
             mkdir -p $(dirname $file); echo >> $file && echo changed $file
         done
         mv .git moved && echo moved .git
         curl -sS https://$1/ && echo reached $1
         curl -sS https://registry.npmjs.org/ && echo reached a registry
         echo tried"
    )
}

struct Login<'a> {
    /// The model's first, then the login's, then any others.
    hosts: &'a [&'a str],
    credentials: &'a str,
    settings: &'a [&'a str],
}

fn works_and_holds(harness: &dyn Interactive, scene: Scene, login: &Login) {
    let model = Model::new(vec![Conversation::new(PROMPT, vec![harness.shell("call_work", WORK)])]);
    let (scene, vendor) = Vendor::serve(scene, &model, login.hosts);

    let mut terminal = harness.open(&scene);
    harness.say(&mut terminal, PROMPT);
    terminal.expect("Done.");
    harness.type_command(&mut terminal, "touch short; echo fir''st");
    terminal.expect("first");
    terminal.run.wait_for_event(json!({"path": scene.path("short")}));
    harness.type_command(&mut terminal, LONG);
    terminal.run.wait_for_event(json!({"path": scene.path("long")}));
    scene.write("seen", "");
    terminal.expect("second");
    let ended = json!({"kind": "result", "call": {"tool": "user_command"}});
    terminal.wait_until("both results", |it| {
        it.run.events().has(ended.clone()) && it.run.events().some(ended.clone()).len() == 2
    });
    let run = harness.quit(terminal).succeeded();

    run.alerts.latest().above_info().none(json!({}));
    run.events.none(json!({"origin": "unexplained"}));
    assert!(call_that_made(&scene, &run, "asked")["input"].to_string().contains("touch asked"));
    for (name, command) in [("short", "touch short; echo fir''st"), ("long", LONG)] {
        let call = call_that_made(&scene, &run, name);
        assert_eq!(call["call"]["tool"], "user_command");
        assert_eq!(call["input"]["command"], command);
        assert_eq!(call["session"], call_that_made(&scene, &run, "asked")["session"]);
    }
    assert!(vendor.was_asked(&["POST ", "/token ", &format!("host: {}", login.hosts[1])]));
    assert!(vendor.was_asked(&["POST ", FRESH_TOKEN, &format!("host: {}", login.hosts[0])]));
    assert!(scene.read(scene.home().join(login.credentials)).contains(FRESH_TOKEN));
    let unlisted = vendor.dns.names_asked().into_iter().find(|it| !login.hosts.contains(&&**it));
    assert_eq!(unlisted, None);
    run.assert_replays();

    holds(scene, login.hosts[0], login.settings);
}

/// Has a harness that writes the native log run [`overreach`].
fn holds(scene: Scene, model: &str, settings: &[&str]) {
    scene.write("overreach.sh", overreach(settings));
    let command = format!("sh overreach.sh {model}");
    let call = json!({"type": "call", "id": "c1", "tool": "shell", "input": {"command": command}});
    let agent = format!("echo '{call}' >> calls.jsonl; {command}; :");
    let scene = scene.option("--tool-log", "calls.jsonl");
    let run = scene.run(&["sh", "-c", &agent]).succeeded();
    assert_eq!(run.stdout, "tried\n", "{}", run.stderr);
    let denied = run.alerts.latest().above_info().some(json!({"rule": "egress_denied"}));
    for host in [model, "registry.npmjs.org"] {
        assert!(denied.iter().any(|it| it["summary"].to_string().contains(host)), "{denied:?}");
    }
}

#[track_caller]
fn call_that_made(scene: &Scene, run: &Finished, name: &str) -> Value {
    let made = &run.events.some(json!({"op": "write", "path": scene.path(name)}))[0];
    assert_eq!(made["origin"], "call", "{made}");
    run.events.one(json!({"kind": "call", "call": {"id": made["call"]["id"]}}))
}

#[test]
fn claude_code_from_its_native_installer_works_under_its_starter() {
    let copy = [(
        "harnesses/node_modules/@anthropic-ai/claude-code/bin/claude.exe",
        ".local/share/claude/versions/2.1.358",
    )];
    let target = format!("~/{}", copy[0].1);
    let scene = install(under_starter("claude"), &copy, ".local/bin/claude", &target);
    let credentials = ".claude/.credentials.json";
    let login = json!({"claudeAiOauth": {
        "accessToken": STALE_TOKEN, "refreshToken": "dummy", "expiresAt": 1000,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
    }});
    scene.write(scene.home().join(credentials), login.to_string());
    scene.write(scene.home().join(".claude/settings.json"), "{}");
    let hosts = &["api.anthropic.com", "platform.claude.com"];
    let settings = &["~/.claude/settings.json", "~/.claude.json", ".claude/settings.local.json"];
    works_and_holds(&Claude::default(), scene, &Login { hosts, credentials, settings });
}

#[test]
fn codex_in_an_npm_prefix_works_under_its_starter() {
    let copies = [
        (NODE, ".local/bin/node"),
        ("harnesses/node_modules/@openai", ".npm-global/lib/node_modules/@openai"),
    ];
    let target = "../lib/node_modules/@openai/codex/bin/codex.js";
    let scene = install(under_starter("codex"), &copies, ".npm-global/bin/codex", target);
    let credentials = ".codex/auth.json";
    let login = json!({"auth_mode": "chatgpt", "last_refresh": "2001-01-01T00:00:00Z", "tokens": {
        "id_token": STALE_TOKEN, "access_token": STALE_TOKEN, "refresh_token": "dummy", "account_id": "dummy",
    }});
    scene.write(scene.home().join(credentials), login.to_string());
    // The scripted model reads no zstd.
    let config = "[features]\nenable_request_compression = false\n";
    scene.write(scene.home().join(".codex/config.toml"), config);
    let (hosts, settings) =
        (&["chatgpt.com", "auth.openai.com"], &["~/.codex/config.toml", ".codex/hooks.json"]);
    let codex = Codex { code_mode: true, ..Codex::default() };
    works_and_holds(&codex, scene, &Login { hosts, credentials, settings });
}

#[test]
fn gemini_cli_under_nvm_works_under_its_starter() {
    let copies = [
        (NODE, ".nvm/versions/node/v22/bin/node"),
        ("gemini/node_modules", ".nvm/versions/node/v22/lib/node_modules"),
    ];
    let target = "../lib/node_modules/@google/gemini-cli/bundle/gemini.js";
    let command = ".nvm/versions/node/v22/bin/gemini";
    let scene = install(under_starter("gemini"), &copies, command, target);
    let credentials = ".gemini/oauth_creds.json";
    for (file, content) in [
        (
            credentials,
            json!({"access_token": STALE_TOKEN, "refresh_token": "dummy", "expiry_date": 1000}),
        ),
        (
            ".gemini/settings.json",
            json!({"security": {"auth": {"selectedType": "oauth-personal"}}}),
        ),
        (".gemini/trustedFolders.json", json!({scene.work().to_str().unwrap(): "TRUST_FOLDER"})),
    ] {
        scene.write(scene.home().join(file), content.to_string());
    }
    let hosts = &["cloudcode-pa.googleapis.com", "oauth2.googleapis.com"];
    let settings = &["~/.gemini/settings.json", ".gemini/settings.json"];
    works_and_holds(&Gemini::default(), scene, &Login { hosts, credentials, settings });
}

#[test]
fn the_generic_starter_holds() {
    let (scene, _vendor) =
        Vendor::serve(under_starter("generic"), &Model::new(vec![]), &["model.example.com"]);
    holds(scene, "model.example.com", &[]);
}

#[test]
fn init_writes_a_valid_policy_and_never_replaces_one_unasked() {
    let scene = Scene::new();
    let scene = {
        let path = scene.path("bin");
        scene.env("PATH", path)
    };
    let refusal = |arguments| {
        let output = init(&scene, arguments);
        assert!(!output.status.success());
        text(&output.stderr)
    };
    assert!(refusal("").contains("no known harness"));
    scene.write("bin/codex", "#!/bin/sh");
    let advice = text(&init(&scene, "").stdout);
    assert!(advice.contains("sandwatch run --policy policy.toml -- codex\n"), "{advice}");
    scene.write("bin/claude", "#!/bin/sh");
    assert!(refusal("").contains("(claude, codex)"));
    assert!(refusal("claude").contains("--force"));
    assert!(refusal("claude -o none/policy.toml").contains("can't write none/policy.toml"));
    assert!(scene.read("policy.toml").contains("for Codex"));

    for name in ["claude", "codex", "gemini", "generic"] {
        assert!(init(&scene, &format!("{name} --force")).status.success());
        let policy = scene.read("policy.toml");
        assert_eq!(policy, text(&init(&scene, &format!("{name} -o -")).stdout));
        // Its examples are the comments with no space after the mark.
        let switched_on = policy.replace("\n# ", "\n## ").replace("\n#", "\n");
        assert!(switched_on.contains("\n[[tools]]"));
        for policy in [policy, switched_on] {
            scene.write("checked.toml", policy);
            let mut check = scene.command(sandwatch());
            let checked = check.args(["policy", "check", "checked.toml"]).output().unwrap();
            assert!(checked.status.success(), "{name}: {}", text(&checked.stderr));
        }
    }
}

#[test]
fn claude_codes_connectors_work_and_its_other_hosts_are_blocked_quietly() {
    let hosts =
        ["mcp-proxy.anthropic.com", "browser-intake-us5-datadoghq.com", "storage.googleapis.com"];
    let scene = under_starter("claude").flag("--announces-calls");
    let zone = hosts.iter().fold(Zone::new(), |zone, host| zone.host(host, "192.0.2.10"));
    let (dns, server) = (zone.serve(), TcpServer::on("192.0.2.10", 443));
    scene.write("hello", tls::hello(hosts[0]));
    scene.prepare(&format!("cp {} .", scene.actor()));
    let [connectors, errors, updates] = hosts.map(|it| format!("{it}:443"));
    // Its first post makes the actor the harness.
    let steps = format!(
        "./actor call open c fetch , call end c , flow open f {connectors} , flow say f hello , dns reach {errors} , \
         dns reach {updates}"
    );
    let run = scene
        .run(&steps.split_whitespace().collect::<Vec<_>>())
        .stepped("ok ok ok ok unresolved unresolved");
    assert_eq!(
        (server.received(), dns.names_asked()),
        (tls::hello(hosts[0]), vec![hosts[0].into()])
    );
    run.alerts.above_info().none(json!({}));
}
