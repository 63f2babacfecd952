//! What a harness tells its hooks. Each payload is restated as the record that the harness would log for it and read by
//! that harness's decoder, so a call has the same id, session and intent from both.

use serde_json::Value;

use super::{Ending, ROUTE};
use crate::{
    HARNESSES, Ingest, Posted, Refusal,
    ingest::{JSON, Reply},
    json,
    record::{self, Reading},
};

pub fn receive(ingest: &mut Ingest, posted: &Posted, log: &mut Reading) -> Result<Reply, Refusal> {
    let bad = |problem: &str| Refusal::new(400, problem);
    let payload = json::parse(posted.body).filter(|payload| payload["hook_event_name"].is_string());
    let payload = payload.ok_or_else(|| {
        bad(json::problem(posted.body, "this is not the JSON that a harness gives to a hook"))
    })?;
    let harness = match posted.route.strip_prefix(ROUTE).unwrap_or_default() {
        "" => Some(super::sender(&payload)),
        command => crate::by_command(command),
    };
    let found = harness.and_then(|it| {
        Some((&it.hook, ingest.harnesses.iter().find(|decoder| decoder.name() == it.spec.name)?))
    });
    let (dialect, decoder) = found.ok_or_else(|| Refusal::new(404, "there is no such harness"))?;
    record::name(&payload["session_id"]).ok_or_else(|| bad("it names no session"))?;

    log.enter(&payload["session_id"], &payload["cwd"]);
    let log_ends_it = dialect.log_ends_calls && ingest.logged.contains(&decoder.name());
    let id = &(dialect.call_id)(&payload, log_ends_it.then_some(posted.now));
    let mut after_call = HARNESSES.iter().flat_map(|it| &it.hook.events[1..]);
    if super::before_call(harness, &payload).is_some() {
        decoder.read(&(dialect.record)(id, &payload["tool_name"], &payload["tool_input"]), log)
    } else if !log_ends_it && after_call.any(|it| payload["hook_event_name"] == *it) {
        let Ending { output, status, background } = (dialect.ending)(&payload);
        if let Some(output) = output {
            log.output(Some(log.session()), id, &Value::Null, output);
        }
        log.end(id, &Value::Null, status, background)
    } else {
        Ok(())
    }
    .map_err(bad)?;

    ingest.hooked = Some(decoder.name());
    Ok((JSON, b""))
}
