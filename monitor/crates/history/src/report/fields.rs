//! What a record says beyond its line of text. The lists here name what is left out, so a new field is shown.

use anyhow::{Result, bail};
use sandwatch_core::model::{Alert, Event};
use serde::Serialize;
use serde_json::{Map, Value};

pub type Fields = Map<String, Value>;

/// A record's place, time and call, which the page shows elsewhere.
const PLACE: &[&str] =
    &["schema", "id", "time", "sandbox", "session", "call", "candidates", "count"];
const WORKLOAD: &[&str] = &["container_id", "container", "image", "pod", "namespace"];
const EVENT: &[&str] = &["kind", "pid", "process", "exe", "origin", "plumbing", "truncated"];
/// Kept for `policy learn`, and of no use to a reader.
const POLICY_MATCH: &[&str] = &["as_harness", "announced"];
const ALERT: &[&str] = &["node", "rule", "severity", "summary", "blocked", "evidence"];

/// The fields that `describe::event` puts into words.
fn worded(kind: &str) -> Option<&'static [&'static str]> {
    Some(match kind {
        "exec" => &["argv"],
        "exit" => &["code", "signal"],
        "file" => &["op", "path", "from", "verdict", "type", "created"],
        "connect" | "listen" => &["proto", "addr", "port", "domain", "verdict", "inbound"],
        "dns" => &["domain", "verdict", "error", "incidental"],
        "blind_spot" => &["what", "op"],
        "call" | "loss" => &[],
        "result" | "policy" | "action" => &["status", "error", "action", "by"],
        "decision" => &["standing", "reason", "unasked", "by", "scope", "request"],
        _ => return None,
    })
}

fn without(record: &impl Serialize, lists: &[&[&str]]) -> Result<Fields> {
    let Value::Object(mut fields) = serde_json::to_value(record)? else {
        bail!("a record is not an object")
    };
    fields.retain(|name, _| !lists.iter().any(|list| list.contains(&name.as_str())));
    Ok(fields)
}

pub fn of_event(event: &Event, text: &str) -> Result<Fields> {
    let worded = worded(event.detail.kind());
    let mut fields =
        without(event, &[PLACE, EVENT, worded.unwrap_or_default(), WORKLOAD, POLICY_MATCH])?;
    // Only a hidden effect is worth a remark.
    fields.retain(|name, value| name != "intent" || value == "hidden");
    if worded.is_none() {
        fields.retain(|name, value| match value.as_str() {
            Some(verdict) if name == "verdict" => verdict != "allowed",
            Some(value) => !text.contains(value),
            None => true,
        });
    }
    Ok(fields)
}

pub fn of_alert(alert: &Alert) -> Result<Fields> {
    without(
        alert,
        &[PLACE, WORKLOAD, ALERT, if alert.attack.is_empty() { &["attack"] } else { &[] }],
    )
}
