//! The proxies that an environment names.

use std::{collections::BTreeSet, ffi::OsString};

use super::{Endpoint, url::Authority};

/// Where a proxy's URL has no port, curl takes this one, and most others take the scheme's.
const CURL_PORT: u16 = 1080;
const VARIABLES: [&str; 6] = [
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "ftp_proxy",
    "npm_config_proxy",
    "npm_config_https_proxy",
];

/// The egress entries of the proxies that variables such as `https_proxy` name. None holds a password.
pub fn named_in(env: &[(OsString, OsString)]) -> BTreeSet<String> {
    let is_proxy = |name: &OsString| VARIABLES.iter().any(|it| name.eq_ignore_ascii_case(it));
    let urls = env.iter().filter(|(name, _)| is_proxy(name)).filter_map(|(_, url)| url.to_str());
    urls.flat_map(entries_of_proxy).collect()
}

/// The egress entries of a proxy's URL, which may lack its scheme.
pub fn entries_of_proxy(url: &str) -> Vec<String> {
    entries_for(url, &[CURL_PORT])
}

/// The egress entries that open a URL's server. `other_ports` are added if it names no port.
pub fn entries_for(url: &str, other_ports: &[u16]) -> Vec<String> {
    let url = Authority::of(url.trim());
    let ports: Vec<_> = match url.port {
        Some(port) => port.parse().into_iter().collect(),
        None => [url.usual_port.unwrap_or(80)].iter().chain(other_ports).copied().collect(),
    };
    let is_local = url.host.eq_ignore_ascii_case("localhost");
    let hosts = if is_local { vec!["127.0.0.1", "[::1]"] } else { vec![url.host] };
    let entries =
        hosts.iter().flat_map(|host| ports.iter().map(move |port| format!("{host}:{port}")));
    let is_one_host = !url.host.contains('*');
    entries
        .filter_map(|it| Some(it.parse::<Endpoint>().ok().filter(|_| is_one_host)?.to_string()))
        .collect()
}
