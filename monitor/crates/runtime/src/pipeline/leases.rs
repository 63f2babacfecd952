//! Gives open calls their egress in the kernel, and tells it which processes to stop at their exec.

use monitor_common::maps::Process;
use sandwatch_core::model::ProcessId;
use sandwatch_linux::egress::Wanted;

use super::{watch::Edges, watched::Watched};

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
            checks_commands: needs.checks_commands,
        });
    }

    /// Keeps the leases from lapsing, and ends the flows of those that have drained.
    pub fn renew_leases(&mut self, edges: &mut Edges) {
        self.lease(edges);
        if self.gate.renew_leases() {
            self.end_flows(edges);
        }
    }
}
