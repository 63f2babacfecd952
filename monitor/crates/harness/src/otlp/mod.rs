//! OTLP over HTTP: the spans and events that stand for tool calls.

mod gen_ai;
mod json;
mod protobuf;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use sandwatch_core::model::{Input, LogNews, Time};
use serde_json::{Map, Value};

use super::{
    Decoder, Form, HARNESSES, Ingest, Posted, Problem, Received, Refusal, ingest::JSON,
    json::MAX_VALUES, record::Reading,
};

pub(crate) const LOGS: &str = "/v1/logs";
pub(crate) const TRACES: &str = "/v1/traces";
pub(crate) const PROTOBUF: &str = "application/x-protobuf";
/// The session of a call that names none.
pub(crate) const SESSION: &str = "otlp";
/// The limit on calls and results in one request, which fits a Collector's whole batch.
const MAX_INPUTS: usize = 16_384;
/// How deep an attribute may nest. What lies deeper is left out.
const MAX_DEPTH: usize = 8;

/// The OpenTelemetry SDKs' default export delay, in milliseconds.
const DEFAULT_DELAY: u64 = 5000;
const DELAY_VARIABLES: [&str; 4] = [
    "OTEL_BSP_SCHEDULE_DELAY",
    "OTEL_BLRP_SCHEDULE_DELAY",
    "OTEL_LOGS_EXPORT_INTERVAL",
    "OTEL_TRACES_EXPORT_INTERVAL",
];

#[derive(Clone, Copy, PartialEq)]
enum Signal {
    Traces,
    Logs,
}

/// Takes each item of an export, or refuses the request.
type Take<'a> = &'a mut dyn FnMut(Item) -> Result<(), Refusal>;

/// Reports the calls in a span or an event. None if the item is not one of the harness's.
type ReadItem = fn(&Item, &[Decoder], &mut Finished, &mut Reading) -> Option<Result<(), Problem>>;

/// The spans and events in which one harness tells of its calls.
pub(crate) struct Telemetry {
    /// The attributes that `read` uses. All others are dropped.
    pub attributes: &'static [&'static str],
    /// Any request that tells of a call holds one of these texts.
    pub call_markers: &'static [&'static str],
    pub read: ReadItem,
}

pub(crate) fn telemetries() -> impl Iterator<Item = &'static Telemetry> {
    HARNESSES.iter().filter_map(|it| it.telemetry.as_ref())
}

/// The latest calls to end, each with its session. An event and a span tell of the same call in different words,
/// which must not pass for a new call with an old id.
#[derive(Clone, Default)]
pub struct Finished(pub(crate) VecDeque<(String, String)>);

/// A span or a log record.
#[derive(Default)]
pub(crate) struct Item {
    /// A span's name, or a record's body.
    pub name: String,
    span_id: String,
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub failed: bool,
    /// Only those that [`is_read`].
    attributes: Map<String, Value>,
}

impl Item {
    pub fn get(&self, key: &str) -> &Value {
        debug_assert!(is_read(key), "{key} is not kept");
        self.attributes.get(key).unwrap_or(&Value::Null)
    }

    /// An attribute that holds a structure, either as such or as JSON text.
    fn parsed(&self, key: &str) -> Option<Value> {
        match self.get(key) {
            Value::String(text) => super::json::parse(text.as_bytes()),
            value => Some(value.clone()),
        }
    }

    pub fn object(&self, key: &str) -> Option<Map<String, Value>> {
        if let Value::Object(fields) = self.parsed(key)? { Some(fields) } else { None }
    }
}

/// Whether any decoder uses this attribute. Most are never looked at.
fn is_read(key: &str) -> bool {
    gen_ai::ATTRIBUTES.contains(&key) || telemetries().any(|it| it.attributes.contains(&key))
}

/// Zero stands for none.
fn time(nanoseconds: u64) -> Option<Time> {
    i64::try_from(nanoseconds / 1000).ok().filter(|micros| *micros > 0).map(Time)
}

fn too_much() -> Refusal {
    Refusal::new(413, "the request holds too much; export smaller batches")
}

fn malformed(encoding: &str) -> Refusal {
    Refusal { status: 400, problem: format!("the body is not an OTLP export in {encoding}") }
}

pub(crate) fn receive(
    ingest: &mut Ingest,
    posted: &Posted,
    log: &mut Reading,
) -> Result<Received, Refusal> {
    let signal = if posted.route == LOGS { Signal::Logs } else { Signal::Traces };
    let (mut conversation, mut first_problem) = (Vec::new(), None);
    // A refused request leaves no trace, since it may be sent again in parts.
    let mut finished = ingest.finished.clone();
    let mut take = |item: Item| {
        // Convert the times first, since the wall clock may have stepped between start and end.
        let steady = |time| ingest.steps.steady(time, posted.now);
        let item = Item { start: item.start.map(steady), end: item.end.map(steady), ..item };
        let before = log.out.len();
        let read = telemetries()
            .find_map(|it| (it.read)(&item, ingest.harnesses, &mut finished, log))
            .or_else(|| gen_ai::read(&item, log));
        first_problem = first_problem.or(read.and_then(Result::err));
        conversation
            .extend(log.out.extract_if(before.., |it| matches!(it, Input::Conversation(_))));
        if log.out.len() > MAX_INPUTS { Err(too_much()) } else { Ok(()) }
    };
    let media_type = posted.content_type.split(';').next().unwrap_or_default();
    let form = match media_type.trim().to_ascii_lowercase().as_str() {
        PROTOBUF => protobuf::read(posted.body, signal, &mut take).map(|()| Form::OtlpProtobuf)?,
        JSON => json::read(posted.body, signal, &mut take).map(|()| Form::OtlpJson)?,
        _ => {
            let problem = format!("the content type must be {PROTOBUF} or {JSON}");
            return Err(Refusal { status: 415, problem });
        }
    };
    *ingest.finished = finished;
    log.out.append(&mut conversation);
    log.out.extend(first_problem.map(|problem| {
        let (file, problem) = (posted.route.into(), problem.into());
        Input::Log(LogNews { time: posted.now, file, line: None, problem })
    }));
    Ok(Received { form, ..Received::default() })
}

/// If this environment sends OTLP to the ingest endpoint: for how many milliseconds a batch may be kept back.
pub fn export_delay(exec: &super::exec::Exec) -> Option<u64> {
    let names_ingest = |signal: &str| {
        let url = exec.var(signal)?;
        let host = url.strip_prefix("http://")?.split([':', '/']).next()?;
        (host.parse() == Ok(sandwatch_core::model::INGEST_ADDRESS)).then_some(())
    };
    names_ingest("OTEL_EXPORTER_OTLP_ENDPOINT")
        .or_else(|| names_ingest("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
        .or_else(|| names_ingest("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"))?;
    let given = DELAY_VARIABLES.iter().filter_map(|name| exec.var(name)?.parse().ok());
    Some(given.max().unwrap_or(DEFAULT_DELAY))
}
