//! Answers the requests that come on the control socket.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sandwatch_core::{model::SandboxInfo, state::Step};
use sandwatch_linux::{kernel::cgroups, sandbox::identity};

use super::{allowing, fleet::Fleet, sandbox::Sandbox, sandboxes::Sandboxes};
use crate::control::{Asked, Changes, Guest, Listed, Request, Response, Status};

const NOT_WAITING: &str = "that call waits no longer";

/// A request that the loop leaves to its caller: for a reload or, only to a daemon, for an upgrade or a handover.
pub struct OwnRequest(pub(super) Asked);

impl OwnRequest {
    pub fn request(&self) -> &Request {
        &self.0.request
    }

    /// Of whoever asks.
    pub fn pid(&self) -> u32 {
        self.0.peer.pid
    }

    pub fn by(&self) -> String {
        self.0.peer.by.clone()
    }

    /// `outcome` has a line for each change.
    pub fn answer(self, outcome: Result<Vec<String>>) {
        self.0.answer(&match outcome {
            Ok(lines) => Response::Changed(Changes { lines, ..Changes::default() }),
            Err(error) => Response::Failed(format!("{error:#}")),
        });
    }
}

/// For an [`OwnRequest`], this only checks who asks.
pub fn answer(
    asked: &Asked,
    sandboxes: &mut Sandboxes,
    fleet: Option<&mut Fleet>,
) -> Result<Response> {
    let is_in_sandbox =
        |cgroup: &Path| sandboxes.values().any(|it| cgroup.starts_with(&it.info().cgroup));
    let whole = |seen: &str| fleet.as_ref().map_or_else(|| seen.into(), |it| it.whole_path(seen));
    let is_inside = asked.peer.cgroup.as_deref().is_some_and(|it| is_in_sandbox(&whole(it)))
        || fleet.as_ref().is_some_and(|it| it.watches_process(asked.peer.pid));
    let guest = asked.peer.guest.as_ref();
    match (&asked.request, fleet) {
        // A container that starts inside a sandbox is part of that.
        (Request::Container { cgroup, .. }, Some(_))
            if is_inside && is_in_sandbox(cgroup.as_ref()) => {}
        // A selector may match the next daemon's own pod. With those privileges it could unload this one anyway.
        (Request::HandOver, Some(_))
            if is_inside
                && identity::privileges_of(asked.peer.pid)
                    .is_some_and(|it| it.amount_to_root()) => {}
        _ if is_inside => bail!("this is refused from inside a sandbox"),
        (Request::List, _) => {
            return Ok(Response::Sandboxes(sandboxes.values().map(listed).collect()));
        }
        (Request::Act { id, action }, fleet) => {
            let sandbox = sandboxes.find_mut(|sandbox| sandbox.info().id == *id);
            let done = sandbox.context("the sandbox has gone")?.act(*action, asked.peer.by.clone());
            if let Some(fleet) = fleet {
                fleet.follow_actions(sandboxes);
            }
            done?;
        }
        (Request::Reload, _) | (Request::Upgrade | Request::HandOver, Some(_)) => {}
        (Request::Upgrade | Request::HandOver, None) => bail!("only a daemon can be upgraded"),
        (Request::Allow { id, wanted, saves }, fleet) => {
            let sandbox =
                sandboxes.find_mut(|it| it.info().id == *id).context("the sandbox has gone")?;
            let changes = allowing::allow(sandbox, wanted, *saves, &asked.peer.by);
            if let Some(fleet) = fleet {
                fleet.tidy(sandboxes);
            }
            return changes.map(Response::Changed);
        }
        (Request::Waiting, _)
            if guest.is_some() && !sandboxes.values().any(|it| may_answer(it, guest)) =>
        {
            return Ok(Response::NoApprover);
        }
        (Request::Waiting, _) => {
            let is_asked =
                |it: &&Sandbox| it.state.pending_calls().next().is_some() && may_answer(it, guest);
            let all = sandboxes.values().filter(is_asked).flat_map(Sandbox::pending_calls);
            return Ok(Response::Waiting(all.collect()));
        }
        (Request::Answer { id, reply }, _) => {
            let sandbox = sandboxes.find_mut(|it| it.state.has_request(id)).context(NOT_WAITING)?;
            ensure!(
                may_answer(sandbox, guest),
                "only root and the [approvals] users of its policy may answer, and never the sandbox's own user"
            );
            sandbox.tend_requests();
            ensure!(sandbox.state.has_request(id), NOT_WAITING);
            let (request, by) = (id.clone(), asked.peer.by.clone());
            sandbox.step(Step::Answered { request, answer: reply.clone(), by });
        }
        (Request::Container { cgroup, identity }, Some(fleet)) => {
            fleet.starting(sandboxes, cgroup, (**identity).clone())?;
        }
        (Request::Container { .. }, None) => bail!("only a daemon watches containers"),
    }
    Ok(Response::Done)
}

/// With no `guest`, root asks.
fn may_answer(sandbox: &Sandbox, guest: Option<&Guest>) -> bool {
    guest.is_none_or(|guest| {
        guest.is_among(&sandbox.state.engine().policy().approvals.users)
            && !cgroups::processes(&sandbox.enforcement.cgroup)
                .into_iter()
                .any(|pid| guest.runs(pid))
    })
}

fn listed(sandbox: &Sandbox) -> Listed {
    let enforcement = &sandbox.enforcement;
    let status = Status {
        state_dir: sandbox.history.store.as_ref().map(|store| store.dir().to_owned()),
        mode: enforcement.mode().into(),
        policy: enforcement.policy.source.as_ref().map(|source| source.file.clone()),
        isolated: enforcement.is_isolated,
        frozen: enforcement.check_frozen(),
        unprotected: enforcement.unprotected.clone(),
        processes: cgroups::processes(&enforcement.cgroup).len(),
    };
    Listed { sandbox: SandboxInfo { restrictions: None, ..sandbox.info().clone() }, status }
}
