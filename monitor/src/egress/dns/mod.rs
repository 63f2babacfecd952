//! The proxy to which the kernel's hooks send the sandbox's DNS.

mod config;
mod listen;
mod message;
mod namespace;
mod resolver;
mod upstream;

use std::{
    fs::File,
    os::fd::OwnedFd,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use monitor_common::records::Header;
use tokio::sync::Semaphore;

use super::names::{self, Names};
use crate::{kernel::DnsMaps, model::Dns};
use config::Config;
use namespace::Namespace;

// Together these keep the proxy within the usual limit of 1,024 descriptors.
const MAX_NAMESPACES: usize = 32;
const MAX_EXCHANGES: usize = 128;
const MAX_CONNECTIONS: usize = 128;
const MAX_QUEUED: usize = 16384;

pub struct Lookup {
    /// The asker's, with the time at which the lookup was queued.
    pub header: Header,
    pub dns: Dns,
}

/// Dropping it stops its threads. The kernel goes on redirecting, so that no query gets past.
pub struct Proxy {
    shared: Arc<Shared>,
    config: Config,
    began: SystemTime,
    /// The monitor's own comes first.
    namespaces: Mutex<Vec<Namespace>>,
}

/// What the threads of all namespaces have in common.
struct Shared {
    names: Names,
    maps: DnsMaps,
    exchanges: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    lookups: Vec<Lookup>,
    dropped: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn report(&self, header: Header, dns: Dns) {
        let mut queue = lock(&self.queue);
        if queue.lookups.len() < MAX_QUEUED {
            queue.lookups.push(Lookup { header: Header { time: names::now(), ..header }, dns });
        } else {
            queue.dropped += 1;
        }
    }
}

impl Proxy {
    /// Serves the caller's network namespace.
    pub fn start(names: Names, maps: DnsMaps) -> Result<Self> {
        let shared = Arc::new(Shared {
            names,
            maps,
            exchanges: Arc::new(Semaphore::new(MAX_EXCHANGES)),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            queue: Mutex::default(),
        });
        let config = Config::own();
        let first = File::open("/proc/thread-self/ns/net")
            .context("can't open /proc/thread-self/ns/net")
            .and_then(|own| Namespace::serve(own, true, config.clone(), Arc::clone(&shared)))
            .context("can't start the DNS proxy")?;
        Ok(Self { shared, config, began: SystemTime::now(), namespaces: Mutex::new(vec![first]) })
    }

    /// Serves the network namespaces that a process's threads are in. A process that is gone needs none.
    pub fn serve(&self, pid: u32) -> Result<()> {
        let mut served = lock(&self.namespaces);
        for (id, file) in namespace::of_process(pid) {
            if served.iter().any(|namespace| namespace.id == id) {
                continue;
            }
            ensure!(
                served.len() < MAX_NAMESPACES,
                "process {pid} gets no DNS proxy: the sandbox has {MAX_NAMESPACES} network namespaces already"
            );
            let config = Config::of(pid, self.began).unwrap_or_else(|| self.config.clone());
            let namespace = Namespace::serve(file, false, config, Arc::clone(&self.shared));
            served.push(namespace.with_context(|| {
                format!("can't start the DNS proxy in the network namespace of process {pid}")
            })?);
        }
        Ok(())
    }

    /// Lets go of the other namespaces that no process of the cgroup tree is in.
    pub fn retain(&self, cgroup: &Path) {
        let mut served = lock(&self.namespaces);
        let others = served.iter().skip(1).map(|namespace| namespace.id).collect();
        let deserted = namespace::deserted(others, cgroup);
        // While the kernel redirects to the port, it must stay ours.
        served.retain(|namespace| {
            !deserted.contains(&namespace.id)
                || self.shared.maps.remove_proxy(namespace.cookie).is_err()
        });
    }

    /// Every network namespace that is served.
    pub fn namespaces(&self) -> Vec<Arc<OwnedFd>> {
        lock(&self.namespaces).iter().map(|namespace| Arc::clone(&namespace.fd)).collect()
    }

    /// Hands over the lookups so far, each of which was queued before its answer was sent. Gives how many
    /// were dropped since the last call.
    pub fn drain(&self, out: &mut Vec<Lookup>) -> u64 {
        let queue = std::mem::take(&mut *lock(&self.shared.queue));
        out.extend(queue.lookups);
        queue.dropped
    }
}
