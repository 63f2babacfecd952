//! The proxy to which the kernel's hooks send the sandboxes' DNS. One thread serves every network namespace.

mod config;
mod listen;
mod message;
mod occupant;
mod phase;
mod recheck;
mod resolver;
mod tenant;
mod upstream;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    net::IpAddr,
    os::fd::OwnedFd,
    path::Path,
    pin::Pin,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use monitor_common::records::Header;
use sandwatch_core::model::Dns;
use tokio::{net::TcpStream, runtime::Handle, sync::oneshot, task::JoinSet};

use super::{
    Gate, lock,
    names::{self, Names},
    netns::{self, Id, Net},
};
use crate::kernel::{EgressMaps, Key};
use listen::{Inherited, Sockets};
use occupant::Occupant;
use phase::Phases;
use resolver::Resolver;
pub use tenant::{Start, Tenant};

/// These two limits are for each sandbox.
const MAX_NAMESPACES: usize = 32;
const MAX_QUEUED: usize = 16384;
/// How many namespaces have their addresses read at a time, beside the monitor's own.
const BATCH: usize = 16;
/// A sandbox can give its own network any number of addresses, and the kernel's map of them is shared.
const MAX_ADDRESSES: usize = 8;

#[derive(Default)]
pub struct Lookups {
    /// Each has the header of the process that asked, with the time at which it was queued: before its answer was sent.
    pub all: Vec<(Header, Dns)>,
    pub dropped: u64,
}

/// Dropping it stops its thread. The kernel goes on redirecting, so that no query gets past a policy.
pub struct Proxy {
    shared: Arc<ProxyState>,
    runtime: Handle,
    home: (Id, Arc<File>),
    namespaces: BTreeMap<Id, Namespace>,
    last_read: Id,
    inherited: Inherited,
    thread: ProxyThread,
}

/// The proxy's thread runs, and serves the connections to the ingest endpoint, for as long as a clone of this lives.
#[derive(Clone)]
pub struct ProxyThread {
    _stop: Arc<oneshot::Sender<()>>,
}

/// The proxy in one network namespace.
struct Namespace {
    resolver: Arc<Resolver>,
    /// The sandbox that was first seen in it.
    opener: Key,
    occupant: Occupant,
    sockets: Sockets,
    _listeners: JoinSet<()>,
}

/// Serves a connection that a process made to [`sandwatch_core::model::INGEST_ADDRESS`].
pub type Ingest =
    Box<dyn Fn(TcpStream, Header) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

struct ProxyState {
    ingest: Ingest,
    maps: Arc<EgressMaps>,
    phases: Phases,
    tenants: Mutex<HashMap<Key, Arc<Tenant>>>,
    queues: Mutex<HashMap<Key, Lookups>>,
}

impl ProxyState {
    fn report(&self, header: Header, dns: Dns) {
        let mut queues = lock(&self.queues);
        let queue = queues.entry(header.sandbox).or_default();
        if queue.all.len() < MAX_QUEUED {
            queue.all.push((Header { time: names::now(), ..header }, dns));
        } else {
            queue.dropped += 1;
        }
    }
}

impl Proxy {
    /// Serves the caller's network namespace. With an earlier daemon's `sockets`, it begins at [`Self::disinherit`].
    pub(super) fn start(
        maps: Arc<EgressMaps>,
        ingest: Ingest,
        sockets: Vec<OwnedFd>,
    ) -> Result<Self> {
        let ((tenants, queues), inherited) = (Default::default(), Inherited::new(sockets));
        let phases = Phases::new(!inherited.is_empty());
        let shared = Arc::new(ProxyState { ingest, maps, phases, tenants, queues });
        let (id, home) = netns::own().context("can't open /proc/thread-self/ns/net")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        thread::Builder::new().name("dns".into()).spawn(move || runtime.block_on(stopped))?;
        let mut proxy = Self {
            shared,
            runtime: handle,
            home: (id, Arc::new(home)),
            namespaces: BTreeMap::new(),
            last_read: 0,
            inherited,
            thread: ProxyThread { _stop: stop.into() },
        };
        proxy.open(id, Net::default(), 0, 0).context("can't start the DNS proxy")?;
        Ok(proxy)
    }

    fn open(&mut self, id: Id, net: Net, opener: Key, pid: u32) -> Result<()> {
        let _context = self.runtime.enter();
        let (resolver, sockets, tasks) =
            listen::start(net, Arc::clone(&self.shared), &mut self.inherited)?;
        let namespace =
            Namespace { resolver, opener, occupant: Some(pid), sockets, _listeners: tasks };
        self.namespaces.insert(id, namespace);
        Ok(())
    }

    /// The cookie of the monitor's own namespace.
    pub(super) fn own(&self) -> u64 {
        self.namespaces[&self.home.0].resolver.netns
    }

    pub fn admit(&self, key: Key, names: Names, is_hosted: bool, start: Start) -> Arc<Tenant> {
        let start = if is_hosted { start } else { Start::here(self.own()) };
        let tenant = Arc::new(Tenant::new(names, start, is_hosted));
        lock(&self.shared.tenants).insert(key, Arc::clone(&tenant));
        tenant
    }

    pub(super) fn dismiss(&self, key: Key) {
        lock(&self.shared.tenants).remove(&key);
    }

    /// Serves the network namespaces that a process's threads are in, and gives the cookie of the first. A process
    /// that is gone needs none. Until then its lookups fail, unless nothing is enforced.
    pub fn serve(&mut self, gate: &Gate, pid: u32) -> Result<Option<u64>> {
        let (key, mut first) = (gate.key, None);
        for (id, file) in netns::of_process(pid) {
            if !self.namespaces.contains_key(&id) {
                ensure!(
                    self.namespaces.values().filter(|it| it.opener == key).count() < MAX_NAMESPACES,
                    "process {pid} gets no DNS proxy: the sandbox has {MAX_NAMESPACES} network namespaces already"
                );
                let net = Net::new(file, Arc::clone(&self.home.1));
                self.open(id, net, key, pid).with_context(|| {
                    format!("can't start the DNS proxy in the network namespace of process {pid}")
                })?;
            }
            first.get_or_insert(self.namespaces[&id].resolver.netns);
        }
        first.inspect(|netns| gate.tenant.entered(*netns));
        Ok(first)
    }

    /// Stops serving the namespaces, other than the monitor's own, that no thread of these cgroups is in.
    pub(super) fn retain<'a>(&mut self, cgroups: impl Iterator<Item = &'a Path>) {
        let others = self.namespaces.iter_mut().filter(|(id, _)| **id != self.home.0);
        occupant::renew(others.map(|(id, it)| (*id, &mut it.occupant)), cgroups);
        let proxies = &self.shared.maps.proxies;
        // While the kernel redirects to the port, it must stay ours.
        self.namespaces.retain(|_, it| {
            let netns = it.resolver.netns;
            it.occupant.is_some()
                || (proxies.remove(netns).is_err() && proxies.get(netns).is_some())
        });
    }

    pub(super) fn cookies(&self) -> HashSet<u64> {
        self.namespaces.values().map(|namespace| namespace.resolver.netns).collect()
    }

    /// Makes the kernel forget those proxies of an earlier daemon that have not been taken over.
    pub(super) fn disinherit(&mut self) {
        let served = self.cookies();
        for netns in self.shared.maps.proxies.keys().into_iter().filter(|it| !served.contains(it)) {
            let _ = self.shared.maps.proxies.remove(netns);
        }
        self.inherited = Inherited::default();
    }

    /// Takes the queries that have waited in an earlier daemon's sockets. Its sandboxes must be known by now.
    pub fn resume(&self) {
        self.shared.phases.serve();
    }

    /// Takes no more queries or connections, and waits at most `patience` for the answers that are under way.
    pub fn stop_listening(&self, patience: Duration) {
        self.shared.phases.close(patience);
    }

    /// Gives the sockets for the next daemon, with all that waits in them.
    pub fn pass_on(&self) -> (Vec<OwnedFd>, ProxyThread) {
        lock(&self.shared.tenants).clear();
        let copies = self.namespaces.values().map(|it| it.sockets.copies());
        let copies = copies.filter_map(|it| {
            it.inspect_err(|it| tracing::warn!("a DNS socket is not passed on: {it}")).ok()
        });
        (copies.flatten().collect(), self.thread.clone())
    }

    /// The namespaces whose addresses are to be read next: the monitor's own, and a batch of the others in rotation.
    pub(super) fn next_batch(&mut self) -> Vec<u64> {
        let batch: Vec<_> = self.namespaces.range(self.last_read + 1..).take(BATCH).collect();
        self.last_read = batch.get(BATCH - 1).map_or(0, |(id, _)| **id);
        let others = batch.into_iter().filter(|(id, _)| **id != self.home.0);
        others.map(|(_, namespace)| namespace.resolver.netns).chain([self.own()]).collect()
    }

    pub(super) fn addresses(&self, netns: u64) -> Option<Result<HashSet<IpAddr>>> {
        let net = &self.namespaces.values().find(|it| it.resolver.netns == netns)?.resolver.net;
        let max = if net.is_own() { usize::MAX } else { MAX_ADDRESSES };
        let found = net.within(if_addrs::get_if_addrs).context("can't list a network's addresses");
        Some(found.map(|interfaces| {
            let addresses = interfaces.iter().map(if_addrs::Interface::ip);
            addresses.filter(|addr| !addr.is_loopback()).take(max).collect()
        }))
    }

    /// Takes the lookups so far.
    pub fn take_lookups(&self) -> HashMap<Key, Lookups> {
        std::mem::take(&mut *lock(&self.shared.queues))
    }
}
