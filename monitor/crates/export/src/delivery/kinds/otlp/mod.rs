//! OpenTelemetry logs, as protobuf over HTTP. A record's body is the alert's or the event's JSON.

mod proto;

use std::time::Duration;

use prost::Message;
use proto::{
    AnyValue, ExportLogsServiceRequest, ExportLogsServiceResponse, InstrumentationScope, KeyValue,
    ResourceLogs, ScopeLogs,
};
pub use proto::{LogRecord, Resource};
use sandwatch_core::model::{CallRef, Event, SessionId, Severity, Time, Workload};

use super::{Body, Format, Notification, webhook};

pub const FORMAT: Format = Format {
    body: |notifications| request(notifications.iter().map(alert)),
    batch: 64,
    path: "/v1/logs",
    spacing: Duration::ZERO,
    fires_for: None,
};

fn text(text: impl Into<String>) -> AnyValue {
    AnyValue { string_value: Some(text.into()), int_value: None }
}

/// Leaves out those that have no value.
fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Vec<KeyValue> {
    let pair = |(key, value): (&str, Option<&str>)| {
        Some(KeyValue { key: key.into(), value: Some(text(value?)) })
    };
    pairs.into_iter().filter_map(pair).collect()
}

/// A sandbox, in the attributes of OpenTelemetry's semantic conventions.
pub fn resource(node: &str, sandbox: &str, workload: &Workload) -> Resource {
    let Workload { container_id, container, image, pod, namespace } = workload;
    let image = image.as_deref().map(|it| {
        let tagged = it.split('@').next().unwrap_or(it);
        tagged
            .rsplit_once(':')
            .filter(|(name, tag)| *name != "sha256" && !tag.contains('/'))
            .map_or(tagged, |it| it.0)
    });
    let attributes = attributes([
        ("service.name", Some("sandwatch")),
        ("service.version", Some(env!("CARGO_PKG_VERSION"))),
        ("host.name", Some(node)),
        ("sandwatch.sandbox", Some(sandbox)),
        ("container.id", container_id.as_deref()),
        (if pod.is_some() { "k8s.container.name" } else { "container.name" }, container.as_deref()),
        ("container.image.name", image),
        ("k8s.node.name", pod.as_ref().map(|_| node)),
        ("k8s.namespace.name", namespace.as_deref()),
        ("k8s.pod.name", pod.as_deref()),
    ]);
    Resource { attributes }
}

fn record(
    time: Time,
    severity: Severity,
    name: String,
    json: String,
    attributes: Vec<KeyValue>,
) -> LogRecord {
    let time = u64::try_from(time.0).unwrap_or_default().saturating_mul(1000);
    LogRecord {
        time_unix_nano: time,
        observed_time_unix_nano: time,
        // The first numbers of OpenTelemetry's INFO, WARN and ERROR.
        severity_number: match severity {
            Severity::Info => 9,
            Severity::Warning => 13,
            Severity::Critical => 17,
        },
        severity_text: severity.name().into(),
        body: Some(text(json)),
        attributes,
        event_name: name,
    }
}

fn origin(id: &str, session: Option<&SessionId>, call: Option<&CallRef>) -> Vec<KeyValue> {
    attributes([
        ("log.record.uid", Some(id)),
        ("session.id", session.map(SessionId::as_str)),
        ("gen_ai.tool.call.id", call.map(|it| it.id.as_str())),
        ("gen_ai.tool.name", call.map(|it| &*it.tool)),
    ])
}

fn alert(notification: &Notification) -> (Resource, Vec<LogRecord>) {
    let alert = &notification.alert;
    let mut all = origin(&alert.id, alert.session.as_ref(), alert.call.as_ref());
    all.extend(attributes([("sandwatch.rule", Some(alert.rule.name()))]));
    let json = webhook::body(notification).to_string();
    let record = record(alert.time, alert.severity, "sandwatch.alert".into(), json, all);
    (resource(&alert.node, &alert.sandbox, &alert.workload), vec![record])
}

pub fn event(event: &Event) -> serde_json::Result<LogRecord> {
    let mut all = origin(&event.id, event.session.as_ref(), event.call.as_ref());
    all.extend(attributes([("process.executable.path", event.exe.as_deref())]));
    all.extend(event.pid.map(|pid| KeyValue {
        key: "process.pid".into(),
        value: Some(AnyValue { string_value: None, int_value: Some(pid.into()) }),
    }));
    let name = format!("sandwatch.{}", event.detail.kind());
    Ok(record(event.time, Severity::Info, name, serde_json::to_string(event)?, all))
}

pub fn request(groups: impl IntoIterator<Item = (Resource, Vec<LogRecord>)>) -> Body {
    let group = |(resource, log_records)| {
        let scope = Some(InstrumentationScope { name: "sandwatch".into() });
        ResourceLogs {
            resource: Some(resource),
            scope_logs: vec![ScopeLogs { scope, log_records }],
        }
    };
    Body::Otlp(
        ExportLogsServiceRequest { resource_logs: groups.into_iter().map(group).collect() }
            .encode_to_vec(),
    )
}

/// How many records a receiver has thrown away, of a request that it has accepted.
pub fn rejected(response: &[u8]) -> u64 {
    let partial =
        ExportLogsServiceResponse::decode(response).ok().and_then(|it| it.partial_success);
    partial.and_then(|it| it.rejected_log_records.try_into().ok()).unwrap_or_default()
}
