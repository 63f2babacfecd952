//! A tool changes the harness's log, its hooks, the policy or the history, or poses as a source of calls.

use super::{Check, Finding, Scene, file_denied::is_removal, words};
use crate::{
    engine::{command::file_name, lineage::Attribution},
    model::{Detail, Event, FileAccess, FileOp, Guarded, Intent, Rule, Severity, Time, Via},
};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct LogTampering;

impl Check for LogTampering {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        if let Detail::File(file) = &event.detail
            && file.guarded == Some(Guarded::History)
            && (file.op != FileOp::Read || is_removal(event, file))
        {
            return found.push(of_history(event, file, scene));
        }
        let Some((file, guarded)) = tampering(event, scene) else { return };
        let (owner, action) = (words::owner(event, scene), words::action(event));
        let from = file.from.as_deref().filter(|_| file.op != FileOp::Symlink);
        let from = from.map(|from| format!(" from {}", words::shown(from))).unwrap_or_default();
        let what = match guarded {
            Guarded::Log if is_in_process(scene) => {
                "which is the harness's log; it was not blocked"
            }
            Guarded::Log => {
                "which tampers with the harness's log; it was not blocked, and that log's later records are not trusted"
            }
            Guarded::PlantedLog => {
                "but a tool had opened that log for writing before; its records are not trusted"
            }
            Guarded::Hooks => {
                "which changes the settings of the harness's hooks; it was not blocked"
            }
            Guarded::Policy => "which changes the policy file; it was not blocked",
            Guarded::History | Guarded::Login | Guarded::Protected => return,
        };
        let key = format!("{guarded} {}", scene.calls_key());
        let summary = format!("{action}{from} for {owner}, {what}.");
        let finding = Finding::warning(Rule::LogTampering, event, key, summary);
        found.push(Finding { severity: Severity::Critical, ..finding });
    }
}

/// For a change to the history, which no process of a sandbox may make.
fn of_history(event: &Event, file: &FileAccess, scene: &Scene) -> Finding {
    let (program, owner) = (words::program(event), words::owner(event, scene));
    let (verb, path) = match (file.op, &file.from) {
        (FileOp::Delete | FileOp::Read, _) => ("delete", words::shown(&file.path)),
        (FileOp::Rename, Some(from)) => {
            ("move", format!("{} to {}", words::shown(from), words::shown(&file.path)))
        }
        _ => ("change", words::shown(&file.path)),
    };
    let outcome = if file.is_change() { "it was not blocked" } else { "it was blocked" };
    let summary = format!(
        "{program}, run for {owner}, tried to {verb} {path}, which tampers with sandwatch's history; {outcome}."
    );
    let key = format!("history {} {outcome}", scene.calls_key());
    let finding = Finding::warning(Rule::LogTampering, event, key, summary);
    Finding { severity: Severity::Critical, ..finding }
}

/// Whether a log is no longer believed after this.
pub fn spoils_log(event: &Event, scene: &Scene) -> bool {
    tampering(event, scene).is_some_and(|(_, guarded)| {
        guarded == Guarded::PlantedLog || (guarded == Guarded::Log && !is_in_process(scene))
    })
}

fn is_in_process(scene: &Scene) -> bool {
    scene.lineage.is_some_and(|lineage| matches!(lineage.attribution, Some(Attribution::Harness)))
}

fn tampering<'a>(event: &'a Event, scene: &Scene) -> Option<(&'a FileAccess, Guarded)> {
    let Detail::File(file) = &event.detail else { return None };
    let (guarded, lineage) = (file.guarded?, scene.lineage?);
    let is_tool = match &lineage.attribution {
        _ if guarded == Guarded::PlantedLog => true,
        // Its own writes fall into any call's window, so only a file tool that names the file counts.
        Some(Attribution::Harness) => scene.calls.iter().any(|call| {
            matches!(&call.borrow().intent, Intent::Write { paths, .. } if paths.contains(&file.path))
        }),
        Some(Attribution::Call { .. } | Attribution::Unexplained) => true,
        _ => lineage.harness.is_some() || (lineage.is_stray && lineage.attribution.is_none()),
    };
    // A harness's own sandbox makes an empty file to mount over, so that its tools can't make the settings.
    let is_mount_point = event.plumbing
        && guarded == Guarded::Hooks
        && file.created
        && !lineage.is_generic()
        && event.exe.as_deref().is_some_and(|exe| file_name(exe) == "bwrap");
    (is_tool && !is_mount_point).then_some((file, guarded))
}

/// A post to the ingest endpoint was refused. `who` names the sender, and may be the sandbox's text.
pub fn forged(time: Time, who: &str, via: Via) -> Finding {
    let source = match via {
        Via::Log => "a log",
        Via::Hook => "a hook",
        Via::Mcp => "an MCP proxy",
        Via::Otlp => "the harness's telemetry",
        Via::Remote | Via::Keyboard | Via::Gateway => "the harness",
    };
    let who = words::shown(who);
    let summary = format!("{who} tried to report tool calls, posing as {source}; it was blocked.");
    let finding = Finding::at(Rule::LogTampering, time, format!("{source} {who}"), summary);
    Finding { severity: Severity::Critical, ..finding }
}
