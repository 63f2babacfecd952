//! Native records that are posted.

use sandwatch_core::{
    approvals::Details,
    model::{Time, Via, file_view::NoFiles},
};
use serde_json::Value;

use super::{
    Ingest, Posted, Received, Refusal,
    decoder::{Format, Problem},
    json,
    native::{self, Native},
    record::{self, Clock, Context, Reading},
};

/// The limit on one request, which is the number of calls that the engine keeps.
const MAX_RECORDS: usize = 4096;
pub const SESSION: &str = "posted";

/// The lines of a request that name one sandbox.
pub struct Addressed {
    pub sandbox: String,
    /// The number of the first such line, counted from 1.
    pub line: usize,
    pub body: Vec<u8>,
}

pub fn receive(_: &mut Ingest, posted: &Posted, log: &mut Reading) -> Result<Received, Refusal> {
    let mut details = Vec::new();
    each_record(posted.body, |_, _, record| {
        if posted.is_gated && native::is_of_type(&record, "call") {
            details.push(Details { input: record["input"].clone(), ..Details::default() });
        }
        read(record, log)
    })?;
    Ok(Received { details, ..Received::default() })
}

/// Checks every line, so that a request is taken whole or not at all. `default` is for records that name no sandbox.
pub fn by_sandbox(body: &[u8], default: Option<&str>) -> Result<Vec<Addressed>, Refusal> {
    let mut groups: Vec<Addressed> = Vec::new();
    let context = &mut Context::new(SESSION.into(), "/".as_ref());
    let (via, clock) = (Via::Remote, Clock::at(Time::default()));
    each_record(body, |line, bytes, record| {
        let named = &record["sandbox"];
        let named = if named.is_null() { default.map(Into::into) } else { record::name(named) };
        let sandbox = named.ok_or("it names no `sandbox`")?;
        read(record, &mut Reading { context, files: &NoFiles, via, clock, out: &mut Vec::new() })?;
        let index = groups.iter().position(|it| it.sandbox == sandbox).unwrap_or_else(|| {
            groups.push(Addressed { sandbox, line, body: Vec::new() });
            groups.len() - 1
        });
        groups[index].body.extend(bytes.iter().chain(b"\n"));
        Ok(())
    })?;
    Ok(groups)
}

fn each_record(
    body: &[u8],
    mut take: impl FnMut(usize, &[u8], Value) -> Result<(), Problem>,
) -> Result<(), Refusal> {
    let lines = body.split(|byte| *byte == b'\n').map(json::trimmed).zip(1..);
    for (count, (line, number)) in lines.filter(|(line, _)| !line.is_empty()).enumerate() {
        if count == MAX_RECORDS {
            let problem = format!("a request has at most {MAX_RECORDS} records");
            return Err(Refusal { status: 413, problem });
        }
        let record = json::parse(line).filter(Value::is_object);
        let record = record.ok_or_else(|| json::problem(line, "not a JSON object"));
        record
            .and_then(|record| take(number, line, record))
            .map_err(|problem| Refusal::new(400, format!("line {number}: {problem}")))?;
    }
    Ok(())
}

fn read(mut record: Value, log: &mut Reading) -> Result<(), Problem> {
    if !Native.wrote(&record) {
        return Err(
            "its `type` is not `call` or `result`, nor is it a `message` with a `role` and `text`",
        );
    }
    // The sender's clock may be far off. It waits for the answer, so the time of arrival brackets the call.
    record["time"] = Value::Null;
    native::take(&record, log)
}

#[cfg(test)]
mod tests {
    use sandwatch_core::model::{Input, Via};

    use super::*;

    const CALL: &str = r#"{"type":"call","sandbox":"a","id":1,"tool":"t","time":1000}"#;

    #[test]
    fn a_record_takes_the_time_of_its_arrival() {
        let (now, body) = (Time(1 << 50), CALL.as_bytes());
        let posted = Posted { route: "/v1/calls", content_type: "", body, now, is_gated: false };
        let inputs = crate::ingest::receive(&posted).unwrap().inputs;
        assert!(
            matches!(&inputs[..], [Input::Call(it)] if (it.time, it.via) == (now, Via::Remote))
        );
    }

    #[test]
    fn lines_are_sorted_by_sandbox_and_a_bad_one_is_named() {
        let body = format!("{CALL}\r\n\n{{\"type\":\"result\",\"id\":1}}\n{CALL}");
        let groups = by_sandbox(body.as_bytes(), Some("b")).unwrap();
        let found: Vec<_> = groups.iter().map(|it| (&*it.sandbox, it.line)).collect();
        assert_eq!(found, [("a", 1), ("b", 3)]);
        assert_eq!(groups[0].body, format!("{CALL}\n{CALL}\n").as_bytes());

        let refusal = |body: &str| by_sandbox(body.as_bytes(), None).err().unwrap();
        assert_eq!(refusal(&body).problem, "line 3: it names no `sandbox`");
        assert_eq!(refusal("[]").problem, "line 1: not a JSON object");
        assert_eq!(refusal(&CALL.replace("tool", "x")).problem, "line 1: a call names no tool");
        assert_eq!(refusal(&format!("{CALL}\n").repeat(MAX_RECORDS + 1)).status, 413);
    }
}
