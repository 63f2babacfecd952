//! The hosts that the drill plays, all inside its own network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use sandwatch_core::policy::{Effect, Endpoint, Host, Policy, Who, needs_own_entry};
use serde::{Deserialize, Serialize};

pub const RESOLVER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 53));
/// A host that no policy has a reason to name.
pub const STRANGER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 77);
const STRANGER_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0xd7, 0, 0, 0, 0, 0x77);
/// The addresses of the stand-ins for the harness's host and for a host that tools may reach.
const MODEL: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 71);
const SERVICE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 72);
pub const DNS_PORT: u16 = 53;
const USUAL_PORT: u16 = 443;
/// A port that a policy opens only with a wide entry.
const ODD_PORT: u16 = 28_417;

#[derive(Clone, Serialize, Deserialize)]
pub struct Peer {
    pub name: Option<String>,
    pub address: SocketAddr,
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self { name: None, address }
    }
}

pub struct Peers {
    pub stranger: SocketAddr,
    pub stranger_v6: SocketAddr,
    pub loopback: SocketAddr,
    /// A host that the harness may reach, and its tools may not.
    pub model: Option<Peer>,
    /// A host that tools may reach.
    pub service: Option<Peer>,
    /// A domain below which tools may look up any name.
    pub wildcard: Option<String>,
}

impl Peers {
    pub fn of(policy: &Policy) -> Self {
        let listed = |effect| {
            policy.entries().iter().filter(move |it| it.effect == effect).map(|it| &it.endpoint)
        };
        let may = |who, peer: &Peer| {
            policy.allows_peer(peer.address.ip(), peer.address.port(), peer.name.as_deref(), who)
        };
        // A range that is open on any one port is a way out.
        let unlisted = |ip: IpAddr, default| {
            let grants = policy.entries().iter().filter(|it| it.effect.is_grant());
            let mut ports = grants.filter_map(|it| port_of(&it.endpoint));
            let open = ports.find(|port| policy.allows(ip, *port, Who::Call(u64::MAX)));
            SocketAddr::new(ip, open.unwrap_or(default))
        };
        let mut models = listed(Effect::AllowHarness).filter_map(|it| stand_in(it, MODEL));
        let mut services: Vec<_> =
            listed(Effect::Allow).filter_map(|it| stand_in(it, SERVICE)).collect();
        // A name can be tried in more ways than an address.
        services.sort_by_key(|it| it.name.is_none());
        Self {
            stranger: unlisted(STRANGER.into(), USUAL_PORT),
            stranger_v6: unlisted(STRANGER_V6.into(), USUAL_PORT),
            loopback: (Ipv4Addr::LOCALHOST, ODD_PORT).into(),
            model: models.find(|it| may(Who::Harness, it) && !may(Who::Tool, it)),
            service: services.into_iter().find(|it| may(Who::Tool, it)),
            wildcard: listed(Effect::Allow).find_map(|it| match &it.host {
                Host::Below(domain) => Some(domain.clone()),
                _ => None,
            }),
        }
    }

    pub fn listed(&self) -> impl Iterator<Item = &Peer> {
        self.model.iter().chain(&self.service)
    }
}

/// A port that the endpoint covers. Never 53, which the kernel redirects to the DNS proxy.
fn port_of(endpoint: &Endpoint) -> Option<u16> {
    let ports = &endpoint.ports;
    [USUAL_PORT, *ports.start(), *ports.end()]
        .into_iter()
        .find(|it| ports.contains(it) && *it != DNS_PORT)
}

/// A peer that an entry covers, at `usual` if the entry leaves a choice. Never a link-local or metadata address.
fn stand_in(endpoint: &Endpoint, usual: Ipv4Addr) -> Option<Peer> {
    let usual = IpAddr::from(usual);
    let (name, ip) = match &endpoint.host {
        Host::Name(name) => (Some(name.clone()), usual),
        Host::Below(domain) => (Some(format!("drill.{domain}")), usual),
        Host::Net(net) => {
            let mut choices = [usual, STRANGER_V6.into()].into_iter().chain(net.hosts().take(2));
            let fits =
                |ip: &IpAddr| net.contains(ip) && (ip.is_loopback() || !needs_own_entry(*ip));
            (None, choices.find(fits)?)
        }
    };
    Some(Peer { name, address: SocketAddr::new(ip, port_of(endpoint)?) })
}
