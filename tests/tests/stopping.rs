//! `sandwatch sandbox`, and a rule's `response`, on the daemon and on `run`.
//!
//! In the actor's results, 1 is EPERM and 103 ECONNABORTED.
#![cfg(test)]

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::{
        fs::MetadataExt,
        net::UnixStream,
        process::{CommandExt, ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::Output,
    time::Duration,
};

use sandwatch_tests::{
    Daemon, Scene, TcpServer, UID, Value, Zone, cgroups, json, sandwatch, wait_for, wait_until,
};

const OPEN: &str = "version = 1\n[egress]\nallow = ['192.0.2.1:5000', '*.example.com']\n";
const SELECT: &str = "[[sandboxes]]\ncgroup = '{parent}/*'\n";
const POLICED: &str = "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'";

/// The commands of someone who looks after one monitor.
struct Operator<'a> {
    scene: &'a Scene,
    state: PathBuf,
}

impl<'a> Operator<'a> {
    fn of(scene: &'a Scene, daemon: &Daemon) -> Self {
        Self { scene, state: daemon.state_dir() }
    }

    /// For a scene from [`for_run`].
    fn of_run(scene: &'a Scene) -> Self {
        Self { scene, state: scene.root().join("history") }
    }

    fn attempt(&self, words: &str) -> Output {
        let mut command = self.scene.command(sandwatch());
        command.args(words.split(' ')).arg("--state-dir").arg(&self.state).output().unwrap()
    }

    #[track_caller]
    fn says(&self, words: &str) -> String {
        let output = self.attempt(words);
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Waits until there is a sandbox with a process in it.
    fn only(&self) -> Value {
        wait_for("a sandbox", || {
            let listed = self.attempt("sandbox list --json").stdout;
            serde_json::from_slice::<Value>(&listed).ok().filter(|it| it["processes"] != 0)
        })
    }

    #[track_caller]
    fn does(&self, action: &str) {
        self.says(&format!("sandbox {action} {}", self.only()["name"].as_str().unwrap()));
    }

    /// Waits until `show` has every action, each on a line with who did it.
    #[track_caller]
    fn finds_stored(&self, sandbox: &Value, actions: &[&str], by: &str) {
        wait_until("the actions are stored", || {
            let shown = self.attempt(&format!("show {}", sandbox["id"].as_str().unwrap()));
            let shown = String::from_utf8(shown.stdout).unwrap();
            actions
                .iter()
                .all(|it| shown.lines().any(|line| line.contains(it) && line.contains(by)))
        });
    }
}

fn for_run(scene: Scene) -> Scene {
    let state = scene.root().join("history");
    scene.option("--state-dir", state)
}

/// How whoever runs the tests ends in `by`.
fn me() -> String {
    let login = fs::read_to_string("/proc/self/loginuid").ok();
    let login = login.filter(|uid| !["0", "4294967295"].contains(&uid.as_str()));
    login.map_or("uid ".into(), |uid| format!("uid {uid}"))
}

fn is_frozen(sandbox: &Value) -> bool {
    let events = cgroups::folder(sandbox["cgroup"].as_str().unwrap()).join("cgroup.events");
    fs::read_to_string(events).unwrap().contains("frozen 1")
}

#[track_caller]
fn results(stdout: impl Fn() -> String, count: usize) -> String {
    wait_until("the actor's results", || stdout().matches('\n').count() >= count);
    stdout().lines().take(count).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn refusal(output: &Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

const ISOLATION: &str = "flow tcp live 192.0.2.1:5000 , dns reach before.example.com:5000 , \
    await isolated , flow read live , tcp 192.0.2.1:5000 , dns reach during.example.com:5000 , \
    await restarted , tcp 192.0.2.1:5000 , \
    await resumed , tcp 192.0.2.1:5000 , dns reach after.example.com:5000";

/// Takes an actor through [`ISOLATION`].
fn isolate_and_resume(operator: &Operator, stdout: impl Fn() -> String, restart: impl Fn()) {
    assert_eq!(results(&stdout, 2), "ok ok");
    let sandbox = operator.only();
    operator.does("isolate");
    operator.scene.write("isolated", "");
    assert_eq!(results(&stdout, 6), "ok ok ok 103 1 unresolved");
    operator.finds_stored(&sandbox, &["isolate"], &me());

    restart();
    assert_eq!(operator.only()["isolated"], true);
    operator.scene.write("restarted", "");
    assert!(results(&stdout, 8).ends_with("unresolved ok 1"), "{}", stdout());

    operator.does("resume");
    assert_eq!(operator.only()["isolated"], false);
    operator.scene.write("resumed", "");
    assert!(results(&stdout, 11).ends_with("1 ok ok ok"), "{}", stdout());
    operator.finds_stored(&sandbox, &["isolate", "resume"], &me());
}

fn zone() -> Zone {
    let names = ["before", "during", "after"].into_iter();
    names.fold(Zone::new(), |zone, name| zone.host(&format!("{name}.example.com"), "192.0.2.1"))
}

fn isolates_under_the_daemon(config: &str) {
    let scene = Scene::alone().policy(OPEN);
    let (_server, dns) = (TcpServer::on("192.0.2.1", 5000), zone().serve());
    let daemon = Daemon::start(&scene, config);
    let actor = daemon.act("one", ISOLATION);
    let restart = || daemon.restart(libc::SIGKILL);
    isolate_and_resume(&Operator::of(&scene, &daemon), || actor.stdout(), restart);
    assert!(!dns.names_asked().iter().any(|name| name.starts_with("during")));
}

fn isolates_under_run(scene: &Scene) {
    let (_server, dns) = (TcpServer::on("192.0.2.1", 5000), zone().serve());
    let run = scene.spawn_actor(ISOLATION);
    isolate_and_resume(&Operator::of_run(scene), || run.stdout(), || ());
    assert!(!dns.names_asked().iter().any(|name| name.starts_with("during")));
    run.wait().succeeded().assert_replays();
}

#[test]
fn isolate_ends_flows_blocks_new_ones_and_names_and_survives_a_restart() {
    isolates_under_the_daemon(POLICED);
}

#[test]
fn isolate_needs_no_policy_under_the_daemon() {
    isolates_under_the_daemon(SELECT);
}

#[test]
fn isolate_works_on_a_run() {
    isolates_under_run(&for_run(Scene::alone().policy(OPEN)));
}

#[test]
fn isolate_needs_no_policy_on_a_run() {
    isolates_under_run(&for_run(Scene::alone()));
}

fn freeze_resume_and_kill(operator: &Operator, stdout: impl Fn() -> String) -> Value {
    assert_eq!(results(&stdout, 1), "ok");
    let sandbox = operator.only();
    operator.does("freeze");
    wait_until("it is frozen", || is_frozen(&sandbox));
    assert!(operator.says("sandbox list").contains(" frozen "));
    operator.scene.write("go", "");
    assert_eq!(stdout(), "ok\n");

    operator.does("resume");
    assert_eq!(results(&stdout, 2), "ok ok");
    operator.does("freeze");
    operator.says(&format!("sandbox kill {}", &sandbox["id"].as_str().unwrap()[..8]));
    sandbox
}

#[test]
fn a_daemons_sandbox_is_frozen_resumed_and_killed() {
    let scene = Scene::alone();
    let daemon = Daemon::start(&scene, SELECT);
    let operator = Operator::of(&scene, &daemon);
    let mut actor = daemon.act("one", "await . , await go , await never");
    let sandbox = freeze_resume_and_kill(&operator, || actor.stdout());
    assert_eq!(actor.wait().signal(), Some(libc::SIGKILL));
    operator.finds_stored(&sandbox, &["freeze", "resume", "kill"], &me());
}

#[test]
fn a_run_is_frozen_resumed_and_killed() {
    let scene = for_run(Scene::alone());
    let operator = Operator::of_run(&scene);
    let run = scene.spawn_actor("await . , await go , await never");
    let sandbox = freeze_resume_and_kill(&operator, || run.stdout());
    let status = run.wait().status;
    assert!(status.signal() == Some(libc::SIGKILL) || status.code() == Some(137), "{status}");
    operator.finds_stored(&sandbox, &["freeze", "resume", "kill"], &me());
}

#[test]
fn one_list_covers_every_monitor_and_a_shared_name_needs_narrowing() {
    let scene = for_run(Scene::alone());
    let daemons = [(); 2].map(|()| Daemon::start(&scene, SELECT));
    let mut actors = daemons.each_ref().map(|daemon| daemon.act("one", "await go"));
    let _run = scene.spawn_actor("await never");
    let anywhere = |words: &str| daemons[0].cli(&words.split(' ').collect::<Vec<_>>());
    wait_until("all are listed", || {
        String::from_utf8(anywhere("sandbox list --json").stdout).unwrap().lines().count() == 3
    });
    assert!(refusal(&anywhere("sandbox kill one")).contains("fits 2 sandboxes"));
    Operator::of(&scene, &daemons[1]).does("kill");
    assert_eq!(actors[1].wait().signal(), Some(libc::SIGKILL));
    scene.write("go", "");
    actors[0].stepped("ok");
}

const OFFENCE: &str =
    "flow tcp live 192.0.2.1:5000 , await go , tcp 192.0.2.2:5000 , flow read live , await never";

fn responding(response: &str) -> Scene {
    Scene::alone().policy(&format!("{OPEN}[rules.egress_denied]\nresponse = '{response}'"))
}

fn offend(operator: &Operator, response: &str, stdout: impl Fn() -> String) {
    assert_eq!(results(&stdout, 1), "ok");
    let sandbox = operator.only();
    operator.scene.write("go", "");
    match response {
        "isolate" => assert_eq!(results(&stdout, 4), "ok ok 1 103"),
        "freeze" => wait_until("it is frozen", || is_frozen(&sandbox)),
        _ => {}
    }
    operator.finds_stored(&sandbox, &[response], "egress_denied");
    if response != "kill" {
        operator.does("kill");
    }
}

#[test]
fn a_rule_stops_a_daemons_sandbox() {
    for response in ["isolate", "freeze", "kill"] {
        let scene = responding(response);
        let _server = TcpServer::on("192.0.2.1", 5000);
        let daemon = Daemon::start(&scene, POLICED);
        let mut actor = daemon.act("one", OFFENCE);
        offend(&Operator::of(&scene, &daemon), response, || actor.stdout());
        assert_eq!(actor.wait().signal(), Some(libc::SIGKILL));
    }
}

#[test]
fn a_rule_stops_a_run() {
    for response in ["isolate", "freeze", "kill"] {
        let scene = for_run(responding(response));
        let _server = TcpServer::on("192.0.2.1", 5000);
        let run = scene.spawn_actor(OFFENCE);
        offend(&Operator::of_run(&scene), response, || run.stdout());
        assert!(!run.wait().status.success());
    }
}

/// The socket of a process that this test started.
fn socket_of(pid: u32) -> PathBuf {
    let fds = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let inodes: Vec<_> = fds.filter_map(|fd| Some(fs::metadata(fd.path()).ok()?.ino())).collect();
    let sockets = fs::read_to_string(format!("/proc/{pid}/net/unix")).unwrap();
    let own = sockets.lines().find_map(|line| {
        let [.., inode, path] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        (path.starts_with("/run/sandwatch/control/") && inodes.contains(&inode.parse().ok()?))
            .then(|| path.into())
    });
    own.expect("it has no control socket")
}

#[test]
fn root_inside_a_sandbox_and_other_users_are_refused() {
    let scene = Scene::alone();
    let daemon = Daemon::start(&scene, SELECT);
    let operator = Operator::of(&scene, &daemon);
    let _actor = daemon.act("one", "await never");
    operator.does("isolate");

    let program = scene.program("sandwatch");
    let resume = format!("{program} sandbox resume one --state-dir {}", operator.state.display());
    for cgroup in ["one", "one/below", "two"] {
        let enter = format!("echo 0 > {}/cgroup.procs", daemon.cgroup(cgroup).display());
        let inside = scene.command("sh").args(["-ec", &format!("{enter}; {resume}")]).output();
        assert!(refusal(&inside.unwrap()).contains("inside"));
    }
    let user = scene.command("sh").args(["-c", &resume]).uid(UID).output();
    assert!(refusal(&user.unwrap()).contains("use sudo"));
    daemon.remove_cgroup("two");
    assert!(operator.says("sandbox list").contains(" isolated "));
    daemon.events().none(json!({"action": "resume", "status": "ok"}));
}

#[test]
fn who_did_it_is_the_login_and_never_a_variable() {
    let scene = Scene::alone().env("SUDO_USER", "mallory").env("SUDO_UID", "4242");
    let daemon = Daemon::start(&scene, SELECT);
    let operator = Operator::of(&scene, &daemon);
    let _actor = daemon.act("one", "await never");
    operator.does("freeze");
    let by = daemon.wait_for_event(json!({"action": "freeze"}))["by"].to_string();
    assert!(by.contains(&me()) && !by.contains("mallory") && !by.contains("4242"), "{by}");

    if Path::new("/proc/self/loginuid").exists() {
        let script = format!(
            "printf {UID} > /proc/self/loginuid; {} sandbox resume one --state-dir {}",
            sandwatch().display(),
            operator.state.display()
        );
        let output = scene.command("sh").args(["-ec", &script]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        daemon.wait_for_event(json!({"action": "resume", "by": "nobody (uid 65534)"}));
    }
}

#[test]
fn bad_requests_and_a_hung_or_dead_monitor_get_clear_answers() {
    let scene = Scene::alone();
    let daemon = Daemon::start(&scene, SELECT);
    let operator = Operator::of(&scene, &daemon);
    let _actor = daemon.act("one", "await never");
    let id = operator.only()["id"].clone();
    let socket = socket_of(daemon.pid());
    let _silent = UnixStream::connect(&socket).unwrap();
    let mut wrong = UnixStream::connect(&socket).unwrap();
    wrong.write_all(b"hello\n").unwrap();
    let mut answer = String::new();
    wrong.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("not understood"), "{answer}");
    assert!(refusal(&operator.attempt("sandbox kill two")).contains("no running sandbox"));

    daemon.signal(libc::SIGSTOP);
    let mut impatient = UnixStream::connect(&socket).unwrap();
    let kill = json!({"version": 1, "body": {"act": {"id": id, "action": "kill"}}});
    impatient.write_all(format!("{kill}\n").as_bytes()).unwrap();
    drop(impatient);
    assert!(refusal(&operator.attempt("sandbox list")).contains("no answer from the monitor"));
    daemon.signal(libc::SIGCONT);
    assert_eq!(operator.only()["id"], id);

    daemon.stop(libc::SIGKILL);
    wait_until("the socket is cleaned", || {
        operator.attempt("sandbox list").stdout.is_empty() && !socket.exists()
    });
    daemon.events().none(json!({"action": "kill"}));
}

#[test]
fn isolation_outlasts_its_selector_and_holds_at_any_depth() {
    let scene = Scene::new().policy(OPEN);
    let (server, daemon) = (TcpServer::on("192.0.2.1", 5000), Daemon::start(&scene, POLICED));
    let operator = Operator::of(&scene, &daemon);
    let deep = format!("agent{}", "/below".repeat(20));
    let _listener = daemon.act(&deep, "listen 192.0.2.1:8001 , await never");
    daemon.wait_for_event(json!({"kind": "listen"}));
    operator.does("isolate");
    let address = "192.0.2.1:8001".parse().unwrap();
    let _caller =
        std::thread::spawn(move || TcpStream::connect_timeout(&address, Duration::from_secs(2)));
    daemon.wait_for_event(json!({"kind": "connect", "inbound": true, "verdict": "denied"}));

    let reloads = || daemon.stderr().matches("reloaded the config").count();
    for config in ["[[sandboxes]]\ncgroup = '{parent}/typo'", &POLICED.replace("/*", "")] {
        let before = reloads();
        daemon.reconfigure(config);
        daemon.wait_until("the reload", || reloads() > before);
        assert_eq!(operator.only()["isolated"], true);
        let mut attempt = daemon.act("agent", "tcp 192.0.2.1:5000");
        attempt.succeeded();
        assert_eq!((attempt.stdout().trim(), server.connections()), ("1", 0));
    }
    let alert = daemon.wait_for_alert(json!({"rule": "egress_denied"}));
    assert!(alert["summary"].as_str().unwrap().contains("was isolated"), "{alert}");
}
