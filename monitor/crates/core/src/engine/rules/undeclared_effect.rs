//! A call does what it did not imply.

use super::{Check, Finding, Scene, words};
use crate::{
    engine::calls::Known,
    model::{Detail, Event, Intent, Proto, Rule},
};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct UndeclaredEffect;

impl Check for UndeclaredEffect {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        if event.plumbing || scene.calls.is_empty() || !event.detail.is_effect() {
            return;
        }
        if scene.calls.iter().any(|call| implies(&call.borrow(), event, scene)) {
            return;
        }
        let (owner, action, outcome) =
            (words::owner(event, scene), words::action(event), words::outcome(event));
        let key = format!("{} {}", scene.calls_key(), event.detail.kind());
        let summary = format!("{action}; nothing in {owner} implies that, and {outcome}.");
        found.push(Finding::warning(Rule::UndeclaredEffect, event, key, summary));
    }
}

fn implies(call: &Known, event: &Event, scene: &Scene) -> bool {
    match (&event.detail, &call.intent) {
        (_, Intent::Unknown) | (Detail::File(_), Intent::Script) => true,
        // Even `ls -l` asks the name service over a Unix socket.
        (Detail::Connect(connect), _) if connect.proto == Proto::Unix => true,
        (Detail::File(_), Intent::Run(_)) => {
            call.script.as_ref().is_none_or(|script| script.may_write)
        }
        (_, Intent::Run(_)) => call.script.as_ref().is_none_or(|script| script.may_connect),
        (Detail::File(file), Intent::Write { paths, .. }) => {
            paths.is_empty() || scene.files.serves(paths, file)
        }
        _ => false,
    }
}
