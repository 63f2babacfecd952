//! An export in OTLP's JSON encoding.

use serde_json::Value;

use super::{Item, MAX_DEPTH, Signal, Take, is_read, malformed, time, too_much};
use crate::{Refusal, json};

pub fn read(body: &[u8], signal: Signal, take: Take) -> Result<(), Refusal> {
    if !json::is_modest(body) {
        return Err(too_much());
    }
    let request = json::parse(body).ok_or_else(|| malformed("JSON"))?;
    let [resources, scopes, items] = match signal {
        Signal::Traces => ["resourceSpans", "scopeSpans", "spans"],
        Signal::Logs => ["resourceLogs", "scopeLogs", "logRecords"],
    };
    for resource in list(&request, resources)? {
        for scope in list(resource, scopes)? {
            for found in list(scope, items)? {
                take(item(found, signal)?)?;
            }
        }
    }
    Ok(())
}

fn list<'a>(message: &'a Value, field: &str) -> Result<&'a [Value], Refusal> {
    match &message[field] {
        Value::Array(items) => Ok(items),
        Value::Null if message.is_object() => Ok(&[]),
        _ => Err(malformed("JSON")),
    }
}

fn item(message: &Value, signal: Signal) -> Result<Item, Refusal> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let at = |field: &str| {
        let value = &message[field];
        time(value.as_u64().or_else(|| value.as_str()?.parse().ok())?)
    };
    let pairs = list(message, "attributes")?.iter();
    let read = pairs.filter(|pair| pair["key"].as_str().is_some_and(is_read));
    let attributes =
        read.map(|pair| (text(&pair["key"]), any(&pair["value"], MAX_DEPTH))).collect();
    let code = &message["status"]["code"];
    Ok(match signal {
        Signal::Traces => Item {
            name: text(&message["name"]),
            span_id: text(&message["spanId"]).to_ascii_lowercase(),
            start: at("startTimeUnixNano"),
            end: at("endTimeUnixNano"),
            failed: code == 2 || code == "STATUS_CODE_ERROR",
            attributes,
        },
        Signal::Logs => Item {
            name: text(&message["body"]["stringValue"]),
            end: at("timeUnixNano").or_else(|| at("observedTimeUnixNano")),
            attributes,
            ..Item::default()
        },
    })
}

fn any(value: &Value, depth: usize) -> Value {
    let first = value.as_object().and_then(|kinds| kinds.iter().next());
    let Some((kind, inner)) = first.filter(|_| depth > 0) else { return Value::Null };
    let values = inner["values"].as_array().into_iter().flatten();
    match (kind.as_str(), inner) {
        ("intValue", Value::String(digits)) => digits.parse::<i64>().ok().into(),
        ("stringValue" | "boolValue" | "intValue" | "doubleValue", _) => inner.clone(),
        ("arrayValue", _) => values.map(|value| any(value, depth - 1)).collect(),
        ("kvlistValue", _) => values
            .filter_map(|pair| Some((pair["key"].as_str()?, any(&pair["value"], depth - 1))))
            .collect(),
        _ => Value::Null,
    }
}
