//! After a loss, finds the processes whose exit was among what was lost, so that the engine can forget them.

use std::time::Duration;

use sandwatch_core::{
    engine::Engine,
    model::{ProcessId, Time},
};

/// The kernel drops a process from its table just before it reports the exit.
const REPORT_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Reconciliation {
    /// Records may have been lost since the engine's processes were last compared with the kernel's.
    pub is_due: bool,
    /// The processes that the kernel did not have, and when their exits will have come if they were not lost.
    absent: Option<(Vec<ProcessId>, Time)>,
}

impl Reconciliation {
    pub fn is_settled(&self) -> bool {
        !self.is_due && self.absent.is_none()
    }

    /// The processes that have ended unreported, given that the engine has had all input up to `reached`.
    pub fn vanished(&mut self, engine: &Engine, reached: Time) -> Vec<ProcessId> {
        let (absent, _) = self.absent.take_if(|it| it.1 <= reached).unwrap_or_default();
        absent.into_iter().filter(|id| engine.is_running(*id)).collect()
    }

    /// Compares the engine's processes with the kernel's, if that is due. No record may be waiting, since it could be
    /// from before the loss.
    pub fn compare(&mut self, engine: &Engine, now: Time, kernel_has: impl Fn(ProcessId) -> bool) {
        if self.absent.is_none() && std::mem::take(&mut self.is_due) {
            let mut absent = engine.running();
            absent.retain(|id| !kernel_has(*id));
            self.absent = (!absent.is_empty()).then_some((absent, now + REPORT_TIME));
        }
    }
}
