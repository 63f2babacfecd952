//! Chooses the calls that the summary shows.

use std::fmt::{self, Formatter};

use itertools::Itertools;
use sandwatch_core::model::{
    Alert, CallId, CallRef, Detail, Event, SessionId, Severity, Status, text::printable,
};
use sandwatch_history::describe::asked;

use super::{activity::Activity, counted};

const SHOWN: usize = 25;
/// The newest calls may yet turn out to matter, so this many are kept whatever they have done.
const RECENT: usize = 64;
const KEPT: usize = RECENT + 2 * SHOWN;

#[derive(Default)]
pub struct Calls {
    /// Oldest first.
    kept: Vec<Entry>,
    total: usize,
}

struct Entry {
    session: Option<SessionId>,
    id: CallId,
    tool: String,
    asked: String,
    status: Option<Status>,
    worst: Option<Severity>,
    activity: Activity,
}

impl Entry {
    fn interest(&self) -> impl Ord + use<> {
        (self.worst, self.activity.has_effects(), !self.activity.is_empty())
    }
}

impl Calls {
    pub fn total(&self) -> usize {
        self.total.max(self.kept.len())
    }

    pub fn event(&mut self, call: &CallRef, event: &Event) {
        self.total += usize::from(matches!(event.detail, Detail::Call { .. }));
        let entry = self.entry(event.session.as_ref(), call);
        match &event.detail {
            Detail::Call { input } => entry.asked = printable(&asked(input), 300),
            Detail::Result { status } => entry.status = Some(*status),
            _ => entry.activity.add(event),
        }
    }

    pub fn alert(&mut self, alert: &Alert) {
        if let Some(call) = &alert.call {
            let entry = self.entry(alert.session.as_ref(), call);
            entry.worst = entry.worst.max(Some(alert.severity));
        }
    }

    fn entry(&mut self, session: Option<&SessionId>, call: &CallRef) -> &mut Entry {
        let known =
            self.kept.iter().rposition(|it| it.id == call.id && it.session.as_ref() == session);
        let index = known.unwrap_or_else(|| {
            if self.kept.len() == KEPT {
                let dullest = (0..KEPT - RECENT).min_by_key(|index| self.kept[*index].interest());
                self.kept.remove(dullest.unwrap_or(0));
            }
            self.kept.push(Entry {
                session: session.cloned(),
                id: call.id.clone(),
                tool: printable(&call.tool, 60),
                asked: String::new(),
                status: None,
                worst: None,
                activity: Activity::default(),
            });
            self.kept.len() - 1
        });
        &mut self.kept[index]
    }

    pub fn write_to(&self, out: &mut Formatter, cwd: &str) -> fmt::Result {
        let ranked = self.kept.iter().enumerate().sorted_by_key(|(_, entry)| entry.interest());
        let shown = ranked.tail(SHOWN).sorted_by_key(|(index, _)| *index).collect_vec();
        for (_, entry) in &shown {
            let asked = entry.asked.strip_prefix(cwd).and_then(|rest| rest.strip_prefix('/'));
            let asked = printable(asked.unwrap_or(&entry.asked), 80);
            let status = match entry.status {
                Some(Status::Error) => ", failed",
                Some(Status::Denied) => ", refused",
                Some(Status::Ok) | None => "",
            };
            let colon = if asked.is_empty() { "" } else { ": " };
            let id = printable(entry.id.as_str(), 60);
            writeln!(out, "  {}{colon}{asked}  [{id}{status}]", entry.tool)?;
            entry.activity.write_to(out, cwd)?;
        }
        match self.total() - shown.len() {
            0 => Ok(()),
            more => {
                writeln!(out, "  and {}; --events FILE gets them all", counted(more, "other call"))
            }
        }
    }
}
