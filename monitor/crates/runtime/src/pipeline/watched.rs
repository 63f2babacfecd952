//! One live sandbox.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use monitor_common::maps::Sandbox;
use sandwatch_core::{
    model::{Input, Output, PolicySource, Ruling, SandboxInfo, Time},
    policy::Mode,
    redact::Redactor,
};
use sandwatch_linux::{
    egress::{Gate, Rules},
    kernel::{Key, cgroups, key_of},
};
use serde::{Deserialize, Serialize};

use super::{
    flow::Flow,
    holds::Holds,
    intake::Intake,
    resting::Quiet,
    roll::Roll,
    shared::{Bookmark, Ledger, Sharing},
    watch::Edges,
};
use crate::logs::{Calls, HostLogs};

/// A flood gives one `loss` event this often.
const LOSS_EVERY: Duration = Duration::from_secs(1);

#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Watched {
    pub key: Key,
    pub cgroup: PathBuf,
    pub gate: Gate,
    pub calls: Calls,
    pub host_logs: HostLogs,
    /// Its selector has `posted_calls`.
    pub takes_posts: bool,
    pub redactor: Redactor,
    pub flow: Flow,
    pub intake: Intake,
    pub holds: Holds,
    pub roll: Roll,
    pub sharing: Sharing,
    pub terms: Terms,
    pub notes: Notes,
    pub is_isolated: bool,
    pub is_frozen: bool,
    /// Its engine has had input since the last checkpoint.
    pub has_changed: bool,
    pub next_checkpoint: Time,
    pub quiet: Quiet,
    next_loss: Time,
    ended: Time,
}

/// What it is held to.
#[derive(Clone, Default)]
pub struct Terms {
    pub rules: Rules,
    pub source: Option<PolicySource>,
    /// [`Sandbox::logs`].
    pub logs: u32,
    /// The cgroup of its pod.
    pub pod: Option<PathBuf>,
}

/// What a restart keeps.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Notes {
    /// Records read from the ring.
    pub taken: u64,
    /// Of the kernel's count of lost events, how many have been reported.
    pub reported_lost: u64,
    /// What `.` and `~` stand for in a hosted sandbox, once it has started.
    pub folders: Option<(String, String)>,
    pub unprotected: Option<String>,
    pub is_identified: bool,
    #[serde(default)]
    pub shared: Bookmark,
    #[serde(default)]
    pub secrets: super::secrets::Trail,
}

impl Terms {
    pub fn settings(&self) -> Sandbox {
        let pod = self.pod.as_deref().and_then(cgroups::id).map_or(0, key_of);
        Sandbox { logs: self.logs, pod, ..self.rules.settings() }
    }
}

impl Watched {
    pub fn new(edges: &Edges, cgroup: PathBuf, gate: Gate, calls: Calls, mut flow: Flow) -> Self {
        flow.ledger = edges.out.store.is_some().then(Ledger::default);
        Self {
            key: gate.key(),
            cgroup,
            gate,
            calls,
            host_logs: HostLogs::default(),
            takes_posts: false,
            redactor: Redactor::new(edges.secret),
            flow,
            intake: Intake::default(),
            holds: Holds::default(),
            roll: Roll::default(),
            sharing: Sharing::default(),
            terms: Terms::default(),
            notes: Notes::default(),
            is_isolated: false,
            is_frozen: false,
            has_changed: true,
            next_checkpoint: Time::default(),
            quiet: Quiet::default(),
            next_loss: Time::default(),
            ended: Time::default(),
        }
    }

    pub fn info(&self) -> &SandboxInfo {
        self.flow.engine.sandbox()
    }

    /// A new cgroup at the same path is another sandbox.
    pub fn exists(&self) -> bool {
        cgroups::id(&self.cgroup).map(key_of) == Some(self.key)
    }

    pub fn mode(&self) -> &'static str {
        match self.terms.rules.mode() {
            Some(Mode::Enforce) => "enforce",
            Some(Mode::Audit) => "audit",
            None => "watch",
        }
    }

    pub fn feed(&mut self, edges: &mut Edges, inputs: impl IntoIterator<Item = Input>) {
        // The first pass goes over all of them, since a call is fed ahead of the execs that were read with it.
        let inputs: Vec<_> = inputs.into_iter().filter_map(|it| self.begin_redacting(it)).collect();
        let was_fed = !inputs.is_empty();
        for (mut input, ruling) in inputs {
            self.roll.is_due |= matches!(input, Input::Loss { .. } | Input::Resume(_));
            self.redactor
                .second_pass(&mut input, || self.flow.engine.unmatched_texts(self.intake.fed));
            if let Some(ruling) = ruling.filter(|it| self.judge(&input).as_ref() != Some(it)) {
                let mut ruling = Input::Ruling(ruling);
                self.redactor.input(&mut ruling);
                self.flow.feed(ruling, &mut edges.out);
            }
            self.flow.feed(input, &mut edges.out);
        }
        if was_fed {
            (self.has_changed, self.quiet) = (true, Quiet::default());
            self.lease(edges);
        }
        for (action, by) in std::mem::take(&mut self.flow.responses) {
            // The action's own event tells of a failure.
            let _ = self.act(edges, action, by);
        }
    }

    /// Gives what stands for the input, if anything, and for a call what the policy said of it before redaction.
    fn begin_redacting(&mut self, input: Input) -> Option<(Input, Option<Ruling>)> {
        let mut input = match input {
            Input::Said(said) => self.redactor.hear(said)?,
            other => other,
        };
        let ruling = self.judge(&input);
        self.redactor.first_pass(&mut input);
        Some((input, ruling))
    }

    fn judge(&self, input: &Input) -> Option<Ruling> {
        let Input::Call(call) = input else { return None };
        Some(self.flow.engine.policy().judge(&call.tool, &call.intent, &call.input))
    }

    pub fn announce(&self, edges: &mut Edges) {
        edges.out.write(self.info(), &Output::Began(edges.clock.now()));
    }

    pub fn feed_policy(&mut self, edges: &mut Edges) {
        let mut source = self.terms.source.clone();
        if let Some(source) = &source {
            self.calls.guard_policy(&Path::new(&source.cwd).join(&source.file));
        }
        if let (Some(source), Some(folders)) = (&mut source, &self.notes.folders) {
            (source.cwd, source.home) = folders.clone();
        }
        self.feed(edges, source.map(Input::Policy));
        self.survey_shared();
        self.look_for_secrets(edges, true);
        self.review_holds(edges);
    }

    /// Puts new terms in force with no gap, and ends the flows that they don't allow. On an error the old ones stay.
    pub fn hold_to(&mut self, edges: &mut Edges, terms: Terms, is_isolated: bool) -> Result<()> {
        let (mut rules, mut settings) = (terms.rules.clone(), terms.settings());
        if is_isolated {
            rules = Rules::closed();
            settings = Sandbox {
                mode: rules.settings().mode,
                table: 0,
                limits_inbound: 1,
                isolated: 1,
                ..settings
            };
            edges.maps.change_node(|node| node.isolated = 1)?;
        }
        let old = edges.maps.settings(self.key);
        // The kernel has removed the entry of one that is gone.
        let is_news = old != Some(settings) && self.exists();
        let flip = || if is_news { edges.maps.set(self.key, settings) } else { Ok(()) };
        self.gate.switch(&rules, flip)?;
        let is_stricter =
            old.is_some_and(|old| Sandbox { logs: old.logs, pod: old.pod, ..settings } != old);
        (self.terms, self.is_isolated) = (terms, is_isolated);
        self.lease(edges);
        if is_news && is_stricter && rules.mode() == Some(Mode::Enforce) {
            self.end_flows(edges);
        }
        Ok(())
    }

    /// Ends the flows that nothing allows any more.
    pub fn end_flows(&self, edges: &Edges) {
        let kin = self.terms.pod.as_ref().unwrap_or(&self.cgroup);
        edges.egress.end_flows(&self.gate, &self.cgroup, kin, self.is_isolated);
    }

    pub fn report_unprotected(&mut self, edges: &mut Edges, reason: String) {
        if self.notes.unprotected.replace(reason.clone()).is_none() {
            tracing::warn!("{:?} is unprotected, because {reason}", self.info().name);
            self.feed(edges, [Input::Unprotected { time: edges.clock.now(), reason }]);
        }
    }

    /// `reached` is the time up to which the ring has been read.
    pub fn tick(&mut self, edges: &mut Edges, reached: Time) {
        self.digest(edges, reached);
        self.tend_holds(edges);
        if reached >= self.next_loss {
            self.next_loss = reached + LOSS_EVERY;
            self.report_loss(edges, reached, None);
        }
        self.call_roll(edges);
        // Idle ticks are left out, so that an idle sandbox's recording does not grow.
        if self.flow.engine.is_waiting() && self.intake.fed > Time::default() {
            self.feed(edges, [Input::Tick(self.intake.fed)]);
        }
        self.tend_shared(edges);
        self.renew_leases(edges);
        self.flow.flush(&mut edges.out);
    }

    fn report_loss(&mut self, edges: &mut Edges, time: Time, lost: Option<u64>) {
        let lost = lost.or_else(|| Some(edges.maps.counters(self.key)?.lost)).unwrap_or(0);
        let count =
            lost.saturating_sub(self.notes.reported_lost) + std::mem::take(&mut self.intake.lost);
        self.notes.reported_lost = self.notes.reported_lost.max(lost);
        self.feed(edges, (count > 0).then_some(Input::Loss { time, count }));
    }

    /// There will be no more records. `lost` is the kernel's last count, if it has removed its own.
    pub fn end(&mut self, edges: &mut Edges, lost: Option<u64>) {
        let now = edges.clock.now();
        self.digest(edges, now);
        let mut inputs = Vec::new();
        self.feed_rounds(edges, None);
        self.calls.finish(now, &mut inputs);
        let rest = self.calls.unproven(inputs, edges.clock.now());
        self.feed(edges, self.calls.believed(rest));
        self.end_holds(edges, "the sandbox ended while it waited for approval");
        self.report_loss(edges, now, lost);
        self.feed(edges, [Input::End(edges.clock.now())]);
        self.ended = now;
    }

    /// Follows [`Self::end`] and [`Self::end_shared`].
    pub fn announce_end(&self, edges: &mut Edges) {
        edges.out.write(self.info(), &Output::Ended(self.ended));
    }
}
