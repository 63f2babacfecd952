//! The `HOST[:PORTS]` syntax of egress lists and of exceptions.

use std::{
    collections::BTreeSet,
    fmt, iter,
    net::{IpAddr, Ipv6Addr},
    ops::RangeInclusive,
    str::FromStr,
};

use ipnet::IpNet;

use super::{name, ports, socket, url::Authority};

const FORMS: &str = r#"write a name, an address or a range, such as "example.com:443", "192.0.2.0/24" or "[2001:db8::1]:443""#;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub ports: RangeInclusive<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// IPv4-mapped ranges are held as IPv4.
    Net(IpNet),
    /// Lower-case A-labels with no trailing dot.
    Name(String),
    /// Every name below this one, at any depth.
    Below(String),
}

impl Host {
    /// The host that a DNS lookup asks for.
    pub(super) fn asked(name: &str) -> Self {
        Self::Name(name.to_ascii_lowercase())
    }

    /// Every host that covers all of this one, from itself outwards. Only ranges with a prefix length in `lengths`
    /// count.
    pub(super) fn enclosing(&self, lengths: &BTreeSet<u8>) -> Vec<Self> {
        match self {
            Self::Net(net) => {
                let wider = lengths.range(..=net.prefix_len()).rev();
                wider
                    .filter_map(|it| IpNet::new(net.addr(), *it).ok())
                    .map(|it| Self::Net(it.trunc()))
                    .collect()
            }
            Self::Name(name) | Self::Below(name) => {
                let above = name::parents(name).map(|parent| Self::Below(parent.to_owned()));
                iter::once(self.clone()).chain(above).collect()
            }
        }
    }

    pub fn covers_address(&self, addr: IpAddr) -> bool {
        matches!(self, Self::Net(net) if net.contains(&addr.to_canonical()))
    }

    pub fn covers_name(&self, asked: &str) -> bool {
        match self {
            Self::Net(_) => false,
            Self::Name(name) => name.eq_ignore_ascii_case(asked),
            Self::Below(name) => name::parents(asked).any(|it| name.eq_ignore_ascii_case(it)),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(addr: IpAddr) -> Self {
        Self::Net(addr.to_canonical().into())
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with(socket::PREFIX) {
            return Err("a `unix:` entry belongs in [egress] allow".into());
        }
        if text.contains(char::is_whitespace) {
            return Err("an entry has no spaces; give each one its own quotes".into());
        }
        if is_url(text) {
            let entry = Self::plain(&Authority::of(text).entry())
                .map_err(|problem| format!("a URL is not an entry, and {problem}"))?;
            return Err(format!(r#"a URL is not an entry; write "{entry}""#));
        }
        Self::plain(text)
    }
}

impl Endpoint {
    fn plain(text: &str) -> Result<Self, String> {
        let (host, written) = split(text)?;
        let ports = written.map_or(Ok(ports::ANY), port_range)?;
        if name::canonical(host.trim_start_matches("*.")).is_ok_and(|it| name::is_localhost(&it)) {
            let port = written.map(|ports| format!(":{ports}")).unwrap_or_default();
            return Err(format!(
                r#"a name never opens a loopback address; write "127.0.0.1{port}" and "[::1]{port}""#
            ));
        }
        Ok(Self { host: host.parse()?, ports })
    }
}

/// A slash may also come before a prefix length.
fn is_url(text: &str) -> bool {
    let has_path = text.split_once('/').is_some_and(|(before, after)| {
        let is_range = before.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
            || before.matches(':').count() > 1 && !before.contains(']')
            || before.ends_with(']') && after.starts_with(|c: char| c.is_ascii_digit());
        !is_range
    });
    has_path || text.contains("://") || text.contains('@')
}

fn split(text: &str) -> Result<(&str, Option<&str>), String> {
    if let Some(rest) = text.strip_prefix('[') {
        return match rest.split_once(']') {
            Some((host, "")) => Ok((host, None)),
            Some((host, ports)) if ports.starts_with(':') => Ok((host, Some(&ports[1..]))),
            _ => {
                Err(r#"brackets go round the address and its prefix: "[2001:db8::/32]:443""#.into())
            }
        };
    }
    match text.rsplit_once(':') {
        Some((host, ports)) if !host.contains(':') || host.contains('/') => Ok((host, Some(ports))),
        // That colon is inside the address of a range.
        Some((_, last)) if last.contains('/') => Ok((text, None)),
        Some((host, _))
            if host.parse::<Ipv6Addr>().is_ok() && text.parse::<Ipv6Addr>().is_err() =>
        {
            Err(format!(r#"an IPv6 address with a port needs brackets: "[{host}]:443""#))
        }
        _ => Ok((text, None)),
    }
}

/// Unlike `str::parse`, takes no sign.
fn number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    if text == "*" {
        return Err("leave the port out to mean any port".into());
    }
    let port = |text| number::<u16>(text).filter(|port| *port != 0).ok_or("a port is 1 to 65535");
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let (low, high) = (port(low)?, port(high)?);
    if low > high {
        return Err(format!("a port range goes upwards: {high}-{low}"));
    }
    Ok(low..=high)
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (addr, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
        let Ok(addr) = addr.parse::<IpAddr>() else { return named(addr) };
        let whole = IpNet::from(addr);
        let net = match prefix {
            None => whole,
            Some(prefix) => number(prefix)
                .and_then(|prefix| IpNet::new(addr, prefix).ok())
                .ok_or_else(|| format!("a prefix length is 0 to {}", whole.max_prefix_len()))?,
        };
        if net != net.trunc() {
            return Err(format!(
                "write {} for the whole range, or {addr} for one host",
                net.trunc()
            ));
        }
        Ok(Self::Net(unmapped(net)))
    }
}

/// An IPv6 socket reaches IPv4 peers under `::ffff:0:0/96`, and they are the same peers.
fn unmapped(net: IpNet) -> IpNet {
    match (net.addr().to_canonical(), net.prefix_len().checked_sub(96)) {
        (addr @ IpAddr::V4(_), Some(prefix)) => IpNet::new(addr, prefix).unwrap_or(net),
        _ => net,
    }
}

fn named(text: &str) -> Result<Host, String> {
    let below = text.strip_prefix("*.");
    let rest = below.unwrap_or(text);
    if text.trim_end_matches('.') == "*" {
        return Err(r#"a wildcard needs a domain, as in "*.example.com"; no entry allows every name, so to only watch, use mode = "audit""#.into());
    }
    if text.contains('*') && text.chars().all(|c| c.is_ascii_digit() || ".*".contains(c)) {
        return Err(r#"addresses take no wildcard; write a range, such as "192.0.2.0/24""#.into());
    }
    if rest.contains('*') {
        return Err(r#"a wildcard is only the whole first label, as in "*.example.com""#.into());
    }
    if text.contains(':') || name::is_numeric(rest) {
        return Err(format!("not an IP address; {FORMS}"));
    }
    if let Some(Ok(name)) = text.strip_prefix('.').map(name::canonical) {
        return Err(format!(r#"write "*.{name}" for the names below it, and "{name}" for itself"#));
    }
    match name::canonical(rest)? {
        name if name::is_numeric(&name) => Err(format!("not an IP address; {FORMS}")),
        name if below.is_some() => Ok(Host::Below(name)),
        name => Ok(Host::Name(name)),
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Net(net) if net.prefix_len() == net.max_prefix_len() => net.addr().fmt(f),
            Self::Net(net) => net.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::Below(name) => write!(f, "*.{name}"),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ports == ports::ANY {
            return self.host.fmt(f);
        }
        let (low, high) = (self.ports.start(), self.ports.end());
        match &self.host {
            host @ Host::Net(IpNet::V6(_)) => write!(f, "[{host}]:{low}")?,
            host => write!(f, "{host}:{low}")?,
        }
        if low == high { Ok(()) } else { write!(f, "-{high}") }
    }
}
