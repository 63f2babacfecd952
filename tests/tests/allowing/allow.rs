//! `sandwatch allow` and `sandwatch reload`.

use std::{fs, os::unix::process::CommandExt};

use sandwatch_tests::{Daemon, Running, Scene, TcpServer, UID, Zone, assert_has, json};

use crate::{refused, said, scene};

const JAIL: &str = "[files]\nread = ['/usr', '/etc']\nwrite = ['.']\n";

/// A sandbox whose shell runs each script that [`Shell::run`] gives it.
struct Shell<'a> {
    scene: &'a Scene,
    running: Running,
    count: u32,
}

impl<'a> Shell<'a> {
    fn start(scene: &'a Scene) -> Self {
        fs::rename(scene.actor(), scene.work().join("actor")).unwrap();
        let script = "n=1; while :; do until [ -e $n.sh ]; do sleep 0.02; done
                      (. ./$n.sh) > out 2>&1; mv out $n.out; [ -e last ] && exit; n=$((n + 1)); done";
        let mut shell = Self { scene, running: scene.spawn(&["sh", "-c", script]), count: 0 };
        shell.run(":");
        shell
    }

    #[track_caller]
    fn run(&mut self, script: &str) -> String {
        self.count += 1;
        let [input, output] =
            ["sh", "out"].map(|it| self.scene.work().join(format!("{}.{it}", self.count)));
        fs::rename(self.scene.write("next", script), input).unwrap();
        self.running.wait_until(script, |_| output.exists());
        self.scene.read(output).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn alert(&mut self, rule: &str) -> sandwatch_tests::Value {
        self.running.wait_until(rule, |it| it.alerts().has(json!({"rule": rule})));
        self.running.alerts().some(json!({"rule": rule})).last().unwrap().clone()
    }

    fn end(mut self) -> sandwatch_tests::Finished {
        self.run("touch last");
        self.running.wait()
    }
}

#[test]
fn a_host_is_opened_at_once_and_saved_beside_the_policys_comments() {
    let text = "# Mine.\n[egress]\nallow = [\n  'a.example.com', # why\n]\ndeny = ['bad.example.com'] # never\n";
    let scene = scene().policy(text);
    let _dns =
        Zone::new().host("b.example.com", "192.0.2.10").host("c.example.com", "192.0.2.11").serve();
    let _servers = ["192.0.2.10", "192.0.2.11"].map(|it| TcpServer::on(it, 5000));
    refused(&scene, "allow b.example.com", "no sandbox is running");
    let mut shell = Shell::start(&scene);
    let both = "./actor dns reach b.example.com:5000 , dns reach c.example.com:5000";
    assert_eq!(shell.run("./actor dns reach b.example.com:5000"), "unresolved");
    let alert = shell.alert("egress_denied");
    let (_, command) = alert["summary"].as_str().unwrap().rsplit_once(": sandwatch ").unwrap();
    assert_has(&said(&scene, command), "+ [egress] allow b.example.com\n");
    assert_eq!(shell.run(both), "ok unresolved");
    assert_eq!(scene.read("../policy.toml"), text);

    said(&scene, "allow --save c.example.com:5000");
    assert_has(&said(&scene, "allow c.example.com:5000"), "allowed already");
    refused(&scene, "allow bad.example.com", "line 6 of the policy denies it");
    refused(&scene, "allow https://b.example.com/", "b.example.com");
    assert_has(&said(&scene, "reload"), "no entry or rule has changed");
    assert_eq!(shell.run(both), "ok ok");
    let saved = scene.read("../policy.toml");
    assert_eq!(saved.replace("  \"c.example.com:5000\",\n", ""), text);
    assert_ne!(saved, text);

    let run = shell.end();
    run.events.one(
        json!({"kind": "policy", "by": "root (uid 0)", "allowed": "[egress] allow b.example.com"}),
    );
    run.assert_replays();
    scene.sh(both).stepped("unresolved ok");
}

#[test]
fn a_folder_is_opened_in_a_running_jail_and_what_is_denied_in_it_stays_hidden() {
    let scene = scene().policy(&format!("{JAIL}deny = ['~/notes/private', '~/other/keys']"));
    scene.prepare("git init -q");
    for name in ["notes/open", "notes/private", "drafts/old", "other/file"] {
        scene.write(scene.home().join(name), "text");
    }
    let mut shell = Shell::start(&scene);
    let probe = "for it in notes/open notes/private drafts/old other/file; do
                     { grep -q text ~/$it && printf r; echo >> ~/$it && printf w; } 2> /dev/null; echo .; done";
    assert_eq!(shell.run(probe), ". . . .");
    said(&scene, "allow --read ~/notes");
    said(&scene, "allow --write ../home/drafts");
    assert_eq!(shell.run(probe), "r. . rw. .");
    refused(&scene, "allow --read ~/notes/private", "denies it");
    refused(&scene, "allow --read ~/missing", "missing");
    refused(&scene, "allow --write ~/other", "could then make");
    refused(&scene, "allow --write .git/hooks", "is protected");
    refused(&scene, "allow ./notes", "--read");
    said(&scene, "allow --save --write ~/notes");
    assert_has(&scene.read("../policy.toml"), "write = ['.', \"~/notes\"]");
    assert_eq!(shell.run(probe), "rw. . rw. .");
    assert_eq!(scene.read(scene.home().join("notes/private")), "text");
    shell.end().assert_replays();
}

#[test]
fn a_save_does_not_follow_a_users_link_to_roots_file() {
    let mut scene = scene().policy("version = 1");
    scene.use_policy(
        scene.write(scene.home().join("own/policy.toml"), "version = 1").to_str().unwrap(),
    );
    let shell = Shell::start(&scene);
    scene.prepare("cd; mv own old; ln -s .. own");
    refused(&scene, "allow --save 192.0.2.10", "can't be saved");
    assert_eq!(scene.read("../policy.toml"), "version = 1");
    shell.end();
}

#[test]
fn a_reload_says_what_changed_or_why_nothing_has() {
    let scene = scene().policy("include = ['base.toml']");
    let base = |text| fs::write(scene.root().join("base.toml"), text).unwrap();
    base("egress.allow = ['192.0.2.10']");
    let _servers = ["192.0.2.10", "192.0.2.11"].map(|it| TcpServer::on(it, 5000));
    let mut shell = Shell::start(&scene);
    let both = "./actor tcp 192.0.2.10:5000 , tcp 192.0.2.11:5000";
    base("egress.alow = ['192.0.2.11']");
    refused(&scene, "reload", "base.toml");
    assert_eq!(shell.run(both), "ok 1");
    base("egress.allow = ['192.0.2.11']");
    assert_has(
        &said(&scene, "reload"),
        "  - [egress] allow 192.0.2.10\n  + [egress] allow 192.0.2.11\n",
    );
    assert_eq!(shell.run(both), "1 ok");
    shell.end().events.one(json!({"kind": "policy", "status": "ok", "by": "root (uid 0)"}));
}

#[test]
fn an_accepted_alert_is_not_raised_again_and_can_be_saved() {
    let scene = scene().policy("version = 1\n").option("--tool-log", "log");
    let mut shell = Shell::start(&scene);
    let read = |id: &str, name: &str| {
        let command = format!("cat {}", scene.write(scene.home().join(name), "canary").display());
        let call =
            json!({"type": "call", "id": id, "tool": "shell", "input": {"command": command}});
        format!("echo '{call}' >> log; sh -c '{command}'; :")
    };
    let [known, again] = ["a", "b"].map(|id| read(id, ".ssh/id_ed25519"));
    let other = read("c", ".aws/credentials");
    shell.run(&known);
    let alert = shell.alert("secret_read");
    let id = alert["id"].as_str().unwrap();
    assert_has(&said(&scene, &format!("allow --save {id}")), "+ [rules.secret_read] except");
    shell.run(&again);
    shell.run(&other);
    let run = shell.end();
    run.events.one(json!({"kind": "policy", "accepted": id, "by": "root (uid 0)"}));
    let alerts = run.alerts.latest().above_info().some(json!({"rule": "secret_read"}));
    assert_eq!(alerts.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 2, "{alerts:?}");
    run.assert_replays();
    let later =
        scene.sh(&format!("{}; {}", read("d", ".ssh/id_ed25519"), read("e", ".aws/credentials")));
    later
        .alerts
        .above_info()
        .some(json!({"rule": "secret_read"}))
        .all(json!({"call": {"id": "e"}}));
}

#[test]
fn no_sandbox_and_no_user_without_sudo_can_change_a_policy() {
    let scene = scene().policy("version = 1");
    let (server, program) = (TcpServer::on("192.0.2.10", 5000), scene.program("sandwatch"));
    let mut shell = Shell::start(&scene);
    let commands = ["allow 192.0.2.10", "reload", "approve x", "deny x"];
    for words in commands {
        assert!(
            shell.run(&format!("{program} {words} || echo failed")).ends_with("failed"),
            "{words}"
        );
        let output =
            scene.command(&program).args(words.split(' ')).uid(UID).gid(UID).output().unwrap();
        assert!(!output.status.success(), "{words}: {output:?}");
    }
    // Even as root, and with the host's files.
    let daemon =
        Daemon::start(&scene, "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'");
    let enter = format!(
        "echo $$ > {}/cgroup.procs; exec {program} allow --sandbox one 192.0.2.10",
        daemon.cgroup("one").display()
    );
    daemon.sh("one", "true").succeeded();
    daemon.wait_for_event(json!({"sandbox": "one"}));
    assert!(!scene.command("sh").args(["-ec", &enter]).output().unwrap().status.success());
    assert_eq!(shell.run("./actor tcp 192.0.2.10:5000"), "1");
    assert_eq!(server.connections(), 0);
    daemon.events().none(json!({"kind": "policy"}));
}

#[test]
fn under_a_daemon_one_sandbox_is_opened_and_stays_so_over_a_reload_and_a_restart() {
    let scene = scene().policy("version = 1");
    let _server = TcpServer::on("192.0.2.10", 5000);
    let daemon =
        Daemon::start(&scene, "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'");
    let _idle = ["one", "two"].map(|it| daemon.spawn(it, &["sleep", "600"]));
    let reach = |name| daemon.act(name, "tcp 192.0.2.10:5000");
    reach("two").stepped("1");
    reach("one").stepped("1");
    let alert = daemon.wait_for_alert(json!({"sandbox": "one", "rule": "egress_denied"}));
    assert!(
        alert["summary"]
            .as_str()
            .unwrap()
            .ends_with("sandwatch allow --sandbox one 192.0.2.10:5000"),
        "{alert}"
    );
    refused(&scene, "allow 192.0.2.10", "--sandbox");
    said(&scene, &format!("allow {}", alert["id"].as_str().unwrap()));
    said(&scene, "reload");
    reach("one").stepped("ok");
    daemon.restart(libc::SIGTERM);
    reach("one").stepped("ok");
    reach("two").stepped("1");
}
