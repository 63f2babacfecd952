//! What a harness tells its hooks. Each payload is restated as the record that the harness would log for it and read by
//! that harness's decoder, so a call has the same id, session and intent from both.

use sandwatch_core::approvals::Details;
use serde_json::Value;

use super::{Ending, ROUTE};
use crate::{
    Form, HARNESSES, Ingest, Posted, Received, Refusal, json,
    record::{self, Reading},
};

pub fn receive(
    ingest: &mut Ingest,
    posted: &Posted,
    log: &mut Reading,
) -> Result<Received, Refusal> {
    let bad = |problem: &str| Refusal::new(400, problem);
    let payload = json::parse(posted.body).filter(|payload| payload["hook_event_name"].is_string());
    let mut payload = payload.ok_or_else(|| {
        bad(json::problem(posted.body, "this is not the JSON that a harness gives to a hook"))
    })?;
    let command = posted.route.strip_prefix(ROUTE).unwrap_or_default();
    let named = crate::by_command(command);
    let harness = named.or_else(|| command.is_empty().then(|| super::sender(&payload)));
    let found = harness.and_then(|it| {
        Some((&it.hook, ingest.harnesses.iter().find(|decoder| decoder.name == it.spec.name)?))
    });
    let (dialect, decoder) = found.ok_or_else(|| Refusal::new(404, "there is no such harness"))?;
    record::name(&payload["session_id"]).ok_or_else(|| bad("it names no session"))?;

    log.enter(&payload["session_id"], &payload["cwd"]);
    let log_ends_it = dialect.log_ends_calls && ingest.logged.contains(&decoder.name);
    let id = &(dialect.call_id)(&payload, log_ends_it.then_some(posted.now));
    let mut after_call = HARNESSES.iter().flat_map(|it| &it.hook.events[1..]);
    let after_call = after_call.find(|it| payload["hook_event_name"] == **it);
    let asking = super::before_call(harness, &payload);
    if asking.is_some() {
        let record = (dialect.record)(id, &payload["tool_name"], &payload["tool_input"]);
        decoder.format.read(&record, log)
    } else if !log_ends_it && after_call.is_some() {
        let Ending { output, status, background } = (dialect.ending)(&payload);
        if let Some(output) = output {
            log.output(Some(log.session()), id, &Value::Null, output);
        }
        log.end(id, &Value::Null, status, background)
    } else {
        Ok(())
    }
    .map_err(bad)?;

    let modes = named.and_then(|it| it.hook.prompt.as_ref()).map_or(&[][..], |it| it.modes);
    let details = Vec::from_iter(posted.is_gated.then(|| Details {
        input: payload["tool_input"].take(),
        cwd: payload["cwd"].as_str().map(json::text),
        can_prompt: modes.iter().any(|mode| payload["permission_mode"] == *mode),
    }));
    let form = after_call.map_or(Form::Hook(asking.unwrap_or(dialect)), |it| Form::HookAfter(it));
    let ended = after_call.and(id.as_str()).zip(payload["tool_name"].as_str());
    let ended = ended.map(|(id, tool)| (id.into(), tool.to_owned()));
    Ok(Received { details, form, ended, hooked: Some(decoder.name), ..Received::default() })
}
