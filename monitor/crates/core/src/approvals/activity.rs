//! Sums up what calls have done, for a person who is asked to approve another.

use std::collections::{BTreeSet, VecDeque};

use crate::model::{Call, Detail, Event, Intent, Origin, SessionId, Verdict, text::printable};

pub const HISTORY_TOO_SLOW: &str = "the history could not be read in time";
const MAX_SESSIONS: usize = 16;
/// How many programs, paths or hosts each list keeps.
const MAX_KEPT: usize = 256;
const MAX_NAMED: usize = 5;

/// What some calls have done.
#[derive(Default)]
pub struct Activity {
    pub calls: u64,
    programs: BTreeSet<String>,
    changed: BTreeSet<String>,
    read: BTreeSet<String>,
    reached: BTreeSet<String>,
    refused: BTreeSet<String>,
}

/// Libraries and the like, which every program reads.
fn is_system(path: &str) -> bool {
    ["/usr/", "/lib", "/proc/", "/sys/", "/dev/", "/etc/ld.so"]
        .iter()
        .any(|it| path.starts_with(it))
}

impl Activity {
    pub fn add(&mut self, event: &Event) {
        let is_denied = event.detail.verdict() == Some(Verdict::Denied);
        let (kept, name) = match &event.detail {
            Detail::Call { .. } => return self.calls += 1,
            _ if event.plumbing => return,
            Detail::Exec(_) => (&mut self.programs, event.exe.as_deref().unwrap_or("").to_owned()),
            Detail::File(file) if is_denied => (&mut self.refused, file.path.clone()),
            Detail::File(file) if file.is_change() => (&mut self.changed, file.path.clone()),
            Detail::File(file) if file.kind.is_none() && !is_system(&file.path) => {
                (&mut self.read, file.path.clone())
            }
            Detail::Connect(it) if is_denied => (&mut self.refused, it.peer()),
            Detail::Connect(it) if it.port.is_some() && it.local.is_none() && !it.inbound => {
                (&mut self.reached, it.peer())
            }
            Detail::Dns(it) if is_denied && !it.incidental => {
                (&mut self.refused, it.domain.clone())
            }
            _ => return,
        };
        if kept.len() < MAX_KEPT {
            kept.insert(printable(&name, 120));
        }
    }

    pub fn describe(&self) -> String {
        let mut parts =
            vec![format!("{} call{}", self.calls, if self.calls == 1 { "" } else { "s" })];
        for (verb, names) in [
            ("reached", &self.reached),
            ("was refused", &self.refused),
            ("changed", &self.changed),
            ("read", &self.read),
            ("ran", &self.programs),
        ] {
            let named: Vec<_> = names.iter().take(MAX_NAMED).map(String::as_str).collect();
            let more = match names.len() - named.len() {
                0 => String::new(),
                more if names.len() == MAX_KEPT => format!(" and at least {more} more"),
                more => format!(" and {more} more"),
            };
            parts.extend((!named.is_empty()).then(|| format!("{verb} {}{more}", named.join(", "))));
        }
        parts.join("; ")
    }
}

/// What the calls of a sandbox's latest sessions have done.
#[derive(Default)]
pub(super) struct SessionActivity(VecDeque<(SessionId, Activity)>);

impl SessionActivity {
    pub fn note(&mut self, event: &Event) {
        let (Some(session), Some(Origin::Call)) = (&event.session, event.origin) else { return };
        let at = self.0.iter().position(|(it, _)| it == session).unwrap_or_else(|| {
            self.0.push_front((session.clone(), Activity::default()));
            self.0.truncate(MAX_SESSIONS);
            0
        });
        self.0[at].1.add(event);
    }

    pub fn of(&self, session: &SessionId) -> String {
        let found = self.0.iter().find(|(it, _)| it == session);
        found.map_or_else(|| "nothing is known".into(), |(_, activity)| activity.describe())
    }
}

/// The program by which earlier runs of a shell call are found. A summary of every shell call would say little.
pub(super) fn program(call: &Call) -> Option<String> {
    matches!(call.intent, Intent::Run(_)).then(|| first_word(&call.input)).flatten()
}

pub fn first_word(input: &serde_json::Value) -> Option<String> {
    let command = input.get("command").or_else(|| input.get("cmd"))?;
    let text = command.as_str().or_else(|| command[0].as_str())?;
    text.split_whitespace().next().map(str::to_owned)
}
