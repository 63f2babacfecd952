//! Makes the kernel enforce policies: address rules, names through the DNS proxy, and reloads.

mod addresses;
mod dns;
mod flows;
mod gate;
mod leases;
mod name_files;
mod names;
mod netns;
mod table;

use std::{collections::HashMap, os::fd::OwnedFd, path::Path, sync::Arc, thread, time::Duration};

use anyhow::Result;
use itertools::Itertools;
use monitor_common::maps::{GRANTED_ADDRESSES, GrantKey, Grants};
use sandwatch_core::{
    policy::{Policy, Who},
    sync::lock,
};

use crate::kernel::{EgressMaps, Key};
use addresses::Addresses;
pub use addresses::Rules;
use dns::Proxy;
pub use dns::{Ingest, Lookups, ProxyThread};
use flows::Flow;
pub use flows::{comes_from, probe_ending};
pub use gate::{Gate, Saved};
use leases::Leases;
pub use leases::Wanted;
pub use name_files::NameFiles;
use names::Names;

/// Longer than a hook runs. A hook that has read the old table's number is done with that table after this.
const HOOK_TIME: Duration = Duration::from_millis(10);
/// How many addresses one sandbox may hold in the grant map that a daemon's sandboxes share.
const GRANTS_WHEN_SHARED: usize = 2048;

/// Each has its IP protocol number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Transport {
    Tcp = 6,
    Udp = 17,
}

pub struct Egress {
    maps: Arc<EgressMaps>,
    pub addresses: Addresses,
    pub proxy: Proxy,
    /// What an earlier daemon granted, by sandbox and table, until the sandbox is admitted.
    inherited: HashMap<(Key, u32), Vec<(GrantKey, Grants)>>,
}

impl Egress {
    /// `sockets` are those that an earlier daemon's proxy has passed on.
    pub fn start(maps: EgressMaps, ingest: Ingest, sockets: Vec<OwnedFd>) -> Result<Self> {
        let (granted, maps) = (maps.grants.entries().into_iter(), Arc::new(maps));
        let mut egress = Self {
            addresses: Addresses::new(Arc::clone(&maps)),
            proxy: Proxy::start(Arc::clone(&maps), ingest, sockets)?,
            inherited: granted.into_group_map_by(|(key, _)| (key.sandbox, key.table)),
            maps,
        };
        egress.refresh_addresses(egress.proxy.own());
        Ok(egress)
    }

    /// Writes a policy's rules to the kernel, beside those in force.
    pub fn stage(&mut self, policy: Option<Arc<Policy>>) -> Result<Rules> {
        self.addresses.stage(policy)
    }

    /// Removes the rules of all other policies.
    pub fn retain_rules(&mut self, tables: &[u32]) {
        thread::sleep(HOOK_TIME);
        warn(self.addresses.retain(tables));
    }

    /// Begins to answer a sandbox's lookups. `rules` are those that the kernel has in force for it.
    pub fn admit(
        &mut self,
        key: Key,
        rules: &Rules,
        is_hosted: bool,
        saved: Option<Saved>,
    ) -> Gate {
        let capacity = if is_hosted { GRANTS_WHEN_SHARED } else { GRANTED_ADDRESSES as usize };
        let (answers, start) = saved.map(|saved| (saved.answers, saved.start)).unwrap_or_default();
        let mut names = Names::new((Arc::clone(&self.maps), key), rules, capacity);
        names.inherit(self.inherited.remove(&(key, rules.table)).unwrap_or_default(), answers);
        let tenant = self.proxy.admit(key, names, is_hosted, start);
        Gate { key, tenant, leases: Leases::new(Arc::clone(&self.maps), key) }
    }

    pub fn dismiss(&mut self, gate: &mut Gate) {
        gate.leases.close();
        self.proxy.dismiss(gate.key);
        gate.tenant.names().close();
    }

    /// Removes what an earlier daemon left that no sandbox has taken over.
    pub fn disinherit(&mut self) {
        for (key, _) in self.inherited.drain().flat_map(|(_, grants)| grants) {
            warn(self.maps.grants.remove(key));
        }
        self.proxy.disinherit();
    }

    /// Destroys the sockets whose flows the gate's policy does not allow, so that their owners get an error and not
    /// a stall. `pod` is the cgroup whose listeners count as the sandbox's own.
    pub fn end_flows(&self, gate: &Gate, cgroup: &Path, pod: &Path, is_isolated: bool) {
        let Some(policy) = gate.tenant.policy() else { return };
        let is_allowed = |flow: &Flow| match *flow {
            _ if is_isolated => false,
            Flow::Outbound { addr, port, process, lineage } => {
                rights(process, lineage, gate.leases.flowing(lineage)).into_iter().any(|who| {
                    policy.allows(addr, port, who)
                        || !policy.denies(addr, port)
                            && gate.tenant.names().keeps_open(addr, port, who)
                })
            }
            Flow::Inbound { peer, port } => policy.allows_inbound(peer, port),
            Flow::Cut => false,
        };
        self.end((cgroup, pod), &[Transport::Tcp, Transport::Udp], is_allowed);
    }

    /// The same for only the connections that have named a host which they may not reach.
    pub fn end_cut_flows(&self, cgroup: &Path) {
        self.end((cgroup, cgroup), &[Transport::Tcp], |flow| *flow != Flow::Cut);
    }

    fn end(
        &self,
        (cgroup, pod): (&Path, &Path),
        protocols: &[Transport],
        is_allowed: impl Fn(&Flow) -> bool,
    ) {
        let mut namespaces = netns::of_cgroup(cgroup);
        namespaces.extend(netns::own().ok());
        let ended =
            flows::end(namespaces.values(), (cgroup, pod), protocols, &self.maps, is_allowed);
        warn(ended.map(|ended| tracing::debug!("ended {ended} flows")));
    }

    /// Follows changes of addresses, and lets go of the network namespaces that no sandbox is in any more.
    pub fn refresh<'a>(&mut self, cgroups: impl Iterator<Item = &'a Path>) {
        // Removes what has lapsed, as an earlier daemon's entries do.
        let now = names::now();
        self.maps.leases.remove_if(|lease| lease.expires < now);
        self.maps.stops.remove_if(|stops| stops.expires < now);
        self.proxy.retain(cgroups);
        self.addresses.retain_local(&self.proxy.cookies());
        for netns in self.proxy.next_batch() {
            self.refresh_addresses(netns);
        }
    }

    fn refresh_addresses(&mut self, netns: u64) {
        if let Some(found) = self.proxy.addresses(netns) {
            warn(found.map(|addresses| self.addresses.set_local(netns, addresses)));
        }
    }

    /// Notes the sandbox's first process, whose resolver configuration is still the one that the runtime chose.
    pub fn started(&mut self, gate: &Gate, pid: u32, time: std::time::SystemTime) -> Result<()> {
        let netns = self.proxy.serve(gate, pid);
        gate.tenant.start(netns.as_ref().ok().copied().flatten(), pid, time);
        netns?.into_iter().for_each(|netns| self.refresh_addresses(netns));
        Ok(())
    }
}

/// The rights of a socket's process, by the same rule as in the kernel's hooks. `lists` are those that its lineage
/// holds.
fn rights(process: u64, lineage: u64, lists: u64) -> [Who; 2] {
    match (process, lineage) {
        (0, _) => [Who::Tool; 2],
        (_, 0) => [Who::Harness, Who::Call(lists)],
        _ => [Who::Tool, Who::Call(lists)],
    }
}

fn warn(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("{error:#}");
    }
}
