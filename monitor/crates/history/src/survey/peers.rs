//! Where a sandbox connected, and the entries that would allow that.

use std::{collections::BTreeSet, fmt, net::IpAddr, path::Path};

use sandwatch_core::{
    model::{Detail, Folders, INGEST_ADDRESS, Proto, Verdict},
    policy::{Endpoint, Host, needs_own_entry},
};

use super::places;

const DNS_PORT: u16 = 53;
const UNKNOWN: IpAddr = IpAddr::V4(std::net::Ipv4Addr::UNSPECIFIED);
/// Through these, names would be looked up behind the DNS proxy's back. Programs do without them.
const RESOLVERS: [&str; 3] = ["/nscd/", "/systemd/resolve/", "/avahi-daemon/"];
/// Parts of the paths of sockets whose services start programs outside the sandbox.
const SERVICES: [&str; 11] = [
    "docker",
    "podman",
    "containerd",
    "crio",
    "buildkit",
    "libvirt",
    "lxd",
    "incus",
    "dbus",
    "/bus",
    "systemd/private",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Lookup(String),
    /// A ping has no port.
    Net {
        name: Option<String>,
        addr: IpAddr,
        port: Option<u16>,
    },
    /// `is_hidden`: the run showed that an enforcing policy hides it.
    Unix {
        path: String,
        is_hidden: bool,
    },
    /// A kind of socket that no entry allows.
    Raw,
}

impl Peer {
    /// The peer of a connection or lookup. `None` if it needs no entry.
    pub fn of(detail: &Detail) -> Option<Self> {
        let connect = match detail {
            Detail::Dns(dns) if !dns.incidental => return Some(Self::Lookup(dns.domain.clone())),
            Detail::Connect(connect) if connect.request.is_some() => return None,
            Detail::Connect(connect) if !connect.inbound && connect.local.is_none() => connect,
            _ => return None,
        };
        match connect.proto {
            Proto::Unix => connect.addr.starts_with('/').then(|| Self::Unix {
                path: connect.addr.clone(),
                is_hidden: connect.verdict != Verdict::Allowed,
            }),
            Proto::Raw | Proto::Other => Some(Self::Raw),
            // No entry of `allow` changes that.
            _ if connect.unreadable.is_some() => None,
            Proto::Tcp | Proto::Udp | Proto::Icmp => {
                // Only the proxy knows the address of a name that it was asked for.
                let addr = connect.address().unwrap_or(UNKNOWN).to_canonical();
                let port = connect.port.filter(|port| *port != 0);
                let is_void = port.is_none() && connect.proto != Proto::Icmp;
                (addr != INGEST_ADDRESS && port != Some(DNS_PORT) && !is_void).then(|| Self::Net {
                    name: connect.domain.clone(),
                    addr,
                    port,
                })
            }
        }
    }

    /// The entries that open it, or why it gets none. `ports` gives the ports that were reached under a name.
    pub fn entries(
        &self,
        folders: &Folders,
        ports: impl Fn(&str) -> BTreeSet<Option<u16>>,
    ) -> Result<Vec<String>, &'static str> {
        match self {
            Self::Lookup(name) => ports(name).into_iter().map(|port| named(name, port)).collect(),
            Self::Net { name: Some(name), addr: UNKNOWN, port } => Ok(vec![named(name, *port)?]),
            Self::Net { addr, .. } if needs_own_entry(*addr) && !addr.is_loopback() => {
                Err("a link-local, multicast or metadata address is only ever allowed by hand")
            }
            Self::Net { name, addr, port } => {
                let by_name = name.as_ref().map(|name| named(name, *port)).transpose()?;
                let needs_address = by_name.is_none() || addr.is_loopback();
                let by_address = needs_address.then(|| entry((*addr).into(), *port));
                Ok(by_name.into_iter().chain(by_address).collect())
            }
            Self::Unix { path, is_hidden } => socket(path, *is_hidden, folders),
            Self::Raw => Err("no entry allows that"),
        }
    }
}

fn entry(host: Host, port: Option<u16>) -> String {
    Endpoint { host, ports: port.map_or(0..=u16::MAX, |port| port..=port) }.to_string()
}

/// The entry for a host name. The sandbox chose the name, so one that reads as a wildcard, range or port is refused.
fn named(name: &str, port: Option<u16>) -> Result<String, &'static str> {
    match name.parse::<Endpoint>() {
        Ok(Endpoint { host: Host::Name(parsed), .. }) if parsed == name => {
            Ok(entry(Host::Name(parsed), port))
        }
        _ => Err("that is not a plain host name"),
    }
}

fn socket(path: &str, is_hidden: bool, folders: &Folders) -> Result<Vec<String>, &'static str> {
    if RESOLVERS.iter().any(|part| path.contains(part)) {
        return Err("names are looked up through the DNS proxy instead");
    }
    if is_ssh_agent(path) {
        return Ok(vec!["unix:$SSH_AUTH_SOCK".into()]);
    }
    let is_at_hand =
        [&folders.work, &folders.temp, "/tmp"].iter().any(|it| places::below(path, it).is_some());
    if is_at_hand && !is_hidden {
        return Ok(Vec::new());
    }
    let spelled = Some(places::spell(path, folders)).filter(|it| places::is_plain(it));
    Ok(vec![format!("unix:{}", spelled.ok_or("its path has characters that an entry can't hold")?)])
}

/// Recognises an SSH agent's socket, whose path changes with each login.
pub fn is_ssh_agent(path: &str) -> bool {
    let path = Path::new(path);
    let starts = |path: &Path, start| {
        path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(start))
    };
    path.parent().is_some_and(|folder| {
        folder.ends_with(".ssh/agent") || starts(folder, "ssh-") && starts(path, "agent.")
    })
}

/// Whether whoever reaches this socket can act outside the sandbox.
pub fn is_service(path: &str) -> bool {
    SERVICES.iter().any(|part| path.contains(part))
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lookup(name) | Self::Net { name: Some(name), port: None, .. } => {
                f.write_str(name)
            }
            Self::Net { name: Some(name), port: Some(port), .. } => write!(f, "{name}:{port}"),
            Self::Net { name: None, addr, port } => f.write_str(&entry((*addr).into(), *port)),
            Self::Unix { path, .. } => write!(f, "unix:{path}"),
            Self::Raw => f.write_str("a raw socket"),
        }
    }
}
