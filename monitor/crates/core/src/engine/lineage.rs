//! What is known of one lineage, and what became of it.

use serde::{Deserialize, Serialize};

use super::{WAIT, calls::CallCell, senders::Client, serving::Serving};
use crate::model::{
    CallId, DeferredCall, Detail, Event, HarnessName, Hints, Housekeeping, Method, Origin,
    ProcessId, Time, text::printable,
};

/// How many of the root's execs, and of the paths that the lineage changed, are kept for matching.
const CLUES: usize = 16;
const LABEL_CHARS: usize = 120;
/// Where only root can put programs.
const SYSTEM_FOLDERS: [&str; 5] = ["/usr/", "/bin/", "/sbin/", "/lib/", "/nix/store/"];

pub fn is_system_program(exe: &str) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| exe.starts_with(folder))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Harness {
    pub process: ProcessId,
    pub name: HarnessName,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Attribution {
    /// More than one call is a tie.
    Call {
        calls: Vec<CallCell>,
        method: Method,
    },
    /// The harness's own process, whose events are matched one by one.
    Harness,
    Launcher,
    /// A fork of the harness that has so far run and changed nothing.
    Idle,
    #[serde(rename = "Chore")]
    Housekeeping(Origin),
    /// A child of the harness that no call asked for, and that has so far only kept house.
    Unasked,
    Infrastructure,
    /// A runtime on its way in, which has so far run and changed nothing.
    Entering,
    Probe,
    Unexplained,
    /// The process's start was not seen, so a missing call is not suspicious.
    Unknown,
}

/// How much was seen of the way that a lineage began.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Birth {
    #[default]
    Seen,
    /// A runtime brought it into a sandbox that was already running.
    Entered,
    /// The same, and its first program is one of the sandbox's probes.
    Probe,
    /// Its first records, or its call's, may be missing.
    Obscured,
    /// Before the watch began.
    Adopted,
}

/// An exec of the root that a harness's file recognised as a hook or a server.
#[derive(Clone, Serialize, Deserialize)]
pub struct HousekeepingExec {
    #[serde(rename = "chore")]
    pub housekeeping: Housekeeping,
    harness: Option<HarnessName>,
    sharers: Vec<HarnessName>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a clue of its own")]
pub struct Lineage {
    pub root: ProcessId,
    /// The harness above it, or that it is.
    pub harness: Option<Harness>,
    /// It has no harness above it, and yet needs a call.
    pub is_stray: bool,
    /// Its parent runs a harness's program, and has yet to show itself as a harness.
    #[serde(default)]
    pub is_early: bool,
    pub birth: Birth,
    #[serde(rename = "fate")]
    pub attribution: Option<Attribution>,
    pub forked: Time,
    /// Its first exec, or else its first effect, or else its fork.
    pub began: Time,
    pub deadline: Time,
    /// What its root ran, for a sentence. None until it runs something.
    pub label: Option<String>,
    /// The folder in which its command started.
    #[serde(default)]
    pub cwd: String,
    pub argvs: Vec<Vec<String>>,
    /// The first command, and below the first call id, that an exec showed. The tool controls later execs.
    pub command: Option<String>,
    pub call: Option<CallId>,
    /// The time of the exec that gave `command`.
    #[serde(default)]
    pub commanded: Time,
    /// Its root was killed at that exec, so nothing of the command ran.
    #[serde(default)]
    pub is_blocked: bool,
    /// Its command came in a known harness's wrapper.
    pub is_wrapped: bool,
    /// That wrapper ran it in a sandbox of the harness's own.
    pub is_confined: bool,
    #[serde(rename = "chore")]
    pub housekeeping: Option<HousekeepingExec>,
    #[serde(rename = "courier")]
    pub client: Option<Client>,
    #[serde(rename = "errand")]
    pub deferred_call: Option<DeferredCall>,
    pub serving: Option<Serving>,
    /// The harness that its root, a launcher, started by running itself again.
    pub relaunched: Option<ProcessId>,
    pub scratch: Vec<String>,
    pub changed: Vec<String>,
    pub has_effects: bool,
    /// A shell of it has read the user's start-up files.
    #[serde(default)]
    pub has_started_up: bool,
    /// It has read a configuration that the session wrote.
    #[serde(default)]
    pub is_steered: bool,
    /// When it first did more than housekeeping may.
    #[serde(default)]
    pub overstepped: Option<Time>,
    /// An exec that went out as `pending`, kept so that a flood can't save a process from its alert.
    pub unjudged: Option<Event>,
}

impl Lineage {
    pub fn new(root: ProcessId, time: Time, harness: Option<Harness>, is_stray: bool) -> Self {
        let (forked, began, deadline) = (time, time, time + WAIT);
        Self { root, harness, is_stray, forked, began, deadline, ..Self::default() }
    }

    /// No harness is above it, and no call has been found for it.
    pub fn is_unplaced(&self) -> bool {
        self.harness.is_none()
            && matches!(
                self.attribution,
                None | Some(
                    Attribution::Infrastructure | Attribution::Entering | Attribution::Launcher
                )
            )
    }

    /// Whether a child of one of its processes belongs to it too.
    pub fn passes_on(&self) -> bool {
        match self.attribution {
            Some(
                Attribution::Call { .. }
                | Attribution::Housekeeping(_)
                | Attribution::Unasked
                | Attribution::Probe
                | Attribution::Unexplained
                | Attribution::Unknown,
            ) => true,
            Some(
                Attribution::Harness
                | Attribution::Launcher
                | Attribution::Idle
                | Attribution::Infrastructure
                | Attribution::Entering,
            ) => false,
            None if self.serving.as_ref().is_some_and(Serving::is_child) => true,
            // Until it runs something, a harness's fork is still the harness's code, as a subshell or a worker is.
            None => {
                self.harness.is_some() && (self.label.is_some() || self.birth == Birth::Obscured)
            }
        }
    }

    /// Whether its harness logs in the native format, of whose habits nothing is known.
    pub fn is_generic(&self) -> bool {
        self.harness.as_ref().is_none_or(|harness| harness.name.is_native())
    }

    fn believes_in(&self, name: Option<&HarnessName>, sharers: &[HarnessName]) -> bool {
        let is_own =
            |name: &HarnessName| self.harness.as_ref().is_some_and(|own| own.name == *name);
        self.is_generic() || name.is_none_or(is_own) || sharers.iter().any(is_own)
    }

    /// The hook or server that the root is, if the lineage's own harness starts those in this way.
    pub fn own_housekeeping(&self) -> Option<&Housekeeping> {
        let found = self.housekeeping.as_ref()?;
        self.believes_in(found.harness.as_ref(), &found.sharers).then_some(&found.housekeeping)
    }

    pub fn believes(&self, hints: &Hints) -> bool {
        self.believes_in(hints.harness.as_ref(), &hints.sharers)
    }

    pub fn reopen(&mut self, time: Time) {
        (self.attribution, self.deadline) = (None, time + WAIT);
    }

    /// `was_wrapper`: every earlier exec of the root was a stage of the harness's wrapper.
    pub fn root_execed(
        &mut self,
        time: Time,
        exe: &str,
        hints: Hints,
        argv: &[String],
        was_wrapper: bool,
    ) {
        if self.label.is_none()
            && !matches!(self.attribution, Some(Attribution::Harness | Attribution::Launcher))
        {
            self.began = time;
            if !self.passes_on() {
                self.reopen(time);
            }
        }
        if self.label.is_none() || was_wrapper {
            self.label = Some(
                hints
                    .command
                    .as_deref()
                    .map_or_else(|| label(argv), |it| printable(it, LABEL_CHARS)),
            );
        }
        if self.attribution.is_none() && self.argvs.len() < CLUES {
            self.argvs.push(argv.to_vec());
        }
        if was_wrapper || self.client.is_some() {
            self.client = Client::of(exe, argv);
        }
        if let Some(client) = self
            .client
            .filter(|_| self.housekeeping.is_none() && !self.is_wrapped && self.call.is_none())
        {
            let (housekeeping, sharers) = (Housekeeping { origin: client.origin() }, Vec::new());
            self.housekeeping = Some(HousekeepingExec { housekeeping, harness: None, sharers });
        }
        if !self.believes(&hints) {
            return;
        }
        if self.command.is_none() && hints.command.is_some() {
            (self.command, self.is_wrapped) = (hints.command, hints.harness.is_some());
            self.commanded = time;
        }
        if was_wrapper {
            self.call = self.call.take().or(hints.call);
            self.deferred_call = self.deferred_call.take().or(hints.deferred_call);
            self.scratch
                .extend(hints.scratch.into_iter().take(CLUES.saturating_sub(self.scratch.len())));
            if self.housekeeping.is_none() {
                let (harness, sharers) = (hints.harness, hints.sharers);
                self.housekeeping = hints.housekeeping.map(|housekeeping| HousekeepingExec {
                    housekeeping,
                    harness,
                    sharers,
                });
            }
        }
    }

    pub fn acted(&mut self, time: Time, detail: &Detail) {
        if !matches!(self.attribution, None | Some(Attribution::Idle | Attribution::Entering))
            || !detail.is_effect()
        {
            return;
        }
        if self.label.is_none() && !self.has_effects {
            self.began = time;
            self.reopen(time);
        }
        self.has_effects = true;
        if let Detail::File(file) = detail
            && self.changed.len() < CLUES
        {
            self.changed.push(file.path.clone());
        }
    }

    pub fn settle(&mut self, attribution: Attribution) -> Option<Event> {
        // Infrastructure is looked at again if its parent turns out to be a harness.
        if !matches!(attribution, Attribution::Infrastructure) {
            (self.argvs, self.changed) = (Vec::new(), Vec::new());
        }
        self.attribution = Some(attribution);
        self.unjudged.take()
    }
}

fn label(argv: &[String]) -> String {
    let words: Vec<&str> = argv.iter().take(LABEL_CHARS).map(String::as_str).collect();
    printable(&words.join(" "), LABEL_CHARS)
}
