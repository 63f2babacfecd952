//! The native log, for any harness that sandwatch does not know.

use sandwatch_core::model::{Intent, SessionId, Status};
use serde_json::Value;

use super::{
    decoder::{Format, Problem},
    guess,
    record::{self, Asked, Reading},
};

pub const NAME: &str = "native";

const BAD_TIME: Problem = "only its `time`, which is not RFC 3339 with a zone, Unix seconds or Unix milliseconds; the time of reading is used";

pub struct Native;

impl Format for Native {
    fn wrote(&self, record: &Value) -> bool {
        is_of_type(record, "call") || is_of_type(record, "result") || is_message(record)
    }

    fn read(&self, record: &Value, log: &mut Reading) -> Result<(), Problem> {
        take(record, log)?;
        if !is_message(record) {
            log.context.dating.note(&record["time"]);
        }
        if record::is_time(&record["time"]) { Ok(()) } else { Err(BAD_TIME) }
    }
}

/// Case and spaces do not count.
pub fn is_of_type(record: &Value, kind: &str) -> bool {
    let letters = |it: &str| it.split_whitespace().collect::<String>();
    record["type"]
        .as_str()
        .is_some_and(|it| it.len() < 64 && letters(it).eq_ignore_ascii_case(kind))
}

/// Whether a record is a native message. Other logs have a `message` type too, so the fields are checked.
fn is_message(record: &Value) -> bool {
    is_of_type(record, "message") && record["role"].is_string() && record["text"].is_string()
}

pub fn take(record: &Value, log: &mut Reading) -> Result<(), Problem> {
    let (id, time) = (&record["id"], &record["time"]);
    let session = record::name(&record["session"]).map(|name| SessionId::from(name.as_str()));
    if is_message(record) {
        let role = record["role"].as_str().unwrap_or_default();
        log.message(session.unwrap_or_else(|| log.session()), role, time, &record["text"]);
        return Ok(());
    }
    if is_of_type(record, "result") {
        log.output(session.clone(), id, time, &record["output"]);
        let status = match record["status"].as_str() {
            Some("error") => Status::Error,
            Some("denied") => Status::Denied,
            _ => Status::Ok,
        };
        return log.result(session, id, time, status, false);
    }
    let (tool, input) = (&record["tool"], &record["input"]);
    let intent = intent(tool.as_str().unwrap_or_default(), input, log);
    let background = record["background"] == true;
    let asked = Asked { started: true, background, ..Asked::new(id, time, tool, input, intent) };
    log.call(session.unwrap_or_else(|| log.session()), asked)
}

fn intent(tool: &str, input: &Value, log: &Reading) -> Intent {
    if let Some(command) = record::command(&input["command"]) {
        return Intent::Run(command);
    }
    let Some(path) = input["path"].as_str() else { return Intent::Unknown };
    guess::file_intent(tool, log.paths([record::path(path)]))
}
