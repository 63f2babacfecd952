//! Processes run, but no calls can be read.

use std::time::Duration;

use super::{Check, Finding, Scene, Source, words::shown};
use crate::model::{Event, Origin, Rule, Severity, Time};

/// How long after an unexplained process a first call may still come.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub enum NoCallSource {
    #[default]
    Quiet,
    /// With the first event that a missing source would account for.
    Suspicious(Box<Event>),
    Done,
}

impl NoCallSource {
    fn raise(&mut self, now: Time, source: &Source, found: &mut Vec<Finding>) {
        let event = if let Self::Suspicious(event) = std::mem::replace(self, Self::Done) {
            Some(*event)
        } else {
            None
        };
        let cause = match (&source.harness, &source.trouble) {
            (None, _) => {
                "no process opened a tool-call log for writing (name the log with --tool-log)"
                    .into()
            }
            (Some((name, _)), Some(news)) => {
                let line = news.line.map(|line| format!(":{line}")).unwrap_or_default();
                format!(
                    "the {name} log has no call that can be read ({}{line}: {})",
                    shown(&news.file),
                    news.problem
                )
            }
            (Some((name, log)), None) => {
                format!("the {name} log {} has no call that can be read", shown(log))
            }
        };
        let policy = if source.harness.is_none() && source.has_harness_rights {
            "with no harness found, every process could use [harness] egress"
        } else {
            "any policy still applied"
        };
        found.push(Finding {
            rule: Rule::NoCallSource,
            severity: Severity::Warning,
            time: event.as_ref().map_or(now, |event| event.time),
            key: "source".into(),
            summary: format!(
                "Processes ran but can't be tied to calls, because {cause}; {policy}."
            ),
            count: 1,
            event,
        });
    }
}

impl Check for NoCallSource {
    fn event(&mut self, event: &Event, scene: &Scene, _: &mut Vec<Finding>) {
        match self {
            Self::Quiet if event.origin == Some(Origin::Unexplained) && scene.lacks_source() => {
                *self = Self::Suspicious(Box::new(event.clone()));
            }
            Self::Suspicious(_) if scene.source.has_calls => *self = Self::Quiet,
            _ => {}
        }
    }

    fn is_waiting(&self) -> bool {
        matches!(self, Self::Suspicious(_))
    }

    fn tick(&mut self, now: Time, source: &Source, found: &mut Vec<Finding>) {
        if matches!(self, Self::Suspicious(event) if now >= event.time + PATIENCE) {
            self.raise(now, source, found);
        }
    }

    /// A harness may sit at its prompt for any time before it opens a log, so only the end shows that none will.
    fn end(&mut self, now: Time, source: &Source, found: &mut Vec<Finding>) {
        if self.is_waiting() || (matches!(self, Self::Quiet) && source.harness.is_none()) {
            self.raise(now, source, found);
        }
    }
}
