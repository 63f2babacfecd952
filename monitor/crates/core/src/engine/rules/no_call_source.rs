//! Processes run, but their calls can't be read.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Check, Finding, Scene, Source, words::shown};
use crate::{
    engine::lineage::Attribution,
    model::{Detail, Event, Origin, Rule, Time},
};

/// Whatever its causes, a sandbox has one such alert.
const KEY: &str = "source";
/// How long after an unexplained process a first call may still come.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a hosted sandbox may run commands to set itself up before its harness starts.
const SET_UP: Duration = Duration::from_mins(10);

#[derive(Default, Serialize, Deserialize)]
pub struct NoCallSource {
    state: State,
    first_exec: Option<Time>,
}

#[derive(Default, Serialize, Deserialize)]
enum State {
    #[default]
    Quiet,
    /// With the first event that a missing source would account for.
    Suspicious(Box<Event>),
    Done,
}

impl NoCallSource {
    /// A hosted sandbox may never end, so a harness that writes elsewhere must be told by the commands that it runs.
    fn betrays_harness(&self, event: &Event, scene: &Scene) -> bool {
        let Scene { source, lineage: Some(lineage), .. } = scene else { return false };
        let Some(watched_since) = source.setting.adopted.or(self.first_exec) else { return false };
        source.setting.is_hosted
            && !source.setting.has_outside_harness
            && source.misses_harness()
            && matches!(
                (&event.detail, &lineage.attribution),
                (Detail::Exec(_), Some(Attribution::Infrastructure))
            )
            && lineage.command.is_some()
            && event.time
                >= watched_since + if lineage.is_wrapped { Duration::ZERO } else { SET_UP }
    }

    fn raise(&mut self, now: Time, source: &Source, found: &mut Vec<Finding>) {
        let event = match std::mem::replace(&mut self.state, State::Done) {
            State::Suspicious(event) => Some(*event),
            State::Quiet | State::Done => None,
        };
        let cause = match (&source.harness, &source.trouble) {
            (None, Some(news)) if source.setting.has_outside_harness => {
                format!("the log on the host gave no call ({}: {})", shown(&news.file), news.problem)
            }
            (None, None) if source.setting.has_outside_harness => {
                "no call came from the harness outside the sandbox (check that its records name this sandbox, and \
                 reach host_tool_logs or /v1/calls)"
                    .into()
            }
            (None, _) if source.setting.is_hosted => {
                "no process opened a tool-call log for writing (check that the selector's tool_logs names the log by \
                 its path inside the sandbox)"
                    .into()
            }
            (None, _) => {
                "no process opened a tool-call log for writing (name the log with --tool-log, or the model's API with --api)"
                    .into()
            }
            (Some((name, _)), Some(news)) => {
                let name = source.formats.describe(name);
                let line = news.line.map(|line| format!(":{line}")).unwrap_or_default();
                format!(
                    "the {name} log has no call that can be read ({}{line}: {})",
                    shown(&news.file),
                    news.problem
                )
            }
            (Some((name, log)), None) if name.is_native() && source.formats.has_unknown => format!(
                "the log {} is in a format that sandwatch does not know (have the harness write the native format, or reach its model through the gateway)",
                shown(log)
            ),
            (Some((name, log)), None) => {
                let name = source.formats.describe(name);
                format!("the {name} log {} has no call that can be read", shown(log))
            }
        };
        let policy = if source.harness.is_none() && source.setting.has_harness_rights {
            "with no harness found, the command itself and whatever its shell started could use [harness] egress"
        } else {
            "any policy still applied"
        };
        // An init container or a sidecar has the agent's selector, and ends with no sign of a harness.
        let is_harmless = source.setting.is_in_pod && event.is_none();
        let time = event.as_ref().map_or(now, |event| event.time);
        let summary =
            format!("Processes ran but can't be tied to calls, because {cause}; {policy}.");
        let finding = Finding::at(Rule::NoCallSource, time, KEY.into(), summary);
        found.push(Finding { event, ..finding }.harmless_if(is_harmless));
    }

    fn relent(&mut self, source: &Source) {
        if let State::Suspicious(event) = &self.state
            && (source.has_calls
                || (event.origin == Some(Origin::Infrastructure) && source.harness.is_some()))
        {
            self.state = State::Quiet;
        }
    }
}

impl Check for NoCallSource {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        if matches!(event.detail, Detail::Exec(_)) {
            self.first_exec.get_or_insert(event.time);
            if let Some(harness) = scene.drifted(event.origin) {
                let summary = format!(
                    "Commands ran but can't be matched to calls, because the {} log holds them in a format that \
                     sandwatch does not know (upgrade sandwatch, or go back to a version that it reads); any policy \
                     still applied.",
                    scene.source.formats.describe(harness)
                );
                found.push(Finding::warning(Rule::NoCallSource, event, KEY.into(), summary));
            }
        }
        self.relent(scene.source);
        let is_unexplained = event.origin == Some(Origin::Unexplained) && scene.lacks_source();
        if matches!(self.state, State::Quiet)
            && (is_unexplained || self.betrays_harness(event, scene))
        {
            self.state = State::Suspicious(Box::new(event.clone()));
        }
    }

    fn is_waiting(&self) -> bool {
        matches!(self.state, State::Suspicious(_))
    }

    fn tick(&mut self, now: Time, source: &Source, found: &mut Vec<Finding>) {
        self.relent(source);
        if matches!(&self.state, State::Suspicious(event) if now >= event.time + TIMEOUT) {
            self.raise(now, source, found);
        }
    }

    /// A harness may sit at its prompt for any time before it opens a log, so only the end shows that none will.
    fn end(&mut self, now: Time, source: &Source, found: &mut Vec<Finding>) {
        let never_came = if source.setting.has_outside_harness {
            // It may have had nothing to ask for.
            false
        } else if source.setting.is_hosted {
            source.misses_harness() && source.setting.adopted.is_none() && self.first_exec.is_some()
        } else {
            source.harness.is_none()
        };
        if self.is_waiting() || (matches!(self.state, State::Quiet) && never_came) {
            self.raise(now, source, found);
        }
    }
}
