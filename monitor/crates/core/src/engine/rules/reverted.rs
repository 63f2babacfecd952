//! The sandbox changed a protected path, and that was put back.

use std::{collections::VecDeque, path::Path, time::Duration};

use super::{Check, Finding, Scene, Source, words};
use crate::model::{Detail, Event, FileOp, Guarded, Origin, Revert, Rule, Time};

/// How many changes to protected paths are remembered.
const MAX_CHANGES: usize = 256;
/// How long a revert waits for the event of its change, which may itself be waiting for its call.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(3);

/// Only `run` puts changes back, and it takes no checkpoints, so this saves nothing.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Reverted {
    /// Each with who made it, in words.
    #[serde(skip)]
    changes: VecDeque<(Event, String)>,
    #[serde(skip)]
    waiting: Vec<Event>,
}

impl Check for Reverted {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        match &event.detail {
            Detail::Revert(_) => self.waiting.push(event.clone()),
            Detail::File(file)
                if file.op != FileOp::Delete
                    && file.is_change()
                    && file.guarded.is_some_and(|it| it != Guarded::Log) =>
            {
                let who =
                    format!("{}, run for {},", words::program(event), words::owner(event, scene));
                self.changes.push_front((event.clone(), who));
                self.changes.truncate(MAX_CHANGES);
            }
            _ => return,
        }
        self.raise(None, found);
    }

    fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn tick(&mut self, now: Time, _: &Source, found: &mut Vec<Finding>) {
        self.raise(Some(now), found);
    }

    fn end(&mut self, now: Time, _: &Source, found: &mut Vec<Finding>) {
        self.raise(Some(now + CHANGE_TIMEOUT + CHANGE_TIMEOUT), found);
    }
}

impl Reverted {
    /// Raises the reverts whose changes are known, and with `now`, those that have waited long enough.
    fn raise(&mut self, now: Option<Time>, found: &mut Vec<Finding>) {
        for event in std::mem::take(&mut self.waiting) {
            let Detail::Revert(revert) = &event.detail else { continue };
            let is_overdue = now.is_some_and(|now| now >= event.time + CHANGE_TIMEOUT);
            let cause = self
                .changes
                .iter()
                .find(|(change, _)| change.time <= event.time && led_to(change, revert));
            if cause.is_some() || is_overdue {
                found.push(finding(&event, revert, cause));
            } else {
                self.waiting.push(event);
            }
        }
    }
}

fn led_to(change: &Event, revert: &Revert) -> bool {
    let Detail::File(file) = &change.detail else { return false };
    let written = Path::new(revert.written.as_ref().unwrap_or(&revert.path));
    written == Path::new(&file.path) || file.op == FileOp::Rename && written.starts_with(&file.path)
}

fn finding(event: &Event, revert: &Revert, cause: Option<&(Event, String)>) -> Finding {
    let (change, who) =
        cause.map_or((None, "The sandbox"), |(change, who)| (Some(change), who.as_str()));
    let summary = format!(
        "{who} {}, which programs outside the sandbox would run or obey; {}.",
        revert.change(),
        revert.outcome()
    );
    // The revert takes on the change's process and call, so that the alert names them.
    let event = match change {
        Some(change) => Event {
            id: event.id.clone(),
            time: event.time,
            count: None,
            detail: event.detail.clone(),
            ..change.clone()
        },
        None => event.clone(),
    };
    let is_own = event.origin == Some(Origin::Harness) && revert.error.is_none();
    let key = format!(
        "revert {} {:?} {:?}",
        revert.path,
        revert.keys,
        event.call.as_ref().map(|it| &it.id)
    );
    let finding = Finding::warning(Rule::FileDenied, &event, key, summary).harmless_if(is_own);
    Finding { chain: change.cloned().into_iter().collect(), ..finding }
}
