//! Turns decided events into output, in order for each process, and shows them to the rules.

use std::collections::BTreeSet;

use super::{
    Engine,
    calls::CallCell,
    grants,
    intent::{Context, Zone},
    lineage::{Attribution, Lineage},
    pending_events::Held,
    rules::{Finding, Scene, spoils_log},
    tree::Life,
};
use crate::model::{
    Action, Detail, Event, Leftover, Method, Origin, Output, ProcessId, Status, Time,
    program::Ancestry, text::file_name,
};

impl Engine {
    pub(super) fn emit_or_hold(&mut self, event: Held, out: &mut Vec<Output>) {
        let is_next = self.tree.process(event.process).is_some_and(|process| process.held == 0);
        // Housekeeping is judged by all that has gone before it, so it may overtake nothing.
        let is_housekeeping = || {
            self.tree
                .lineage_of(event.process)
                .is_some_and(|it| matches!(it.attribution, Some(Attribution::Unasked)))
        };
        if is_next
            && (self.held.is_empty() || !is_housekeeping())
            && let Some(attribution) = self.attribution_of(&event)
        {
            return self.emit(event, Some(&attribution), out);
        }
        if let Some(process) = self.tree.process_mut(event.process) {
            process.held += 1;
        }
        self.held.push(event);
        while self.held.is_over_limit()
            && let Some(oldest) = self.held.pop()
        {
            let attribution = self.attribution_of(&oldest);
            self.emit_held(oldest, attribution.as_ref(), out);
        }
    }

    /// Sends out whatever has been decided.
    pub(super) fn release(&mut self, out: &mut Vec<Output>) {
        let mut waiting = std::mem::take(&mut self.held);
        let (mut blocked, mut kept) = (BTreeSet::new(), Vec::new());
        // How many unvisited events are behind one that stays. This avoids going through a flood each tick.
        let mut behind = 0;
        let may_be_overdue = waiting.has_refusals();
        while (behind < waiting.len() || may_be_overdue)
            && let Some(event) = waiting.pop()
        {
            let is_blocked = blocked.contains(&event.process);
            behind -= usize::from(is_blocked).min(behind);
            let attribution = if is_blocked { None } else { self.attribution_of(&event) };
            if attribution.is_some() || self.is_overdue(&event) {
                self.emit_held(event, attribution.as_ref(), out);
            } else {
                if blocked.insert(event.process) {
                    behind += self.tree.process(event.process).map_or(0, |it| it.held - 1);
                }
                kept.push(event);
            }
        }
        waiting.put_back(kept);
        self.held = waiting;
    }

    fn attribution_of(&mut self, event: &Held) -> Option<Attribution> {
        if event.is_set_up {
            return Some(Attribution::Infrastructure);
        }
        let lineage = self.tree.lineage_of(event.process)?;
        match (&lineage.attribution, &lineage.harness) {
            (Some(Attribution::Harness), Some(harness)) => {
                let is_due =
                    self.now >= event.time + self.wait_of(lineage) && !self.awaits_log(lineage);
                self.files.decide(event, harness, &self.calls, is_due)
            }
            (Some(Attribution::Unasked), _) => self.judge_unasked(event),
            (Some(Attribution::Housekeeping(Origin::Server)), ..) => {
                self.attribution_of_served(event, self.now >= event.time + self.wait_of(lineage))
            }
            (attribution, ..) => attribution.clone(),
        }
    }

    fn emit_held(&mut self, event: Held, attribution: Option<&Attribution>, out: &mut Vec<Output>) {
        if let Some(process) = self.tree.process_mut(event.process) {
            process.held -= 1;
        }
        self.emit(event, attribution, out);
    }

    /// With no attribution, the event goes out as `pending`.
    fn emit(&mut self, held: Held, attribution: Option<&Attribution>, out: &mut Vec<Output>) {
        let id = held.process;
        let mut event = self.new_event(held.time, held.detail);
        (event.pid, event.process, event.exe) = (Some(held.pid), Some(id), held.exe);
        (event.count, event.truncated) = (held.count, held.truncated);
        attribute(&mut event, attribution);
        grants::credit(&mut event, calls_of(attribution), &self.policy);
        let lineage = self.tree.lineage_of(id);
        if let Some(lineage) = lineage {
            let is_scratch = matches!(&event.detail, Detail::File(file) if self.is_wrappers(&file.path, lineage));
            // What looks like a call's command, and has no call, is not the harness's own. But a harness may try out
            // its own sandbox, with a shell alone.
            let is_trial = || {
                lineage.is_confined
                    && held.ancestry.since(lineage.forked).iter().all(|it| it.is_shell())
            };
            if matches!(attribution, Some(Attribution::Unasked))
                && lineage.is_wrapped
                && !is_trial()
            {
                event.origin = Some(Origin::Unexplained);
            }
            let is_before_exec =
                lineage.label.is_some() && event.time < lineage.began && lineage.serving.is_none();
            let is_spawned = matches!(lineage.attribution, Some(Attribution::Call { .. }));
            event.plumbing = is_spawned && (held.plumbing || is_scratch || is_before_exec);
            if event.session.is_none() {
                event.session =
                    lineage.harness.as_ref().and_then(|it| self.calls.latest_session(it.process));
            }
        }
        event.policy_match = self.policy_match(&event, calls_of(attribution));
        self.written.note(&event, &self.places);
        let process = lineage.map(|it| (it.root, &held.ancestry));
        let findings = self.judge(&mut event, calls_of(attribution), process, held.is_runtime);

        if attribution.is_none()
            && matches!(event.detail, Detail::Exec(_))
            && let Some(lineage) =
                self.tree.lineage_of_mut(id).filter(|lineage| lineage.attribution.is_none())
        {
            lineage.unjudged.get_or_insert_with(|| event.clone());
        }
        // Marked only now, so that no rule spares what merely poses as a runtime.
        event.plumbing |= held.is_runtime && event.origin == Some(Origin::Infrastructure);
        let is_exit = matches!(event.detail, Detail::Exit(_));
        let keys = self.keys.revealed_by(&event);
        let holder = (!keys.is_empty()).then(|| event.clone());
        out.push(Output::Event(event));
        self.raise(findings, out);
        if let Some(exec) = holder {
            self.emit_environment_keys(&exec, keys, calls_of(attribution), out);
        }
        if is_exit {
            self.emit_leftover(id, out);
        }
        if is_exit || self.tree.process(id).is_some_and(|it| it.life == Life::Reported) {
            self.forget(&[id]);
        }
    }

    /// Whether a file is one that the wrapper round a call's command writes for itself.
    fn is_wrappers(&self, path: &str, lineage: &Lineage) -> bool {
        let is_named_by_wrapper_alone = |text: &String| {
            let calls = calls_of(lineage.attribution.as_ref());
            // A short needle is found far quicker, and rules out nearly every read.
            text.contains(file_name(path))
                && text.contains(path)
                && calls.iter().all(|it| it.borrow().text().is_some_and(|it| !it.contains(path)))
                && self.places.locate(path, &[]).0 == Zone::Temporary
        };
        lineage.scratch.iter().any(|it| it == path)
            || lineage.command.as_ref().is_some_and(is_named_by_wrapper_alone)
    }

    /// Gives an event its intent, and shows it to the rules. `process` is its lineage's root, and its execs.
    fn judge(
        &mut self,
        event: &mut Event,
        calls: &[CallCell],
        process: Option<(ProcessId, &Ancestry)>,
        is_runtime: bool,
    ) -> Vec<Finding> {
        let Self { files, source, policy, tree, rules, places, sweeps, .. } = self;
        let context = process.and_then(|(root, ancestry)| {
            Some(Context { calls, lineage: tree.lineage(root)?, ancestry, places, files, policy })
        });
        let judged = context.as_ref().and_then(|context| {
            sweeps.mark(event, context);
            context.judge(event)
        });
        event.intent = judged.as_ref().map(|it| it.intent).filter(|_| event.detail.has_intent());
        let (lineage, judged) = (context.map(|it| it.lineage), judged.as_ref());
        let scene = Scene { calls, lineage, context, judged, files, source, policy, is_runtime };
        let (findings, spoils_log) = (rules.event(event, &scene), spoils_log(event, &scene));
        if spoils_log {
            source.formats.spoiled.get_or_insert(event.time);
        }
        findings
    }

    /// Gives a lineage its attribution, and shows the rules the event that had to go out before that.
    pub(super) fn settle(&mut self, root: ProcessId, to: &Attribution, out: &mut Vec<Output>) {
        let Some(mut event) = self.tree.settle(root, to.clone()) else { return };
        attribute(&mut event, Some(to));
        let process = event.process.and_then(|id| self.tree.process(id));
        let ancestry = process.map(|it| it.ancestry.clone()).unwrap_or_default();
        let findings = self.judge(&mut event, calls_of(Some(to)), Some((root, &ancestry)), false);
        self.raise(findings, out);
        self.tree.drop_if_empty(root);
    }

    /// A call's own record or its result.
    pub(super) fn emit_record(
        &mut self,
        call: CallCell,
        time: Time,
        detail: Detail,
        out: &mut Vec<Output>,
    ) {
        let mut event = self.new_event(time, detail);
        let attribution = Attribution::Call { calls: vec![call], method: Method::Id };
        attribute(&mut event, Some(&attribution));
        self.emit_without_process(event, calls_of(Some(&attribution)), out);
    }

    pub(super) fn emit_loss(&mut self, time: Time, count: u64, out: &mut Vec<Output>) {
        let event = Event { count: Some(count), ..self.new_event(time, Detail::Loss) };
        self.emit_without_process(event, &[], out);
    }

    pub(super) fn emit_policy(
        &mut self,
        time: Time,
        by: Option<String>,
        [error, allowed, accepted]: [Option<String>; 3],
        out: &mut Vec<Output>,
    ) {
        let status = if error.is_some() { Status::Error } else { Status::Ok };
        let event = self.new_event(time, Detail::Policy { status, error, by, allowed, accepted });
        self.emit_without_process(event, &[], out);
    }

    pub(super) fn emit_action(
        &mut self,
        time: Time,
        action: Action,
        by: String,
        error: Option<String>,
        out: &mut Vec<Output>,
    ) {
        if action == Action::Resume {
            self.alerts.rearm();
        }
        match (action, &mut self.source.isolation) {
            (Action::Isolate, isolation @ (None | Some((_, Some(_))))) => {
                // One that begins isolated was so before the monitor heard of it.
                *isolation = Some((if self.events == 0 { Time::default() } else { time }, None));
            }
            (Action::Resume, Some((_, end @ None))) => *end = Some(time),
            _ => {}
        }
        let status = if error.is_some() { Status::Error } else { Status::Ok };
        let event = self.new_event(time, Detail::Action { action, by, status, error });
        self.emit_without_process(event, &[], out);
    }

    pub(super) fn emit_without_process(
        &mut self,
        mut event: Event,
        calls: &[CallCell],
        out: &mut Vec<Output>,
    ) {
        event.policy_match = self.policy_match(&event, calls);
        let findings = self.judge(&mut event, calls, None, false);
        out.push(Output::Event(event));
        self.raise(findings, out);
    }

    pub(super) fn emit_leftover(&self, id: ProcessId, out: &mut Vec<Output>) {
        let Some(process) = self.tree.process(id).filter(|process| process.life == Life::Leftover)
        else {
            return;
        };
        let attribution = self.tree.lineage_of(id).and_then(|lineage| lineage.attribution.as_ref());
        let call = match attribution {
            Some(Attribution::Call { calls, method }) if calls.len() == 1 => {
                Some(calls[0].borrow().reference(*method))
            }
            _ => None,
        };
        out.push(Output::Leftover(Leftover {
            pid: process.pid,
            exe: process.exe.clone(),
            origin: origin(attribution),
            call,
        }));
    }

    pub(super) fn new_event(&mut self, time: Time, detail: Detail) -> Event {
        self.events += 1;
        let id = [&self.sandbox.id, "-", itoa::Buffer::new().format(self.events)].concat();
        Event::new(id, time, self.sandbox.name.clone(), self.sandbox.workload.clone(), detail)
    }
}

fn calls_of(attribution: Option<&Attribution>) -> &[CallCell] {
    if let Some(Attribution::Call { calls, .. }) = attribution { calls } else { &[] }
}

fn origin(attribution: Option<&Attribution>) -> Origin {
    match attribution {
        None | Some(Attribution::Unknown) => Origin::Pending,
        Some(Attribution::Call { .. }) => Origin::Call,
        Some(
            Attribution::Harness | Attribution::Launcher | Attribution::Idle | Attribution::Unasked,
        ) => Origin::Harness,
        Some(Attribution::Housekeeping(origin)) => *origin,
        Some(Attribution::Infrastructure | Attribution::Entering | Attribution::Probe) => {
            Origin::Infrastructure
        }
        Some(Attribution::Unexplained) => Origin::Unexplained,
    }
}

fn attribute(event: &mut Event, attribution: Option<&Attribution>) {
    event.origin = Some(origin(attribution));
    let Some(Attribution::Call { calls, method }) = attribution else { return };
    event.session = calls.first().map(|call| call.borrow().session.clone());
    match calls.as_slice() {
        [call] => event.call = Some(call.borrow().reference(*method)),
        tie => event.candidates = tie.iter().map(|call| call.borrow().id.clone()).collect(),
    }
}
