//! The `otlp` sink, read with OpenTelemetry's own protobuf definitions.

use std::fs;

use sandwatch_tests::{Container, Records, harness::PYTHON};

use super::{receiver::OK, *};

/// Prints each record of the requests in the named files, with its own and its resource's attributes.
const DECODE: &str = r"
import json, sys
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import SeverityNumber

for name in sys.argv[1:]:
    request = ExportLogsServiceRequest.FromString(open(name, 'rb').read())
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, 'it has fields that OTLP does not'
    for group in request.resource_logs:
        for record in group.scope_logs[0].log_records:
            pairs = [*group.resource.attributes, *record.attributes]
            line = {it.key: getattr(it.value, it.value.WhichOneof('value')) for it in pairs}
            line.update(name=record.event_name, severity=SeverityNumber.Name(record.severity_number))
            print(json.dumps(dict(line, nanos=record.time_unix_nano, body=json.loads(record.body.string_value))))
";

fn decoded(scene: &Scene, receiver: &Receiver) -> Records {
    let mut command = scene.command(PYTHON);
    command.args(["-c", DECODE]);
    for (number, post) in receiver.accepted().iter().enumerate() {
        assert_eq!(
            (&*post.path, &*post.headers["content-type"]),
            ("/v1/logs", "application/x-protobuf")
        );
        let file = scene.root().join(format!("request-{number}"));
        fs::write(&file, &post.bytes).unwrap();
        command.arg(file);
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Records::parse(&output.stdout)
}

fn exported(daemon: &Daemon, status: &str) -> u64 {
    metric(daemon, &format!("exported_events_total{{sink=\"otlp\",status=\"{status}\"}}"))
}

fn otlp() -> String {
    config(&sink("otlp", &format!("http://{HOOK}"), "events = ['connect']"))
}

#[test]
fn alerts_and_the_chosen_events_arrive_in_batches_with_the_standard_attributes() {
    let scene = scene();
    let store =
        Receiver::answering(
            HOOK,
            |_, before| if before.len() < 2 { "503 Service Unavailable" } else { OK },
        );
    let daemon = Daemon::start(&scene, &otlp());
    let container = Container::new(&scene, &daemon, "{id}")
        .annotation("io.kubernetes.cri.sandbox-namespace", "agents")
        .annotation("io.kubernetes.cri.sandbox-name", "run-7")
        .annotation("io.kubernetes.cri.container-name", "coder")
        .annotation("io.kubernetes.cri.image-name", "example.com:5000/agent:2")
        .hooked();
    container.act(&denials(1..31)).succeeded();
    let alert = daemon.wait_for_alert(json!({"rule": "egress_denied"}));
    daemon.wait_until("all is sent", || {
        exported(&daemon, "ok") == 30 && queued(&daemon, "otlp") == 0
    });

    let records = decoded(&scene, &store);
    records.all(json!({
        "service.name": "sandwatch", "host.name": "node-1", "k8s.node.name": "node-1", "k8s.namespace.name": "agents",
        "k8s.pod.name": "run-7", "k8s.container.name": "coder", "container.id": container.id(),
        "container.image.name": "example.com:5000/agent",
    }));
    let sent = records.one(json!({"log.record.uid": alert["id"], "name": "sandwatch.alert", "severity": "SEVERITY_NUMBER_WARN"}));
    assert_eq!(sent["body"]["summary"], alert["summary"]);
    assert_eq!(sent["nanos"].to_string().len(), 19, "nanoseconds");
    let events = records.filter(|it| it["name"] != "sandwatch.alert");
    let written = daemon.events().matching(json!({"kind": "connect"}));
    assert!(events.iter().map(|it| &it["body"]).eq(written.iter()), "{events:?}");
    events.all(json!({"name": "sandwatch.connect", "process.pid": written[0]["pid"]}));
    let has_event = |post: &&Post| post.bytes.windows(17).any(|it| it == b"sandwatch.connect");
    assert!(
        store.accepted().iter().filter(has_event).count() < 30,
        "each had a request of its own"
    );
    assert_eq!(exported(&daemon, "dropped"), 0);
}

#[test]
fn events_that_are_refused_are_counted_and_those_that_wait_are_sent_at_a_stop() {
    let scene = scene();
    let store = Receiver::answering(HOOK, |post, _| {
        if post.bytes.windows(10).any(|it| it == b"192.0.2.99") { "400 Bad Request" } else { OK }
    });
    let daemon = Daemon::start(&scene, &otlp());
    raise(&daemon, 99..100);
    daemon.wait_until("the loss is counted", || exported(&daemon, "dropped") == 1);
    raise(&daemon, 1..2);
    daemon.stop(libc::SIGTERM);
    decoded(&scene, &store)
        .one(json!({"name": "sandwatch.connect", "body": {"addr": "192.0.2.1"}}));
}
