//! Alerts outlast dead receivers, crashes and full disks.

use std::{
    fs::{self, File},
    io::{self, Read},
    net::TcpListener,
    path::PathBuf,
    process::Command,
};

use super::{receiver::OK, *};

fn all_delivered(daemon: &Daemon, receiver: &Receiver, alerts: &[Value]) {
    for alert in alerts {
        delivered(daemon, receiver, alert);
    }
}

/// Waits until the history has the alerts.
fn stored(daemon: &Daemon, alerts: &[Value]) {
    daemon.wait_until("the alerts are stored", || {
        let listed = daemon.cli(&["alerts", "--json", "--state-dir", "{state}"]).stdout;
        let listed = String::from_utf8(listed).unwrap();
        alerts.iter().all(|alert| listed.contains(&alert["id"].to_string()))
    });
}

#[test]
fn a_receiver_that_was_down_gets_every_alert_across_a_stop_and_a_crash() {
    let scene = scene();
    let daemon = Daemon::start(&scene, &config(&webhook()));
    let mut alerts = raise(&daemon, 1..20);
    daemon.wait_until("a try fails", || deliveries(&daemon, "webhook", "error") > 0);
    assert!(queued(&daemon, "webhook") >= 19);
    daemon.restart(libc::SIGTERM);
    alerts.extend(raise(&daemon, 20..40));
    stored(&daemon, &alerts);
    daemon.restart(libc::SIGKILL);

    all_delivered(&daemon, &Receiver::on(HOOK), &alerts);
    daemon.wait_until("the queue is empty", || queued(&daemon, "webhook") == 0);
    assert_eq!(deliveries(&daemon, "webhook", "dropped"), 0);
}

#[test]
fn a_crash_in_a_flood_loses_no_stored_alert() {
    let (scene, hook) = (scene(), Receiver::on(HOOK));
    let daemon = Daemon::start(&scene, &config(&webhook()));
    let _floods = ["a", "b", "c"].map(|name| daemon.act(name, &denials(1..200)));
    stored(&daemon, &[daemon.wait_for_alert(json!({"rule": "egress_denied"}))]);
    daemon.stop(libc::SIGKILL);
    let listed = daemon.cli(&["alerts", "--json", "--state-dir", "{state}"]).stdout;
    let alerts = serde_json::Deserializer::from_slice(&listed).into_iter::<Value>();
    let mut alerts: Vec<_> = alerts.map(Result::unwrap).collect();
    alerts.retain(|alert| alert["rule"] == "egress_denied");
    assert!(!alerts.is_empty());
    daemon.launch();
    daemon.wait_until("all are delivered", || {
        let posts = hook.accepted();
        alerts.iter().all(|alert| posts.iter().any(|post| post.body["id"] == alert["id"]))
    });
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(folder: PathBuf) -> Self {
        fs::create_dir_all(&folder).unwrap();
        sandwatch_tests::mounts::empty(folder.to_str().unwrap());
        let mut resize = Command::new("mount");
        assert!(resize.args(["-o", "remount,size=32m"]).arg(&folder).status().unwrap().success());
        assert!(Command::new("chmod").arg("700").arg(&folder).status().unwrap().success());
        Self(folder)
    }

    fn fill(&self) {
        let mut filler = File::create(self.0.join("filler")).unwrap();
        let error = io::copy(&mut io::repeat(1).take(64 << 20), &mut filler).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_full_disk_loses_no_alert() {
    let scene = scene();
    let daemon = Daemon::stopped(&scene, &config(&webhook()));
    let disk = SmallDisk::at(daemon.state_dir());
    daemon.launch();
    disk.fill();
    let alerts = raise(&daemon, 1..20);
    stored(&daemon, &alerts);
    daemon.restart(libc::SIGKILL);
    let hook = Receiver::on(HOOK);
    all_delivered(&daemon, &hook, &alerts);
    all_delivered(&daemon, &hook, &raise(&daemon, 20..40));
    daemon.stop(libc::SIGTERM);
}

#[test]
fn a_receiver_that_hangs_holds_up_no_other() {
    let (scene, hook) = (scene(), Receiver::on(HOOK));
    let _silent = TcpListener::bind("127.0.0.1:8081").unwrap();
    let urls = format!("http://127.0.0.1:8081/', 'http://{HOOK}/");
    let daemon = Daemon::start(&scene, &config(&sink("webhook", &urls, "")));
    // One time-out for each would outlast the test's patience.
    all_delivered(&daemon, &hook, &raise(&daemon, 1..40));
    assert!(queued(&daemon, "webhook") >= 39);
}

#[test]
fn a_refused_alert_does_not_block_those_behind_it() {
    let scene = scene();
    let hook =
        Receiver::answering(HOOK, |post, _| match post.body["evidence"][0]["addr"].as_str() {
            Some("192.0.2.1") => "400 Bad Request",
            Some("192.0.2.2") => "403 Forbidden",
            Some("192.0.2.3") => "302 Found\r\nLocation: /elsewhere",
            _ => OK,
        });
    let daemon = Daemon::start(&scene, &config(&webhook()));
    delivered(&daemon, &hook, &raise(&daemon, 1..5)[3]);
    daemon.wait_until("two are kept for later", || queued(&daemon, "webhook") == 2);
    assert_eq!(deliveries(&daemon, "webhook", "dropped"), 1);
    assert!(hook.posts().iter().all(|post| post.path == "/"));
}

#[test]
fn a_mended_url_gets_what_waited_for_the_wrong_one() {
    let (scene, hook) = (scene(), Receiver::on(HOOK));
    let daemon = Daemon::start(&scene, &config(&sink("webhook", "http://127.0.0.1:1/", "")));
    let alerts = raise(&daemon, 1..4);
    daemon.reconfigure(&config(&webhook()));
    all_delivered(&daemon, &hook, &alerts);
}
