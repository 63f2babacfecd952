//! All that is decided about one live sandbox, as a state machine.
//!
//! The runtime gives [`SandboxState::step`] what has happened, and carries out the [`Effect`]s in their order.

mod hook_queue;
mod step;
#[cfg(test)]
mod tests;

use std::time::Duration;

use hook_queue::HookQueue;
pub use step::{Effect, Step, StoppedExec};

use crate::{
    approvals::{Approvals, Context, PendingCall, PostedCall},
    engine::{Engine, Stopped},
    model::{Inheritance, Input, Output, Permission, PolicySource, SandboxInfo, Time, ToolVerdict},
    redact::Redactor,
    shared_state::Ledger,
};

pub struct SandboxState {
    engine: Engine,
    redactor: Redactor,
    approvals: Approvals,
    hooks: HookQueue,
    /// Processes that wait at their exec for the log to name their call.
    stopped: Vec<Stopped>,
    ledger: Option<Ledger>,
    is_recorded: bool,
    /// The time up to which all input has been given.
    reached: Time,
    /// How many inputs the engine has had.
    inputs: u64,
    /// Empty between steps, and kept for its capacity.
    outputs: Vec<Output>,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// The key of the redactor's hashes, which no sandbox knows.
    pub secret: [u8; 32],
    /// There is a history, to which the use of shared state is reported.
    pub has_history: bool,
    /// Each input is wanted as an [`Effect::Record`].
    pub is_recorded: bool,
}

impl SandboxState {
    pub fn new(engine: Engine, options: Options) -> Self {
        Self {
            engine,
            redactor: Redactor::new(options.secret),
            approvals: Approvals::new(options.secret),
            hooks: HookQueue::default(),
            stopped: Vec::new(),
            ledger: options.has_history.then(Ledger::default),
            is_recorded: options.is_recorded,
            reached: Time::default(),
            inputs: 0,
            outputs: Vec::new(),
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// The parts that the secret and shared-file trackers need before an event reaches the engine.
    pub fn parts(&mut self) -> (&Engine, &mut Redactor, Option<&mut Ledger>) {
        (&self.engine, &mut self.redactor, self.ledger.as_mut())
    }

    /// The time up to which all input has been given.
    pub fn reached(&self) -> Time {
        self.reached
    }

    /// Grows whenever the engine has had input.
    pub fn revision(&self) -> u64 {
        self.inputs
    }

    /// Whether a [`Step::Tick`] would do nothing, and no facts wait for the history.
    pub fn is_idle(&self) -> bool {
        !self.engine.is_waiting()
            && self.approvals.is_empty()
            && self.hooks.is_empty()
            && self.stopped.is_empty()
            && !self.ledger.as_ref().is_some_and(Ledger::has_facts)
    }

    /// The calls that wait for a person.
    pub fn pending_calls(&self) -> impl Iterator<Item = PendingCall> {
        self.approvals.pending(&self.engine.sandbox().name)
    }

    pub fn has_request(&self, id: &str) -> bool {
        self.approvals.has_request(id)
    }

    pub fn step(&mut self, now: Time, step: Step, effects: &mut Vec<Effect>) {
        // These concern every call that has been posted, so the approvals must have them all.
        if matches!(step, Step::HungUp(_) | Step::Abandon { .. }) {
            self.answer_hooks(now, true, effects);
        }
        match step {
            Step::Inputs(inputs) => self.feed(inputs, effects),
            Step::Batch { inputs, stopped, reached } => {
                for exec in stopped {
                    self.note_stopped(exec);
                }
                effects.reserve(inputs.len());
                self.feed(inputs, effects);
                self.release_stopped(reached, effects);
                self.reached = self.reached.max(reached);
            }
            Step::Posted(posted) => {
                if let Some(posted) = self.hooks.offer(*posted, &self.engine) {
                    self.posted(&posted, now, effects);
                }
                self.answer_hooks(now, false, effects);
            }
            Step::Policy(source) => {
                self.feed(source.map(Input::Policy), effects);
                self.decide(now, effects, Approvals::review);
            }
            Step::Described { sandbox, policy } => self.describe(*sandbox, policy, now, effects),
            Step::HungUp(ticket) => self.approvals.hung_up(ticket),
            Step::EarlierRuns { request, summary } => self.approvals.found(&request, summary),
            Step::Answered { request, answer, by } => {
                self.decide(now, effects, |it, context| it.answer(&request, answer, by, context));
            }
            Step::Inherited(all) => self.inherit(&all, effects),
            Step::Tick { is_isolated } => {
                self.answer_hooks(now, false, effects);
                self.decide(now, effects, |it, context| it.tick(is_isolated, context));
                // Idle ticks are left out, so that an idle sandbox's recording does not grow.
                if self.engine.is_waiting() && self.reached > Time::default() {
                    self.feed([Input::Tick(self.reached)], effects);
                }
                // A burst must not leave its memory behind in each of many sandboxes.
                self.outputs.shrink_to(4);
            }
            Step::Abandon { reason } => {
                self.decide(now, effects, |it, context| it.refuse_all(reason, context));
                // Nothing more will be read, so each wait is as good as over.
                self.release_stopped(now + Duration::from_mins(1), effects);
            }
        }
    }

    fn feed(&mut self, inputs: impl IntoIterator<Item = Input>, effects: &mut Vec<Effect>) {
        // The first pass goes over all of them, since a call is fed ahead of the execs that were read with it.
        let mut inputs: Vec<_> = inputs.into_iter().collect();
        let mut verdicts = Vec::with_capacity(inputs.len());
        inputs.retain_mut(|input| {
            if let Input::Conversation(conversation) = input {
                let Some(keys) = self.redactor.scan_conversation(conversation) else {
                    return false;
                };
                *input = keys;
            }
            // Boxed, since nearly every input has none, and each slot takes the room of one.
            verdicts.push(self.first_pass(input).map(Box::new));
            true
        });
        for (input, verdict) in inputs.into_iter().zip(verdicts) {
            self.second_pass(input, verdict.map(|it| *it), effects);
        }
    }

    /// Judges a call, and then starts to redact the input.
    fn first_pass(&mut self, input: &mut Input) -> Option<ToolVerdict> {
        let policy = self.engine.policy();
        let has_rules = !policy.tools().is_empty() || policy.default_action() != Permission::Allow;
        let verdict = match &*input {
            Input::Call(it) if has_rules => Some(policy.judge(&it.tool, &it.intent, &it.input)),
            _ => None,
        };
        self.redactor.first_pass(input);
        verdict
    }

    fn second_pass(
        &mut self,
        mut input: Input,
        verdict: Option<ToolVerdict>,
        effects: &mut Vec<Effect>,
    ) {
        self.redactor.second_pass(&mut input, || self.engine.unmatched_texts(self.reached));
        if let Some(mut verdict) = verdict.map(Input::Verdict) {
            self.redactor.input(&mut verdict);
            self.give_engine(verdict, effects);
        }
        self.give_engine(input, effects);
    }

    fn give_engine(&mut self, input: Input, effects: &mut Vec<Effect>) {
        self.inputs += 1;
        effects.extend(self.is_recorded.then(|| Effect::Record(input.clone())));
        self.engine.feed(input, &mut self.outputs);
        for output in self.outputs.drain(..) {
            if let Output::Event(event) = &output
                && self.engine.policy().gates_calls()
            {
                self.approvals.note(event);
            }
            if let Some(ledger) = &mut self.ledger {
                ledger.note(&output, &self.engine);
            }
            effects.push(Effect::Output(output));
        }
    }

    /// Has the approvals decide something, and feeds the decisions to the engine before any reply is sent.
    fn decide(
        &mut self,
        now: Time,
        effects: &mut Vec<Effect>,
        task: impl FnOnce(&mut Approvals, &mut Context),
    ) {
        let (engine, redactor) = (&self.engine, &self.redactor);
        let mut context =
            Context { engine, redactor, now, inputs: Vec::new(), effects: Vec::new() };
        task(&mut self.approvals, &mut context);
        let Context { inputs, effects: replies, .. } = context;
        self.feed(inputs, effects);
        effects.extend(replies);
    }

    fn answer_hooks(&mut self, now: Time, is_urgent: bool, effects: &mut Vec<Effect>) {
        while let Some(posted) = self.hooks.next(&self.engine, now, is_urgent) {
            self.posted(&posted, now, effects);
        }
    }

    fn posted(&mut self, posted: &PostedCall, now: Time, effects: &mut Vec<Effect>) {
        let mut call = Input::Call(posted.call.clone());
        let verdict = self.first_pass(&mut call);
        self.second_pass(call, verdict.clone(), effects);
        let verdict = verdict.unwrap_or(ToolVerdict::FREE);
        self.decide(now, effects, |it, context| it.posted(posted, verdict, context));
    }

    /// Only the engine is made anew, from its own checkpoint. All else that is known of the sandbox stays.
    fn describe(
        &mut self,
        sandbox: SandboxInfo,
        policy: Option<PolicySource>,
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        let saved = self.engine.last_checkpoint();
        self.engine = Engine::new(sandbox, self.engine.policy().harnesses());
        self.feed(policy.map(Input::Policy).into_iter().chain([Input::Resume(saved)]), effects);
        self.decide(now, effects, Approvals::review);
    }

    fn inherit(&mut self, all: &[Inheritance], effects: &mut Vec<Effect>) {
        for of_one in all.chunk_by(|one, other| one.reader == other.reader) {
            self.ledger.iter_mut().for_each(|it| it.set_reader(Some(of_one[0].reader)));
            self.feed([Input::Inherited(of_one.to_vec())], effects);
        }
        self.ledger.iter_mut().for_each(|it| it.set_reader(None));
    }

    /// Judges the command of a stopped process, before its exec is fed or redacted.
    fn note_stopped(&mut self, StoppedExec { process, time, call }: StoppedExec) {
        let is_first = self.engine.awaits_command(process);
        let call = call.filter(|_| is_first);
        let verdict =
            call.map(|(tool, intent, input)| self.engine.policy().judge(tool, &intent, &input));
        self.stopped.push(Stopped { process, time, is_first, verdict });
    }

    /// `reached` is the time up to which all input has been fed.
    fn release_stopped(&mut self, reached: Time, effects: &mut Vec<Effect>) {
        self.stopped.retain(|stopped| {
            self.engine.release_of(stopped, reached).map(|it| effects.push(it)).is_none()
        });
    }
}
