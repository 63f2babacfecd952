//! The proxy in one network namespace.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use tokio::{runtime::Handle, task::JoinSet};

use super::{ProxyState, listen::Sockets, occupant::Occupant, resolver::Resolver};
use crate::{egress::netns::Net, kernel::Key};

/// A sandbox can give its own network any number of addresses, and the kernel's map of them is shared.
const MAX_ADDRESSES: usize = 8;

pub struct Namespace {
    net: Net,
    pub cookie: u64,
    /// The sandbox that was first seen in it.
    pub opener: Key,
    pub occupant: Occupant,
    _listeners: JoinSet<()>,
}

impl Namespace {
    /// Returns once the kernel redirects the namespace's queries.
    pub fn serve(
        net: Net,
        is_trusted: bool,
        (opener, occupant): (Key, u32),
        shared: &Arc<ProxyState>,
        runtime: &Handle,
    ) -> Result<Self> {
        let _context = runtime.enter();
        let sockets = net.within(Sockets::bind).context("can't listen on loopback")?;
        let netns = sockets.netns;
        shared.maps.set_proxy(netns, sockets.port)?;
        let resolver = Resolver { shared: Arc::clone(shared), netns, net: net.clone(), is_trusted };
        let listeners = sockets.spawn(&Arc::new(resolver));
        Ok(Self { net, cookie: netns, opener, occupant: Some(occupant), _listeners: listeners })
    }

    pub fn addresses(&self, is_own: bool) -> Result<HashSet<IpAddr>> {
        let interfaces =
            self.net.within(if_addrs::get_if_addrs).context("can't list a network's addresses")?;
        let addresses = interfaces.iter().map(if_addrs::Interface::ip);
        let max = if is_own { usize::MAX } else { MAX_ADDRESSES };
        Ok(addresses.filter(|addr| !addr.is_loopback()).take(max).collect())
    }
}
