//! Answers the calls that are posted before they run, and keeps those that wait for a person.

pub mod activity;
mod context;
mod pending;
mod posted;

use std::{collections::VecDeque, time::Duration};

use activity::SessionActivity;
pub(crate) use context::Context;
pub use pending::{Answer, PendingCall};
pub use posted::{CallReply, Details, PostedCall, Ticket};

use crate::{
    engine::hash_json,
    model::{
        ApprovalState, Call, Event, HoldRequest, Intent, Note, Permission, Scope, SessionId, Time,
        ToolVerdict, Via,
    },
    policy::Mode,
    state::Effect,
};

const MAX_REQUESTS: usize = 32;
/// The largest arguments, as JSON, that a person is asked to review.
const MAX_INPUT_BYTES: usize = 512 << 10;
const MAX_REMEMBERED: usize = 1024;
/// If the history search takes longer, the request is shown without the earlier runs.
const HISTORY_TIMEOUT: Duration = Duration::from_secs(3);
/// Who is recorded as deciding when the harness asks its own user.
const HARNESS_PROMPT: &str = "the harness's prompt";

/// A call that waits for a person.
struct Request {
    id: String,
    posted: PostedCall,
    verdict: ToolVerdict,
    session: SessionId,
    expires: Time,
    has_hung_up: bool,
    stage: Stage,
}

enum Stage {
    /// The history is being searched for earlier runs, until this time.
    Searching(Time),
    Found(String),
    /// A person can see the request, with what this session and earlier ones have done.
    Open {
        so_far: String,
        earlier: String,
    },
}

pub(crate) struct Approvals {
    /// Makes the ids of requests unguessable.
    secret: [u8; 32],
    requests: Vec<Request>,
    requests_made: u64,
    activity: SessionActivity,
    /// The calls that are approved for their session, each with who approved it. Latest first.
    for_session: VecDeque<(blake3::Hash, String)>,
    /// The calls that were approved at one source, and may yet come through a later one: after the gateway a hook,
    /// and after either an MCP proxy.
    passed: VecDeque<(Via, blake3::Hash)>,
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    list.push_front(item);
    list.truncate(MAX_REMEMBERED);
}

/// Equal for the calls that one approval for the session covers.
fn identity(
    PostedCall { call, details, .. }: &PostedCall,
    verdict: &ToolVerdict,
    session: &SessionId,
) -> blake3::Hash {
    let mut input = details.input.clone();
    if let (Intent::Run(_), Some(fields)) = (&call.intent, input.as_object_mut()) {
        // The model rewords the description each time, and it has no effect on the command.
        fields.remove("description");
    }
    hash_json(serde_json::json!([session, call.tool, input, details.cwd, verdict.egress]))
}

/// Equal for one call from each of its sources, which differ in what they give beside a command.
fn substance(PostedCall { call, details, .. }: &PostedCall) -> blake3::Hash {
    match &call.intent {
        Intent::Run(command) => hash_json(serde_json::json!(command)),
        _ => hash_json(details.input.clone()),
    }
}

impl Request {
    /// Why the request must now be refused, if it must.
    fn refusal_reason(&self, is_isolated: bool, context: &Context) -> Option<&'static str> {
        let call = &self.posted.call;
        if self.has_hung_up || context.engine.open_in(&call.id, &call.session, call.via).is_none() {
            Some("the harness stopped waiting for approval")
        } else if is_isolated {
            Some("it needs approval, and the sandbox is isolated")
        } else {
            (context.now >= self.expires)
                .then_some("it needs approval, and nobody gave that in time")
        }
    }

    fn refuse(self, reason: &str, by: Option<String>, context: &mut Context) {
        let verdict = ToolVerdict { reason: reason.into(), ..self.verdict };
        context.deny(&self.posted, verdict, by, self.has_hung_up);
    }

    fn pending(&self, sandbox: &str) -> Option<PendingCall> {
        let Stage::Open { so_far, earlier } = &self.stage else { return None };
        let PostedCall { call, details, .. } = &self.posted;
        Some(PendingCall {
            id: self.id.clone(),
            sandbox: sandbox.into(),
            session: self.session.clone(),
            expires: self.expires,
            tool: call.tool.clone(),
            input: details.input.clone(),
            cwd: details.cwd.clone(),
            reason: self.verdict.reason.clone(),
            egress: self.verdict.egress.clone(),
            withheld: self.verdict.withheld.clone(),
            so_far: so_far.clone(),
            earlier: earlier.clone(),
        })
    }
}

impl Approvals {
    pub fn new(secret: [u8; 32]) -> Self {
        let (requests, activity, for_session, passed) = Default::default();
        Self { secret, requests, requests_made: 0, activity, for_session, passed }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn has_request(&self, id: &str) -> bool {
        self.requests.iter().any(|it| it.id == id)
    }

    pub fn pending(&self, sandbox: &str) -> impl Iterator<Item = PendingCall> {
        self.requests.iter().filter_map(move |it| it.pending(sandbox))
    }

    pub fn note(&mut self, event: &Event) {
        self.activity.note(event);
    }

    /// Allows, denies or holds a call that the engine has just been given. `verdict` is the policy's.
    pub fn posted(&mut self, posted: &PostedCall, verdict: ToolVerdict, context: &mut Context) {
        let call = &posted.call;
        let known = context.engine.permit_of(&call.id, &call.session, call.via);
        if verdict == ToolVerdict::FREE && known.is_none() {
            return context.reply(posted, CallReply::Go);
        }
        let state = known.and_then(|it| it.standing);
        // The hook did not allow this MCP call, and the harness sent it to the proxy anyway.
        let was_refused = call.via == Via::Mcp
            && matches!(state, Some(ApprovalState::Held | ApprovalState::Denied));
        let is_audit = context.engine.policy().mode() == Mode::Audit;
        if is_audit || verdict.action == Permission::Allow && !was_refused {
            context.decide(call, verdict.action.unenforced(), verdict, Note::default());
            context.reply(posted, CallReply::Go);
        } else if was_refused {
            context.reply(posted, CallReply::refusal("it was not allowed at the harness's hook"));
        } else if verdict.action == Permission::Deny {
            context.deny(posted, verdict, None, false);
        } else if call.via != Via::Gateway
            && state == Some(ApprovalState::Allowed)
            && self.has_passed(posted)
        {
            self.release(posted, CallReply::Go, context);
        } else if let Err(reason) = self.ask(posted, &verdict, context) {
            context.deny(posted, ToolVerdict { reason: reason.into(), ..verdict }, None, false);
        }
    }

    /// An approval at one source lets the call through a later one once.
    fn has_passed(&mut self, posted: &PostedCall) -> bool {
        let is_it = |(via, it): &(Via, _)| *via != posted.call.via && *it == substance(posted);
        let at = self.passed.iter().position(is_it);
        at.and_then(|at| self.passed.remove(at)).is_some()
    }

    /// Holds the call for approval, unless it is approved for its session. The error says why nobody can be asked.
    fn ask(
        &mut self,
        posted: &PostedCall,
        verdict: &ToolVerdict,
        context: &mut Context,
    ) -> Result<(), &'static str> {
        let call = &posted.call;
        let session = context.engine.open_in(&call.id, &call.session, call.via);
        let session = session.ok_or("a call with its id has already ended")?;
        let identity = identity(posted, verdict, &session);
        if let Some((_, by)) = self.for_session.iter().find(|(it, _)| *it == identity) {
            self.allow(posted, verdict.clone(), by.clone(), Scope::Session, context);
            return Ok(());
        }
        if self.requests.len() >= MAX_REQUESTS {
            return Err("too many calls are waiting for approval");
        }
        if posted.details.input.to_string().len() > MAX_INPUT_BYTES {
            return Err("it needs approval, and is too large to show");
        }
        self.requests_made += 1;
        let seed = format!(
            "request {} {} {}",
            context.engine.sandbox().id,
            context.now.0,
            self.requests_made
        );
        let id = blake3::keyed_hash(&self.secret, seed.as_bytes()).to_hex()[..8].to_owned();
        context.decide(call, ApprovalState::Held, verdict.clone(), Note::default());
        let (tool, program) = (call.tool.clone(), activity::program(call));
        context.effects.push(Effect::FindEarlierRuns { request: id.clone(), tool, program });
        self.requests.push(Request {
            id,
            posted: posted.clone(),
            verdict: verdict.clone(),
            session,
            expires: context.now + context.engine.policy().approvals.timeout,
            has_hung_up: false,
            stage: Stage::Searching(context.now + HISTORY_TIMEOUT),
        });
        Ok(())
    }

    fn allow(
        &mut self,
        posted: &PostedCall,
        verdict: ToolVerdict,
        by: String,
        scope: Scope,
        context: &mut Context,
    ) {
        let note = Note { by: Some(by), scope: Some(scope), request: None };
        context.decide(&posted.call, ApprovalState::Allowed, verdict, note);
        self.release(posted, CallReply::Go, context);
    }

    fn release(&mut self, posted: &PostedCall, reply: CallReply, context: &mut Context) {
        let Call { via, intent, .. } = &posted.call;
        if *via == Via::Gateway || *via == Via::Hook && *intent == Intent::Unknown {
            remember(&mut self.passed, (*via, substance(posted)));
        }
        context.reply(posted, reply);
    }

    pub fn hung_up(&mut self, ticket: Ticket) {
        self.requests.iter_mut().for_each(|it| it.has_hung_up |= it.posted.ticket == ticket);
    }

    pub fn found(&mut self, id: &str, earlier: String) {
        let is_it = |it: &&mut Request| it.id == id && matches!(it.stage, Stage::Searching(_));
        if let Some(request) = self.requests.iter_mut().find(is_it) {
            request.stage = Stage::Found(earlier);
        }
    }

    /// Opens the requests whose search is over, and refuses those that can wait no longer.
    pub fn tick(&mut self, is_isolated: bool, context: &mut Context) {
        for request in std::mem::take(&mut self.requests) {
            match (request.refusal_reason(is_isolated, context), &request.stage) {
                (Some(reason), _) => request.refuse(reason, None, context),
                (None, Stage::Found(earlier)) => self.open(earlier.clone(), request, context),
                (None, Stage::Searching(due)) if context.now >= *due => {
                    self.open(activity::HISTORY_TOO_SLOW.into(), request, context);
                }
                (None, _) => self.requests.push(request),
            }
        }
    }

    fn open(&mut self, earlier: String, mut request: Request, context: &mut Context) {
        request.stage = Stage::Open { so_far: self.activity.of(&request.session), earlier };
        let Some(pending) = request.pending(&context.engine.sandbox().name) else { return };
        let (posted, verdict) = (&request.posted, request.verdict.clone());
        if posted.details.can_prompt && context.engine.policy().approvals.prompt {
            let note = Note { by: Some(HARNESS_PROMPT.into()), ..Note::default() };
            context.decide(&posted.call, ApprovalState::Prompted, verdict, note);
            let question = format!("sandwatch asks you about this call.\n{}", pending.facts());
            return self.release(posted, CallReply::Ask(question), context);
        }
        let PendingCall { id, expires, tool, so_far, earlier, .. } = pending;
        context.effects.push(Effect::Notify { request: id.clone(), tool });
        let (subject, partial) = posted.subject(context.redactor);
        let shown = HoldRequest { id, expires, subject, partial, so_far, earlier };
        let note = Note { request: Some(shown), ..Note::default() };
        context.decide(&posted.call, ApprovalState::Held, verdict, note);
        self.requests.push(request);
    }

    pub fn answer(&mut self, id: &str, answer: Answer, by: String, context: &mut Context) {
        let Some(at) = self.requests.iter().position(|it| it.id == id) else { return };
        let request = self.requests.remove(at);
        match answer {
            Answer::Approve(scope) => {
                let Request { posted, verdict, session, .. } = request;
                if scope == Scope::Session {
                    remember(
                        &mut self.for_session,
                        (identity(&posted, &verdict, &session), by.clone()),
                    );
                }
                self.allow(&posted, verdict, by, scope, context);
            }
            Answer::Deny(why) => {
                let why = why.map(|why| format!(", saying: {why}")).unwrap_or_default();
                request.refuse(&format!("a person refused it{why}"), Some(by), context);
            }
        }
    }

    /// Applies a new policy. A request stays only if the new policy would make the same request.
    pub fn review(&mut self, context: &mut Context) {
        self.for_session.clear();
        let policy = context.engine.policy();
        for request in std::mem::take(&mut self.requests) {
            let (call, old) = (&request.posted.call, &request.verdict);
            let new = policy.judge(&call.tool, &call.intent, &call.input);
            if policy.mode() == Mode::Enforce
                && (new.action, &new.egress) == (old.action, &old.egress)
            {
                self.requests.push(Request { verdict: new, ..request });
            } else {
                request.refuse("the policy changed while it waited", None, context);
            }
        }
    }

    pub fn refuse_all(&mut self, reason: &str, context: &mut Context) {
        self.requests.drain(..).for_each(|it| it.refuse(reason, None, context));
    }
}
