//! One load of the kernel programs, and the loop that serves its sandboxes.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use anyhow::{Context, Result};
use monitor_common::records::Header;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use sandwatch_core::model::Time;
use sandwatch_linux::{
    egress::{self, Egress},
    kernel::{Hold, Kernel, Programs, Ring, SandboxMaps, Wishes},
    sensor::{self, Clock, Reading},
};

pub use super::sandboxes::Sandboxes;
use super::{
    destinations::Destinations, fleet::Fleet, health::Gauges, log_bell::LogBell, resting::Visits,
    shared::Commons,
};
use crate::control::{Server, door::Inbox};

/// Records taken between two looks at the logs.
const BATCH: usize = 4096;
/// How often logs and file records are read, and waits are checked, while the kernel wakes nobody.
const TICK: Duration = Duration::from_millis(50);
/// After a wake-up, more events are likely. Napping lets them gather.
const NAP: Duration = Duration::from_millis(2);
const REFRESH_EVERY: Duration = Duration::from_secs(1);

/// What all sandboxes share.
pub struct Edges {
    pub programs: Programs,
    pub maps: SandboxMaps,
    pub egress: Egress,
    pub clock: Clock,
    pub out: Destinations,
    pub commons: Commons,
    pub log_bell: LogBell,
    /// The key of the redactors' hashes.
    pub secret: [u8; 32],
}

pub struct Watch {
    pub edges: Edges,
    pub sandboxes: Sandboxes,
    /// The daemon's.
    pub fleet: Option<Fleet>,
    pub control: Option<Server>,
    pub door: Inbox<Header>,
    pub ring: Ring,
    /// Records that come before the ring's.
    pub backlog: VecDeque<Vec<u8>>,
    pub gauges: Gauges,
    visits: Visits,
    next_tick: Time,
    next_refresh: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    CaughtUp,
    Behind,
}

impl Watch {
    /// The sensors are attached when this returns.
    pub fn start(hold: Hold, wishes: Wishes, out: Destinations) -> Result<Self> {
        let gauges = Gauges::new(&hold);
        let Kernel { mut programs, ring, sandbox: mut maps, egress, dns, grants, leases, stamps } =
            Kernel::load(hold, wishes)?;
        let door = Inbox::new()?;
        let slot = door.slot();
        let serve: egress::Door =
            Box::new(move |stream, sender| Box::pin(slot.clone().serve(stream, sender)));
        let egress = Egress::start(egress::Maps { egress, dns, grants, leases, stamps }, serve)?;
        let generation = programs.generation();
        programs.attach_sensors(|| {
            maps.change_node(|node| {
                (node.generation, node.monitor) = (generation, std::process::id().into());
            })
        })?;
        let secret = maps.node()?.secret;
        let commons = Commons::new(out.store.as_ref());
        let (clock, log_bell) = (Clock::start(), LogBell::default());
        Ok(Self {
            edges: Edges { programs, maps, egress, clock, out, commons, log_bell, secret },
            sandboxes: Sandboxes::default(),
            fleet: None,
            control: None,
            door,
            ring,
            backlog: VecDeque::new(),
            gauges,
            visits: Visits::default(),
            next_tick: Time::default(),
            next_refresh: Time::default(),
        })
    }

    /// Works until one of `wake` is readable, urgent or hung up, and gives its index.
    pub fn until(&mut self, wake: &[BorrowedFd]) -> Result<usize> {
        loop {
            let has_rung = self.ring.has_rung() | self.edges.log_bell.has_rung();
            let progress = self.work();
            let is_unsettled = has_rung || self.first_wait().is_some();
            let watched = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN | PollFlags::PRI);
            let control = self.control.as_ref().map(AsFd::as_fd);
            let mut fds: Vec<PollFd> = wake
                .iter()
                .copied()
                .chain([self.door.as_fd()])
                .chain(control)
                .map(watched)
                .collect();
            let timeout = match progress {
                Progress::Behind => Duration::ZERO,
                Progress::CaughtUp if is_unsettled => NAP,
                Progress::CaughtUp => {
                    fds.push(watched(self.ring.as_fd()));
                    fds.extend(self.edges.log_bell.fd().map(watched));
                    let is_in_haste = self.fleet.as_ref().is_some_and(Fleet::is_in_haste);
                    if is_in_haste { NAP } else { self.next_tick.since(self.edges.clock.now()) }
                }
            };
            match poll(&mut fds, Some(&Timespec::try_from(timeout)?)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error).context("can't wait for events"),
            }
            let woken = fds[..wake.len()].iter().position(|fd| !fd.revents().is_empty());
            let is_ready = |index: usize| !fds[wake.len() + index].revents().is_empty();
            let (has_posts, has_requests) = (is_ready(0), control.is_some() && is_ready(1));
            if has_requests {
                self.answer_requests();
            }
            if has_posts {
                self.answer_door();
            }
            if let Some(index) = woken {
                return Ok(index);
            }
        }
    }

    /// Reads up to the present and no further, since a sandbox may fill the ring for as long as it lives.
    pub fn catch_up(&mut self) -> Time {
        let now = self.edges.clock.now();
        while self.take().0 < now {}
        let read = self.edges.clock.now();
        while self.first_wait().is_some_and(|it| it <= read) {
            self.take();
        }
        now
    }

    fn first_wait(&mut self) -> Option<Time> {
        let waiting = self.sandboxes.waiting().into_iter();
        waiting.filter_map(|key| self.sandboxes.get(key)?.intake.waits_for()).min()
    }

    /// Reads one batch, and gives the time up to which all has now been read.
    fn take(&mut self) -> (Time, Progress) {
        let Self { edges, sandboxes, fleet, ring, backlog, .. } = self;
        edges.clock.steps();
        let started = edges.clock.now();
        let mut readings = Vec::new();
        let mut read = |record: &[u8]| {
            let before = readings.len();
            let understood = sensor::read(record, |who, what| readings.push((who, what, false)));
            if let Some((.., is_first)) = readings.get_mut(before) {
                *is_first = true;
            } else if let Some(owner) =
                sensor::counted_subject(record).and_then(|it| sandboxes.get_mut(it.0.sandbox))
            {
                owner.notes.taken += 1;
                owner.intake.lost += u64::from(understood.is_none());
            }
        };
        let mut count = 0;
        while count < BATCH
            && backlog.pop_front().map(|it| read(&it)).or_else(|| ring.next(&mut read)).is_some()
        {
            count += 1;
        }
        let (reached, progress) = match readings.last() {
            Some((last, ..)) if count == BATCH => (last.time(&edges.clock), Progress::Behind),
            _ => (started, Progress::CaughtUp),
        };
        let mut active = sandboxes.waiting();
        for key in edges.log_bell.take_written() {
            if let Some(sandbox) = sandboxes.get(key) {
                sandbox.calls.poll_next();
                active.insert(key);
            }
        }
        // Taken after the ring, so that a lookup is here no later than the connect that followed it.
        for (key, lookups) in edges.egress.lookups() {
            if let Some(sandbox) = sandboxes.get_mut(key) {
                sandbox.take_lookups(edges, lookups);
                active.insert(key);
            }
        }
        for (subject, reading, is_first) in readings {
            let key = subject.0.sandbox;
            match (reading, fleet.as_mut(), sandboxes.get_mut(key)) {
                (Reading::CgroupMade(path), Some(fleet), _) => {
                    fleet.made(edges, sandboxes, key, &path);
                }
                (Reading::CgroupGone { lost }, Some(fleet), _) => {
                    fleet.gone(edges, sandboxes, key, Some(lost));
                }
                (reading, _, Some(sandbox)) => {
                    sandbox.notes.taken += u64::from(is_first);
                    sandbox.take_reading(edges, subject, reading);
                    active.insert(key);
                }
                (_, Some(fleet), None) => fleet.missed(key),
                (_, None, None) => {}
            }
        }
        for key in active {
            if let Some(sandbox) = sandboxes.get_mut(key) {
                sandbox.digest(edges, reached);
            }
        }
        (reached, progress)
    }

    fn work(&mut self) -> Progress {
        let now = self.edges.clock.now();
        let (reached, progress) = self.take();
        let Self { edges, sandboxes, fleet, visits, .. } = self;
        if let Some(fleet) = fleet {
            fleet.identify_due(edges, sandboxes);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            edges.commons.refresh();
            visits.wake_some(sandboxes);
            for key in sandboxes.due() {
                let Some(sandbox) = sandboxes.get_mut(key) else { continue };
                sandbox.tick(edges, reached);
                if fleet.is_some() {
                    let rest = sandbox.rest(edges);
                    sandboxes.rest(key, rest);
                }
            }
            edges.out.flush();
            edges.programs.flush_log();
            if let Some(fleet) = fleet {
                fleet.tick(edges, sandboxes, reached);
            }
        }
        if now >= self.next_refresh {
            self.next_refresh = now + REFRESH_EVERY;
            edges.egress.refresh(sandboxes.values().map(|sandbox| sandbox.cgroup.as_path()));
            edges.log_bell.keep(|key| sandboxes.contains(key));
            self.settle_isolation();
            self.admit_approvers();
            self.report_health(now.since(reached));
        }
        progress
    }
}
