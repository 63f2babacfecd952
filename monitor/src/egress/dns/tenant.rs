//! What the proxy keeps for one sandbox.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{config::Config, upstream::Upstream};
use crate::egress::{lock, names::Names};

// With its namespaces, these keep one sandbox within the usual limit of 1,024 descriptors.
const MAX_EXCHANGES: usize = 128;
const MAX_CONNECTIONS: usize = 128;
const MAX_CONFIGS: usize = 64;

pub struct Tenant {
    pub(super) names: Names,
    pub(super) upstream: Upstream,
    pub(super) connections: Arc<Semaphore>,
    start: Mutex<Start>,
}

/// The sandbox's network as it was before any of its own code ran.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Start {
    time: Option<SystemTime>,
    /// The namespace that it was given.
    home: Option<u64>,
    /// By namespace.
    configs: BTreeMap<u64, Arc<Config>>,
}

impl Start {
    /// For a command that is about to start in the monitor's own namespace.
    pub(super) fn here(netns: u64) -> Self {
        let configs = BTreeMap::from([(netns, Arc::new(Config::own()))]);
        Self { time: Some(SystemTime::now()), home: Some(netns), configs }
    }
}

impl Tenant {
    pub(super) fn new(names: Names, start: Start) -> Self {
        Self {
            names,
            upstream: Upstream::new(Arc::new(Semaphore::new(MAX_EXCHANGES))),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            start: Mutex::new(start),
        }
    }

    pub fn has_started(&self) -> bool {
        lock(&self.start).time.is_some()
    }

    pub(super) fn entered(&self, netns: u64) {
        let mut start = lock(&self.start);
        if start.time.is_none() {
            start.home = Some(netns);
        }
    }

    pub fn start(&self, netns: Option<u64>, pid: u32, time: SystemTime) {
        let config = Config::of(pid, time, true).map(Arc::new);
        let mut start = lock(&self.start);
        start.configs.extend(netns.zip(config));
        start.time = Some(time);
    }

    pub(super) fn is_at_home(&self, netns: u64) -> bool {
        lock(&self.start).home == Some(netns)
    }

    /// `pid` is a process in that namespace.
    pub(super) fn config(&self, netns: u64, pid: u32) -> Arc<Config> {
        let start = &mut *lock(&self.start);
        if let Some(config) = start.configs.get(&netns) {
            return Arc::clone(config);
        }
        let read = start.time.and_then(|time| Config::of(pid, time, false)).map(Arc::new);
        let at_home = || start.configs.get(&start.home?).cloned();
        let Some(config) = read.or_else(at_home) else { return Arc::new(Config::own()) };
        if start.configs.len() < MAX_CONFIGS {
            start.configs.insert(netns, Arc::clone(&config));
        }
        config
    }

    pub fn saved(&self) -> Start {
        lock(&self.start).clone()
    }
}
