//! The loop's side of the gateway: admits requests, and takes the calls and results that pass through.

use hyper::StatusCode;
use monitor_common::records::Header;
use sandwatch_core::{
    model::{
        ApiRequest, Detail, FileAccess, FileOp, Input, Intent, Objection, Observation, Permission,
        ProcessId, Role, Seen, Verdict, text,
    },
    policy::{
        Mode,
        apis::{self, Api},
    },
};
use sandwatch_harness::{model_api::ToolCall, native};

use super::{
    sandbox::{Response, Sandbox},
    sandboxes::Sandboxes,
};
use crate::{
    control::ingest::Caller,
    gateway::{
        self, Admission, Asked, Failure, Head, ModelPass, Pass, Question, Settings, Shared,
        logins::Open,
    },
};

/// How much of a request's host, method and path its event shows.
const MAX_SHOWN: usize = 1024;
const SOURCE: &str = "at the gateway";

pub fn answer(asked: Asked, sandboxes: &mut Sandboxes, settings: &Settings) {
    let Asked { sender, question, .. } = asked;
    let Some(sandbox) = sandboxes.get_mut(sender.sandbox) else { return };
    let process = ProcessId(sender.process);
    match question {
        Question::Admit(head, reply) => drop(reply.send(admit(sandbox, sender, &head, settings))),
        Question::Turn(session, turn) => {
            let inputs =
                sandbox.with_speaker(process, session, |ingest, it| ingest.model_turn(it, &turn));
            sandbox.feed(inputs);
        }
        Question::Call(session, call, caller) => take_call(sandbox, process, session, call, caller),
        Question::Share(reply) => drop(reply.send(shared(sandbox))),
    }
}

fn shared(sandbox: &Sandbox) -> Shared {
    Shared { exchanges: sandbox.exchanges.clone(), cut: sandbox.enforcement.requests.subscribe() }
}

fn observed(sandbox: &Sandbox, process: ProcessId, pid: u32, seen: Seen) -> Input {
    let (parent, lineage, count, truncated) = Default::default();
    Input::Kernel(Observation {
        time: sandbox.now(),
        process,
        pid,
        parent,
        lineage,
        count,
        truncated,
        seen,
    })
}

/// The kernel's mark and the engine must agree, since either may have missed something.
fn has_rights(sandbox: &Sandbox, process: ProcessId) -> bool {
    sandbox.enforcement.process(process).is_some_and(|it| it.lineage == 0)
        && sandbox.state.engine().has_rights(process)
}

fn admit(sandbox: &mut Sandbox, sender: Header, head: &Head, settings: &Settings) -> Admission {
    let (process, policy) = (ProcessId(sender.process), sandbox.state.engine().policy());
    let Head { method, target, overrides_method, has_unread_body } = head;
    let is_harness = has_rights(sandbox, process);
    let request = apis::Request {
        method: method.as_str(),
        target,
        is_harness,
        overrides_method: *overrides_method,
    };
    let others =
        settings.apis.iter().filter(|it| !policy.apis().iter().any(|own| own.stands_for(it)));
    let (api, objection) = apis::judge(policy.apis().iter().chain(others), &request, policy);
    let objection = sandbox.enforcement.is_isolated.then_some(Objection::Isolated).or(objection);
    if *has_unread_body
        && objection.is_none()
        && api.is_some_and(|it| it.allow.is_some() && it.is_for_tools)
    {
        return Admission::NeedsBody;
    }
    let verdict = match objection {
        None => Verdict::Allowed,
        Some(it) if it.is_waived_by_audit() && policy.mode() == Mode::Audit => Verdict::WouldDeny,
        Some(_) => Verdict::Denied,
    };
    let api = api.cloned();
    let is_for_model = api.as_ref().is_some_and(|it| gateway::is_for_model(it, target));
    let model = (is_for_model && is_harness && verdict != Verdict::Denied)
        .then(|| as_harness(sandbox, sender));

    let shown = |it: &str| text::from_bytes(&it.as_bytes()[..it.len().min(MAX_SHOWN)]);
    let (host, port) = api
        .as_ref()
        .map_or((shown(&target.authority), None), |it| (it.url.host.clone(), Some(it.url.port)));
    let request =
        ApiRequest { method: shown(method.as_str()), path: shown(&target.path), objection };
    let seen =
        Seen::Act { detail: Detail::Connect(request.to(host, port, verdict)), state_of: None };
    // A process that has gone has handed its connection on, and the engine must not take it for a new one.
    let known = sandbox.state.engine().process_with(sender.pid).filter(|it| *it == process);
    sandbox.feed([observed(sandbox, known.unwrap_or(ProcessId::NONE), sender.pid, seen)]);
    // That event's rule may have had the sandbox isolated.
    let refusal = sandbox.enforcement.is_isolated.then_some(Objection::Isolated);
    match (
        objection.filter(|_| verdict == Verdict::Denied).or(refusal),
        api.zip(settings.client.clone()),
    ) {
        (None, Some((api, client))) => {
            Admission::Granted(pass(sandbox, api, client, model, settings).into())
        }
        (objection, _) => {
            let why = objection.unwrap_or(Objection::NoSuchApi).explanation();
            Admission::Refused(Failure(
                StatusCode::FORBIDDEN,
                format!("this request is denied, because {why}"),
            ))
        }
    }
}

fn pass(
    sandbox: &mut Sandbox,
    api: Api,
    client: gateway::Client,
    model: Option<ModelPass>,
    settings: &Settings,
) -> Pass {
    // The answer may hold the key, in a form that the gateway does not know it by.
    if sandbox.keys != settings.keys {
        sandbox.keys = settings.keys.clone();
        sandbox.state.parts().1.learn(&settings.keys.as_secrets());
    }
    Pass {
        api,
        keys: settings.keys.clone(),
        client,
        model,
        cut: sandbox.enforcement.requests.subscribe(),
    }
}

/// The process that gets a model's answer is a harness.
fn as_harness(sandbox: &mut Sandbox, sender: Header) -> ModelPass {
    let process = ProcessId(sender.process);
    if sandbox.state.engine().harness_name(process).is_none() {
        let (name, _) = sandbox.state.engine().likely_harness(process);
        sandbox.enforcement.mark(process, Role::Harness);
        sandbox.observer.calls.spoke(sender.pid, &name);
        sandbox.feed([observed(
            sandbox,
            process,
            sender.pid,
            Seen::Harness { name, log: SOURCE.into() },
        )]);
    }
    let engine = sandbox.state.engine();
    let is_known_harness =
        engine.harness_name(process).is_some_and(|it| it.as_str() != native::NAME);
    let is_gated = engine.policy().gates_calls() && engine.policy().mode() == Mode::Enforce;
    ModelPass { exchanges: sandbox.exchanges.clone(), is_gated, is_known_harness }
}

fn take_call(
    sandbox: &mut Sandbox,
    process: ProcessId,
    session: Option<String>,
    call: ToolCall,
    caller: Caller,
) {
    let received = sandbox.with_speaker(process, session, |ingest, it| ingest.model_call(it, call));
    // A hook knows the call's folder and can use the harness's prompt, and it sees the calls that a script makes.
    let (engine, calls) = (sandbox.state.engine(), &sandbox.observer.calls);
    let is_left_to_hook = |input: &Input| {
        let Input::Call(call) = input else { return false };
        // A denial does not wait to see whether the hook really runs.
        let is_denied =
            engine.policy().judge(&call.tool, &call.intent, &call.input).action == Permission::Deny;
        call.intent == Intent::Script
            || engine
                .harness_name(process)
                .is_some_and(|it| calls.has_hook(it.as_str(), !is_denied))
    };
    let response = Response::default();
    if received.inputs.iter().any(is_left_to_hook) {
        sandbox.feed(received.inputs);
    } else {
        sandbox.feed_posted(received, &response, false);
    }
    response.send(caller);
}

/// Lets the harness open its login, and reports any other process's attempt.
pub fn answer_login(mut open: Open, sandbox: &mut Sandbox) {
    let Some(process) = sandbox.state.engine().process_with(open.pid) else { return };
    open.is_allowed = has_rights(sandbox, process);
    if !open.is_allowed {
        let file = FileAccess::plain(FileOp::Read, text::path::spell(&open.path));
        let guarded = Some(sandwatch_core::model::Guarded::Login);
        let detail = Detail::File(FileAccess { verdict: Verdict::Denied, guarded, ..file });
        sandbox.feed([observed(sandbox, process, open.pid, Seen::Act { detail, state_of: None })]);
    }
}
