//! What the proxy keeps for one sandbox.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use sandwatch_core::policy::Policy;
use serde::{Deserialize, Serialize};

use super::{config::Config, upstream::Upstream};
use crate::{
    egress::{lock, names::Names},
    files::Budget,
    sys::host_name,
};

// With its namespaces, these keep one sandbox within the usual limit of 1,024 descriptors.
const MAX_EXCHANGES: usize = 128;
const MAX_CONNECTIONS: usize = 512;
const MAX_SPARE_CONNECTIONS: usize = 256;
/// Keeps one tool from using up the connections that hooks need.
const MAX_LINEAGE_CONNECTIONS: usize = 64;
const MAX_CONFIGS: usize = 64;

pub struct Tenant {
    names: Mutex<Names>,
    pub(super) upstream: Upstream,
    /// The lineage of each TCP connection, which holds a clone of its entry while it is open.
    connections: Mutex<Vec<Arc<u64>>>,
    start: Mutex<Start>,
    /// The answers that are being asked for again and again.
    pub(super) rechecked: Mutex<BTreeSet<(String, IpAddr)>>,
    pub(super) is_hosted: bool,
    /// For reading its resolv.conf.
    files: Budget,
}

/// The sandbox's network as it was before any of its own code ran.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Start {
    time: Option<SystemTime>,
    /// The namespace that the sandbox started in.
    home: Option<u64>,
    /// By namespace.
    configs: BTreeMap<u64, Arc<Config>>,
}

impl Start {
    fn search_domains(&self) -> BTreeSet<String> {
        self.home
            .and_then(|it| self.configs.get(&it))
            .iter()
            .flat_map(|it| it.search.clone())
            .collect()
    }

    /// For a command that is about to start in the monitor's own namespace.
    pub(super) fn here(netns: u64) -> Self {
        let configs = BTreeMap::from([(netns, Arc::new(Config::own()))]);
        Self { time: Some(SystemTime::now()), home: Some(netns), configs }
    }
}

impl Tenant {
    pub(super) fn new(mut names: Names, start: Start, is_hosted: bool) -> Self {
        names.search = start.search_domains();
        Self {
            rechecked: Mutex::default(),
            is_hosted,
            names: Mutex::new(names),
            upstream: Upstream::new(MAX_EXCHANGES),
            connections: Mutex::default(),
            start: Mutex::new(start),
            files: Budget::default(),
        }
    }

    pub fn names(&self) -> MutexGuard<'_, Names> {
        lock(&self.names)
    }

    pub fn policy(&self) -> Option<Arc<Policy>> {
        self.names().policy.clone()
    }

    pub(super) fn connection_permit(&self, lineage: u64) -> Option<Arc<u64>> {
        let mut open = lock(&self.connections);
        open.retain(|permit| Arc::strong_count(permit) > 1);
        // Each lineage may open a few more, so that tools can't lock out a hook. Even those have a limit, since
        // all sandboxes share the monitor's descriptors.
        let own = open.iter().filter(|permit| ***permit == lineage).count();
        let limit = MAX_CONNECTIONS + if own < 4 { MAX_SPARE_CONNECTIONS } else { 0 };
        // A harness holds a connection to the gateway for each of its subagents.
        let has_room = (lineage == 0 || own < MAX_LINEAGE_CONNECTIONS) && open.len() < limit;
        has_room.then(|| Arc::clone(open.push_mut(Arc::new(lineage))))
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
        let config = Config::of(pid, time, true, &self.files).map(Arc::new);
        let mut start = lock(&self.start);
        start.configs.extend(netns.zip(config));
        start.time = Some(time);
        self.names().search = start.search_domains();
    }

    /// Takes a new resolv.conf for the namespace that the sandbox started in.
    pub fn set_resolvers(&self, bytes: &[u8]) {
        let start = &mut *lock(&self.start);
        start
            .configs
            .extend(start.home.map(|home| (home, Arc::new(Config::parse(bytes, &host_name())))));
        self.names().search = start.search_domains();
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
        let read =
            start.time.and_then(|time| Config::of(pid, time, false, &self.files)).map(Arc::new);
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
