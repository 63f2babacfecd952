//! A call does what it did not imply, or makes a hidden change outside the project.

use super::{Check, Finding, Scene, words};
use crate::{
    engine::{calls::Known, intent::Zone},
    model::{Detail, EffectIntent, Event, Intent, Proto, Rule, Verdict},
    policy::files::is_staging,
};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct UndeclaredEffect;

impl Check for UndeclaredEffect {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        if event.plumbing || scene.calls.is_empty() || !event.detail.is_effect() {
            return;
        }
        if scene.calls.iter().any(|call| implies(&call.borrow(), event, scene)) {
            return found.extend(hidden_change(event, scene));
        }
        let (owner, action, outcome) =
            (words::owner(event, scene), words::action(event), words::outcome(event));
        let key = format!("{} {} {outcome}", scene.calls_key(), event.detail.kind());
        let summary = format!("{action}; nothing in {owner} implies that, and {outcome}.");
        found.push(Finding::warning(Rule::UndeclaredEffect, event, key, summary));
    }
}

/// The net under the built-in lists, for the paths that nobody thought of.
fn hidden_change(event: &Event, scene: &Scene) -> Option<Finding> {
    let (Detail::File(file), Some(judged)) = (&event.detail, scene.judged) else { return None };
    let (_, path) = judged.place.as_ref().filter(|(zone, _)| *zone == Zone::Outside)?;
    let has_other_rule = judged.listed.is_some()
        || judged.agent_file.is_some()
        || file.guarded.is_some()
        || file.verdict != Verdict::Allowed;
    if judged.intent != EffectIntent::Hidden || has_other_rule || is_staging(path.absolute.as_ref())
    {
        return None;
    }
    // What lies in one folder, such as `~/.config/app` or `/opt/app`, has one remedy.
    let spelled = path.home.as_ref().unwrap_or(&path.absolute);
    let depth = if spelled.starts_with("~/.local/") {
        3
    } else if spelled.starts_with("~/.config/") || spelled.starts_with('/') {
        2
    } else {
        1
    };
    let folder =
        &spelled[..spelled.match_indices('/').nth(depth).map_or(spelled.len(), |(end, _)| end)];
    let summary = format!(
        "{} {} {}, which is outside the project and not named by {}; it was not blocked.",
        words::actor(event, scene),
        words::verb(file, path),
        words::place(path),
        words::calls(event, scene)
    );
    let finding = Finding::warning(
        Rule::UndeclaredEffect,
        event,
        format!("{} {folder}", scene.calls_key()),
        summary,
    );
    Some(Finding { attack: vec!["T1565.001".into()], ..finding })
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
