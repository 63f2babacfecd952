//! The monitor's loop while the command runs: the supervisor's messages, reloads, limits and the timeout.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use anyhow::Context;
use rustix::process::{Pid, Signal, getppid, kill_process};
use sandwatch_linux::{
    sandbox::{cgroup::Cgroup, limits::Meter, sender::Senders},
    sys::signal::{SigSet, SignalFd},
};
use sandwatch_runtime::pipeline::{Single, Wake};

use super::{
    files::PolicyFile,
    link::{Link, Message},
    report_refused_reload,
    timeout::Timeout,
};
use crate::cli::timer::Timer;

/// How often the kernel's counts of refused forks and killed processes are read. Cgroup v1 sends no notice of a fork.
const METER_INTERVAL: Duration = Duration::from_millis(250);

pub struct MonitorLoop<'a> {
    watch: &'a mut Single,
    policy: Option<PolicyFile>,
    cgroup: &'a Cgroup,
    supervisor: Option<Pid>,
    /// A SIGHUP that root sends reloads the policy.
    hangups: SignalFd,
    senders: Senders,
    meters: Vec<Meter>,
    metering: Timer,
    timeout: &'a Timeout,
}

fn listen(signal: Signal) -> rustix::io::Result<SignalFd> {
    SignalFd::new(&SigSet::of([signal]))
}

impl<'a> MonitorLoop<'a> {
    pub fn new(
        watch: &'a mut Single,
        policy: Option<PolicyFile>,
        cgroup: &'a Cgroup,
        meters: Vec<Meter>,
        timeout: &'a Timeout,
    ) -> anyhow::Result<Self> {
        let metering = Timer::new()?;
        if !meters.is_empty() {
            metering.start(METER_INTERVAL, METER_INTERVAL)?;
        }
        let (supervisor, hangups, senders) = (getppid(), listen(Signal::HUP)?, Senders::survey());
        Ok(Self { watch, policy, cgroup, supervisor, hangups, senders, meters, metering, timeout })
    }

    /// Watches until the run is over, and gives whether the command was started.
    pub fn follow(&mut self, link: &Link) -> anyhow::Result<bool> {
        let cgroup = self.cgroup;
        if !link.send(&Message::Ready(cgroup.path().to_owned())) {
            return Ok(false);
        }
        loop {
            self.until(&[link.as_fd()])?;
            match link.receive() {
                Some(Message::Reload) => self.reload(),
                Some(message) => return Ok(message == Message::Exited),
                None => break,
            }
        }
        // The supervisor was killed. The command runs on as any orphan would, and so does its policy.
        let terminate = listen(Signal::TERM)?;
        while cgroup.is_populated()? && self.until(&[cgroup.changes(), terminate.as_fd()])? == 0 {}
        Ok(true)
    }

    fn until(&mut self, wake: &[BorrowedFd]) -> anyhow::Result<usize> {
        loop {
            let own = [self.timeout.timer.as_fd(), self.hangups.as_fd(), self.metering.as_fd()];
            let index = match self.watch.until(&[wake, &own].concat())? {
                Wake::Ready(index) => index,
                Wake::Asked(request) => {
                    let file = self.policy.as_ref().context("this run has no policy");
                    let outcome =
                        file.and_then(|it| self.watch.reload(it.read(), Some(request.by())));
                    request.answer(outcome);
                    continue;
                }
            };
            // At every wake-up, since the last one is the end of the run.
            self.read_meters();
            match index.checked_sub(wake.len()) {
                None => return Ok(index),
                Some(0) => self.time_out()?,
                Some(_) => {
                    if self.hangups.read()?.is_some_and(|it| self.senders.is_root(&it)) {
                        self.reload();
                    }
                }
            }
        }
    }

    fn read_meters(&mut self) {
        self.metering.clear();
        for meter in &mut self.meters {
            if let count @ 1.. = meter.take() {
                self.watch.limit_reached(meter.resource, meter.limit, count);
            }
        }
    }

    fn time_out(&mut self) -> anyhow::Result<()> {
        if self.timeout.expired().is_none() {
            self.watch.timed_out();
        }
        self.timeout.enforce(self.cgroup)?;
        // The supervisor stops when the command does, and must go on to see its end.
        if let Some(supervisor) = self.supervisor
            && getppid() == self.supervisor
        {
            let _ = kill_process(supervisor, Signal::CONT);
        }
        Ok(())
    }

    fn reload(&mut self) {
        if let Some(Err(error)) =
            self.policy.as_ref().map(|file| self.watch.reload(file.read(), None))
        {
            report_refused_reload(error);
        }
    }
}
