//! Gives open calls their egress in the kernel, and lets go the processes that were stopped for that.

use monitor_common::maps::Process;
use rustix::process::{Pid, Signal, kill_process};

use super::{watch::Edges, watched::Watched};
use crate::{egress::Wanted, model::ProcessId};

impl Watched {
    /// The kernel agrees with the engine when this returns.
    pub fn lease(&mut self, edges: &mut Edges) {
        let policy = self.terms.rules.policy.as_ref();
        let needs =
            policy.map(|it| self.flow.engine.needs(it, edges.clock.now())).unwrap_or_default();
        for root in needs.lists.keys().filter(|root| **root != ProcessId::NONE) {
            // What enters from outside has no mark, and an executor's child has the executor's.
            if !self.gate.is_leased(root.0)
                && let Some(process) =
                    edges.maps.process_by_id(root.0).filter(|it| it.lineage != it.id)
                && let Err(error) =
                    edges.maps.replace_process(Process { lineage: root.0, ..process })
            {
                tracing::debug!("can't mark a call's process: {error:#}");
            }
        }
        self.gate.lease(Wanted {
            table: if self.is_isolated { 0 } else { self.terms.rules.table },
            lists: needs.lists.into_iter().map(|(root, lists)| (root.0, lists)).collect(),
            stops: needs.stops.then(|| !self.info().executors.is_empty()),
        });
    }

    /// Keeps the leases from lapsing, and ends the flows of those that have drained.
    pub fn renew_leases(&mut self, edges: &mut Edges) {
        self.lease(edges);
        if self.gate.renew_leases() {
            self.end_flows(edges);
        }
    }

    /// For processes that the kernel has stopped at an exec which the engine has now seen.
    pub fn let_go(&self, edges: &Edges, stopped: &[ProcessId]) {
        for id in stopped {
            let signal = if self.flow.engine.bars(*id) { Signal::KILL } else { Signal::CONT };
            let pid =
                edges.maps.process_by_id(id.0).and_then(|it| Pid::from_raw(it.pid.cast_signed()));
            if let Some(Err(error)) = pid.map(|pid| kill_process(pid, signal)) {
                tracing::debug!("can't let a stopped process go: {error}");
            }
        }
    }
}
