//! Monitors the sandboxes of a whole node.

use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use rustix::net::{Shutdown, shutdown};
use sandwatch_core::{
    config::{Config, Selector},
    model::{Action, FileSensor, Identity, Input},
    policy::Mode,
};
use sandwatch_export::Deliveries;
use sandwatch_linux::kernel::{Kernel, LoadOptions, Pinning, pins};

use super::{Enrolment, Fleet, Plan, checkpoint, nesting, node_alerts, plan};
use crate::{
    control::{self, Server, remote},
    handover::{Leaver, Predecessor, Remains},
    pipeline::{
        Outputs, OwnRequest,
        destinations::Destinations,
        event_loop::{EventLoop, Wake},
        sandboxes::Sandboxes,
    },
};

/// How long a handover waits for the lookups that are under way, and then for the sinks. New lookups wait meanwhile.
const HANDOVER_PATIENCE: Duration = Duration::from_millis(500);
/// How long a daemon that stops tries to send the queued alerts.
const LAST_TRY: Duration = Duration::from_secs(3);

pub struct Daemon {
    events: EventLoop,
    deliveries: Deliveries,
    /// Copies of the sockets of `listen` and `[calls]`.
    listeners: Vec<OwnedFd>,
}

/// A new daemon's start while another is running.
pub struct Succession {
    kernel: Kernel,
    predecessor: Option<Predecessor>,
}

fn load(config: &Config) -> Result<Kernel> {
    let pins = pins::of_daemon(&control::daemon_name(&config.state_dir))?;
    Kernel::load(
        Pinning::Daemon(pins),
        LoadOptions { files: config.file_sensor, reports_refusals: false },
    )
}

impl Succession {
    /// The running daemon is asked to stop only once the kernel has accepted this one's programs.
    pub fn begin(config: &Config) -> Result<Self> {
        let kernel = load(config)?;
        Ok(Self {
            kernel,
            predecessor: Predecessor::ask(&control::daemon_name(&config.state_dir))?,
        })
    }
}

/// Where a daemon runs.
pub struct Host {
    /// Where the cgroup hierarchy is mounted.
    pub hierarchy: PathBuf,
    /// The daemon's own cgroup.
    pub own: String,
    pub node: Arc<str>,
}

impl Daemon {
    /// Takes over from an earlier daemon of the same `state_dir`, whose selectors were `earlier`. `refusal` says why
    /// the plan is the last good one, and not that of the present files.
    pub fn start(
        plan: &Plan,
        Host { hierarchy, own, node }: Host,
        outputs: Outputs,
        earlier: Vec<Selector>,
        refusal: Option<&anyhow::Error>,
        succession: Option<Succession>,
    ) -> Result<Self> {
        let config = &plan.config;
        let (remote, calls) = config.calls.as_ref().map(remote::start).transpose()?.unzip();
        let metrics =
            outputs.listen.as_ref().map(|it| it.as_fd().try_clone_to_owned()).transpose()?;
        let mut out = Destinations::new(outputs)?;
        let deliveries = Deliveries::start(
            &config.sinks,
            out.store.clone(),
            out.metrics.as_ref(),
            &config.state_dir,
        )?;
        out.add("sinks", deliveries.clone());
        let name = control::daemon_name(&config.state_dir);
        let Succession { kernel, mut predecessor } = match succession {
            Some(succession) => succession,
            None => Succession { kernel: load(config)?, predecessor: None },
        };
        let sockets = predecessor.as_mut().map(Predecessor::take_sockets).unwrap_or_default();
        let mut events = EventLoop::start(kernel, sockets, out)?;
        events.apis = plan.gateway()?;
        let prefix = nesting::prefix(&mut events, &hierarchy)?;
        let mut fleet =
            Fleet::new(Enrolment::new(&events, hierarchy, node), own, prefix, &config.state_dir);
        // Before any hook is replaced.
        fleet.follow_kubelet();
        fleet.earlier = Some(earlier);
        let saved = checkpoint::recall(&events.factory);
        fleet.select_by(plan)?;
        fleet.enrolment.sent = checkpoint::sent_before_backlog(&mut events);
        for checkpoint in saved {
            // A sandbox that is no longer selected is let go by the survey that follows.
            let workload = (*checkpoint.info.workload).clone();
            let identity = checkpoint.notes.identity.clone();
            let identity = identity.unwrap_or(Identity { workload, ..Identity::default() });
            let profile = fleet.choose(&checkpoint.info.cgroup, &identity);
            let sandbox = fleet.enrolment.resume(checkpoint, &profile.unwrap_or_default());
            // The last release kept an isolation only in the kernel.
            if sandbox.enforcement.is_isolated && fleet.stops.of(&sandbox.info().cgroup).is_none() {
                sandbox.note_action(Action::Isolate);
            }
            events.sandboxes.insert(sandbox);
        }
        // The survey of a full node takes long, and these sandboxes need nothing of it.
        events.dataplane.borrow().egress.proxy.resume();
        if let Some(predecessor) = &predecessor {
            tracing::info!(
                "took over; lookups have waited {} ms",
                predecessor.asked.elapsed().as_millis()
            );
        }
        // Before the backlog, whose records would otherwise find no sandbox.
        fleet.survey(&mut events.sandboxes);
        events.control = Some(Server::start(&name)?);
        (events.fleet, events.remote) = (Some(fleet), remote);
        let mut daemon =
            Self { events, deliveries, listeners: calls.into_iter().chain(metrics).collect() };
        daemon.events.catch_up();
        let (fleet, sandboxes) = daemon.parts();
        fleet.enrolment.sent.clear();
        fleet.report_unnamed();
        fleet.earlier = None;
        fleet.tidy(sandboxes);
        if let Some(refusal) = refusal {
            node_alerts::config_refused(&fleet.enrolment, refusal);
        }
        daemon.events.dataplane.borrow_mut().egress.disinherit();
        predecessor.map(|it| it.serve(daemon.events.endpoint.clone())).transpose()?;
        daemon.note_config(refusal.is_none());
        daemon.events.report_health(Duration::ZERO);
        Ok(daemon)
    }

    pub fn file_sensor(&self) -> FileSensor {
        self.events.dataplane.borrow().programs.choice.files
    }

    fn parts(&mut self) -> (&mut Fleet, &mut Sandboxes) {
        let EventLoop { fleet, sandboxes, .. } = &mut self.events;
        (fleet.as_mut().expect("a daemon has a fleet from its start"), sandboxes)
    }

    fn note_config(&self, is_loaded: bool) {
        self.events.factory.out.borrow().metrics.iter().for_each(|it| it.config_loaded(is_loaded));
    }

    /// The runtime can't be made to call the OCI hook. That is worth an alert only if some policy depends on it.
    pub fn report_unheld(&mut self, problem: &str) {
        tracing::warn!("containers are not held until they are policed: {problem}");
        let (fleet, _) = self.parts();
        if fleet
            .profiles
            .iter()
            .any(|it| it.selector.needs_identity() && it.policy.rules.mode() == Some(Mode::Enforce))
        {
            node_alerts::unheld_containers(&fleet.enrolment, problem);
        }
    }

    pub fn sandbox_count(&self) -> usize {
        self.events.sandboxes.len()
    }

    /// Works until one of `wake` is readable, or a request comes that is the caller's to answer.
    pub fn until(&mut self, wake: &[BorrowedFd]) -> Result<Wake> {
        self.events.until(wake)
    }

    /// Replaces the files for events and alerts.
    pub fn set_files(&mut self, [events, alerts]: [Option<File>; 2]) {
        self.events.flush();
        self.events.factory.out.borrow_mut().set_files(events, alerts);
    }

    /// Puts a new plan in force with its files for events and alerts, or records why the old one stays. Gives a line
    /// for each change of a policy.
    pub fn reload(
        &mut self,
        next: Result<(Plan, [Option<File>; 2])>,
        by: Option<String>,
    ) -> Result<Vec<String>> {
        let before = self.parts().0.profiles.clone();
        self.parts().0.enrolment.reloader = by;
        self.parts().0.earlier = Some(before.iter().map(|it| it.selector.clone()).collect());
        let loaded = next.and_then(|(plan, files)| {
            Deliveries::check(&plan.config.sinks)?;
            let apis = plan.gateway()?;
            self.parts().0.select_by(&plan)?;
            if !self.events.apis.apis.iter().all(|it| it.is_among(&apis.apis)) {
                self.events
                    .sandboxes
                    .values()
                    .for_each(|it| it.enforcement.requests.send_replace(()));
            }
            self.events.apis = apis;
            self.set_files(files);
            let out = &self.events.factory.out;
            out.borrow().store.iter().for_each(|store| store.set_retention(plan.config.retention));
            // Some sandboxes may have been made by the old patterns.
            self.events.catch_up();
            let (fleet, sandboxes) = self.parts();
            fleet.survey(sandboxes);
            self.deliveries.reconfigure(&plan.config.sinks)
        });
        let (fleet, sandboxes) = self.parts();
        fleet.earlier = None;
        fleet.tidy(sandboxes);
        let (by, changes) =
            (fleet.enrolment.reloader.take(), plan::changes(&before, &fleet.profiles));
        if let Err(error) = &loaded {
            let error = Some(format!("{error:#}"));
            for sandbox in sandboxes.values_mut() {
                sandbox.feed([Input::Reload {
                    time: sandbox.now(),
                    error: error.clone(),
                    by: by.clone(),
                }]);
            }
        }
        self.note_config(loaded.is_ok());
        self.events.flush();
        loaded.map(|()| changes)
    }

    /// Saves the checkpoints that the next daemon needs. The sandboxes stay policed.
    pub fn finish(mut self) {
        self.suspend();
        self.deliveries.finish(LAST_TRY);
    }

    /// The same, for the new daemon that has asked.
    pub fn hand_over(mut self, successor: OwnRequest) -> Leaver {
        self.events.control = None;
        self.events.endpoint.leave();
        self.events.dataplane.borrow().egress.proxy.stop_listening(HANDOVER_PATIENCE);
        self.suspend();
        let last_events = self.deliveries.finish_alerts(HANDOVER_PATIENCE);
        for listener in &self.listeners {
            // This frees the port, though a thread still has the socket.
            let _ = shutdown(listener, Shutdown::Read);
        }
        let EventLoop { dataplane, sandboxes, endpoint, ingest, gateway, apis, .. } = self.events;
        let (sockets, thread) = dataplane.borrow().egress.proxy.pass_on();
        let remains = sandboxes.values().map(|it| {
            let remains =
                Remains { exchanges: it.exchanges.clone(), cut: it.enforcement.requests.clone() };
            (it.enforcement.key(), remains)
        });
        let channel = successor.0.into_stream();
        Leaver {
            channel,
            sockets,
            endpoint,
            ingest,
            gateway,
            apis,
            sandboxes: remains.collect(),
            thread,
            last_events,
        }
    }

    fn suspend(&mut self) {
        let now = self.events.catch_up();
        let (fleet, sandboxes) = self.parts();
        fleet.follow_actions(sandboxes);
        fleet.enrolment.ending.wait_until_only(0);
        for sandbox in sandboxes.values_mut() {
            sandbox.suspend(now);
            checkpoint::take(&fleet.enrolment.factory, sandbox, true, 1);
        }
        self.events.flush();
    }
}
