//! The `HOST[:PORTS]` syntax of egress lists and of exceptions.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    ops::RangeInclusive,
    str::FromStr,
};

use ipnet::IpNet;

use super::document::UNSUPPORTED;

const ANY_PORT: RangeInclusive<u16> = 0..=u16::MAX;
const FORMS: &str = r#"write an address or a range, such as "192.0.2.1:443", "192.0.2.0/24" or "[2001:db8::1]:443""#;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub ports: RangeInclusive<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// IPv4-mapped ranges are held as IPv4.
    Net(IpNet),
}

impl Endpoint {
    pub fn covers(&self, addr: IpAddr, port: u16) -> bool {
        self.ports.contains(&port)
            && match &self.host {
                Host::Net(net) => net.contains(&addr.to_canonical()),
            }
    }

    /// Whether this covers every peer that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        self.ports.contains(other.ports.start())
            && self.ports.contains(other.ports.end())
            && match (&self.host, &other.host) {
                (Host::Net(net), Host::Net(other)) => net.contains(other),
            }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with("unix:") {
            return Err(format!("`unix:` entries are {UNSUPPORTED}"));
        }
        if text.contains("://") {
            return Err(format!("a URL is not an entry; {FORMS}"));
        }
        if text.contains(char::is_whitespace) {
            return Err("an entry has no spaces; give each one its own quotes".into());
        }
        let (host, ports) = split(text)?;
        let ports = ports.map_or(Ok(ANY_PORT), port_range)?;
        Ok(Self { host: host.parse()?, ports })
    }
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
        let addr: IpAddr = addr.parse().map_err(|_| not_an_address(addr))?;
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

fn not_an_address(text: &str) -> String {
    let last_label = text.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
    if text == "*" {
        r#"write "0.0.0.0/0" and "::/0" for every address"#.into()
    } else if text.eq_ignore_ascii_case("localhost") {
        format!(r#"host names are {UNSUPPORTED}; write "127.0.0.1" and "[::1]""#)
    } else if !text.contains(':') && last_label.starts_with(char::is_alphabetic) {
        format!("host names are {UNSUPPORTED}; {FORMS}")
    } else {
        format!("not an IP address; {FORMS}")
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Net(net) if net.prefix_len() == net.max_prefix_len() => net.addr().fmt(f),
            Self::Net(net) => net.fmt(f),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ports == ANY_PORT {
            return self.host.fmt(f);
        }
        let (low, high) = (self.ports.start(), self.ports.end());
        match &self.host {
            host @ Host::Net(IpNet::V6(_)) => write!(f, "[{host}]:{low}")?,
            host @ Host::Net(IpNet::V4(_)) => write!(f, "{host}:{low}")?,
        }
        if low == high { Ok(()) } else { write!(f, "-{high}") }
    }
}
