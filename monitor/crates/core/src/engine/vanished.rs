//! Processes that ended with no record of it.

use super::{Engine, tree::Life};
use crate::model::ProcessId;

impl Engine {
    pub fn running(&self) -> Vec<ProcessId> {
        self.tree.select(|it| it.life == Life::Running)
    }

    pub fn is_running(&self, id: ProcessId) -> bool {
        self.tree.process(id).is_some_and(|process| process.life == Life::Running)
    }

    /// Drops each once none of its events waits. If its `exit` was lost, the `loss` event stands for that.
    pub(super) fn forget(&mut self, ids: &[ProcessId]) {
        for id in ids {
            let Some(process) = self.tree.process_mut(*id) else { continue };
            process.life = Life::Reported;
            if process.held == 0 {
                self.tree.remove(*id);
            }
        }
    }
}
