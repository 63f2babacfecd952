//! Watches a live sandbox.

use std::{
    ffi::OsString,
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    rand::{GetRandomFlags, getrandom},
};

use super::{Outputs, Report, flow::Flow};
use crate::{
    calls::{Calls, LogOpen},
    egress::Egress,
    kernel::{Kernel, Programs, Ring, SandboxMaps},
    model::{Detail, Input, PolicySource, SandboxInfo, Seen, Time, text},
    policy::Policy,
    redact::Redactor,
    sensor::{self, Clock, Reading},
};

/// How often logs are read and waits are checked while the kernel is quiet.
const TICK: Duration = Duration::from_millis(50);
/// After some events, more are likely. Napping lets them gather, and spares the sandbox a wake-up for each.
const NAP: Duration = Duration::from_millis(2);
/// Records taken between two looks at the logs.
const BATCH: usize = 4096;
/// A flood gives one `loss` event this often.
const LOSS_EVERY: Duration = Duration::from_secs(1);
const ADDRESSES_EVERY: Duration = Duration::from_secs(2);

pub struct Setup {
    pub sandbox: SandboxInfo,
    pub cgroup: PathBuf,
    pub policy: Option<PolicySource>,
    pub tool_logs: Vec<PathBuf>,
    /// The command's environment and starting folder.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub outputs: Outputs,
}

pub struct Watch {
    programs: Programs,
    ring: Ring,
    maps: SandboxMaps,
    egress: Egress,
    clock: Clock,
    calls: Calls,
    redactor: Redactor,
    flow: Flow,
    /// Records that could not be understood, and how many losses have been reported.
    malformed: u64,
    reported_lost: u64,
    next_tick: Time,
    next_loss: Time,
    next_addresses: Time,
}

enum Progress {
    Idle,
    CaughtUp,
    Behind,
}

impl Watch {
    /// Once this returns, whatever enters the cgroup is watched and held to the policy.
    pub fn start(setup: Setup) -> Result<Self> {
        let policy = setup.policy.as_ref().map(Policy::parse).transpose()?;
        let calls = Calls::new(&setup.tool_logs, &setup.env, &setup.cwd)?;
        let Kernel { mut programs, ring, sandbox: mut maps, egress, .. } = Kernel::load(None)?;
        let egress = Egress::start(egress, policy.as_ref())?;
        for place in calls.places() {
            maps.add_log(&place.path, place.folder)?;
        }
        maps.watch(&setup.cgroup)?;
        programs.attach(&setup.cgroup)?;

        let mut key = [0; 32];
        getrandom(&mut key, GetRandomFlags::empty()).context("can't get a random key")?;
        let mut redactor = Redactor::new(key);
        redactor.learn(&setup.env);
        let mut watch = Self {
            programs,
            ring,
            maps,
            egress,
            clock: Clock::start(),
            calls,
            redactor,
            flow: Flow::new(setup.sandbox, setup.outputs)?,
            malformed: 0,
            reported_lost: 0,
            next_tick: Time::default(),
            next_loss: Time::default(),
            next_addresses: Time::default(),
        };
        watch.feed(setup.policy.map(Input::Policy));
        Ok(watch)
    }

    /// Works until one of `wake` is readable, urgent or hung up, and gives its index.
    pub fn until(&mut self, wake: &[BorrowedFd]) -> Result<usize> {
        loop {
            let progress = self.work();
            let watched = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN | PollFlags::PRI);
            let mut fds: Vec<PollFd> = wake.iter().copied().map(watched).collect();
            let timeout = match progress {
                Progress::Behind => Duration::ZERO,
                Progress::CaughtUp => NAP,
                Progress::Idle => {
                    fds.push(watched(self.ring.as_fd()));
                    TICK
                }
            };
            match poll(&mut fds, Some(&Timespec::try_from(timeout)?)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error).context("can't wait for events"),
            }
            if let Some(index) = fds[..wake.len()].iter().position(|fd| !fd.revents().is_empty()) {
                return Ok(index);
            }
        }
    }

    /// The command has exited: what still runs now is left over.
    pub fn closing(&mut self) {
        // Leftovers may fill the ring for as long as they live, so this reads only up to the present.
        let now = self.clock.now();
        while self.read().is_some_and(|(reached, _)| reached < now) {}
        self.feed([Input::Closing(now)]);
    }

    /// For when the cgroup is empty.
    pub fn finish(mut self) -> Report {
        let now = self.clock.now();
        while self.read().is_some_and(|(reached, _)| reached < now) {}
        let mut inputs = Vec::new();
        self.calls.finish(self.clock.now(), &mut inputs);
        inputs.extend(self.new_loss(now));
        inputs.push(Input::End(self.clock.now()));
        self.feed(inputs);
        self.programs.flush_log();
        self.flow.finish()
    }

    fn feed(&mut self, inputs: impl IntoIterator<Item = Input>) {
        for mut input in inputs {
            self.redactor.input(&mut input);
            self.flow.feed(input);
        }
    }

    fn work(&mut self) -> Progress {
        let now = self.clock.now();
        let (reached, progress) = self.read().unwrap_or((now, Progress::Idle));
        if now >= self.next_loss
            && let Some(loss) = self.new_loss(now)
        {
            self.next_loss = now + LOSS_EVERY;
            self.feed([loss]);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.flow.tick(reached);
            self.flow.flush();
            self.programs.flush_log();
        }
        if now >= self.next_addresses {
            self.next_addresses = now + ADDRESSES_EVERY;
            if let Err(error) = self.egress.refresh_local_addresses() {
                tracing::warn!("{error:#}");
            }
        }
        progress
    }

    /// Takes a batch off the ring and reads the logs. Gives the time up to which the ring has been read, unless
    /// it was empty.
    fn read(&mut self) -> Option<(Time, Progress)> {
        let started = self.clock.now();
        let mut seen = Vec::new();
        while seen.len() < BATCH
            && let Some(understood) = self.ring.next(|record| {
                sensor::read(record, |subject, reading| {
                    let what = interpret(&mut self.calls, subject.process(), reading);
                    seen.push(subject.observed(&self.clock, what));
                })
            })
        {
            self.malformed += u64::from(understood.is_none());
        }
        let reached = seen.last().map(|last| {
            if seen.len() < BATCH {
                (started, Progress::CaughtUp)
            } else {
                (last.time, Progress::Behind)
            }
        });
        // The logs are read second and fed first, so that a record written before an exec is known at that exec.
        let mut records = Vec::new();
        self.calls.poll(self.clock.now(), &mut records);
        self.feed(records.into_iter().chain(seen.into_iter().map(Input::Kernel)));
        reached
    }

    fn new_loss(&mut self, time: Time) -> Option<Input> {
        let lost = self.maps.lost().inspect_err(|error| tracing::warn!("{error:#}")).ok()?
            + self.malformed;
        let count = lost - std::mem::replace(&mut self.reported_lost, lost);
        (count > 0).then_some(Input::Loss { time, count })
    }
}

/// Adds what the harnesses' files know. An exec's environment goes no further than this.
fn interpret(calls: &mut Calls, process: crate::model::ProcessId, reading: Reading) -> Seen {
    match reading {
        Reading::Began => Seen::Began,
        Reading::Exec { exe, exec, env } => {
            let hints = Box::new(calls.hints(&exe, &exec.argv, &env));
            Seen::Exec { exe, hints, detail: Detail::Exec(exec) }
        }
        Reading::Log { path, inode, size } => {
            let log = text::from_bytes(path.as_os_str().as_encoded_bytes());
            Seen::Harness { name: calls.opened(&LogOpen { path, inode, size, process }), log }
        }
        Reading::Act(detail) => {
            let state_of = match &detail {
                Detail::File(file) if file.is_change() => calls.state_of(&file.path),
                _ => None,
            };
            Seen::Act { detail, state_of }
        }
    }
}
