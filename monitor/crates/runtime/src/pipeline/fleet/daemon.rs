//! The watch of a whole node.

use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use sandwatch_core::model::Input;
use sandwatch_export::Deliveries;
use sandwatch_linux::kernel::{Hold, Wishes, pins};

use super::{Fleet, Plan, checkpoint};
use crate::{
    control::{self, Server, remote::Remote},
    pipeline::{
        Outputs,
        destinations::Destinations,
        watch::{Edges, Sandboxes, Watch},
    },
};

pub struct Daemon {
    watch: Watch,
    deliveries: Deliveries,
    remote: Option<Remote>,
}

impl Daemon {
    /// Takes over from an earlier daemon of the same `state_dir`. `own` is this process's cgroup.
    pub fn start(
        plan: &Plan,
        hierarchy: PathBuf,
        own: String,
        node: Arc<str>,
        outputs: Outputs,
    ) -> Result<Self> {
        let config = &plan.config;
        let remote = config.calls.as_ref().map(Remote::start).transpose()?;
        let mut out = Destinations::new(outputs)?;
        out.perseveres = true;
        let deliveries = Deliveries::start(
            &config.sinks,
            out.store.clone(),
            out.metrics.as_ref(),
            &config.state_dir,
        )?;
        out.add("sinks", deliveries.clone());
        let name = control::daemon_name(&config.state_dir);
        let wishes = Wishes { files: config.file_sensor, has_jail: false };
        let mut watch = Watch::start(Hold::Daemon(pins::of_daemon(&name)?), wishes, out)?;
        let saved = checkpoint::recall(&mut watch.edges)?;
        let mut fleet = Fleet { hierarchy, node, own, ..Fleet::default() };
        fleet.select_by(&mut watch.edges, plan)?;
        fleet.sent = checkpoint::sent_before_backlog(&mut watch);

        let Watch { edges, sandboxes, .. } = &mut watch;
        for checkpoint in saved {
            sandboxes.insert(fleet.resume(edges, checkpoint));
        }
        // Before the backlog, whose records would otherwise find no sandbox.
        fleet.survey(edges, sandboxes);
        watch.fleet = Some(fleet);
        watch.control = Some(Server::start(&name)?);
        let mut daemon = Self { watch, deliveries, remote };
        daemon.watch.catch_up();
        let (fleet, edges, sandboxes) = daemon.parts();
        fleet.sent.clear();
        fleet.tidy(edges, sandboxes);
        edges.egress.disinherit();
        edges.out.metrics.iter().for_each(|metrics| metrics.config_loaded(true));
        daemon.watch.report_health(Duration::ZERO);
        Ok(daemon)
    }

    fn parts(&mut self) -> (&mut Fleet, &mut Edges, &mut Sandboxes) {
        let Watch { fleet, edges, sandboxes, .. } = &mut self.watch;
        (fleet.get_or_insert_default(), edges, sandboxes)
    }

    pub fn sandbox_count(&self) -> usize {
        self.watch.sandboxes.len()
    }

    /// Works until one of `wake` is readable, and gives its index.
    pub fn until(&mut self, wake: &[BorrowedFd]) -> Result<usize> {
        let Some(remote) = &self.remote else { return self.watch.until(wake) };
        let all: Vec<_> = wake.iter().copied().chain([remote.as_fd()]).collect();
        loop {
            match self.watch.until(&all)? {
                index if index < wake.len() => return Ok(index),
                _ => self.watch.answer_posts(remote.take()),
            }
        }
    }

    /// Puts a new plan in force with its files for events and alerts, or records why the old one stays.
    pub fn reload(&mut self, next: Result<(&Plan, [Option<File>; 2])>) -> Result<()> {
        let loaded = next.and_then(|(plan, [events, alerts])| {
            Deliveries::check(&plan.config.sinks)?;
            let (fleet, edges, _) = self.parts();
            fleet.select_by(edges, plan)?;
            edges.out.set_files(events, alerts);
            edges.out.store.iter().for_each(|store| store.set_retention(plan.config.retention));
            // Some may have been made by the old patterns.
            self.watch.catch_up();
            let (fleet, edges, sandboxes) = self.parts();
            fleet.survey(edges, sandboxes);
            self.deliveries.reconfigure(&plan.config.sinks)
        });
        let (fleet, edges, sandboxes) = self.parts();
        fleet.tidy(edges, sandboxes);
        if let Err(error) = &loaded {
            let input =
                Input::Reload { time: edges.clock.now(), error: Some(format!("{error:#}")) };
            for sandbox in sandboxes.values_mut() {
                sandbox.feed(edges, [input.clone()]);
            }
        }
        edges.out.metrics.iter().for_each(|metrics| metrics.config_loaded(loaded.is_ok()));
        edges.out.flush();
        loaded
    }

    /// Leaves all as the next daemon needs it. The sandboxes stay policed.
    pub fn finish(mut self) {
        let now = self.watch.catch_up();
        let (fleet, edges, sandboxes) = self.parts();
        fleet.ending.wait_until_only(edges, 0);
        for sandbox in sandboxes.values_mut() {
            sandbox.tick(edges, now);
            sandbox.feed_rounds(edges, None);
            sandbox.end_holds(edges, "the monitor stopped while it waited for approval");
            sandbox.submit_shared(edges);
            sandbox.checkpoint(edges, true, 1);
        }
        edges.out.flush();
        self.deliveries.finish();
    }
}
