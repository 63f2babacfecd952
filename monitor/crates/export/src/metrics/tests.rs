use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use sandwatch_core::model::{Detail, FileSensor, StoreHealth, Time};
use serde_json::json;

use super::{
    sandboxes::{LINGER, LINGER_SCRAPES, MAX_LINGERING},
    server::{MAX_CONNECTIONS, MAX_SILENCE},
    *,
};
use crate::samples::{alert, call, connect, event, exec, lookup, reload};

fn served(metrics: &Metrics) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    metrics.serve(listener).unwrap();
    addr
}

fn get(addr: SocketAddr, path: &str) -> String {
    let mut stream = TcpStream::connect(addr).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: example.com\r\nConnection: close\r\n\r\n")
        .unwrap();
    io::read_to_string(stream).unwrap()
}

fn page(metrics: &Metrics) -> String {
    metrics.render(Instant::now())
}

#[track_caller]
fn assert_has(page: &str, series: &[&str]) {
    for series in series {
        assert!(page.contains(&format!("\nsandwatch_{series}\n")), "{series} is not in {page}");
    }
}

fn write(metrics: &mut Metrics, id: &str, name: &str, outputs: &[Output]) {
    let sandbox = SandboxInfo { id: id.into(), name: name.into(), ..SandboxInfo::default() };
    for output in outputs {
        metrics.write(&sandbox, output).unwrap();
    }
}

fn ended() -> Output {
    Output::Ended(Time::default())
}

fn named_series(page: &str) -> usize {
    page.matches("{sandbox=").count()
}

fn enforced(id: &str) -> SandboxHealth {
    SandboxHealth { id: id.into(), mode: "enforce", has_harness: true, ..SandboxHealth::default() }
}

#[test]
fn a_scrape_shows_what_was_written() {
    let mut metrics = Metrics::new().unwrap();
    let addr = served(&metrics);
    let outputs = [
        call("c1", "curl"),
        exec("c1", "/usr/bin/curl"),
        exec("", "/usr/bin/git"),
        connect("c1", "192.0.2.1", "denied"),
        lookup("c1", "example.com", "would_deny"),
        reload(Some("bad")),
        alert("a", "warning", 1),
        alert("b", "warning", 4),
        alert("a", "warning", 9),
        alert("c", "info", 1),
        event("", &json!({"kind": "loss", "count": 17, "origin": null})),
        event("", &json!({"kind": "action", "action": "freeze", "by": "a", "status": "error"})),
    ];
    write(&mut metrics, "1", "box", &outputs);
    assert_has(
        &get(addr, "/metrics"),
        &[
            r#"events_total{kind="exec"} 2"#,
            r#"events_total{kind="listen"} 0"#,
            r#"attributions_total{method="command",origin="call"} 3"#,
            r#"attributions_total{method="none",origin="harness"} 1"#,
            r#"dns_lookups_total{verdict="would_deny"} 1"#,
            r#"policy_reloads_total{status="error"} 1"#,
            r#"policy_reloads_total{status="ok"} 0"#,
            r#"connections_total{verdict="denied"} 1"#,
            r#"alerts_total{rule="egress_denied",severity="warning"} 2"#,
            r#"alerts_total{rule="event_loss",severity="critical"} 0"#,
            r#"actions_total{action="freeze",status="error"} 1"#,
            r#"sandbox_events_total{sandbox="box"} 8"#,
            r#"sandbox_calls_total{sandbox="box"} 1"#,
            r#"sandbox_alerts_total{sandbox="box"} 2"#,
            "calls_total 1",
            "lost_events_total 17",
            "bad_log_lines_total 0",
        ],
    );
}

#[test]
fn each_kind_of_event_is_counted_under_its_own_name() {
    for kind in Detail::KINDS {
        let fields = json!({"kind": kind, "argv": [], "code": 0, "op": "read", "path": "/", "proto": "tcp",
            "addr": "::1", "domain": "example.com", "what": "root", "input": {}, "status": "ok",
            "action": "kill", "by": "alice", "standing": "held", "place": "prompt", "hash": "h"});
        let mut metrics = Metrics::new().unwrap();
        write(&mut metrics, "1", "box", &[event("c1", &fields)]);
        assert_has(&page(&metrics), &[&format!("events_total{{kind=\"{kind}\"}} 1")]);
    }
}

#[test]
fn an_ended_sandbox_is_scraped_a_few_times_more_and_the_totals_stay() {
    let mut metrics = Metrics::new().unwrap();
    write(&mut metrics, "1", "box", &[call("c1", "ls"), ended()]);
    for _ in 0..LINGER_SCRAPES {
        assert_has(&page(&metrics), &[r#"sandbox_calls_total{sandbox="box"} 1"#]);
    }
    let page = page(&metrics);
    assert_eq!(named_series(&page), 0);
    assert_has(&page, &["calls_total 1", "sandboxes_seen_total 1"]);
}

#[test]
fn an_ended_sandbox_goes_in_time_without_scrapes() {
    let mut metrics = Metrics::new().unwrap();
    write(&mut metrics, "1", "gone", &[ended()]);
    write(&mut metrics, "2", "live", &[call("c1", "ls")]);
    let page = metrics.render(Instant::now() + LINGER * 2);
    assert!(page.contains("\"live\"") && !page.contains("\"gone\""), "{page}");
}

#[test]
fn sandboxes_of_one_name_share_series_until_the_last_ends() {
    let mut metrics = Metrics::new().unwrap();
    let later = Instant::now() + LINGER * 2;
    write(&mut metrics, "1", "box", &[call("c1", "ls")]);
    write(&mut metrics, "2", "box", &[call("c1", "ls")]);
    write(&mut metrics, "1", "box", &[ended()]);
    assert_has(&metrics.render(later), &[r#"sandbox_calls_total{sandbox="box"} 2"#]);
    write(&mut metrics, "2", "box", &[ended()]);
    write(&mut metrics, "3", "box", &[call("c1", "ls")]);
    assert_has(&metrics.render(later), &[r#"sandbox_calls_total{sandbox="box"} 3"#]);
    write(&mut metrics, "3", "box", &[ended()]);
    assert_eq!(named_series(&metrics.render(later)), 0);
}

#[test]
fn a_crowd_of_brief_sandboxes_is_bounded_and_hides_no_alert() {
    let mut metrics = Metrics::new().unwrap();
    write(&mut metrics, "bad", "bad", &[alert("a", "critical", 1), ended()]);
    for id in (0..MAX_LINGERING * 4).map(|id| id.to_string()) {
        write(&mut metrics, &id, &id, &[ended()]);
    }
    let page = page(&metrics);
    assert_eq!(named_series(&page), 3 * MAX_LINGERING);
    assert_has(&page, &[r#"sandbox_alerts_total{sandbox="bad"} 1"#]);
}

#[test]
fn a_name_stays_text() {
    let mut metrics = Metrics::new().unwrap();
    write(&mut metrics, "1", "a\"} 9\nb\\", &[call("c1", "ls")]);
    assert_has(&page(&metrics), &[r#"sandbox_calls_total{sandbox="a\"} 9\nb\\"} 1"#]);
}

#[test]
fn health_is_shown_and_a_state_goes_when_it_ends() {
    let mut metrics = Metrics::new().unwrap();
    write(&mut metrics, "1", "box", &[call("c1", "ls")]);
    let mut health = Health {
        file_sensor: Some(FileSensor::Fentry),
        skipped: 3,
        lag: Duration::from_millis(250),
        ring_fill: 0.5,
        maps: vec![MapUse { name: "processes", used: 3, capacity: 8 }],
        sandboxes: vec![
            SandboxHealth { isolated: true, ..enforced("1") },
            SandboxHealth { has_harness: false, ..enforced("2") },
        ],
        store: Some(StoreHealth { bytes: 4096, dropped: 7, error: Some("full".into()) }),
    };
    metrics.health(&health);
    metrics.health(&health);
    metrics.config_loaded(false);
    assert_has(
        &page(&metrics),
        &[
            "lag_seconds 0.25",
            "ring_fill_ratio 0.5",
            r#"file_sensor{kind="fentry"} 1"#,
            r#"file_sensor{kind="lsm"} 0"#,
            "sensor_skips_total 3",
            r#"map_entries{map="processes"} 3"#,
            r#"map_max_entries{map="processes"} 8"#,
            r#"sandboxes{mode="enforce",state="isolated"} 1"#,
            r#"sandboxes{mode="enforce",state="no_harness"} 1"#,
            r#"sandboxes{mode="audit",state="normal"} 0"#,
            r#"sandbox_state{sandbox="box",state="isolated"} 1"#,
            "store_size_bytes 4096",
            "store_dropped_total 7",
            "store_failing 1",
            "config_refused 1",
            r#"config_loads_total{status="error"} 1"#,
        ],
    );
    health.sandboxes = vec![enforced("1")];
    metrics.health(&health);
    metrics.config_loaded(true);
    let page = page(&metrics);
    assert!(!page.contains("sandwatch_sandbox_state"), "{page}");
    assert_has(&page, &[r#"sandboxes{mode="enforce",state="isolated"} 0"#, "config_refused 0"]);
}

#[test]
fn it_is_ready_from_the_first_report_and_alive_while_they_come() {
    let metrics = Metrics::new().unwrap();
    let addr = served(&metrics);
    assert!(get(addr, "/readyz").starts_with("HTTP/1.1 503"));
    metrics.health(&Health::default());
    assert!(get(addr, "/readyz").starts_with("HTTP/1.1 200"));
    assert!(get(addr, "/healthz").starts_with("HTTP/1.1 200"));
    let later = Instant::now() + MAX_SILENCE * 2;
    assert_eq!(server::liveness(&metrics, later).0, 503);
    *lock(&metrics.0.heartbeat) = Some(later);
    assert_eq!(server::liveness(&metrics, later).0, 200);
    assert_has(&metrics.render(later + Duration::from_secs(45)), &["heartbeat_age_seconds 45"]);
}

#[test]
fn the_manual_lists_every_metric() {
    let manual = include_str!("../../../../../docs/reference/metrics.md");
    let mut metrics = Metrics::new().unwrap();
    write(&mut metrics, "1", "box", &[call("c1", "ls")]);
    metrics.health(&Health {
        maps: vec![MapUse { name: "processes", used: 3, capacity: 8 }],
        sandboxes: vec![SandboxHealth { frozen: true, ..enforced("1") }],
        ..Health::default()
    });
    for family in metrics.registry().gather() {
        assert!(manual.contains(&format!("`{}`", family.name())), "{}", family.name());
    }
}

#[test]
fn idle_clients_make_way_for_a_scrape() {
    let addr = served(&Metrics::new().unwrap());
    let mut idle: Vec<_> =
        (0..MAX_CONNECTIONS).map(|_| TcpStream::connect(addr).unwrap()).collect();
    assert!(get(addr, "/metrics").starts_with("HTTP/1.1 200"));
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
}
