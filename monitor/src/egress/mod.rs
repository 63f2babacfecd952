//! Makes the kernel enforce the policy: address rules, names through the DNS proxy, and reloads.

mod addresses;
mod dns;
mod flows;
mod names;
mod table;

use std::{net::IpAddr, path::PathBuf, sync::Arc, thread, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    kernel::{DnsMaps, EgressMaps, GrantMap, StampMap},
    policy::{Mode, Policy},
};
use addresses::Addresses;
pub use dns::Lookup;
use dns::Proxy;
use flows::Flow;
pub use flows::probe_ending;
use names::Names;

/// Longer than a hook runs. One that read the old table's number is done with that table after this.
const HOOK_TIME: Duration = Duration::from_millis(10);

pub struct Maps {
    pub egress: EgressMaps,
    pub dns: DnsMaps,
    pub grants: GrantMap,
    pub stamps: StampMap,
}

pub struct Egress {
    cgroup: PathBuf,
    policy: Option<Arc<Policy>>,
    addresses: Addresses,
    names: Names,
    proxy: Proxy,
    stamps: StampMap,
}

impl Egress {
    pub fn start(maps: Maps, cgroup: PathBuf, policy: Option<Arc<Policy>>) -> Result<Self> {
        let mut addresses = Addresses::new(maps.egress);
        if let Some(policy) = &policy {
            let staged = addresses.stage(policy)?;
            addresses.switch_to(staged)?;
        }
        addresses.refresh_local()?;
        let names = Names::new(maps.grants, policy.clone(), addresses.table());
        let proxy = Proxy::start(names.clone(), maps.dns)?;
        Ok(Self { cgroup, policy, addresses, names, proxy, stamps: maps.stamps })
    }

    /// Replaces the policy with no gap. On an error, the old one is still in force.
    pub fn reload(&mut self, policy: Arc<Policy>) -> Result<()> {
        // These decide how the command is started and what is pinned.
        let fixed = |policy: &Policy| (policy.mode(), policy.unix_sockets());
        ensure!(
            self.policy.as_deref().map(fixed) == Some(fixed(&policy)),
            "`mode` and `unix:` entries can't change while the command runs: undo that change, or start a new run"
        );
        let switched = self.addresses.stage(&policy).and_then(|staged| {
            self.names.reload(policy.clone(), staged.settings.table, || {
                self.addresses.switch_to(staged).inspect(|()| thread::sleep(HOOK_TIME))
            })
        });
        warn(self.addresses.tidy());
        switched?;
        if policy.mode() == Mode::Enforce {
            // If this fails, the packet hook has still stopped them.
            warn(self.end_flows(&policy));
        }
        self.policy = Some(policy);
        Ok(())
    }

    fn end_flows(&self, policy: &Policy) -> Result<()> {
        let is_allowed = |flow: &Flow| match *flow {
            Flow::Outbound { addr, port, who } => {
                policy.allows(addr, port, who)
                    || !policy.denies(addr, port) && self.names.keeps_open(addr, port, who)
            }
            Flow::Inbound { peer, port } => {
                !policy.limits_inbound() || policy.allows_inbound(peer, port)
            }
        };
        let ended = flows::end(&self.proxy.namespaces(), &self.cgroup, &self.stamps, is_allowed)?;
        tracing::debug!("the new policy ended {ended} flows");
        Ok(())
    }

    /// Follows changes of the host's addresses, and lets go of network namespaces that the sandbox has left.
    pub fn refresh(&mut self) {
        warn(self.addresses.refresh_local());
        self.proxy.retain(&self.cgroup);
    }

    /// Gives this process's network namespace a DNS proxy. Until then its lookups fail, unless nothing is enforced.
    pub fn serve(&self, pid: u32) -> Result<()> {
        self.proxy.serve(pid)
    }

    /// Takes the lookups so far, and gives how many more were dropped.
    pub fn lookups(&self, out: &mut Vec<Lookup>) -> u64 {
        self.proxy.drain(out)
    }

    /// The name by which a process most likely came to know an address.
    pub fn name_of(&self, addr: IpAddr, port: u16, process: u64, lineage: u64) -> Option<String> {
        self.names.name_of(addr, port, process, lineage)
    }
}

fn warn(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("{error:#}");
    }
}
