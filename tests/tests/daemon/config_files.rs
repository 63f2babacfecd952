//! A config of many files and tables, the last good one, and the rotation of the output files.

use std::fs;

use libc::{SIGKILL, SIGTERM};
use sandwatch_tests::{Daemon, assert_has, json};

use crate::{CHILDREN, catch_up, scene, servers, write_policy};

#[test]
fn a_teams_fragment_is_taken_up_when_it_is_saved_and_may_hold_hundreds_of_tables() {
    let scene = scene().policy("version = 1");
    let [server, _] = servers();
    let folder = scene.root().join("conf.d");
    fs::create_dir(&folder).unwrap();
    let daemon = Daemon::start(&scene, "include = ['conf.d/*.toml']");
    let connect = format!("tcp {}", server.addr);
    daemon.act("team-299", &connect).stepped("ok");

    let table = |n| {
        format!(
            "[[sandboxes]]\ncgroup = '{}/team-{n}'\npolicy = '../policy.toml'\n",
            daemon.parent()
        )
    };
    fs::write(folder.join(".#teams.toml"), "an editor's lock").unwrap();
    fs::write(folder.join("teams.toml"), (0..300).map(table).collect::<String>()).unwrap();
    daemon.wait_until("the reload", || daemon.stderr().contains("reloaded the config"));
    daemon.act("team-299", &connect).stepped("1");
    // Only the kernel can select this one.
    daemon.stop(SIGTERM);
    daemon.act("team-298", &connect).stepped("1");
    daemon.act("team-300", &connect).stepped("ok");
}

#[test]
fn the_last_good_config_survives_a_restart_with_an_alert_until_it_is_corrected() {
    let scene = scene();
    let [first, second] = servers();
    write_policy(&scene, "policy.toml", &[&first.addr]);
    let daemon = Daemon::start(&scene, CHILDREN);
    let steps = format!("tcp {} , tcp {}", first.addr, second.addr);
    let policy = scene.root().join("policy.toml");
    let breakages: [(&str, &dyn Fn()); 4] = [
        ("can't write to /proc", &|| {
            let text = daemon.config_text(CHILDREN).replace("alerts = '/", "alerts = '/proc/");
            fs::write(daemon.config(), text).unwrap();
        }),
        ("policy.toml:1", &|| fs::write(&policy, "[egres]").unwrap()),
        ("can't read the policy", &|| fs::remove_file(&policy).unwrap()),
        ("not valid TOML", &|| {
            fs::write(daemon.config(), daemon.config_text("[[sandboxes")).unwrap();
        }),
    ];
    for (number, (cause, damage)) in breakages.into_iter().enumerate() {
        daemon.stop(SIGKILL);
        damage();
        daemon.launch();
        daemon.act(&format!("new-{number}"), &steps).stepped("ok 1");
        let raised = || daemon.alerts().matching(json!({"rule": "config_refused"}));
        daemon.wait_until(cause, || raised().len() > number);
        assert_has(raised()[number]["summary"].as_str().unwrap(), cause);
        assert_has(&daemon.get("/metrics").1, "sandwatch_config_refused 1");
    }
    assert!(!daemon.command().arg("--check").output().unwrap().status.success());

    write_policy(&scene, "policy.toml", &[&second.addr]);
    fs::write(daemon.config(), daemon.config_text(CHILDREN)).unwrap();
    daemon.wait_until("the reload", || {
        daemon.get("/metrics").1.contains("sandwatch_config_refused 0")
    });
    daemon.act("corrected", &steps).stepped("1 ok");
}

#[test]
fn the_packages_logrotate_rule_loses_no_event() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::start(&scene, CHILDREN);
    catch_up(&daemon, "before");
    let events = daemon.state_dir().with_file_name("events");
    let rule = include_str!("../../../deploy/debian/logrotate");
    let file = scene.root().join("logrotate");
    fs::write(&file, rule.replace("/var/log/sandwatch/*.jsonl", events.to_str().unwrap())).unwrap();
    let rotated = scene
        .command("logrotate")
        .args(["--force", "--state=/dev/null"])
        .arg(file)
        .output()
        .unwrap();
    assert!(rotated.status.success(), "{rotated:?}");

    let mut meanwhile = daemon.spawn("meanwhile", &["true"]);
    meanwhile.succeeded();
    daemon.wait_until("a new file", || events.exists());
    catch_up(&daemon, "after");
    let old = sandwatch_tests::Records::read(&events.with_extension("1"));
    old.some(json!({"sandbox": "before"}));
    old.none(json!({"sandbox": "after"}));
    let exit = json!({"kind": "exit", "pid": meanwhile.pid()});
    assert_eq!(old.matching(exit.clone()).len() + daemon.events().matching(exit).len(), 1);
}
