//! After a loss, finds the processes whose exit was among what was lost, so that the engine can forget them.

use std::time::Duration;

use sandwatch_core::model::{Input, ProcessId, Time};

use super::{watch::Edges, watched::Watched};

/// The kernel drops a process from its table just before it reports the exit.
const REPORT_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Roll {
    /// Records may have been lost since it was last called.
    pub is_due: bool,
    /// Those that the kernel did not have, and when their exits will have come if they were not lost.
    absent: Option<(Vec<ProcessId>, Time)>,
}

impl Roll {
    pub fn is_settled(&self) -> bool {
        !self.is_due && self.absent.is_none()
    }
}

impl Watched {
    pub(super) fn call_roll(&mut self, edges: &mut Edges) {
        if let Some((mut absent, _)) = self.roll.absent.take_if(|it| it.1 <= self.intake.fed) {
            absent.retain(|id| self.flow.engine.is_running(*id));
            for id in &absent {
                self.intake.secrets.forget(*id);
            }
            self.feed(edges, (!absent.is_empty()).then_some(Input::Vanished(absent)));
        }
        // While records wait, some from before the loss may not have been fed.
        if self.roll.absent.is_none()
            && self.intake.waits_for().is_none()
            && std::mem::take(&mut self.roll.is_due)
        {
            let mut absent = self.flow.engine.running();
            absent.retain(|id| edges.maps.process_by_id(id.0).is_none());
            let due = edges.clock.now() + REPORT_TIME;
            self.roll.absent = (!absent.is_empty()).then_some((absent, due));
        }
    }
}
