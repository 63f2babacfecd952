//! What the egress lists say about a peer or a name. The mode plays no part.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use super::{
    Effect, Entry, Host, Policy, Who, name,
    ports::{self, Ports},
};
use crate::model::{Connect, Unreadable};

/// Who says that a name has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolved {
    /// The name's owner, whoever that is.
    Publicly,
    /// The local network, since the name is below one of the resolver's search domains.
    Locally,
    /// This machine's `/etc/hosts`.
    ByHostsFile,
}

/// What a name opens on one of its addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameGrant {
    pub ports: Ports,
    pub effect: Effect,
    /// [`Effect::Proxy`] or [`Effect::Unchecked`].
    pub treatment: Option<Effect>,
}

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
        self.name_ports(name, |_| true).iter().any(|(_, effect)| who.gets(*effect))
    }

    /// The ports that open on `addr` when it is an answer for `name`. Denied addresses are not taken out,
    /// since those beat a grant when a connection is judged.
    pub fn name_grants(&self, name: &str, addr: IpAddr, resolved: Resolved) -> Vec<NameGrant> {
        let is_local = resolved != Resolved::Publicly || name::is_reserved_private(name);
        let opens = |entry: &Entry| {
            let is_exact = matches!(entry.endpoint.host, Host::Name(_));
            // Hosts files also point the names that they block at loopback.
            if addr.to_canonical().is_loopback() {
                return resolved == Resolved::ByHostsFile
                    && is_exact
                    && entry.endpoint.ports != ports::ANY;
            }
            !needs_own_entry(addr) && (is_exact || is_local || !is_private(addr))
        };
        let mut grants = Vec::new();
        for (ports, effect) in self.name_ports(name, opens) {
            let is_treatment = |it: &&Entry| matches!(it.effect, Effect::Proxy | Effect::Unchecked);
            for entry in self.around(&Host::asked(name)).filter(is_treatment) {
                let treated = &entry.endpoint.ports;
                let ports = *ports.start().max(treated.start())..=*ports.end().min(treated.end());
                grants.extend((!ports.is_empty()).then_some(NameGrant {
                    ports,
                    effect,
                    treatment: Some(entry.effect),
                }));
            }
            grants.push(NameGrant { ports, effect, treatment: None });
        }
        grants
    }

    /// Each name or wildcard that has an entry, in the order of the file, with all the entries that cover it.
    pub fn name_rules(&self) -> impl Iterator<Item = (&Host, impl Iterator<Item = &Entry>)> {
        let is_first =
            |(index, entry): &(usize, &Entry)| self.by_host[&entry.endpoint.host][0] == *index;
        let hosts =
            self.entries.iter().enumerate().filter(is_first).map(|(_, it)| &it.endpoint.host);
        hosts.filter(|it| !matches!(it, Host::Net(_))).map(|host| (host, self.around(host)))
    }

    /// Whether the entries let `who` use this name on this port.
    pub fn allows_name_on(&self, name: &str, port: u16, who: Who) -> bool {
        self.opens(&Host::asked(name), port, who)
    }

    /// Whether an answer of `addr` for `name` lets `who` connect to this port.
    pub fn allows_answer(
        &self,
        name: &str,
        (addr, port): (IpAddr, u16),
        resolved: Resolved,
        who: Who,
    ) -> bool {
        let grants = self.name_grants(name, addr, resolved);
        !self.denies(addr, port)
            && grants.iter().any(|it| who.gets(it.effect) && it.ports.contains(&port))
    }

    /// What the kernel says of a connection, if `addr` was a public answer for `name`.
    pub fn allows_peer(&self, addr: IpAddr, port: u16, name: Option<&str>, who: Who) -> bool {
        self.allows(addr, port, who)
            || name
                .is_some_and(|name| self.allows_answer(name, (addr, port), Resolved::Publicly, who))
    }

    /// What the kernel says of an outbound connection, or of what was sent on it.
    pub fn allows_connection(&self, connect: &Connect, who: Who) -> bool {
        if let Some(request) = &connect.request {
            return request.objection.is_none();
        }
        let (port, name) = (connect.port.unwrap_or(0), connect.domain.as_deref());
        let by_name = name.is_some_and(|it| self.allows_name_on(it, port, who));
        let Some(addr) = connect.address() else { return by_name && connect.unreadable.is_none() };
        let hosts = || name.map(Host::asked).into_iter().chain([addr.into()]);
        let has = |effect| hosts().any(|host| self.find(&host, port, effect).is_some());
        let is_unchecked = || has(Effect::Unchecked) && (by_name || self.allows(addr, port, who));
        match connect.unreadable {
            Some(Unreadable::NoName | Unreadable::Http2 | Unreadable::Quic) => {
                self.allows(addr, port, who) || is_unchecked()
            }
            Some(_) => is_unchecked(),
            None if connect.named_in.is_some() => {
                is_unchecked() || !has(Effect::Deny) && (by_name || self.allows(addr, port, who))
            }
            None => self.allows_peer(addr, port, name, who),
        }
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
    pub(crate) fn names_host(&self, addr: Option<IpAddr>, name: Option<&str>) -> bool {
        let hosts = name.map(Host::asked).into_iter().chain(addr.map(Host::from));
        { hosts }.any(|host| {
            self.around(&host).any(|it| it.effect.is_grant() || it.effect == Effect::Deny)
        })
    }

    pub fn allows_inbound(&self, peer: IpAddr, local_port: u16) -> bool {
        !self.limits_inbound || self.find(&peer.into(), local_port, Effect::Inbound).is_some()
    }

    fn opens(&self, host: &Host, port: u16, who: Who) -> bool {
        self.find(host, port, Effect::Deny).is_none()
            && self.around(host).any(|it| who.gets(it.effect) && it.endpoint.ports.contains(&port))
    }

    /// What the grants that `counts` accepts leave open of a name.
    fn name_ports(&self, name: &str, counts: impl Fn(&Entry) -> bool) -> Vec<(Ports, Effect)> {
        let entries =
            self.around(&Host::asked(name)).filter(|it| it.effect == Effect::Deny || counts(it));
        let entries: Vec<_> = entries.collect();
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
    pub(super) fn around(&self, host: &Host) -> impl Iterator<Item = &Entry> + use<'_> {
        let found = host
            .enclosing(&self.prefix_lengths)
            .into_iter()
            .filter_map(|host| self.by_host.get(&host));
        found.flatten().map(|index| &self.entries[*index])
    }
}

impl Effect {
    pub fn is_grant(self) -> bool {
        matches!(self, Self::Allow | Self::AllowHarness | Self::AllowCall(_))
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

/// Whether an address is one of those that only a local network has.
pub fn is_private(addr: IpAddr) -> bool {
    match addr.to_canonical() {
        // 100.64.0.0/10 is that of carriers' networks, and of VPNs.
        IpAddr::V4(addr) => addr.is_private() || addr.to_bits() >> 22 == 0x191,
        IpAddr::V6(addr) => match (addr.segments(), addr.octets()) {
            // NAT64.
            ([0x64, 0xff9b, ..], [.., a, b, c, d]) => is_private([a, b, c, d].into()),
            ([first, ..], _) => addr.is_unique_local() || first >> 6 == 0xfec0 >> 6,
        },
    }
}
