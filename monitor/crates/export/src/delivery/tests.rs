use std::{path::Path, time::Duration};

use sandwatch_core::{
    config::sink::Kind,
    model::{Severity, Time},
};
use serde_json::{Value, json};

use super::{
    client, kinds, metrics::Meters, notification::Notification, queue::*, worker::backoff, *,
};
use crate::samples;

const NOON: Time = Time(1_767_614_400_000_000);

fn delivery(id: &str, severity: Severity, count: u64) -> Delivery {
    let Output::Alert(alert) = samples::alert(id, severity.name(), count) else { unreachable!() };
    let alert = serde_json::to_string(&alert).unwrap().into();
    Delivery { key: id.into(), severity, alert, queued: NOON, fires_until: None }
}

fn queue(ids: &[&str]) -> (Queue, Counters) {
    let meters = Meters::new(&Lanes::default()).unwrap();
    let journal = Journal::new(None, QueueId { sink: "s".into(), position: 0 });
    let backlog = ids.iter().map(|id| delivery(id, Severity::Warning, 1)).collect();
    (Queue::new(journal, meters.counters("s"), backlog), meters.counters("s"))
}

/// Makes one request, and gives the keys that were in it.
fn request(queue: &mut Queue, kind: Kind, now: Time, outcome: Outcome) -> String {
    let format = kinds::format(kind);
    queue.expire(format, now);
    let batch = queue.next(format, now);
    queue.settle(&batch, outcome, format, now);
    batch.iter().map(|delivery| &*delivery.key).collect::<Vec<_>>().join(" ")
}

fn body(kind: Kind, changes: &Value) -> Value {
    let mut delivery = delivery("ab-a1", Severity::Warning, 1);
    let mut alert: Value = serde_json::from_str(&delivery.alert).unwrap();
    alert.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    delivery.alert = alert.to_string().into();
    let notification = Notification::new(&delivery, "", Path::new("/var/my state"), NOON).unwrap();
    match (kinds::format(kind).body)(&[notification]) {
        kinds::Body::Json(body) => body,
        kinds::Body::Otlp(_) => panic!("{kind:?} is not JSON"),
    }
}

#[test]
fn the_gravest_alert_goes_first() {
    let (mut queue, _) = queue(&["a", "b"]);
    queue.add(delivery("c", Severity::Critical, 1));
    let sent = [(); 4].map(|()| request(&mut queue, Kind::Slack, NOON, Outcome::Accepted));
    assert_eq!(sent, ["c", "a", "b", ""]);
}

#[test]
fn a_refused_alert_lets_the_others_pass_and_is_given_up_after_a_day() {
    let (mut queue, counters) = queue(&["a", "b"]);
    let mut request = |now, outcome| request(&mut queue, Kind::Webhook, now, outcome);
    assert_eq!(request(NOON, Outcome::Refused), "a");
    assert_eq!(request(NOON, Outcome::Accepted), "b");
    assert_eq!(request(NOON + REFUSED_FOR, Outcome::Unavailable), "a");
    assert_eq!(request(NOON + REFUSED_FOR, Outcome::Refused), "a");
    assert_eq!(request(NOON + REFUSED_FOR, Outcome::Accepted), "");
    assert_eq!((counters.ok.get(), counters.dropped.get()), (1, 1));
}

#[test]
fn a_bad_batch_costs_only_the_bad_alert() {
    let (mut queue, counters) = queue(&["a", "b"]);
    let outcomes = [Outcome::Invalid, Outcome::Invalid, Outcome::Accepted];
    let sent = outcomes.map(|outcome| request(&mut queue, Kind::Alertmanager, NOON, outcome));
    assert_eq!(sent, ["a b", "a", "b"]);
    assert_eq!((counters.ok.get(), counters.dropped.get()), (1, 1));
}

#[test]
fn alertmanager_is_reminded_until_an_hour_after_the_last_repeat() {
    let (mut queue, counters) = queue(&["a"]);
    let at = |minutes| NOON + Duration::from_mins(minutes);
    let sent = |queue: &mut _, now| request(queue, Kind::Alertmanager, now, Outcome::Accepted);
    assert_eq!([0, 0, 1].map(|minutes| sent(&mut queue, at(minutes))), ["a", "", "a"]);
    let repeat = Delivery { queued: at(30), ..delivery("a", Severity::Warning, 2) };
    queue.repeat(repeat, kinds::format(Kind::Alertmanager));
    assert_eq!([89, 90].map(|minutes| sent(&mut queue, at(minutes))), ["a", ""]);
    assert_eq!((counters.ok.get(), queue.all().len()), (1, 0));
}

#[test]
fn a_repeat_updates_what_waits_and_pages_nobody_again() {
    let (mut queue, _) = queue(&["a"]);
    let (format, repeat) = (kinds::format(Kind::Slack), delivery("a", Severity::Warning, 2));
    queue.repeat(repeat.clone(), format);
    assert_eq!(queue.all(), std::slice::from_ref(&repeat));
    request(&mut queue, Kind::Slack, NOON, Outcome::Accepted);
    queue.repeat(repeat, format);
    assert_eq!(queue.all(), []);
}

#[test]
fn a_full_queue_drops_its_oldest_alert_of_the_lowest_severity() {
    let (mut queue, counters) = queue(&["first"]);
    let info = delivery("", Severity::Info, 1);
    for number in 0..MAX_ALERTS {
        queue.add(Delivery { key: number.to_string().into(), ..info.clone() });
    }
    let held = queue.all();
    assert_eq!((&*held[0].key, &*held[1].key, held.len()), ("first", "1", MAX_ALERTS));
    assert_eq!(counters.dropped.get(), 1);
}

#[test]
fn a_restart_keeps_the_queue_and_takes_up_an_alert_that_was_only_stored() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().join("state");
    // Nothing answers here.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/SECRET", listener.local_addr().unwrap());
    let config = format!("version = 1\n[[sinks]]\nkind = 'webhook'\nurls = ['{url}']");
    let config = sandwatch_core::config::parse("c.toml".as_ref(), &config).unwrap().sinks;
    let hosted = SandboxInfo { id: "hosted".into(), is_hosted: true, ..SandboxInfo::default() };
    let open = || {
        let store = Store::open(&dir, None, sandwatch_core::config::Retention::default()).unwrap();
        (Deliveries::start(&config, Some(store.clone()), None, &dir).unwrap(), store)
    };
    let (mut sinks, store) = open();
    for alert in [samples::alert("queued", "warning", 1), samples::alert("slight", "info", 1)] {
        store.write(&hosted, alert.clone());
        sinks.write(&hosted, &alert).unwrap();
    }
    store.write(&hosted, samples::alert("missed", "warning", 1));
    store.write(&SandboxInfo::default(), samples::alert("of-a-run", "warning", 1));
    store.finish().unwrap();
    drop((sinks, store));

    let (sinks, store) = open();
    let held: Vec<_> =
        lock(&sinks.0.lanes).values().flat_map(|it| it.state().queue.all()).collect();
    let ids: Vec<_> = held.iter().map(|it| it.key.rsplit_once('-').unwrap().0).collect();
    assert_eq!(ids, ["queued", "missed"]);
    sinks.reconfigure(&[]).unwrap();
    store.finish().unwrap();
    assert_eq!(deliveries::all(&store.reader().unwrap()).unwrap(), []);
}

#[test]
fn a_queue_is_stored_again_after_the_store_has_lost_writes() {
    let folder = tempfile::tempdir().unwrap();
    let retention = sandwatch_core::config::Retention::default();
    let store = Store::open(&folder.path().join("state"), None, retention).unwrap();
    let id = QueueId { sink: "s".into(), position: 0 };
    let counters = Meters::new(&Lanes::default()).unwrap().counters("s");
    let unstored = delivery("a", Severity::Warning, 1);
    let journal = Journal::new(Some(store.clone()), id.clone());
    let mut queue = Queue::new(journal, counters, vec![unstored.clone()]);
    store.submit(|_| Err(rusqlite::Error::InvalidQuery));
    store.finish().unwrap_err();
    queue.expire(kinds::format(Kind::Webhook), NOON);
    store.finish().unwrap();
    assert_eq!(deliveries::all(&store.reader().unwrap()).unwrap(), [(id, unstored)]);
}

#[test]
fn every_kind_names_the_place_the_call_and_the_command() {
    for kind in [Kind::Alertmanager, Kind::Webhook, Kind::Slack, Kind::Ocsf] {
        let text = body(kind, &json!({"pod": "pod-7", "blocked": true})).to_string();
        let show = "sandwatch show ab-a1 --state-dir '/var/my state'";
        for wanted in ["in box on n (blocked)", "pod-7", "c1", "Bash", show] {
            assert!(text.contains(wanted), "{kind:?} lacks {wanted}: {text}");
        }
    }
}

#[test]
fn the_sandboxs_text_stays_text() {
    let evil = format!("EVIL <!channel> \x1b[2J\n\u{202e}{}", "&".repeat(5000));
    let changes = json!({"summary": evil, "session": evil,
        "call": {"id": evil, "tool": evil, "method": "id"}});
    assert!(!body(Kind::Alertmanager, &changes)[0]["labels"].to_string().contains("EVIL"));
    let slack = body(Kind::Slack, &changes);
    assert!(!slack["text"].to_string().contains("EVIL"));
    assert!(slack.to_string().contains("EVIL &lt;!channel&gt;"));
    for block in slack["blocks"].as_array().unwrap() {
        let text = block["text"]["text"].as_str().unwrap();
        assert_eq!(block["text"]["type"], "plain_text");
        assert!(text.len() <= 3000 && !text.contains(['<', '>', '\x1b', '\u{202e}']), "{text}");
    }
}

#[test]
fn an_alert_that_had_to_wait_still_fires() {
    let alert = &body(Kind::Alertmanager, &json!({}))[0];
    assert_eq!(alert["startsAt"], "2026-01-05T10:00:00.000000Z");
    assert_eq!(alert["endsAt"], "2026-01-05T13:00:00.000000Z");
}

#[test]
fn alertmanagers_path_is_added_once() {
    for url in ["http://h/am", "http://h/am/", "http://h/am/api/v2/alerts"] {
        let uri = client::with_path(url.parse().unwrap(), "/api/v2/alerts").unwrap();
        assert_eq!(uri, "http://h/am/api/v2/alerts");
    }
}

#[test]
fn retry_after_is_seconds_or_a_date_and_is_bounded() {
    let seconds = |text| client::retry_after(text).map(|span| span.as_secs());
    assert_eq!(seconds("7"), Some(7));
    assert_eq!(seconds("18446744073709551615"), Some(900));
    assert_eq!(seconds("Fri, 01 Jan 2100 00:00:00 GMT"), Some(900));
    assert_eq!(seconds("soon"), None);
}

#[test]
fn backoff_doubles_to_a_limit_and_varies() {
    for (failures, max) in [(0, 0), (1, 500), (3, 2000), (u32::MAX, 30_000)] {
        assert!((max / 2..=max).contains(&backoff(failures).as_millis()));
    }
    assert!((0..64).any(|_| backoff(5) != backoff(5)));
}
