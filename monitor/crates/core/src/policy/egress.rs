//! What the egress lists say about a peer or a name. The mode plays no part.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use super::{
    Effect, Entry, Host, Policy, Who,
    ports::{self, Ports},
};

impl Policy {
    /// Whether the address entries let `who` reach this peer.
    pub fn allows(&self, addr: IpAddr, port: u16, who: Who) -> bool {
        self.opens(&addr.into(), port, who)
    }

    /// Whether an address entry of `[egress] deny` covers this peer.
    pub fn denies(&self, addr: IpAddr, port: u16) -> bool {
        self.find(&addr.into(), port, Effect::Deny).is_some()
    }

    /// Whether `who` may look this name up: some port of it is allowed and not denied.
    pub fn allows_name(&self, name: &str, who: Who) -> bool {
        self.name_ports(name).iter().any(|(_, effect)| who.gets(*effect))
    }

    /// The ports that open on `addr` when it is an answer for `name`. Denied addresses are not taken out,
    /// since those beat a grant when a connection is judged.
    pub fn name_grants(&self, name: &str, addr: IpAddr) -> Vec<(Ports, Effect)> {
        if needs_own_entry(addr) { Vec::new() } else { self.name_ports(name) }
    }

    /// What the kernel says of a connection, if `addr` was an answer for `name`.
    pub fn allows_peer(&self, addr: IpAddr, port: u16, name: Option<&str>, who: Who) -> bool {
        let by_name = |name| self.opens(&Host::asked(name), port, who);
        self.allows(addr, port, who)
            || !self.denies(addr, port) && !needs_own_entry(addr) && name.is_some_and(by_name)
    }

    /// The `deny` entry that blocks a connection or, with no port, a lookup.
    pub(crate) fn denied_by(
        &self,
        addr: Option<IpAddr>,
        port: Option<u16>,
        name: Option<&str>,
    ) -> Option<&Entry> {
        let by_address = |addr: IpAddr| self.find(&addr.into(), port.unwrap_or(0), Effect::Deny);
        addr.and_then(by_address).or_else(|| {
            let host = Host::asked(name?);
            self.find(&host, port.unwrap_or(0), Effect::Deny).or_else(|| {
                // A lookup also fails once every port that is allowed is denied.
                let mut grants = self.around(&host).filter(|entry| entry.effect.is_grant());
                let allowed = grants.next().filter(|_| port.is_none())?;
                self.find(&host, *allowed.endpoint.ports.start(), Effect::Deny)
            })
        })
    }

    /// The `deny` entry that covers all that `grant` allows.
    pub fn cancelled_by(&self, grant: &Entry) -> Option<&Entry> {
        let ports = &grant.endpoint.ports;
        self.around(&grant.endpoint.host).find(|denial| {
            denial.effect == Effect::Deny
                && grant.effect.is_grant()
                && denial.endpoint.ports.contains(ports.start())
                && denial.endpoint.ports.contains(ports.end())
        })
    }

    /// Whether any entry covers this address or name, on any port.
    pub(crate) fn names_host(&self, addr: IpAddr, name: Option<&str>) -> bool {
        let hosts = name.map(Host::asked).into_iter().chain([addr.into()]);
        { hosts }.any(|host| self.around(&host).any(|it| it.effect != Effect::Inbound))
    }

    pub fn allows_inbound(&self, peer: IpAddr, local_port: u16) -> bool {
        !self.limits_inbound || self.find(&peer.into(), local_port, Effect::Inbound).is_some()
    }

    pub(super) fn opens(&self, host: &Host, port: u16, who: Who) -> bool {
        self.find(host, port, Effect::Deny).is_none()
            && self.around(host).any(|it| who.gets(it.effect) && it.endpoint.ports.contains(&port))
    }

    fn name_ports(&self, name: &str) -> Vec<(Ports, Effect)> {
        let entries: Vec<_> = self.around(&Host::asked(name)).collect();
        let of = |effect| {
            entries.iter().filter(move |it| it.effect == effect).map(|it| it.endpoint.ports.clone())
        };
        let left = |effect| {
            ports::subtract(of(effect), of(Effect::Deny)).into_iter().map(move |it| (it, effect))
        };
        let effects: BTreeSet<_> =
            entries.iter().map(|it| it.effect).filter(|it| it.is_grant()).collect();
        effects.into_iter().flat_map(left).collect()
    }

    fn find(&self, host: &Host, port: u16, effect: Effect) -> Option<&Entry> {
        self.around(host).find(|it| it.effect == effect && it.endpoint.ports.contains(&port))
    }

    /// The entries that cover all of `host`, narrowest first.
    fn around(&self, host: &Host) -> impl Iterator<Item = &Entry> + use<'_> {
        let found = host
            .enclosing(&self.prefix_lengths)
            .into_iter()
            .filter_map(|host| self.by_host.get(&host));
        found.flatten().map(|index| &self.entries[*index])
    }
}

impl Effect {
    pub fn is_grant(self) -> bool {
        !matches!(self, Self::Deny | Self::Inbound)
    }
}

impl Who {
    pub fn gets(self, effect: Effect) -> bool {
        match (effect, self) {
            (Effect::Allow, _) | (Effect::AllowHarness, Self::Harness) => true,
            (Effect::AllowCall(list), Self::Call(lists)) => lists >> list & 1 == 1,
            _ => false,
        }
    }
}

/// Clouds' metadata services that are not link-local: Alibaba's, Azure's, and AWS's and Google's over IPv6.
const METADATA: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// Whether only an address entry, and never a name, can allow `addr`. A name's owner chooses its addresses, and must
/// not be able to choose loopback, link-local or metadata ones.
pub fn needs_own_entry(addr: IpAddr) -> bool {
    let addr = addr.to_canonical();
    addr.is_loopback()
        || METADATA.contains(&addr)
        || addr.is_multicast()
        || match addr {
            IpAddr::V4(addr) => {
                addr.is_link_local() || addr.is_broadcast() || addr.octets()[0] == 0
            }
            IpAddr::V6(addr) => addr.is_unicast_link_local() || addr.is_unspecified(),
        }
}
