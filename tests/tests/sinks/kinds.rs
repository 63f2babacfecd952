//! What each kind of receiver gets.

use std::time::Duration;

use sandwatch_tests::alertmanager;

use super::{receiver::OK, *};

#[test]
fn every_real_alertmanager_pages_and_the_command_in_the_page_works() {
    let (scene, pager) = (scene(), Receiver::on(HOOK));
    let _instances =
        [9093, 9094].map(|port| alertmanager(&scene, port, &format!("http://{HOOK}/{port}")));
    let urls = "http://127.0.0.1:9093', 'http://127.0.0.1:9094/";
    let daemon = Daemon::start(&scene, &config(&sink("alertmanager", urls, "")));
    let alert = raise(&daemon, 1..2).remove(0);
    let page = |port| pager.posts().into_iter().find(|post| post.path == port);
    daemon.wait_until("both page", || page("/9093").and(page("/9094")).is_some());

    let page = &page("/9094").unwrap().body["alerts"][0];
    assert_eq!(page["status"], "firing");
    let labels = json!({"alertname": "egress_denied", "service": "sandwatch", "severity": "warning",
        "alert_id": alert["id"], "blocked": "true", "node": "node-1", "sandbox": "box"});
    assert_eq!(page["labels"], labels);
    assert_eq!(page["annotations"]["description"], alert["summary"]);
    let show = page["annotations"]["show"].as_str().unwrap().strip_prefix("sandwatch ").unwrap();
    daemon.wait_until("the command shows the alert", || {
        let shown = daemon.cli(&show.split(' ').collect::<Vec<_>>());
        shown.status.success() && String::from_utf8_lossy(&shown.stdout).contains("192.0.2.1")
    });
}

#[test]
fn a_webhook_and_a_siem_get_the_alert_if_it_is_grave_enough() {
    let (scene, hook, siem) = (scene(), Receiver::on(HOOK), Receiver::on("127.0.0.1:8081"));
    let sinks = [
        webhook(),
        sink("ocsf", "http://127.0.0.1:8081/", ""),
        sink("webhook", "http://127.0.0.1:1/", "name = 'grave'\nmin_severity = 'critical'"),
    ];
    let daemon = Daemon::start(&scene, &config(&sinks.concat()));
    let alert = raise(&daemon, 1..2).remove(0);

    let post = delivered(&daemon, &hook, &alert);
    assert_eq!(post.headers["content-type"], "application/json");
    assert_eq!(post.body["title"], "warning: egress_denied in box on node-1 (blocked)");
    for (key, value) in alert.as_object().unwrap() {
        assert_eq!(&post.body[key], value, "{key}");
    }
    let finding = delivered(&daemon, &siem, &alert).body;
    let numbers = ["category_uid", "class_uid", "activity_id", "type_uid", "severity_id"];
    assert_eq!(numbers.map(|key| finding[key].as_u64().unwrap()), [2, 2004, 1, 200_401, 3]);
    assert_eq!(finding["finding_info"]["uid"], alert["id"]);
    assert_eq!(finding["disposition"], "Blocked");
    assert_eq!(finding["time"].to_string().len(), 13, "milliseconds");
    assert_eq!(queued(&daemon, "grave"), 0);
}

#[test]
fn slack_gets_one_message_a_second_and_the_rest_that_it_asks_for() {
    let scene = scene();
    let slack = Receiver::answering(HOOK, |_, before| {
        if before.is_empty() { "429 Too Many Requests\r\nRetry-After: 2" } else { OK }
    });
    let daemon = Daemon::start(&scene, &config(&sink("slack", &format!("http://{HOOK}/"), "")));
    for alert in raise(&daemon, 1..3) {
        delivered(&daemon, &slack, &alert);
    }
    // Only lower bounds, which a slow machine can't break.
    let times: Vec<_> = slack.posts().iter().map(|post| post.arrived).collect();
    assert!(times[1] - times[0] >= Duration::from_secs(2));
    assert!(times[2] - times[1] >= Duration::from_secs(1));
}

#[test]
fn a_repeat_pages_nobody_again_even_after_a_restart() {
    let (scene, hook) = (scene(), Receiver::on(HOOK));
    let daemon = Daemon::start(&scene, &config(&webhook()));
    let (go, once) = (scene.path("go"), denials(1..2));
    let _sandbox = daemon.act("box", &format!("{once} , await {go} , {once} , await /never"));
    let first = daemon.wait_for_alert(json!({"rule": "egress_denied"}));
    delivered(&daemon, &hook, &first);
    daemon.wait_until("it is settled", || queued(&daemon, "webhook") == 0);
    daemon.restart(libc::SIGTERM);
    scene.write("go", "");
    daemon.wait_for_alert(json!({"id": first["id"], "count": 2}));
    delivered(&daemon, &hook, &raise(&daemon, 2..3)[0]);
    assert_eq!(hook.posts().iter().filter(|post| post.body["id"] == first["id"]).count(), 1);
}
