//! Warnings about allowed proxies, through which a sandbox reaches whatever the proxy can.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use super::{Endpoint, Host, Policy, Who, url::Authority};
use crate::model::text::printable;

/// Where a proxy's URL has no port, curl takes this one, and most others take the scheme's.
const CURL_PORT: u16 = 1080;

impl Policy {
    /// A sentence for each proxy that a `*_proxy` variable names and the policy allows. None holds a password.
    pub fn open_proxies(&self, env: &[(OsString, OsString)]) -> Vec<String> {
        let mut proxies: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (variable, value) in env {
            let (Some(variable), Some(url)) = (variable.to_str(), value.to_str()) else { continue };
            let lower = variable.to_ascii_lowercase();
            if lower.ends_with("_proxy")
                && !lower.ends_with("no_proxy")
                && let Some((proxy, who)) = self.open_proxy(url.trim())
            {
                let who = if who == Who::Tool { "the sandbox" } else { "the harness" };
                proxies
                    .entry((proxy.to_string(), who))
                    .or_default()
                    .insert(printable(variable, 60));
            }
        }
        let sentence = |((proxy, who), variables)| {
            format!(
                "the policy allows the proxy {proxy} ({}), so {who} can reach whatever that proxy can",
                Vec::from_iter(variables).join(", ")
            )
        };
        proxies.into_iter().map(sentence).collect()
    }

    fn open_proxy(&self, url: &str) -> Option<(Endpoint, Who)> {
        let url = Authority::of(url);
        let ports = match url.port {
            Some(port) => vec![port.parse().ok()?],
            None => vec![url.usual_port.unwrap_or(80), CURL_PORT],
        };
        let hosts = if url.host.eq_ignore_ascii_case("localhost") {
            let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
            loopback.map(Host::from).into()
        } else {
            vec![url.host.trim_matches(['[', ']']).parse().ok()?]
        };
        let peers = || hosts.iter().flat_map(|host| ports.iter().map(move |port| (host, *port)));
        [Who::Tool, Who::Harness].into_iter().find_map(|who| {
            let (host, port) = peers().find(|(host, port)| self.opens(host, *port, who))?;
            Some((Endpoint { host: host.clone(), ports: port..=port }, who))
        })
    }
}
