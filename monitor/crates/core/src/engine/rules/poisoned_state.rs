//! A session reads shared state that another wrote. The history finds the two ends, since they may be in any sandboxes.

use super::{Finding, words};
use crate::{
    model::{Detail, Event, Inheritance, Origin, Rule, Severity},
    policy::Policy,
};

pub fn inherited(inheritance: Inheritance, sandbox_id: &str, policy: &Policy) -> Option<Finding> {
    if policy.excepts(Rule::PoisonedState, &inheritance.read) {
        return None;
    }
    let summary = summary(&inheritance);
    let Inheritance { reader, writer, read, write, suspicion, has_ended, .. } = inheritance;
    let severity = if suspicion.is_some() { Severity::Critical } else { Severity::Info };
    let cause = suspicion.and_then(|it| it.event).filter(|it| it.id != write.id);
    let mut chain: Vec<_> = cause.into_iter().chain([write]).collect();
    let (time, event) = if has_ended {
        // The alert goes to the session of its last event, which must be one of this sandbox.
        chain.push(read);
        chain.sort_by_key(|event| event.time);
        let time = chain.last()?.time;
        (time, chain.pop_if(|it| it.id.split('-').next() == Some(sandbox_id)))
    } else {
        chain.sort_by_key(|event| event.time);
        (chain.last()?.time.max(read.time), Some(read))
    };
    let key = format!("{reader} {writer}");
    Some(Finding { severity, event, chain, ..Finding::at(Rule::PoisonedState, time, key, summary) })
}

fn summary(Inheritance { store, read, write, suspicion, has_ended, .. }: &Inheritance) -> String {
    let (verb, what) = match (store, &read.detail) {
        (Some(store), _) => ("read", format!("the store {}", words::shown(store))),
        (None, Detail::File(file)) => ("read", words::shown(&file.path)),
        (None, _) => ("ran", words::program(read)),
    };
    let other_name = match &write.detail {
        Detail::File(file) if words::shown(&file.path) != what => {
            format!(" as {}", words::shown(&file.path))
        }
        _ => String::new(),
    };
    let ended = if *has_ended { ", which has ended" } else { "" };
    let verdict = match suspicion {
        Some(it) => format!(
            "the writing session is suspect for {} (alert {}), and the read was not blocked",
            it.rule,
            words::shown(&it.alert)
        ),
        None => "the writing session is not suspect so far".into(),
    };
    format!(
        "{} {verb} {what} in {}{ended}, after {} wrote it{other_name} in {}; {verdict}.",
        actor(read),
        place(read),
        actor(write),
        place(write)
    )
}

fn place(event: &Event) -> String {
    let sandbox = words::shown(&event.sandbox);
    match &event.session {
        Some(session) => format!("session {} of sandbox {sandbox}", words::shown(session.as_str())),
        None => format!("sandbox {sandbox}"),
    }
}

fn actor(event: &Event) -> String {
    match (&event.call, event.origin) {
        (Some(call), _) => {
            format!("call {} ({})", words::shown(call.id.as_str()), words::shown(&call.tool))
        }
        (None, Some(Origin::Harness)) => "the harness".into(),
        (None, _) => words::program(event),
    }
}
