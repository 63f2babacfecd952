//! Requests on the control socket, and the actions that they and the rules ask for.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use sandwatch_core::model::{Action, Input, SandboxInfo};
use sandwatch_linux::{kernel::cgroups, sandbox::act};

use super::{
    watch::{Edges, Watch},
    watched::Watched,
};
use crate::control::{Asked, Listed, Request, Response, Server};

impl Watched {
    /// Carries it out, and puts it on the record.
    pub fn act(&mut self, edges: &mut Edges, action: Action, by: String) -> Result<()> {
        let time = edges.clock.now();
        let done = self.try_act(edges, action);
        self.is_frozen = act::is_frozen(&self.cgroup).unwrap_or(false);
        let error = done.as_ref().err().map(|error| format!("{error:#}"));
        tracing::info!(
            "{action} of {:?} by {by}: {}",
            self.info().name,
            error.as_deref().unwrap_or("done")
        );
        self.feed(edges, [Input::Action { time, action, by, error }]);
        done
    }

    /// What is in force of the actions that `resume` undoes.
    pub fn stops(&self) -> Vec<Action> {
        let is_frozen = act::is_frozen(&self.cgroup).unwrap_or(false);
        [self.is_isolated.then_some(Action::Isolate), is_frozen.then_some(Action::Freeze)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn try_act(&mut self, edges: &mut Edges, action: Action) -> Result<()> {
        ensure!(self.exists(), "the sandbox has gone");
        match action {
            Action::Isolate => {
                self.hold_to(edges, self.terms.clone(), true)?;
                let Some(reason) = &self.notes.unprotected else { return Ok(()) };
                anyhow::bail!("its traffic may go on, because {reason}; freeze or kill it")
            }
            Action::Freeze => act::freeze(&self.cgroup, true).context("can't freeze its cgroup"),
            Action::Resume => {
                self.hold_to(edges, self.terms.clone(), false)?;
                act::freeze(&self.cgroup, false).context("can't thaw its cgroup")
            }
            Action::Kill => act::kill(&self.cgroup).context("can't kill its cgroup"),
        }
    }

    fn holds(&self, cgroup: impl AsRef<Path>) -> bool {
        cgroup.as_ref().starts_with(&self.info().cgroup)
    }

    fn listed(&self, edges: &Edges) -> Listed {
        Listed {
            sandbox: SandboxInfo { restrictions: None, ..self.info().clone() },
            state_dir: edges.out.store.as_ref().map(|store| store.dir().to_owned()),
            mode: self.mode().into(),
            policy: self.terms.source.as_ref().map(|source| source.file.clone()),
            isolated: self.is_isolated,
            frozen: act::is_frozen(&self.cgroup).unwrap_or(false),
            unprotected: self.notes.unprotected.clone(),
            processes: cgroups::processes(&self.cgroup).len(),
        }
    }
}

impl Watch {
    pub fn answer_requests(&mut self) {
        while let Some(asked) = self.control.as_mut().and_then(Server::next) {
            let response =
                self.answer(&asked).unwrap_or_else(|it| Response::Failed(format!("{it:#}")));
            asked.answer(response);
        }
    }

    fn answer(&mut self, asked: &Asked) -> Result<Response> {
        // Stopping a sandbox must not wait behind its flood.
        if !matches!(asked.request, Request::Act { .. }) {
            self.catch_up();
        }
        let Self { edges, sandboxes, fleet, .. } = self;
        let whole =
            |seen: &str| fleet.as_ref().map_or_else(|| seen.into(), |it| it.whole_path(seen));
        let place = asked.cgroup.as_deref().map(whole);
        let is_inside = place
            .is_some_and(|it| sandboxes.values().any(|sandbox| sandbox.holds(&it)))
            || fleet.is_some() && edges.maps.process(asked.pid).is_some();
        match (&asked.request, fleet) {
            // A container that starts inside a sandbox is part of that.
            (Request::Container { cgroup, .. }, Some(_))
                if is_inside && sandboxes.values().any(|it| it.holds(cgroup)) => {}
            _ if is_inside => anyhow::bail!("this is refused from inside a sandbox"),
            (Request::List, _) => {
                return Ok(Response::Sandboxes(
                    sandboxes.values().map(|it| it.listed(edges)).collect(),
                ));
            }
            (Request::Act { id, action }, _) => {
                let sandbox = sandboxes.find_mut(|sandbox| sandbox.info().id == *id);
                sandbox.context("the sandbox has gone")?.act(edges, *action, asked.by.clone())?;
                edges.out.flush();
            }
            (Request::Waiting, _) => {
                let all = sandboxes.values().flat_map(|it| it.waiting_for(asked.guest.as_ref()));
                return Ok(Response::Waiting(all.collect()));
            }
            (Request::Answer { id, reply }, _) => {
                let sandbox = sandboxes.find_mut(|sandbox| sandbox.has_hold(id));
                let sandbox = sandbox.context("that call waits no longer")?;
                sandbox.answer_hold(edges, id, reply, &asked.by, asked.guest.as_ref())?;
                edges.out.flush();
            }
            (Request::Container { cgroup, identity }, Some(fleet)) => {
                fleet.starting(edges, sandboxes, cgroup, identity.clone())?;
            }
            (Request::Container { .. }, None) => anyhow::bail!("only a daemon watches containers"),
        }
        Ok(Response::Done)
    }

    pub fn admit_approvers(&mut self) {
        let policies = self.sandboxes.values().map(|it| it.flow.engine.policy());
        let users = policies.flat_map(|it| &it.approvals().users).cloned().collect();
        if let Some(Err(error)) = self.control.as_mut().map(|it| it.admit(users)) {
            tracing::warn!("only root can answer held calls: {error:#}");
        }
    }

    /// While any sandbox is isolated, every packet is looked at.
    pub fn settle_isolation(&mut self) {
        let is_needed = self.sandboxes.values().any(|sandbox| sandbox.is_isolated);
        if !is_needed && self.edges.maps.node().is_ok_and(|node| node.isolated != 0) {
            let _ = self.edges.maps.change_node(|node| node.isolated = 0);
        }
    }
}
