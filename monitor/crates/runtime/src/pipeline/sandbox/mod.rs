//! One live sandbox. It gives the core what its parts have gathered, and has them carry out the core's effects.

mod approval_requests;
mod enforcement;
mod history_link;
mod intake;
mod jail_link;
mod observer;
mod reconciliation;
mod replies;

use std::{
    cell::Cell,
    path::Path,
    rc::Rc,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use approval_requests::Searches;
pub use enforcement::{EnforcedPolicy, Enforcement, isolated};
pub use history_link::{Bookmark, SharedStateCache};
use history_link::{FinalAnswer, HistoryLink};
use intake::{Batch, Intake};
pub use jail_link::JailLink;
use observer::Observer;
use reconciliation::Reconciliation;
use replies::Replies;
pub use replies::Response;
use rustix::process::Signal;
use sandwatch_core::{
    approvals::{PendingCall, PostedCall},
    engine::Engine,
    model::{
        Action, Detail, Exec, Folders, Identity, Input, Output, PolicySource, ProcessId, Reading,
        SandboxInfo, Seen, Time, runtime,
    },
    snapshot::lost_work::LostWork,
    state::{Effect, Options, SandboxState, Step, StoppedExec},
};
use sandwatch_harness::{
    Ingest, Posted, Received, Refusal, SPECS,
    model_api::{Exchanges, Speaker},
    shell,
};
use sandwatch_history::snapshots::Recorder;
use sandwatch_linux::{
    egress::Lookups,
    sandbox::identity,
    sensor::{Clock, Subject},
};

use super::{
    dataplane::Handle, destinations::Destinations, log_notifier::LogNotifier, resting::Quiet,
};
use crate::{gateway::Keys, logs::Calls};

/// A runtime executes itself anew at most this often before the container's first program.
const MAX_RUNTIME_STAGES: u8 = 3;
/// Who is recorded as acting when a sandbox gets the stop of another.
pub const PASSED_ON: &str = "its pod, container or service";

/// Makes a monitor's sandboxes, and gives each the handles that it needs.
#[derive(Clone)]
pub struct SandboxFactory {
    pub clock: Handle<Clock>,
    pub out: Handle<Destinations>,
    pub cache: Handle<SharedStateCache>,
    pub log_notifier: Handle<LogNotifier>,
    /// The key of the redactors' hashes.
    pub secret: [u8; 32],
}

impl SandboxFactory {
    pub fn now(&self) -> Time {
        self.clock.borrow().now()
    }

    pub fn make(&self, info: SandboxInfo, enforcement: Enforcement, calls: Calls) -> Sandbox {
        let store = self.out.borrow().store.clone();
        let is_recorded = self.out.borrow().is_recording();
        let options = Options { secret: self.secret, has_history: store.is_some(), is_recorded };
        Sandbox {
            history: HistoryLink::new(store, Rc::clone(&self.cache), info.id.clone()),
            state: SandboxState::new(Engine::new(info, SPECS), options),
            enforcement,
            observer: Observer::new(calls, Rc::clone(&self.cache)),
            intake: Intake::default(),
            takes_posts: false,
            identity: None,
            first_pid: None,
            freezes_at_start: false,
            actions: None,
            quiet: Quiet::default(),
            checkpointed: Cell::default(),
            exchanges: Arc::default(),
            keys: Keys::default(),
            replies: Replies::default(),
            searches: Searches::default(),
            reconciliation: Reconciliation::default(),
            runtime_stages: 0,
            ended: Time::default(),
            clock: Rc::clone(&self.clock),
            out: Rc::clone(&self.out),
            log_notifier: Rc::clone(&self.log_notifier),
        }
    }
}

/// An action on the sandbox in this cgroup, which may have gone since.
pub struct Acted {
    pub cgroup: String,
    pub container_id: Option<String>,
    pub action: Action,
}

pub struct Sandbox {
    pub state: SandboxState,
    pub enforcement: Enforcement,
    pub observer: Observer,
    pub intake: Intake,
    pub history: HistoryLink,
    /// Its selector has `posted_calls`.
    pub takes_posts: bool,
    /// What its container runtime says of it.
    pub identity: Option<Identity>,
    /// The process of a hosted sandbox's first program.
    pub first_pid: Option<u32>,
    /// It takes the place of a frozen one, and is frozen as soon as its first program runs.
    pub freezes_at_start: bool,
    /// Where the daemon learns what has been done to it.
    pub actions: Option<Handle<Vec<Acted>>>,
    pub quiet: Quiet,
    /// The core's revision at the last checkpoint, and when the next may be taken. Setting it wakes nothing.
    pub checkpointed: Cell<Option<(u64, Time)>>,
    /// The calls that the gateway has passed on or refused.
    pub exchanges: Arc<Mutex<Exchanges>>,
    /// The gateway's keys, once the redactor has learnt them.
    pub keys: Keys,
    replies: Replies,
    searches: Searches,
    reconciliation: Reconciliation,
    runtime_stages: u8,
    ended: Time,
    clock: Handle<Clock>,
    out: Handle<Destinations>,
    log_notifier: Handle<LogNotifier>,
}

impl Sandbox {
    pub fn info(&self) -> &SandboxInfo {
        self.state.engine().sandbox()
    }

    pub fn now(&self) -> Time {
        self.clock.borrow().now()
    }

    fn wall_time(&self) -> Time {
        self.clock.borrow().on_wall(self.now())
    }

    /// The calls that wait for a person, with their deadlines by the wall clock.
    pub fn pending_calls(&self) -> impl Iterator<Item = PendingCall> {
        let on_wall = |time| self.clock.borrow().on_wall(time);
        self.state.pending_calls().map(move |it| PendingCall { expires: on_wall(it.expires), ..it })
    }

    /// Whether a tick would find nothing to do.
    pub fn is_idle(&self) -> bool {
        self.state.is_idle()
            && self.intake.is_empty()
            && self.reconciliation.is_settled()
            && !self.enforcement.gate.leases.is_in_use()
            && !self.enforcement.has_cut_flows
            && self.observer.name_files.is_settled()
    }

    /// Whether the engine has had input since the last checkpoint.
    pub fn owes_checkpoint(&self) -> bool {
        let saved = self.checkpointed.get().map(|(revision, _)| revision);
        self.history.store.is_some() && saved != Some(self.state.revision())
    }

    pub fn feed(&mut self, inputs: impl IntoIterator<Item = Input>) {
        let inputs: Vec<_> = inputs.into_iter().collect();
        if inputs.iter().any(|it| matches!(it, Input::Loss { .. })) {
            self.observer.name_files.missed_changes();
        }
        self.reconciliation.is_due |=
            inputs.iter().any(|it| matches!(it, Input::Loss { .. } | Input::Resume(_)));
        self.step(Step::Inputs(inputs));
    }

    /// Gives the core a step, and carries out its effects.
    pub fn step(&mut self, step: Step) {
        let (revision, mut effects) = (self.state.revision(), Vec::new());
        self.state.step(self.now(), step, &mut effects);
        if self.state.revision() != revision {
            self.enforcement.lease(self.state.engine(), self.now());
        }
        // A rule's response must stop the sandbox before a call is answered or a process resumed.
        let (mut responses, mut later) = (Vec::new(), Vec::new());
        for effect in effects {
            if let Effect::Output(Output::Respond { action, by }) = &effect {
                responses.push((*action, by.clone()));
            }
            match effect {
                Effect::Record(_) | Effect::Output(_) => self.carry_out(effect),
                _ => later.push(effect),
            }
        }
        for (action, by) in responses {
            // The action's own event tells of a failure.
            let _ = self.act(action, by);
        }
        for effect in later {
            self.carry_out(effect);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let info = self.state.engine().sandbox();
        match effect {
            Effect::Record(input) => self.out.borrow_mut().record(&input),
            Effect::Output(Output::Role { process, role }) => self.enforcement.mark(process, role),
            Effect::Output(output) => self.out.borrow_mut().write(info, output),
            Effect::Reply(ticket, reply) => self.replies.decide(ticket, reply),
            Effect::Resume(process) => drop(self.enforcement.signal(process, Signal::CONT)),
            Effect::Kill { process, verdict } => {
                let is_killed = self.enforcement.signal(process, Signal::KILL);
                if let Some(verdict) = verdict.filter(|_| is_killed) {
                    self.feed([Input::Blocked { time: self.now(), process, verdict }]);
                }
            }
            Effect::FindEarlierRuns { request, tool, program } => {
                let history = self.history.store.as_ref().map(|store| store.dir().to_owned());
                self.searches.start(request, history, info.id.clone(), tool, program);
            }
            Effect::Notify { request, tool } if !info.is_hosted => {
                approval_requests::notify(&request, &tool);
            }
            Effect::Notify { .. } => {}
        }
    }

    /// Tells the outputs that the watch begins, or that more is known of the sandbox.
    pub fn announce(&self) {
        self.out.borrow_mut().write(self.info(), Output::Began(self.now()));
    }

    /// Has the kernel enforce a policy. The engine learns of it from [`Self::feed_policy`].
    pub fn enforce(&mut self, policy: EnforcedPolicy) -> Result<()> {
        let (is_isolated, now) = (self.enforcement.is_isolated, self.now());
        self.enforcement.enforce(policy, is_isolated, self.state.engine(), now)
    }

    /// Puts another version of its policy in force. On an error the old one stays.
    pub fn change_policy(&mut self, source: PolicySource) -> Result<()> {
        let Enforcement { policy: old, dataplane, .. } = &self.enforcement;
        let new = old.with_source(source, dataplane)?;
        if let Some((jail, (old, new))) = self
            .observer
            .jail
            .as_mut()
            .zip(old.rules.policy.as_ref().zip(new.rules.policy.as_ref()))
        {
            let opened = old.paths_opened_by(new).map_err(anyhow::Error::msg)?;
            opened.into_iter().try_for_each(|it| jail.open(it))?;
        }
        self.enforce(new)?;
        self.feed_policy(None);
        Ok(())
    }

    /// Gives the engine the policy that the kernel enforces, and a new description of the sandbox if there is one.
    pub fn feed_policy(&mut self, described: Option<SandboxInfo>) {
        let mut policy: Option<PolicySource> = self.enforcement.policy.source.clone();
        if let Some(source) = &mut policy {
            self.observer
                .calls
                .guard_policy(source.files().map(|(it, _)| Path::new(&source.cwd).join(it)));
            if let Some(folders) = &self.observer.folders {
                (source.cwd, source.home) = folders.clone();
            }
        }
        self.reconciliation.is_due |= described.is_some();
        self.report_hang_ups();
        self.step(match described {
            Some(info) => Step::Described { sandbox: info.into(), policy },
            None => Step::Policy(policy),
        });
        self.observer.survey(&self.state, self.wall_time());
        let folders = self.observer.folders.clone().map(|(work, home)| Folders {
            work,
            home,
            temp: String::new(),
        });
        let hosts = self.info().project().and_then(|it| self.history.usual_hosts(it));
        self.feed(folders.map(Input::Folders).into_iter().chain(hosts.map(Input::UsualHosts)));
    }

    pub fn report_unprotected(&mut self, reason: String) {
        self.enforcement.is_only_weak = false;
        if self.enforcement.unprotected.replace(reason.clone()).as_ref() != Some(&reason) {
            tracing::warn!("{:?} is unprotected, because {reason}", self.info().name);
            self.feed([Input::Unprotected { time: self.now(), reason }]);
        }
    }

    /// Reports a hosted sandbox whose first program can get round the daemon.
    pub fn check_privileges(&mut self) {
        let is_own = |pid: &u32| {
            let process = self.enforcement.with_maps(|maps| maps.process_by_pid(*pid));
            process.is_some_and(|it| it.sandbox == self.enforcement.key())
        };
        let pid = self.first_pid.filter(is_own).filter(|_| self.enforcement.unprotected.is_none());
        let Some(privileges) = pid.and_then(identity::privileges_of) else { return };
        let is_container = self.info().workload.container_id.is_some();
        if let Some(reason) =
            privileges.weakness(is_container, self.enforcement.policy.source.is_some())
        {
            self.report_weakness(reason);
        }
    }

    /// For a sandbox that is policed, and yet has a way round that. Only the first is reported.
    pub fn report_weakness(&mut self, reason: String) {
        if self.enforcement.unprotected.is_none() {
            tracing::warn!("{:?} is unprotected, because {reason}", self.info().name);
            self.enforcement.unprotected = Some(reason.clone());
            self.enforcement.is_only_weak = true;
            self.feed([Input::Privileged { time: self.now(), reason }]);
        }
    }

    pub fn note_action(&self, action: Action) {
        let SandboxInfo { cgroup, workload, .. } = self.info();
        let acted =
            Acted { cgroup: cgroup.clone(), container_id: workload.container_id.clone(), action };
        if let Some(actions) = &self.actions {
            actions.borrow_mut().push(acted);
        }
    }

    /// Carries an action out, and puts it on the record.
    pub fn act(&mut self, action: Action, by: String) -> Result<()> {
        let time = self.now();
        let done = self.enforcement.act(action, self.state.engine(), time);
        self.enforcement.check_frozen();
        self.freezes_at_start &= action == Action::Isolate;
        if by != PASSED_ON {
            self.note_action(action);
        }
        let error = done.as_ref().err().map(|error| format!("{error:#}"));
        let outcome = error.as_deref().unwrap_or("done");
        tracing::info!("{action} of {:?} by {by}: {outcome}", self.info().name);
        self.feed([Input::Action { time, action, by, error }]);
        done
    }

    /// Decodes a post.
    pub fn receive(&mut self, posted: &Posted) -> Result<Received, Refusal> {
        self.observer.calls.steps = self.clock.borrow_mut().steps();
        self.observer.calls.receive(posted)
    }

    /// Decodes what passes between a harness and its model. `session` is what the request names.
    pub fn with_speaker<T>(
        &mut self,
        process: ProcessId,
        session: Option<String>,
        decode: impl FnOnce(&Ingest, &Speaker) -> T,
    ) -> T {
        let (engine, now) = (self.state.engine(), self.now());
        let (likely, started_in) = engine.likely_harness(process);
        let harness = engine.harness_name(process).unwrap_or(&likely).as_str();
        let (logged, cwd) = self.observer.calls.context_of(process).unzip();
        let session = session
            .map(|it| it.as_str().into())
            .or(logged)
            .or_else(|| engine.latest_session(process));
        let session = session.unwrap_or_else(|| format!("gateway-{process}").as_str().into());
        let cwd = cwd.or(started_in.map(sandwatch_harness::paths::path));
        self.observer.calls.with_ingest(cwd.as_ref(), |ingest| {
            decode(ingest, &Speaker { process, harness, session, now })
        })
    }

    /// Feeds the records of a post. Its calls are answered through `response`. `has_user` says that someone is at the
    /// harness's terminal.
    pub fn feed_posted(&mut self, received: Received, response: &Response, has_user: bool) {
        let mut details = received.details.into_iter();
        for input in received.inputs {
            let Input::Call(call) = input else {
                self.feed([input]);
                continue;
            };
            let mut details = details.next().unwrap_or_default();
            details.can_prompt &= has_user;
            let ticket = self.replies.expect(response, call.id.clone());
            self.step(Step::Posted(PostedCall { ticket, call, details }.into()));
        }
    }

    pub fn take_lookups(&mut self, lookups: Lookups) {
        self.intake.lost += lookups.dropped;
        for (header, dns) in lookups.all {
            let seen = Seen::Act { detail: Detail::Dns(dns), state_of: None };
            self.intake.add_lookup(Subject(header).observed(&self.clock.borrow(), seen));
        }
    }

    pub fn take_reading(&mut self, subject: Subject, mut reading: Reading) {
        let time = subject.time(&self.clock.borrow());
        self.intake.release_lookups(time);
        self.observer.examine(subject, time, &mut reading, &mut self.state);
        // In a hosted sandbox, processes outside any lineage reveal the root, folders and environment, which `run`
        // knows in advance.
        if subject.0.lineage == 0
            && self.info().is_hosted
            && !matches!(reading, Reading::Act(_) | Reading::Opened { .. })
        {
            self.observer.calls.entered(subject.0.pid);
            if let Reading::Exec { exe, exec, env } = &reading {
                self.launched(subject.0.pid, time, exe, exec, env);
            }
        }
        let seen =
            self.observer.interpret(subject, time, reading, &mut self.state, &mut self.enforcement);
        let stopped = match &seen {
            Some(Seen::Harness { .. }) => {
                self.observer.find_secrets(&self.state, self.wall_time());
                None
            }
            Some(Seen::Exec { hints, .. }) if subject.is_stopped() => {
                Some(StoppedExec { process: subject.process(), time, call: shell::call_in(hints) })
            }
            _ => None,
        };
        self.intake.add(seen.map(|it| subject.observed(&self.clock.borrow(), it)), stopped);
    }

    fn launched(&mut self, pid: u32, time: Time, exe: &str, exec: &Exec, env: &[String]) {
        if !self.enforcement.gate.has_started() {
            if self.runtime_stages < MAX_RUNTIME_STAGES && runtime::may_be(exe, &exec.argv) {
                self.runtime_stages += 1;
                return;
            }
            let time = self.clock.borrow().on_wall(self.info().adopted.unwrap_or(time));
            let time = SystemTime::UNIX_EPOCH + time.since(Time(0)) + Duration::from_micros(1);
            self.enforcement.started(pid, time).unwrap_or_else(|it| tracing::warn!("{it:#}"));
            self.observer.name_files.follow_those_of(pid, true, &self.enforcement.gate);
            self.observer.name_files.look(self.clock.borrow().now());
            self.observer.learn_environment(env, &mut self.state);
            let home = env.iter().find_map(|pair| pair.strip_prefix("HOME=/"));
            self.observer.folders =
                Some((exec.cwd.clone(), format!("/{}", home.unwrap_or("root"))));
            self.feed_policy(None);
            let temp = env.iter().find_map(|pair| pair.strip_prefix("TMPDIR=")).unwrap_or_default();
            self.feed([Input::Folders(Folders { temp: temp.into(), ..Folders::default() })]);
            self.first_pid = Some(pid);
            self.check_privileges();
            if self.freezes_at_start {
                // The action's own event tells of a failure.
                let _ = self.act(Action::Freeze, PASSED_ON.into());
            }
        }
        let places = self.observer.calls.launched(pid, &exec.cwd, env);
        self.observer.find_secrets(&self.state, self.wall_time());
        if let Err(error) = self.enforcement.add_log_places(&places) {
            tracing::debug!("{:?}", format!("{error:#}"));
        }
    }

    /// Reads the logs, and feeds what has been taken. `reached` is the time up to which the ring has been read.
    pub fn digest(&mut self, reached: Time) {
        self.intake.release_lookups(reached);
        // The logs are read second and fed first, so that a record written before an exec is known at that exec.
        let (mut logged, before) = (Vec::new(), self.now());
        self.enforcement.end_cut_flows(before);
        let Observer { calls, host_logs, jail, name_files, .. } = &mut self.observer;
        name_files
            .confirm(reached, &self.enforcement.gate, || self.enforcement.lost_events() != Some(0));
        calls.steps = self.clock.borrow_mut().steps();
        calls.poll(before, &mut logged);
        host_logs.poll(calls, self.state.engine().sandbox(), before, &mut logged);
        let after = self.clock.borrow().now();
        self.log_notifier
            .borrow_mut()
            .follow(self.enforcement.key(), calls.untimed().chain(host_logs.untimed()));
        intake::end_after_reading(&mut logged, before, after);
        let mut reverts = Vec::new();
        if let Some(jail) = jail {
            if let Err(error) = self.enforcement.with_maps(|maps| jail.update_open_sockets(maps)) {
                tracing::debug!("{error:#}");
            }
            reverts.extend(
                jail.reverts().into_iter().map(|revert| Input::Revert { time: after, revert }),
            );
            jail.answer_keeper(self.clock.borrow().now(), reached, || {
                self.enforcement.lost_events() != Some(0)
            });
        }
        self.intake.close_batch(calls.unproven(logged, after), reverts, reached);
        self.feed_batches(Some(reached));
    }

    /// Feeds the batches that the ring has caught up with; with no time, all of them.
    fn feed_batches(&mut self, reached: Option<Time>) {
        while let Some(Batch { logged, seen, stopped, reached }) = self.intake.next_batch(reached) {
            let mut inputs = seen;
            inputs.splice(..0, self.observer.calls.believed(logged));
            self.step(Step::Batch { inputs, stopped, reached });
        }
    }

    /// Tells the core of held calls' hang-ups and finished history searches, and that time has passed.
    pub fn tend_requests(&mut self) {
        self.report_hang_ups();
        self.searches.finished().into_iter().for_each(|it| self.step(it));
        self.step(Step::Tick { is_isolated: self.enforcement.is_isolated });
    }

    /// `reached` is the time up to which the ring has been read.
    pub fn tick(&mut self, reached: Time) {
        self.digest(reached);
        if self.intake.is_loss_due(reached) {
            self.report_loss(reached, None);
        }
        self.reconcile();
        self.tend_requests();
        self.observer.tick();
        self.observer.name_files.look(self.now());
        let inherited = self.history.inherited();
        self.step(Step::Inherited(inherited));
        let lost = self.out.borrow().snapshots.as_ref().map(Recorder::take_lost_work);
        self.report_lost_work(lost.unwrap_or_default());
        if !self.history.is_behind() {
            self.submit_shared_state();
        }
        self.enforcement.renew_leases(self.state.engine(), self.now());
    }

    pub fn report_lost_work(&mut self, all: Vec<LostWork>) {
        for lost in all {
            self.feed([Input::WorkLost { time: self.now(), lost: lost.into() }]);
        }
    }

    fn reconcile(&mut self) {
        let vanished = self.reconciliation.vanished(self.state.engine(), self.state.reached());
        for id in &vanished {
            self.observer.secrets.forget(*id);
        }
        self.feed((!vanished.is_empty()).then_some(Input::Vanished(vanished)));
        if self.intake.waits_for().is_none() {
            let now = self.now();
            self.reconciliation
                .compare(self.state.engine(), now, |id| self.enforcement.process(id).is_some());
        }
    }

    fn report_loss(&mut self, time: Time, in_kernel: Option<u64>) {
        let count = self
            .intake
            .take_lost(in_kernel.or_else(|| self.enforcement.lost_events()).unwrap_or(0));
        self.feed((count > 0).then_some(Input::Loss { time, count }));
    }

    fn submit_shared_state(&mut self) {
        if let (.., Some(ledger)) = self.state.parts() {
            self.intake.lost += ledger.take_lost();
            self.history.submit(ledger);
        }
    }

    /// A call whose source has stopped waiting may run all the same, so the core must know that before it refuses one.
    fn report_hang_ups(&mut self) {
        self.replies.hung_up().into_iter().for_each(|it| self.step(Step::HungUp(it)));
    }

    fn abandon_waits(&mut self, reason: &'static str) {
        self.report_hang_ups();
        self.step(Step::Abandon { reason });
    }

    /// The monitor is stopping, and the sandbox runs on.
    pub fn suspend(&mut self, reached: Time) {
        self.tick(reached);
        self.feed_batches(None);
        self.abandon_waits("the monitor stopped while it waited for approval");
        self.submit_shared_state();
    }

    /// There will be no more records. `lost` is the kernel's last count, if it has removed its own.
    pub fn end(&mut self, lost: Option<u64>) {
        let (now, mut rest) = (self.now(), Vec::new());
        self.digest(now);
        self.feed_batches(None);
        self.observer.calls.finish(now, &mut rest);
        let rest = self.observer.calls.unproven(rest, self.now());
        self.feed(self.observer.calls.believed(rest));
        self.abandon_waits("the sandbox ended while it waited for approval");
        self.report_loss(now, lost);
        self.feed([Input::End(self.now())]);
        self.ended = now;
    }

    /// Call after [`Self::end`]. Waits at most `max_wait` for each of the history's final answers, and then tells the
    /// outputs that the sandbox is gone. With no `max_wait` it may give false, and must be called again.
    pub fn close(&mut self, max_wait: Option<Duration>) -> bool {
        while let (now, (.., Some(ledger))) = (self.now(), self.state.parts()) {
            match self.history.final_answer(ledger, now, max_wait) {
                FinalAnswer::Inherited(all) => self.step(Step::Inherited(all)),
                FinalAnswer::Awaited => return false,
                FinalAnswer::Given => break,
            }
        }
        self.out.borrow_mut().write(self.info(), Output::Ended(self.ended));
        true
    }
}
