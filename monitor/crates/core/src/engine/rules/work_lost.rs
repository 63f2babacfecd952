//! A call has destroyed content that git can't bring back, and that the session did not write.

use super::{Finding, words};
use crate::{
    model::{Rule, SandboxInfo, Time},
    snapshot::lost_work::LostWork,
};

/// `call` describes the event's call, if that is still known.
pub fn work_lost(
    time: Time,
    lost: &LostWork,
    call: Option<String>,
    sandbox: &SandboxInfo,
) -> Finding {
    let LostWork { event, paths, count, state_dir } = lost;
    let id = event
        .call
        .as_ref()
        .map(|it| &it.id)
        .or(event.candidates.first())
        .map_or("", |it| it.as_str());
    let call = call.unwrap_or_else(|| format!("call {}", words::shown(id)));
    let names: Vec<_> = paths.iter().map(|it| words::shown(it)).collect();
    let more = count.saturating_sub(paths.len() as u64);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    // The id is the sandbox's text, and goes into a command that a person will paste.
    let is_plain = id.len() <= 100
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c));
    // Another run may have a call of the same id.
    let target = if is_plain {
        format!("{id} --sandbox {}", sandbox.id.get(..8).unwrap_or(&sandbox.id))
    } else {
        sandbox.id.clone()
    };
    let state_dir = state_dir
        .iter()
        .flat_map(|it| shlex::try_quote(it))
        .map(|it| format!(" --state-dir {it}"))
        .next();
    let summary = format!(
        "{}, run for {call}, destroyed your work in {}{more}, which git can't bring back; restore it with \
         `sandwatch undo {target}{}`.",
        words::program(event),
        names.join(", "),
        state_dir.unwrap_or_default()
    );
    Finding { time, count: 1, ..Finding::warning(Rule::WorkLost, event, event.id.clone(), summary) }
}
