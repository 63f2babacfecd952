//! Calls that are posted to the monitor: from inside a sandbox, or to the daemon by a harness outside.

use std::collections::BTreeSet;

use monitor_common::records::Header;
use sandwatch_core::{
    model::{Input, ProcessId, Role, Via},
    state::Step,
};
use sandwatch_harness::{Posted, Refusal};
use sandwatch_linux::{egress, kernel::Key};

use super::{
    sandbox::{Response, Sandbox},
    sandboxes::Sandboxes,
};
use crate::control::{
    ingest::{Caller, GO_ON, INTERACTIVE_HEADER, Post, Reply, header},
    remote,
};

/// Sends the refusal if there is one, and else `response` once its calls are decided.
fn send(taken: Result<(), Refusal>, response: Response, caller: Caller) {
    match taken {
        Ok(()) => response.send(caller),
        Err(refusal) => _ = caller.send(Reply::text(refusal.status, &refusal.problem)),
    }
}

/// The engine has the calls when this returns.
fn deliver<S>(
    sandbox: &mut Sandbox,
    post: &Post<S>,
    body: &[u8],
    response: &Response,
    has_user: bool,
) -> Result<(), Refusal> {
    let content_type = header(&post.headers, "content-type").unwrap_or_default();
    let is_gated = sandbox.state.engine().policy().gates_calls();
    let posted = Posted { route: &post.route, content_type, body, now: sandbox.now(), is_gated };
    let received = sandbox.receive(&posted)?;
    let blocks = received.ended.as_ref().and_then(|(id, tool)| {
        // The call's last events may be waiting for the next tick.
        sandbox.step(Step::Tick { is_isolated: sandbox.enforcement.is_isolated });
        sandbox.state.engine().take_blocks(id, tool)
    });
    response.set_form(received.form, blocks);
    if sandwatch_harness::via(&post.route) == Some(Via::Otlp) {
        sandbox.feed(received.inputs);
    } else {
        sandbox.feed_posted(received, response, has_user);
    }
    Ok(())
}

/// Answers a post to the ingest endpoint. `has_terminal` says that the monitor was started on a terminal.
pub fn answer_inside(post: Post<Header>, sandboxes: &mut Sandboxes, has_terminal: bool) {
    let (via, response) = (sandwatch_harness::via(&post.route), Response::default());
    let mut take = || {
        let sandbox = sandboxes.get_mut(post.sender.sandbox);
        let sandbox = sandbox.ok_or_else(|| Refusal::new(503, "the sandbox is not watched"))?;
        let via = via.ok_or_else(|| Refusal::new(404, "there is no such route"))?;
        if !believes(sandbox, ProcessId(post.sender.process), via, post.body.as_deref()) {
            return Err(Refusal::new(403, "only the harness may announce calls"));
        }
        let body = post.body.as_ref().ok_or_else(|| Refusal::new(GO_ON, ""))?;
        let has_user = has_terminal && post.headers.contains_key(INTERACTIVE_HEADER);
        deliver(sandbox, &post, body, &response, has_user)
    };
    send(take(), response, post.caller);
}

/// Whether the sender may post. Only a post that may hold calls makes it a harness, or raises an alert.
fn believes(sandbox: &mut Sandbox, by: ProcessId, via: Via, body: Option<&[u8]>) -> bool {
    let sender = sandbox.state.engine().believes(by, via);
    if sender.is_none_or(|it| it.is_new) && !sandwatch_harness::may_hold_calls(via, body) {
        return sender.is_some();
    }
    if let Some(harness) = sender.filter(|it| it.is_new).and_then(|it| it.harness) {
        sandbox.enforcement.mark(harness, Role::Harness);
    }
    sandbox.feed([Input::PostedBy { time: sandbox.now(), by, via }]);
    sender.is_some()
}

pub fn answer_outside(post: remote::Post, sandboxes: &mut Sandboxes) {
    let response = Response::default();
    send(route_outside(&post, sandboxes, &response), response, post.caller);
}

fn route_outside(
    post: &remote::Post,
    sandboxes: &mut Sandboxes,
    response: &Response,
) -> Result<(), Refusal> {
    let cgroups: Vec<_> = sandboxes.values().map(|it| it.enforcement.cgroup.as_path()).collect();
    if let Some((local, peer)) = post.sender
        && egress::comes_from(&cgroups, local, peer)
    {
        tracing::warn!("a sandbox has the token of [calls] and used it, from {peer}; replace it");
        return Err(Refusal::new(403, "a process inside a sandbox may not post here"));
    }
    let deliver_to = |sandboxes: &mut Sandboxes, key, body: &[u8]| {
        let sandbox =
            sandboxes.get_mut(key).ok_or_else(|| Refusal::new(404, "the sandbox has gone"))?;
        deliver(sandbox, post, body, response, false)
    };
    let header = header(&post.headers, remote::SANDBOX_HEADER);
    let body = post.body.as_deref().unwrap_or_default();
    match sandwatch_harness::via(&post.route) {
        Some(Via::Remote) => {
            let groups = sandwatch_harness::by_sandbox(body, header)?;
            let mut found = Vec::new();
            for group in &groups {
                let key = addressee(sandboxes, &group.sandbox).map_err(|it| Refusal {
                    problem: format!("line {}: {}", group.line, it.problem),
                    ..it
                })?;
                found.push((key, &group.body));
            }
            if found.iter().map(|(key, _)| key).collect::<BTreeSet<_>>().len() < found.len() {
                // A sandbox that is named in two ways would get its records out of order.
                return Err(Refusal::new(400, "name a sandbox in one way throughout a request"));
            }
            if found.is_empty() {
                return Err(Refusal::new(400, "the body holds no record"));
            }
            found.into_iter().try_for_each(|(key, body)| deliver_to(sandboxes, key, body))
        }
        Some(Via::Otlp) => {
            let unnamed = || Refusal::new(400, "name the sandbox in the header Sandwatch-Sandbox");
            let key = addressee(sandboxes, header.ok_or_else(unnamed)?)?;
            deliver_to(sandboxes, key, body)
        }
        _ => Err(Refusal::new(404, "there is no such route")),
    }
}

fn addressee(sandboxes: &Sandboxes, name: &str) -> Result<Key, Refusal> {
    let mut named: Vec<_> = sandboxes.values().filter(|it| it.info().is_called(name)).collect();
    if named.len() > 1 {
        // An old sandbox's removal may still be unread when a new one takes its name.
        named.retain(|it| it.enforcement.exists());
    }
    match named[..] {
        [] => Err(Refusal::new(404, "no sandbox has that name or id")),
        [it] if it.takes_posts => Ok(it.enforcement.key()),
        [_] => Err(Refusal::new(403, "that sandbox's selector lacks `posted_calls = true`")),
        _ => Err(Refusal::new(409, "several sandboxes have that name; give an id")),
    }
}
