//! Which processes are trusted to post calls to the ingest endpoint.

use serde::{Deserialize, Serialize};

use super::{
    Engine,
    calls::{Among, Known},
    command::{self, file_name},
    lineage::{Attribution, Lineage},
    rules,
};
use crate::{
    model::{HarnessName, Origin, Output, ProcessId, Time, Via},
    policy::shell::Shell,
};

/// A lineage whose root is `sandwatch hook` or `sandwatch mcp`, and nothing more.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Client {
    via: Via,
    /// The root is still the shell that runs the command.
    is_shell: bool,
}

/// A sender that is believed.
#[derive(Clone, Copy)]
pub struct Sender {
    pub via: Via,
    /// Its lineage's first process.
    pub root: ProcessId,
    pub harness: Option<ProcessId>,
    /// That process is not known as a harness yet.
    pub is_new: bool,
}

/// By the resolved path, which a symlink does not change.
fn is_sandwatch(exe: &str) -> bool {
    file_name(exe).trim_end_matches(" (deleted)") == "sandwatch"
}

impl Client {
    pub fn of(exe: &str, argv: &[String]) -> Option<Self> {
        let via = |words: &[String]| match words {
            [program, verb, ..] if file_name(program) == "sandwatch" => match verb.as_str() {
                "hook" => Some(Via::Hook),
                "mcp" => Some(Via::Mcp),
                _ => None,
            },
            _ => None,
        };
        if let Some(via) = via(argv) {
            return is_sandwatch(exe).then_some(Self { via, is_shell: false });
        }
        let [shell, flags @ .., script] = argv else { return None };
        let is_plain =
            |part: &str| !part.contains([';', '&', '|', '<', '>', '$', '`', '(', '\\', '\n']);
        // What stands in single quotes is only text, as long as no double quote comes before it.
        let runs_one_command = !script.contains('"') && script.split('\'').step_by(2).all(is_plain)
            || is_plain(script);
        let is_shell =
            Shell::named(file_name(shell)).is_some() && flags.iter().all(|it| it.starts_with('-'));
        let words = shlex::split(script).filter(|_| is_shell && runs_one_command)?;
        Some(Self { via: via(&words)?, is_shell: true })
    }

    pub fn origin(self) -> Origin {
        if self.via == Via::Hook { Origin::Hook } else { Origin::Server }
    }
}

impl Engine {
    pub fn believes(&self, sender: ProcessId, via: Via) -> Option<Sender> {
        match via {
            // With the harness outside, no mark tells a tool from what is not one.
            Via::Hook | Via::Otlp | Via::Remote if self.sandbox.has_outside_harness => None,
            Via::Hook | Via::Mcp => self.client(sender, via),
            Via::Otlp | Via::Remote => self.unmarked(sender, via),
            Via::Log | Via::Keyboard | Via::Gateway => None,
        }
    }

    fn client(&self, sender: ProcessId, via: Via) -> Option<Sender> {
        let carrying = |root| {
            let lineage = self.tree.lineage_of(root).filter(|it| it.root == root)?;
            Some((lineage, lineage.client.filter(|it| it.via == via)?))
        };
        let shell = self.tree.parent(sender).and_then(carrying).filter(|(_, it)| it.is_shell);
        let (lineage, _) = shell.or_else(|| carrying(sender))?;
        // The same words can be a tool's command.
        let asks = |call: &Known| {
            !call.claimed && !call.ended_before(lineage.began) && command::is_same(lineage, call)
        };
        let is_asked_for = lineage.is_wrapped
            || lineage.call.is_some()
            || !self.calls.select(Among::Since(lineage.began), None, asks).is_empty();
        // Where calls come late and commands run bare, nothing tells a hook from a tool. Such agents have no hooks.
        let is_doubtful =
            via == Via::Hook && lineage.is_generic() && self.lateness(lineage).is_some();
        let exe = self.tree.process(sender)?.exe.as_deref()?;
        if is_asked_for
            || is_doubtful
            || !is_sandwatch(exe)
            || !matches!(
                lineage.attribution,
                None | Some(Attribution::Housekeeping(_) | Attribution::Infrastructure)
            )
        {
            return None;
        }
        let (root, known) = (lineage.root, lineage.harness.as_ref().map(|it| it.process));
        let candidate = || {
            self.tree.parent(root).filter(|it| self.tree.lineage_of(*it).is_some_and(is_unmarked))
        };
        let harness = known.or_else(candidate)?;
        Some(Sender { via, root, harness: Some(harness), is_new: known.is_none() })
    }

    fn unmarked(&self, sender: ProcessId, via: Via) -> Option<Sender> {
        let lineage = self.tree.lineage_of(sender)?;
        let is_harness = matches!(lineage.attribution, Some(Attribution::Harness));
        // If a tool was the first to send, the agent has so far passed for its launcher.
        let is_new = !is_harness
            && (!self.has_harness() || matches!(lineage.attribution, Some(Attribution::Launcher)));
        let harness = (is_harness || is_new).then_some(sender);
        (is_harness || is_unmarked(lineage)).then_some(Sender {
            via,
            root: sender,
            harness,
            is_new,
        })
    }

    pub(super) fn note_sender(
        &mut self,
        time: Time,
        by: ProcessId,
        via: Via,
        out: &mut Vec<Output>,
    ) {
        self.sender = self.believes(by, via);
        let Some(Sender { root, harness, is_new, .. }) = self.sender else {
            let who = self.tree.process(by).and_then(|process| process.exe.clone());
            return self
                .raise(vec![rules::forged(time, who.as_deref().unwrap_or("a process"), via)], out);
        };
        if let Some(harness) = harness.filter(|_| is_new) {
            let name = HarnessName::from(HarnessName::NATIVE);
            self.source
                .harness
                .get_or_insert_with(|| (name.clone(), "at the ingest endpoint".into()));
            self.tree.promote(harness, name, time);
            self.note_harness(harness, out);
        }
        let waiting = self.tree.lineage(root).filter(|it| it.attribution.is_none());
        if let Some(client) = waiting.and_then(|lineage| lineage.client) {
            self.settle(root, &Attribution::Housekeeping(client.origin()), out);
        }
        if via == Via::Mcp {
            self.note_proxy(root, by);
        }
    }
}

fn is_unmarked(lineage: &Lineage) -> bool {
    lineage.is_unplaced() && !lineage.is_stray
}
