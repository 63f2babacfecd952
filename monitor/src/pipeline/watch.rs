//! Watches a live sandbox.

use std::{
    ffi::OsString,
    fs,
    os::{fd::BorrowedFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    rand::{GetRandomFlags, getrandom},
};

use super::{
    Outputs, Report,
    flow::Flow,
    intake::{Hidden, Intake, Progress},
};
use crate::{
    calls::Calls,
    egress::{self, Egress},
    kernel::{Kernel, Programs, SandboxMaps},
    model::{Input, PolicySource, SandboxInfo, Time},
    policy::{Mode, Policy},
    redact::Redactor,
};

/// How often logs are read and waits are checked while the kernel is quiet.
const TICK: Duration = Duration::from_millis(50);
/// After some events, more are likely. Napping lets them gather, and spares the sandbox a wake-up for each.
const NAP: Duration = Duration::from_millis(2);
/// A flood gives one `loss` event this often.
const LOSS_EVERY: Duration = Duration::from_secs(1);
const REFRESH_EVERY: Duration = Duration::from_secs(2);

pub struct Setup {
    pub sandbox: SandboxInfo,
    pub cgroup: PathBuf,
    pub policy: Option<PolicySource>,
    pub tool_logs: Vec<PathBuf>,
    /// The command's environment and starting folder.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub outputs: Outputs,
    pub would_hide: Option<Hidden>,
}

pub struct Watch {
    programs: Programs,
    maps: SandboxMaps,
    intake: Intake,
    redactor: Redactor,
    flow: Flow,
    reported_lost: u64,
    next_tick: Time,
    next_loss: Time,
    next_refresh: Time,
}

impl Watch {
    /// Once this returns, whatever enters the cgroup is watched and held to the policy. An enforcing policy is
    /// pinned, and holds until whoever removes the cgroup removes the pins.
    pub fn start(setup: Setup) -> Result<Self> {
        let policy = setup.policy.as_ref().map(Policy::parse).transpose()?.map(Arc::new);
        let calls = Calls::new(&setup.tool_logs, &setup.env, &setup.cwd)?;
        // A cgroup's id is its folder's inode number.
        let cgroup_id = fs::metadata(&setup.cgroup)
            .with_context(|| format!("can't read {}", setup.cgroup.display()))?
            .ino();
        let enforces = policy.as_ref().is_some_and(|policy| policy.mode() == Mode::Enforce);
        let Kernel { mut programs, ring, sandbox: mut maps, egress, dns, grants, stamps } =
            Kernel::load(enforces.then_some(cgroup_id))?;
        let egress = Egress::start(
            egress::Maps { egress, dns, grants, stamps },
            setup.cgroup.clone(),
            policy,
        )?;
        for place in calls.places() {
            maps.add_log(&place.path, place.folder)?;
        }
        maps.watch(cgroup_id)?;
        programs.attach(&setup.cgroup)?;

        let mut key = [0; 32];
        getrandom(&mut key, GetRandomFlags::empty()).context("can't get a random key")?;
        let mut redactor = Redactor::new(key);
        redactor.learn(&setup.env);
        let mut watch = Self {
            programs,
            maps,
            intake: Intake::new(ring, egress, calls),
            redactor,
            flow: Flow::new(setup.sandbox, setup.outputs)?,
            reported_lost: 0,
            next_tick: Time::default(),
            next_loss: Time::default(),
            next_refresh: Time::default(),
        };
        watch.intake.would_hide = setup.would_hide;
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
                    fds.push(watched(self.intake.ring()));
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

    /// Puts a new policy in force, or records why the old one stays.
    pub fn reload(&mut self, source: Result<PolicySource>) -> Result<()> {
        self.catch_up();
        let loaded = source.and_then(|source| {
            self.intake.egress.reload(Arc::new(Policy::parse(&source)?))?;
            self.feed([Input::Policy(source)]);
            Ok(())
        });
        let error = loaded.as_ref().err().map(|error| format!("{error:#}"));
        self.feed([Input::Reload { time: self.intake.clock.now(), error }]);
        self.flow.flush();
        loaded
    }

    /// The command has exited: what still runs now is left over.
    pub fn closing(&mut self) {
        let now = self.catch_up();
        self.feed([Input::Closing(now)]);
    }

    /// For when the cgroup is empty.
    pub fn finish(mut self) -> Report {
        let now = self.catch_up();
        let mut inputs = Vec::new();
        self.intake.calls.finish(self.intake.clock.now(), &mut inputs);
        inputs.extend(self.new_loss(now));
        inputs.push(Input::End(self.intake.clock.now()));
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

    /// Reads up to the present and no further, since the sandbox may fill the ring for as long as it lives.
    fn catch_up(&mut self) -> Time {
        let now = self.intake.clock.now();
        loop {
            let batch = self.intake.take();
            self.feed(batch.inputs);
            if batch.reached >= now {
                return now;
            }
        }
    }

    fn work(&mut self) -> Progress {
        let now = self.intake.clock.now();
        let batch = self.intake.take();
        self.feed(batch.inputs);
        if now >= self.next_loss
            && let Some(loss) = self.new_loss(now)
        {
            self.next_loss = now + LOSS_EVERY;
            self.feed([loss]);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.flow.tick(batch.reached);
            self.flow.flush();
            self.programs.flush_log();
        }
        if now >= self.next_refresh {
            self.next_refresh = now + REFRESH_EVERY;
            self.intake.egress.refresh();
        }
        batch.progress
    }

    fn new_loss(&mut self, time: Time) -> Option<Input> {
        let lost = self.maps.lost().inspect_err(|error| tracing::warn!("{error:#}")).ok()?
            + self.intake.lost;
        let count = lost - std::mem::replace(&mut self.reported_lost, lost);
        (count > 0).then_some(Input::Loss { time, count })
    }
}
