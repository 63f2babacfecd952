//! Puts a sandbox's inputs in order: the kernel's records, the DNS proxy's lookups and the logs' calls.

use std::{collections::VecDeque, mem, time::Duration};

use sandwatch_core::{
    model::{Input, Observation, Time},
    state::StoppedExec,
};

use crate::logs::Unproven;

/// A flood gives one `loss` event this often.
const LOSS_INTERVAL: Duration = Duration::from_secs(1);

/// What one reading of the ring and the logs gave.
pub struct Batch {
    pub logged: Unproven,
    pub seen: Vec<Input>,
    pub stopped: Vec<StoppedExec>,
    pub reached: Time,
}

#[derive(Default)]
pub struct Intake {
    /// A log's records wait until the ring has been read up to the time when they were read, which shows whether a tool
    /// could have forged them. The kernel's events wait behind them.
    batches: VecDeque<Batch>,
    seen: Vec<Input>,
    /// The processes whose exec is among `seen`, and that the kernel has stopped there.
    stopped: Vec<StoppedExec>,
    /// DNS lookups, which wait until the ring has been read up to their time so that their process is known.
    lookups: VecDeque<Observation>,
    /// How many records have been read from the ring.
    pub taken: u64,
    /// Events that userspace has lost and not yet reported, such as records that could not be understood.
    pub lost: u64,
    /// Of the kernel's count of lost events, how many have been reported.
    pub reported_lost: u64,
    next_loss: Time,
}

impl Intake {
    /// The time up to which the ring must be read before more is fed.
    pub fn waits_for(&self) -> Option<Time> {
        self.batches.front().map(|batch| batch.logged.time)
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.seen.is_empty() && self.lookups.is_empty() && self.lost == 0
    }

    pub fn add_lookup(&mut self, lookup: Observation) {
        self.lookups.push_back(lookup);
    }

    pub fn add(&mut self, seen: Option<Observation>, stopped: Option<StoppedExec>) {
        if let Some(seen) = seen {
            self.seen.push(Input::Kernel(seen));
        }
        self.stopped.extend(stopped);
    }

    /// Lets the lookups up to this time follow what has been added.
    pub fn release_lookups(&mut self, time: Time) {
        while let Some(lookup) = self.lookups.pop_front_if(|lookup| lookup.time <= time) {
            self.seen.push(Input::Kernel(lookup));
        }
    }

    /// Makes a batch of what has been added and of `later`, behind what the logs gave.
    pub fn close_batch(&mut self, logged: Unproven, later: Vec<Input>, reached: Time) {
        // In a flood the next batch is as large, and growing to that would copy it.
        let next = Vec::with_capacity(self.seen.len());
        let (mut seen, stopped) =
            (mem::replace(&mut self.seen, next), mem::take(&mut self.stopped));
        seen.extend(later);
        self.batches.push_back(Batch { logged, seen, stopped, reached });
    }

    /// The next batch, if the ring has been read far enough for it. With no time, any batch.
    pub fn next_batch(&mut self, reached: Option<Time>) -> Option<Batch> {
        self.batches
            .pop_front_if(|it| it.logged.is_empty() || reached.is_none_or(|at| at > it.logged.time))
    }

    pub fn is_loss_due(&mut self, reached: Time) -> bool {
        let is_due = reached >= self.next_loss;
        if is_due {
            self.next_loss = reached + LOSS_INTERVAL;
        }
        is_due
    }

    /// How many events have been lost since the last call, given the kernel's count.
    pub fn take_lost(&mut self, in_kernel: u64) -> u64 {
        let count = in_kernel.saturating_sub(self.reported_lost) + mem::take(&mut self.lost);
        self.reported_lost = self.reported_lost.max(in_kernel);
        count
    }
}

/// Moves the results that were dated `before` the logs were read to `after`. If the monitor was delayed, a whole
/// command may have run in between, and its call must not seem to have ended before it.
pub fn end_after_reading(inputs: &mut [Input], before: Time, after: Time) {
    for input in inputs {
        if let Input::Result(result) = input
            && result.time == before
        {
            result.time = after;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sandwatch_core::model::{CallResult, Status, Via};

    #[test]
    fn a_result_with_no_time_is_not_dated_before_it_was_written() {
        let result = |time| {
            Input::Result(CallResult {
                id: "c".into(),
                session: None,
                time: Time(time),
                status: Status::Ok,
                background: false,
                via: Via::Log,
            })
        };
        let mut inputs = [result(5), result(10)];
        end_after_reading(&mut inputs, Time(10), Time(20));
        assert_eq!(inputs, [result(5), result(20)]);
    }
}
