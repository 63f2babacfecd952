//! Ends a name's grant when a neighbour on the sandbox's own network loses its address.
//!
//! A container engine hands a removed container's address to the next one within seconds, though its answers last for
//! minutes. It tells nobody, so its resolver is asked again and again.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use hickory_proto::op::Query;
use if_addrs::IfAddr;
use tokio::time::{sleep, timeout};

use super::{Tenant, message, resolver::Resolver};
use crate::egress::{lock, names::now, warn};

/// For a resolver on this machine, and for one that may not be.
const NEAR_INTERVAL: Duration = Duration::from_millis(200);
const FAR_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(1);
/// For each sandbox.
const MAX_ANSWERS: usize = 32;
/// After this many misses in a row, only a new lookup opens the address again.
const MAX_MISSES: u32 = 10;

pub struct Recheck {
    pub resolver: Weak<Resolver>,
    pub tenant: Weak<Tenant>,
    pub servers: Vec<SocketAddr>,
    pub question: Query,
    pub addr: IpAddr,
}

fn is_neighbour(addr: IpAddr, resolver: &Resolver) -> bool {
    let shares_subnet = |own: &IfAddr| {
        let (IfAddr::V4(if_addrs::Ifv4Addr { prefixlen, .. })
        | IfAddr::V6(if_addrs::Ifv6Addr { prefixlen, .. })) = own;
        ipnet::IpNet::new(own.ip(), *prefixlen).is_ok_and(|net| net.contains(&addr))
    };
    resolver
        .net
        .within(if_addrs::get_if_addrs)
        .is_ok_and(|all| all.iter().any(|it| shares_subnet(&it.addr)))
}

impl Recheck {
    /// Does nothing unless the answer has opened a neighbour's private address.
    pub fn start(self, resolver: &Resolver, tenant: &Arc<Tenant>) {
        let key = (message::text(&self.question.name), self.addr);
        let mut rechecked = lock(&tenant.rechecked);
        if rechecked.len() >= MAX_ANSWERS
            || rechecked.contains(&key)
            || tenant.names().expiry_of(&key.0, self.addr).is_none()
            || !is_neighbour(self.addr, resolver)
        {
            return;
        }
        rechecked.insert(key.clone());
        let is_near = tenant.is_hosted || self.servers.iter().all(|it| it.ip().is_loopback());
        tokio::spawn(async move {
            self.repeat(&key.0, if is_near { NEAR_INTERVAL } else { FAR_INTERVAL }).await;
            if let Some(tenant) = self.tenant.upgrade() {
                lock(&tenant.rechecked).remove(&key);
            }
        });
    }

    async fn repeat(&self, name: &str, interval: Duration) -> Option<()> {
        let mut misses = 0;
        while misses < MAX_MISSES {
            sleep(interval).await;
            let (resolver, tenant) = (self.resolver.upgrade()?, self.tenant.upgrade()?);
            tenant.names().expiry_of(name, self.addr).filter(|expires| *expires > now())?;
            // An engine with no resolver behind it fails or hangs on a name that it no longer knows.
            let answer =
                timeout(TIMEOUT, resolver.resolve(&tenant, &self.servers, &self.question)).await;
            let found = answer
                .into_iter()
                .flatten()
                .flat_map(|it| message::addresses(&it, &self.question.name));
            let is_current = { found }.any(|(addr, _)| addr.to_canonical() == self.addr);
            misses = if is_current { 0 } else { misses + 1 };
            warn(tenant.names().confirm(name, self.addr, is_current));
        }
        Some(())
    }
}
