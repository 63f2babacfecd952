//! One load of the kernel programs, and the loop that serves its sandboxes.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, Result};
use monitor_common::records::{self, Header};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use sandwatch_core::model::{FileSensor, Input, Reading, Time};
use sandwatch_history::store::Store;
use sandwatch_linux::{
    egress::{self, Egress},
    files::{Budget, Root},
    kernel::{Kernel, Ring, is_ftrace_off},
    sensor::{self, Clock, Subject},
};

use super::{
    dataplane::{Dataplane, Handle, handle},
    destinations::Destinations,
    fleet::Fleet,
    health::Gauges,
    log_notifier::LogNotifier,
    posts,
    requests::{self, OwnRequest},
    sandbox::{Sandbox, SandboxFactory, SharedStateCache},
    sandboxes::Sandboxes,
};
use crate::{
    control::{
        Inbox, Request, Response, Server,
        ingest::{Endpoint, Post},
        remote,
    },
    gateway::{self, Gateway},
};

/// How many records are taken from the ring between two reads of the logs.
const BATCH: usize = 4096;
/// How often logs and file records are read, and waits are checked, while the kernel wakes nobody.
const TICK: Duration = Duration::from_millis(50);
/// After a wake-up, more events are likely. This wait lets them gather.
const BATCH_DELAY: Duration = Duration::from_millis(2);
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct EventLoop {
    pub dataplane: Handle<Dataplane>,
    pub factory: SandboxFactory,
    pub sandboxes: Sandboxes,
    /// Selects and tracks containers. None under `run`.
    pub fleet: Option<Fleet>,
    pub control: Option<Server>,
    /// The posts of harnesses outside the sandboxes.
    pub remote: Option<Inbox<remote::Post>>,
    /// `run` was started on a terminal.
    pub has_terminal: bool,
    pub ring: Ring,
    /// Records that come before the ring's.
    pub backlog: VecDeque<Vec<u8>>,
    pub endpoint: Arc<Endpoint>,
    pub ingest: Inbox<Post<Header>>,
    pub apis: gateway::Settings,
    pub gateway: Inbox<gateway::Asked>,
    /// Under `run`, the opens of logins that wait for an answer.
    pub logins: Option<Inbox<gateway::logins::Open>>,
    own_requests: VecDeque<OwnRequest>,
    gauges: Gauges,
    is_blind: bool,
    next_tick: Time,
    next_refresh: Time,
}

pub enum Wake {
    /// The index of the descriptor.
    Ready(usize),
    Asked(Box<OwnRequest>),
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    CaughtUp,
    Behind,
}

impl EventLoop {
    /// The sensors are attached when this returns. `sockets` are those that an earlier daemon has passed on.
    pub fn start(kernel: Kernel, sockets: Vec<OwnedFd>, out: Destinations) -> Result<Self> {
        let Kernel { mut programs, sandbox: mut maps, egress } = kernel;
        let ring = programs.take_ring()?;
        let (relay, gateway) = Gateway::new()?;
        let (endpoint, ingest) = Endpoint::new(relay)?;
        // A weak reference, so that the strong ones count the connections.
        let serving = Arc::downgrade(&endpoint);
        let serve: egress::Ingest = Box::new(move |stream, sender| {
            // Each event of a model's stream goes out as it comes.
            let _ = stream.set_nodelay(true);
            match serving.upgrade() {
                Some(endpoint) => Box::pin(endpoint.serve(stream, sender)),
                None => Box::pin(async {}),
            }
        });
        let egress = Egress::start(egress, serve, sockets)?;
        programs.attach_sensors(|generation| {
            maps.change_node(|node| {
                (node.generation, node.monitor) = (generation, std::process::id().into());
            })
        })?;
        let factory = SandboxFactory {
            secret: maps.node()?.secret,
            cache: handle(SharedStateCache::new(out.store.as_ref())),
            clock: handle(Clock::start()),
            out: handle(out),
            log_notifier: handle(LogNotifier::default()),
        };
        Ok(Self {
            dataplane: handle(Dataplane { programs, maps, egress }),
            factory,
            sandboxes: Sandboxes::default(),
            fleet: None,
            control: None,
            remote: None,
            has_terminal: false,
            ring,
            backlog: VecDeque::new(),
            endpoint,
            ingest,
            apis: gateway::Settings::default(),
            gateway,
            logins: None,
            own_requests: VecDeque::new(),
            gauges: Gauges::default(),
            is_blind: false,
            next_tick: Time::default(),
            next_refresh: Time::default(),
        })
    }

    pub fn flush(&self) {
        self.factory.out.borrow_mut().flush();
    }

    /// Works until one of `wake` is readable, urgent or hung up, or a request comes that is the caller's to answer.
    pub fn until(&mut self, wake: &[BorrowedFd]) -> Result<Wake> {
        loop {
            if let Some(request) = self.own_requests.pop_front() {
                return Ok(Wake::Asked(Box::new(request)));
            }
            let was_woken =
                self.ring.has_rung() | self.factory.log_notifier.borrow_mut().take_notices();
            let progress = self.work();
            let is_unsettled = was_woken || self.first_wait().is_some();
            let ready = self.wait(wake, progress, is_unsettled)?;
            if ready[wake.len()..][..self.inboxes().count()].contains(&true) {
                self.answer_requests();
                self.answer_posts();
            }
            if let Some(index) = ready[..wake.len()].iter().position(|it| *it) {
                return Ok(Wake::Ready(index));
            }
        }
    }

    fn inboxes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let control = self.control.as_ref().map(|it| it.inbox.as_fd());
        let optional =
            [control, self.remote.as_ref().map(AsFd::as_fd), self.logins.as_ref().map(AsFd::as_fd)];
        optional.into_iter().flatten().chain([self.ingest.as_fd(), self.gateway.as_fd()])
    }

    /// Gives which are ready of `wake` and the inboxes, in that order.
    fn wait(
        &self,
        wake: &[BorrowedFd],
        progress: Progress,
        is_unsettled: bool,
    ) -> Result<Vec<bool>> {
        let watched = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN | PollFlags::PRI);
        let notifier = self.factory.log_notifier.borrow();
        let mut fds: Vec<_> = wake.iter().copied().chain(self.inboxes()).map(watched).collect();
        let timeout = match progress {
            Progress::Behind => Duration::ZERO,
            Progress::CaughtUp if is_unsettled => BATCH_DELAY,
            Progress::CaughtUp => {
                fds.extend([self.ring.as_fd()].into_iter().chain(notifier.fd()).map(watched));
                let expects_start = self.fleet.as_ref().is_some_and(Fleet::expects_start);
                if expects_start { BATCH_DELAY } else { self.next_tick.since(self.factory.now()) }
            }
        };
        match poll(&mut fds, Some(&Timespec::try_from(timeout)?)) {
            Ok(_) | Err(Errno::INTR) => Ok(fds.iter().map(|fd| !fd.revents().is_empty()).collect()),
            Err(error) => Err(error).context("can't wait for events"),
        }
    }

    fn answer_requests(&mut self) {
        while let Some(asked) = self.control.as_ref().and_then(Server::next) {
            // Stopping a sandbox must not wait behind its flood.
            if !matches!(asked.request, Request::Act { .. }) {
                self.catch_up();
            }
            let response = requests::answer(&asked, &mut self.sandboxes, self.fleet.as_mut());
            self.flush();
            match response {
                Ok(_)
                    if matches!(
                        asked.request,
                        Request::Reload | Request::Upgrade | Request::HandOver
                    ) =>
                {
                    self.own_requests.push_back(OwnRequest(asked));
                }
                Ok(response) => asked.answer(&response),
                Err(error) => asked.answer(&Response::Failed(format!("{error:#}"))),
            }
        }
    }

    fn answer_posts(&mut self) {
        let inside: Vec<_> = self.ingest.take().collect();
        let outside: Vec<_> = self.remote.iter().flat_map(Inbox::take).collect();
        let asked: Vec<_> = self.gateway.take().collect();
        let opens: Vec<_> = self.logins.iter().flat_map(Inbox::take).collect();
        if inside.is_empty() && outside.is_empty() && asked.is_empty() && opens.is_empty() {
            return;
        }
        // A log may name the same call, and has the better id. Catching up clears its records to be fed.
        for sender in inside.iter().map(|it| it.sender).chain(asked.iter().map(|it| it.sender)) {
            if let Some(sandbox) = self.sandboxes.get_mut(sender.sandbox) {
                // Time zero releases no DNS lookup.
                sandbox.digest(Time::default());
            }
        }
        // The ring has the sender's exec by now, a sandbox that was only just made, and the effects before a result.
        self.catch_up();
        for post in inside {
            posts::answer_inside(post, &mut self.sandboxes, self.has_terminal);
        }
        for asked in asked {
            super::gateway::answer(asked, &mut self.sandboxes, &self.apis);
        }
        for open in opens {
            if let Some(sandbox) = self.sandboxes.values_mut().next() {
                super::gateway::answer_login(open, sandbox);
            }
        }
        for post in outside {
            posts::answer_outside(post, &mut self.sandboxes);
        }
    }

    /// Reads up to the present and no further, since a sandbox may fill the ring for as long as it lives.
    pub fn catch_up(&mut self) -> Time {
        let now = self.factory.now();
        while self.take().0 < now {}
        let read = self.factory.now();
        while self.first_wait().is_some_and(|it| it <= read) {
            self.take();
        }
        now
    }

    fn first_wait(&mut self) -> Option<Time> {
        let waiting = self.sandboxes.waiting().into_iter();
        waiting.filter_map(|key| self.sandboxes.get(key)?.intake.waits_for()).min()
    }

    /// Decodes a batch of records. Each reading comes with whether it is its record's first.
    fn read_batch(&mut self) -> (Vec<(Subject, Reading, bool)>, Progress) {
        let Self { sandboxes, ring, backlog, .. } = self;
        let mut readings =
            Vec::with_capacity(BATCH.min(ring.unread() / size_of::<records::File>()));
        let mut read = |record: &[u8]| {
            let before = readings.len();
            let root_of = |who: Subject| root_for_paths(sandboxes.get(who.0.sandbox));
            let understood =
                sensor::read(record, root_of, |who, what| readings.push((who, what, false)));
            if let Some((.., is_first)) = readings.get_mut(before) {
                *is_first = true;
            } else if let Some(owner) =
                sensor::counted_subject(record).and_then(|it| sandboxes.get_mut(it.0.sandbox))
            {
                owner.intake.taken += 1;
                owner.intake.lost += u64::from(understood.is_none());
            }
        };
        let mut next = || backlog.pop_front().map(|it| read(&it)).or_else(|| ring.next(&mut read));
        let is_full = (0..BATCH).all(|_| next().is_some());
        let progress =
            if is_full && !readings.is_empty() { Progress::Behind } else { Progress::CaughtUp };
        (readings, progress)
    }

    /// Handles one batch, and gives the time up to which all has now been read.
    fn take(&mut self) -> (Time, Progress) {
        let lead = self.factory.clock.borrow_mut().steps().lead();
        let started = self.factory.now();
        if self.factory.out.borrow_mut().wall_clock.set(started, lead) {
            // So that a recording replays to the same times.
            let step = Input::ClockStep { time: started, lead };
            self.sandboxes.values_mut().for_each(|sandbox| sandbox.feed([step.clone()]));
        }
        let (readings, progress) = self.read_batch();
        let Self { factory, sandboxes, fleet, dataplane, .. } = self;
        let last = readings.last().filter(|_| progress == Progress::Behind);
        let reached = last.map_or(started, |(last, ..)| last.time(&factory.clock.borrow()));
        let mut active = sandboxes.waiting();
        let written = factory.log_notifier.borrow_mut().take_written();
        for key in written {
            if let Some(sandbox) = sandboxes.get(key) {
                sandbox.observer.calls.poll_next();
                active.insert(key);
            }
        }
        // Taken after the ring, so that a lookup is here no later than the connect that followed it.
        let lookups = dataplane.borrow().egress.proxy.take_lookups();
        for (key, lookups) in lookups {
            if let Some(sandbox) = sandboxes.get_mut(key) {
                sandbox.take_lookups(lookups);
                active.insert(key);
            }
        }
        for (subject, reading, is_first) in readings {
            let key = subject.0.sandbox;
            match (reading, fleet.as_mut(), sandboxes.get_mut(key)) {
                (Reading::CgroupMade(path), Some(fleet), _) => {
                    let time = subject.time(&factory.clock.borrow());
                    fleet.made(sandboxes, key, &path, time);
                }
                (Reading::CgroupGone { lost }, Some(fleet), _) => {
                    fleet.enrolment.gone(sandboxes, key, Some(lost));
                }
                (reading, _, Some(sandbox)) => {
                    sandbox.intake.taken += u64::from(is_first);
                    sandbox.take_reading(subject, reading);
                    active.insert(key);
                }
                (_, Some(fleet), None) => fleet.enrolment.missed(key),
                (_, None, None) => {}
            }
        }
        for key in active {
            if let Some(sandbox) = sandboxes.get_mut(key) {
                sandbox.digest(reached);
            }
        }
        (reached, progress)
    }

    fn work(&mut self) -> Progress {
        let now = self.factory.now();
        let (reached, progress) = self.take();
        if let Some(fleet) = &mut self.fleet {
            fleet.identify_due(&mut self.sandboxes);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.tick(reached);
        }
        if now >= self.next_refresh {
            self.next_refresh = now + REFRESH_INTERVAL;
            self.recover_history();
            self.check_sensors();
            self.refresh();
            self.report_health(now.since(reached));
        }
        progress
    }

    fn tick(&mut self, reached: Time) {
        let Self { factory, sandboxes, fleet, .. } = self;
        factory.cache.borrow_mut().refresh();
        for key in sandboxes.due() {
            let Some(sandbox) = sandboxes.get_mut(key) else { continue };
            sandbox.tick(reached);
            if fleet.is_some() {
                sandboxes.rest(key);
            }
        }
        factory.out.borrow_mut().flush();
        self.dataplane.borrow_mut().programs.flush_log();
        if let Some(fleet) = fleet {
            fleet.tick(sandboxes, reached);
        }
    }

    /// Once the store has replaced a damaged database, the daemon raises an alert. `run` only warns, when it ends,
    /// since its exit status never depends on the store.
    fn recover_history(&mut self) {
        let store = self.factory.out.borrow().store.clone();
        let Some(replacement) = store.as_ref().and_then(Store::take_replacement) else { return };
        self.factory.cache.replace(SharedStateCache::new(store.as_ref()));
        self.fleet.iter_mut().for_each(|it| it.history_replaced(&mut self.sandboxes, &replacement));
    }

    fn check_sensors(&mut self) {
        const REASON: &str = "the sysctl kernel.ftrace_enabled is now 0, which hides all use of files (set it to 1, or restart sandwatch)";
        let is_blind = self.dataplane.borrow().programs.choice.files != FileSensor::Tracepoints
            && is_ftrace_off();
        if !std::mem::replace(&mut self.is_blind, is_blind) && is_blind {
            match &self.fleet {
                Some(fleet) => fleet.report_blindness(REASON),
                None => {
                    self.sandboxes.values_mut().for_each(|it| it.report_weakness(REASON.into()));
                }
            }
        }
    }

    fn refresh(&mut self) {
        let (sandboxes, Dataplane { maps, egress, .. }) =
            (&self.sandboxes, &mut *self.dataplane.borrow_mut());
        egress.refresh(sandboxes.values().map(|it| it.enforcement.cgroup.as_path()));
        self.factory.log_notifier.borrow_mut().keep(|key| sandboxes.contains(key));
        // While any sandbox is isolated, every packet is looked at.
        let has_isolated = sandboxes.values().any(|it| it.enforcement.is_isolated);
        if !has_isolated && maps.node().is_ok_and(|node| node.isolated != 0) {
            let _ = maps.change_node(|node| node.isolated = 0);
        }
        let policies = sandboxes.values().map(|it| it.state.engine().policy());
        let approvers = policies.flat_map(|it| &it.approvals.users).cloned().collect();
        if let Some(Err(error)) = self.control.as_mut().map(|it| it.admit(approvers)) {
            tracing::warn!("only root can answer held calls: {error:#}");
        }
    }

    pub fn report_health(&mut self, lag: Duration) {
        let out = self.factory.out.borrow();
        let Some(metrics) = &out.metrics else { return };
        let (dataplane, is_daemon) = (&self.dataplane.borrow(), self.fleet.is_some());
        self.gauges.count(self.factory.now(), dataplane, &self.sandboxes);
        let health = self.gauges.health(dataplane, &self.sandboxes, self.ring.unread(), is_daemon);
        let store = out.store.as_ref().map(Store::health);
        metrics.health(&sandwatch_export::Health { lag, store, ..health });
    }
}

/// Where a path that the kernel left unresolved is looked up: in the sandbox's root once that is known, and in the
/// monitor's before.
fn root_for_paths(sandbox: Option<&Sandbox>) -> Root {
    /// Shared by the sandboxes that have not been enrolled yet.
    static NEWCOMERS: LazyLock<Budget> = LazyLock::new(Budget::default);
    match sandbox.map(|it| it.observer.calls.view()) {
        Some(root) if root.namespace().is_some() => root,
        Some(root) => Root::own(root.budget()),
        None => Root::own(&NEWCOMERS),
    }
}
