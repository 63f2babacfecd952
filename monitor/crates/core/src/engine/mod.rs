//! Ties what the kernel saw to the calls that caused it, and raises alerts.
//!
//! A pure function of its inputs: it reads no clock, file or socket, and iterates only over ordered
//! collections, so a recording replays to the same output.

mod accepting;
mod alerts;
mod argument_match;
mod calls;
mod checkpoint;
mod command;
mod emit;
mod grants;
mod in_process;
mod intent;
mod keys;
mod late_calls;
mod lineage;
mod matching;
mod pending_events;
mod permits;
mod policy_match;
mod probes;
mod rights;
mod rules;
mod scripts;
mod secret_deadline;
mod senders;
mod serving;
mod stopped_execs;
mod sweep;
#[cfg(test)]
mod tests;
mod tree;
mod twins;
mod typed;
mod unasked;
mod vanished;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    harness::Specs,
    model::{
        Call, CallId, CallResult, Detail, Event, Input, Method, Observation, Origin, Output,
        ProcessId, Rule, SandboxInfo, Seen, Time, ToolVerdict, Via,
    },
    policy::{Policy, Restrictions},
};
pub use accepting::{Accepted, Answer};
use alerts::Alerts;
pub use alerts::MAX_PER_RULE;
pub(crate) use calls::hash_json;
use calls::{Among, Calls};
use checkpoint::Restart;
use in_process::HarnessFiles;
use lineage::Attribution;
use pending_events::{Held, Queue};
use permits::Permit;
use rules::{Finding, Rules, Source};
pub use stopped_execs::Stopped;
use tree::{Life, Stage, Tree};

/// How long an event waits for the record of its call.
const WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Engine {
    sandbox: SandboxInfo,
    policy: Policy,
    /// The time up to which all input has been given.
    now: Time,
    tree: Tree,
    calls: Calls,
    files: HarnessFiles,
    keys: keys::Keys,
    rights: rights::Rights,
    written: unasked::Written,
    places: intent::Places,
    sweeps: sweep::Sweeps,
    held: Queue,
    source: Source,
    rules: Rules,
    alerts: Alerts,
    events: u64,
    restart: Restart,
    last_refusal: Time,
    /// The roots of the lineages that have been given a call's egress.
    holders: BTreeSet<ProcessId>,
    /// The process that posted the calls that are being fed.
    sender: Option<senders::Sender>,
    /// The process of the command that `run` started.
    command: Option<ProcessId>,
}

impl Engine {
    pub fn new(sandbox: SandboxInfo, harnesses: Specs) -> Self {
        let (alerts, source) = (Alerts::new(sandbox.clone()), Source::of(&sandbox));
        let mut places = intent::Places::default();
        sandbox.folders.iter().for_each(|it| places.learn(it));
        Self {
            alerts,
            source,
            places,
            sandbox,
            policy: Policy::empty(harnesses),
            ..Self::default()
        }
    }

    pub fn sandbox(&self) -> &SandboxInfo {
        &self.sandbox
    }

    /// Takes what the policy has blocked in a call that has ended, as a line for the model.
    pub fn take_blocks(&self, id: &CallId, tool: &str) -> Option<String> {
        self.calls.take_blocks(id, tool).map(|it| it.to_string())
    }

    pub fn latest_session(&self, harness: ProcessId) -> Option<crate::model::SessionId> {
        self.calls.latest_session(harness)
    }

    pub fn has_harness(&self) -> bool {
        self.source.harness.is_some()
    }

    /// Whether the passing of time can lead to output. While it can't, ticks may be left out.
    pub fn is_waiting(&self) -> bool {
        !self.held.is_empty()
            || self.tree.has_undecided()
            || self.alerts.has_updates()
            || self.rules.is_waiting()
            || matches!(self.restart, Restart::Owing(_))
    }

    pub fn feed(&mut self, input: Input, out: &mut Vec<Output>) {
        if self.settle_restart(&input, out) {
            return;
        }
        self.note_lateness(&input);
        self.note_refusal(&input);
        self.judge_secrets_before(&input, out);
        match input {
            // Whoever gives a policy has checked it. If it is bad all the same, the old one stays.
            Input::Policy(source) => {
                self.policy = Policy::parse(&source, self.policy.harnesses())
                    .unwrap_or_else(|_| self.policy.clone());
                self.source.setting.has_harness_rights = self.policy.has_harness_entries();
                self.sandbox.restrictions = Restrictions::of_source(&source).text().map(Into::into);
            }
            Input::Reload { time, error, by } => {
                self.emit_policy(time, by, [error, None, None], out);
            }
            Input::Allowed { time, by, allowance } => {
                self.emit_policy(time, Some(by), [None, Some(allowance.to_string()), None], out);
            }
            Input::Accepted { time, by, alert } => {
                self.alerts.accept(&alert);
                self.emit_policy(time, Some(by), [None, None, Some(alert)], out);
            }
            Input::Resume(saved) => self.resume(saved),
            Input::Workload(workload) => {
                self.sandbox.workload = Arc::new(workload);
                self.alerts.set_workload(&self.sandbox.workload);
                self.source.setting.is_in_pod = self.sandbox.workload.pod.is_some();
            }
            Input::Folders(folders) => self.places.learn(&folders),
            Input::UsualHosts(hosts) => self.source.usual_hosts = hosts,
            Input::Unprotected { time, reason } => {
                self.source.is_unprotected = true;
                self.raise(vec![rules::unprotected(time, &reason)], out);
            }
            Input::Privileged { time, reason } => {
                self.raise(vec![rules::unprotected(time, &reason)], out);
            }
            Input::Unpoliced { time, duration, has_gone } => {
                self.raise(vec![rules::unpoliced(time, duration, has_gone)], out);
            }
            Input::Action { time, action, by, error } => {
                self.emit_action(time, action, by, error, out);
            }
            Input::Limit { time, resource, limit, count } => {
                self.raise(vec![rules::limit_reached(time, resource, limit, count)], out);
            }
            Input::Revert { time, revert } => {
                let event = self.new_event(time, Detail::Revert(revert.into()));
                self.emit_without_process(event, &[], out);
            }
            Input::WorkLost { time, lost } => {
                let crate::model::Event { call, session, .. } = &lost.event;
                let call = call
                    .as_ref()
                    .and_then(|it| self.calls.find(&it.id, session.as_ref(), Via::Log));
                let call = call.map(|it| it.borrow().describe());
                self.raise(vec![rules::work_lost(time, &lost, call, &self.sandbox)], out);
            }
            Input::Kernel(observation) => self.observe(observation, out),
            Input::PostedBy { time, by, via } => self.note_sender(time, by, via, out),
            Input::Verdict(verdict) => self.calls.next_verdict = Some(verdict),
            Input::Call(call) => self.call(call, out),
            Input::Decision(decision) => self.decided(decision, out),
            Input::Blocked { time, process, verdict } => self.blocked(time, process, verdict, out),
            Input::Result(result) => self.result(&result, out),
            Input::StartNumber { id, via, number } => {
                self.calls
                    .find(&id, None, via)
                    .inspect(|it| it.borrow_mut().start_number = Some(number));
            }
            Input::Inherited(all) => self.inherit(all, out),
            Input::Conversation(_) | Input::ClockStep { .. } => {}
            Input::Keys { turn, keys } => self.emit_conversation_keys(&turn, keys, out),
            Input::Format(news) => self.source.formats.note(news),
            Input::Log(news) => {
                self.source.trouble = Some(news.clone());
                out.push(Output::Log(news));
            }
            Input::Loss { time, count } => self.emit_loss(time, count, out),
            Input::Vanished(ids) => self.forget(&ids),
            Input::Tick(time) => self.advance(time, out),
            Input::Closing(_) => self.tree.mark_leftovers(),
            Input::End(time) => self.end(time, out),
        }
    }

    fn observe(&mut self, observation: Observation, out: &mut Vec<Output>) {
        // A lookup is reported when it is answered, which may be after its process has exited.
        let is_late = matches!(observation.seen, Seen::Act { detail: Detail::Dns(_), .. })
            && self.tree.process(observation.process).is_none();
        if is_late || observation.process == ProcessId::NONE {
            if let Seen::Act { detail, .. } = observation.seen {
                // A socket can act when its process is gone, or in the hands of one outside the sandbox.
                let event = self.new_event(observation.time, detail);
                self.emit_without_process(
                    Event { origin: Some(Origin::Unexplained), ..event },
                    &[],
                    out,
                );
            }
            return;
        }
        self.tree.admit(&observation, &self.sandbox);
        self.note_commands_end(&observation);
        let Observation { time, process: id, count, truncated, seen, .. } = observation;
        let (detail, state_of) = match seen {
            Seen::Began => return,
            Seen::Harness { name, log } => {
                self.files.keep(&log);
                if let Some(program) = self.tree.process(id).and_then(|it| it.ancestry.last()) {
                    self.places.add_project(&program.cwd);
                }
                self.source.harness.get_or_insert_with(|| (name.clone(), log));
                self.note_first_harness(&name);
                self.tree.promote(id, name, time);
                self.note_harness(id, out);
                return self.decide_all(out);
            }
            Seen::Exec { exe, mut hints, detail } => {
                self.keys.execed(id, time, std::mem::take(&mut hints.keys));
                if let Detail::Exec(exec) = &detail {
                    let is_first = self.tree.lineage(id).is_some_and(|it| it.label.is_none());
                    let is_plumbing = hints.plumbing;
                    let undecided =
                        self.tree.execed(id, time, exe, *hints, exec, &self.sandbox.probes);
                    self.note_serving(id, time, &detail);
                    if let Some(root) = undecided {
                        self.decide(root, out);
                    }
                    self.note_program(id, is_first && !is_plumbing, out);
                }
                (detail, None)
            }
            Seen::Act { detail, state_of } => {
                self.tree.acted(id, time, &detail);
                self.files.note(&detail);
                if matches!(detail, Detail::Exit(_)) {
                    self.rights.exited(id);
                }
                let harness = self.tree.lineage(id).and_then(|it| it.harness.as_ref());
                if harness.is_some_and(|it| it.process == id && state_of.as_ref() == Some(&it.name))
                {
                    self.files.note_state(id, time, &detail);
                }
                self.note_serving(id, time, &detail);
                (detail, state_of)
            }
        };
        let is_set_up = self.tree.is_setting_up(id);
        let Some(process) = self.tree.process_mut(id) else { return };
        if let Detail::File(file) = &detail
            && process.ancestry.last().is_some_and(|it| intent::shadows_module(file, it))
        {
            process.ancestry.runs_script(&file.path);
        }
        let (pid, exe, plumbing) =
            (process.pid, process.exe.clone(), process.stage == Stage::Wrapper);
        let event = Held {
            time,
            process: id,
            pid,
            exe,
            ancestry: process.ancestry.clone(),
            plumbing,
            is_set_up,
            is_runtime: process.stage == Stage::Entering,
            count,
            truncated,
            state_of,
            detail,
        };
        self.emit_or_hold(event, out);
    }

    fn note_first_harness(&mut self, name: &crate::model::HarnessName) {
        self.sandbox.harness.get_or_insert_with(|| name.clone());
    }

    fn note_commands_end(&mut self, Observation { process, seen, .. }: &Observation) {
        match seen {
            Seen::Exec { .. } if !self.sandbox.is_hosted => {
                self.command = self.command.or(Some(*process));
            }
            Seen::Act { detail: Detail::Exit(exit), .. } if self.command == Some(*process) => {
                self.sandbox.exit = Some(*exit);
            }
            _ => {}
        }
    }

    fn call(&mut self, mut call: Call, out: &mut Vec<Output>) {
        let sender = self.sender.filter(|sender| sender.via == call.via);
        call.harness = call.harness.or(sender.and_then(|sender| sender.harness));
        let server = sender.filter(|sender| sender.via == Via::Mcp).map(|sender| sender.root);
        // A proxy seldom knows the session.
        if let Some(session) = server.and(call.harness).and_then(|it| self.calls.latest_session(it))
        {
            call.session = session;
        }
        self.source.has_gateway |= call.via == Via::Gateway;
        let (time, input) = (call.time, call.input.clone());
        let verdict =
            if self.is_users_own(&call) { ToolVerdict::FREE } else { self.verdict_on(&call) };
        if let Some(call) = self.calls.add(call, server) {
            call.borrow_mut().permit =
                (verdict != ToolVerdict::FREE).then_some(Permit { verdict, standing: None });
            self.source.has_calls = true;
            self.emit_record(call, time, Detail::Call { input }, out);
        }
    }

    fn result(&mut self, result: &CallResult, out: &mut Vec<Output>) {
        if let Some(call) = self.calls.end(result) {
            self.report_unasked(&call, result.time, out);
            self.emit_record(call, result.time, Detail::Result { status: result.status }, out);
        }
    }

    fn inherit(&mut self, all: Vec<crate::model::Inheritance>, out: &mut Vec<Output>) {
        let judge = |it| rules::inherited(it, &self.sandbox.id, &self.policy);
        self.raise(all.into_iter().filter_map(judge).collect(), out);
        // No tick may follow.
        self.alerts.flush(None, out);
    }

    fn advance(&mut self, time: Time, out: &mut Vec<Output>) {
        self.now = self.now.max(time);
        self.decide_all(out);
        self.release(out);
        let findings = self.rules.tick(self.now, &self.source);
        self.raise(findings, out);
        self.alerts.flush(Some(self.now), out);
    }

    fn end(&mut self, time: Time, out: &mut Vec<Output>) {
        // Nothing more will come, so every wait is over.
        self.source.export_delay = None;
        self.source.has_ended = true;
        self.advance(self.now.max(time) + WAIT + WAIT, out);
        for call in self.calls.select(Among::Since(time), None, |call| call.ended.is_none()) {
            self.report_unasked(&call, time, out);
        }
        for id in self.tree.select(|it| it.life == Life::Leftover) {
            self.emit_leftover(id, out);
        }
        let findings = self.rules.end(time, &self.source);
        self.raise(findings, out);
        self.alerts.flush(None, out);
    }

    fn decide_all(&mut self, out: &mut Vec<Output>) {
        for root in self.tree.undecided() {
            self.decide(root, out);
        }
    }

    fn decide(&mut self, root: ProcessId, out: &mut Vec<Output>) {
        if let Some(call) =
            self.tree.lineage(root).and_then(|it| scripts::call_of(it, &self.calls, self.now))
        {
            self.call(call, out);
        }
        let Some(lineage) = self.tree.lineage(root).filter(|lineage| lineage.attribution.is_none())
        else {
            return;
        };
        let is_due = self.is_due(lineage);
        let attribution =
            self.attribution_of_lineage(lineage, is_due).map(|it| self.in_order(lineage, it));
        let attribution =
            attribution.filter(|attribution| is_due || !self.awaits_twin(lineage, attribution));
        self.note_holder(root, attribution.as_ref());
        let attribution = match attribution {
            Some(Attribution::Unexplained) => self
                .attribution_of_typed(root, out)
                .unwrap_or_else(|| self.attribution_of_unasked(root)),
            Some(attribution) => attribution,
            None => return,
        };
        if let Attribution::Call { calls, method: Method::Id | Method::Command } = &attribution {
            for mut call in calls.iter().map(|it| it.borrow_mut()) {
                call.claimed |= calls.len() == 1;
                call.is_tied |= calls.len() > 1;
            }
        }
        self.settle(root, &attribution, out);
        if matches!(attribution, Attribution::Unasked) {
            self.judge_held(root);
        }
    }

    fn raise(&mut self, findings: Vec<Finding>, out: &mut Vec<Output>) {
        for finding in findings {
            self.source.formats.is_tampered |= finding.rule == Rule::LogTampering;
            self.alerts.raise(finding, &self.policy, out);
        }
    }
}
