//! A network namespace's resolver configuration: its servers, its search list and its own name.

use std::{
    fs,
    net::{SocketAddr, SocketAddrV6},
    path::Path,
    time::SystemTime,
};

use resolv_conf::ScopedIp;
use sandwatch_core::model::Time;
use serde::{Deserialize, Serialize};

use crate::{
    files::{Budget, Links, Root},
    sys::{host_name, interface_index},
};
use sandwatch_core::model::file_view::FileStatus;

const MAX_BYTES: u64 = 64 * 1024;
/// As many as glibc and musl use.
const MAX_SERVERS: usize = 3;
/// The SRV names that apt and `GnuPG` try before a host's own, and do without. The list is fixed, since a free label
/// could carry data.
const SERVICES: [&str; 4] =
    ["_http._tcp.", "_https._tcp.", "_pgpkey-http._tcp.", "_pgpkey-https._tcp."];

#[derive(Clone, Serialize, Deserialize)]
pub struct Config {
    pub servers: Vec<SocketAddr>,
    pub search: Vec<String>,
    host: String,
}

/// How to report a name that is not allowed.
#[derive(Debug, PartialEq, Eq)]
pub enum Denial<'a> {
    /// The resolver library tried this search form or service name before a name that is allowed.
    Incidental,
    /// Report it under this name, which is the one that the program gave.
    Of(&'a str),
}

impl Config {
    /// The monitor's own configuration. With no resolv.conf, it is a resolver library's defaults.
    pub fn own() -> Self {
        Self::parse(&fs::read("/etc/resolv.conf").unwrap_or_default(), &host_name())
    }

    /// A process's configuration, provided that the sandbox can't have written it: the file is older than `began`, and
    /// root's unless the process `is_fresh` from its runtime.
    pub fn of(pid: u32, began: SystemTime, is_fresh: bool, budget: &Budget) -> Option<Self> {
        let root = Root::of(pid, budget).filter(|it| is_fresh || it.has_trusted_mounts())?;
        let file = root.find(Path::new("/etc/resolv.conf"), Links::Follow).ok()?;
        let FileStatus { owner, mode, size, changed, .. } = file.stat;
        let is_safe = is_fresh || owner == 0 && mode & 0o022 == 0;
        if !(is_safe && SystemTime::UNIX_EPOCH + changed.since(Time(0)) < began) {
            return None;
        }
        Some(Self::parse(&file.read(MAX_BYTES.min(size)).ok()?, &host_name()))
    }

    pub fn parse(bytes: &[u8], host: &str) -> Self {
        let (file, _unknown_lines) = resolv_conf::Config::parse_with_errors(bytes);
        let mut servers: Vec<_> = file.nameservers.iter().take(MAX_SERVERS).map(server).collect();
        if servers.is_empty() {
            servers.push(([127, 0, 0, 1], 53).into());
        }
        let host = host.to_ascii_lowercase();
        let mut search: Vec<_> = file
            .get_last_search_or_domain()
            .map(|suffix| suffix.trim_matches('.').to_ascii_lowercase())
            .collect();
        if search.is_empty() {
            search.extend(host.split_once('.').map(|(_, domain)| domain.to_owned()));
        }
        Self { servers, search, host }
    }

    /// What `name` was before a search suffix was added, and the suffixes that a library would try next.
    /// One suffix may end another, as in Kubernetes.
    fn bases<'a>(&self, name: &'a str) -> impl Iterator<Item = (&'a str, &[String])> {
        self.search.iter().enumerate().filter_map(move |(index, suffix)| {
            Some((name.strip_suffix(suffix)?.strip_suffix('.')?, &self.search[index + 1..]))
        })
    }

    pub fn is_own_name(&self, name: &str) -> bool {
        let short = self.host.split('.').next().unwrap_or_default();
        let is_own = |name: &str| [&self.host, short, "localhost"].contains(&name);
        is_own(name) || self.bases(name).any(|(base, _)| is_own(base))
    }

    pub fn denial<'a>(&self, name: &'a str, is_allowed: impl Fn(&str) -> bool) -> Denial<'a> {
        let host = SERVICES.iter().find_map(|service| name.strip_prefix(service));
        if host.is_some_and(&is_allowed) {
            return Denial::Incidental;
        }
        let name = host.unwrap_or(name);
        let leads_to_allowed = |(base, next): (&str, &[String])| {
            is_allowed(base) || next.iter().any(|suffix| is_allowed(&format!("{base}.{suffix}")))
        };
        if self.bases(name).any(leads_to_allowed) {
            return Denial::Incidental;
        }
        let shortest = self.bases(name).map(|(base, _)| base).min_by_key(|base| base.len());
        Denial::Of(shortest.filter(|base| base.contains('.')).unwrap_or(name))
    }
}

fn server(ip: &ScopedIp) -> SocketAddr {
    match ip {
        ScopedIp::V6(addr, Some(scope)) => {
            let index = scope.parse().or_else(|_| interface_index(scope));
            SocketAddrV6::new(*addr, 53, 0, index.unwrap_or(0)).into()
        }
        _ => SocketAddr::new(ip.into(), 53),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster() -> Config {
        Config::parse(b"search cluster.example svc.Cluster.example.\noptions ndots:5\n", "Box")
    }

    #[test]
    fn servers_are_read_past_lines_that_are_not_understood() {
        let config = Config::parse(b"what\nnameserver 192.0.2.1\nnameserver fe80::1%7\n", "box");
        assert_eq!(config.servers, ["192.0.2.1:53", "[fe80::1%7]:53"].map(|s| s.parse().unwrap()));
        assert_eq!(cluster().servers, ["127.0.0.1:53".parse().unwrap()]);
    }

    #[test]
    fn a_search_form_is_reported_as_the_name_that_the_program_gave() {
        let denial = |name| cluster().denial(name, |name| name == "example.com");
        assert_eq!(denial("example.com.svc.cluster.example"), Denial::Incidental);
        assert_eq!(denial("example.com.cluster.example"), Denial::Incidental);
        assert_eq!(denial("example.net.svc.cluster.example"), Denial::Of("example.net"));
        for name in ["db.svc.cluster.example", "example.comcluster.example", "example.net"] {
            assert_eq!(denial(name), Denial::Of(name));
        }
    }

    #[test]
    fn a_search_form_is_incidental_only_before_the_form_that_is_allowed() {
        let config = Config::parse(b"search a.example b.example c.example\n", "box");
        let denial = |name| config.denial(name, |name| name == "wiki.b.example");
        assert_eq!(denial("wiki.a.example"), Denial::Incidental);
        for name in ["wiki.c.example", "db.a.example"] {
            assert_eq!(denial(name), Denial::Of(name));
        }
    }

    #[test]
    fn a_known_service_name_stands_for_its_host() {
        let denial = |name| cluster().denial(name, |name| name == "example.com");
        assert_eq!(denial("_http._tcp.example.com"), Denial::Incidental);
        assert_eq!(denial("_https._tcp.example.com.cluster.example"), Denial::Incidental);
        assert_eq!(denial("_http._tcp.data.example.com"), Denial::Of("data.example.com"));
        assert_eq!(denial("_data._tcp.example.com"), Denial::Of("_data._tcp.example.com"));
    }

    #[test]
    fn the_hosts_own_name_is_known_with_a_search_suffix_too() {
        assert!(cluster().is_own_name("box") && cluster().is_own_name("box.svc.cluster.example"));
        assert!(!cluster().is_own_name("box.example.net"));
    }
}
