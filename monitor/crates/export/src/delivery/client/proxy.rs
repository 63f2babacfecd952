//! Which proxy a URL is reached through. ureq's own choice ignores the URL's scheme.

use std::net::IpAddr;

use anyhow::{Result, anyhow};
use ipnet::IpNet;
use sandwatch_core::config::sink::{Proxy, Url};
use ureq::http::Uri;

pub fn choose(
    setting: &Proxy,
    uri: &Uri,
    env: impl Fn(&str) -> Option<String>,
) -> Result<Option<ureq::Proxy>> {
    let (url, source) = match setting {
        Proxy::Off => return Ok(None),
        Proxy::Url(url) => (url.expose().to_string(), "`proxy`".into()),
        Proxy::Environment => match named_for(uri, env) {
            Some(found) => found,
            None => return Ok(None),
        },
    };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    let proxy = Url::parse(&url).ok().and_then(|_| ureq::Proxy::new(&url).ok());
    proxy.map(Some).ok_or_else(|| {
        anyhow!("{source} is not an http:// or https:// proxy; set `proxy` to one, or to \"off\"")
    })
}

/// The proxy that an environment names for a URL, and the variable that names it.
pub fn named_for(uri: &Uri, env: impl Fn(&str) -> Option<String>) -> Option<(String, String)> {
    let variable = |name: &str| {
        let mut spellings = [name.to_owned(), name.to_uppercase()].into_iter();
        spellings.find_map(|name| Some((env(&name).filter(|value| !value.is_empty())?, name)))
    };
    let own = format!("{}_proxy", uri.scheme_str().unwrap_or_default());
    let exempt = variable("no_proxy").unwrap_or_default().0;
    variable(&own).or_else(|| variable("all_proxy")).filter(|_| !is_direct(uri, &exempt))
}

fn is_direct(uri: &Uri, exempt: &str) -> bool {
    let spelled = uri.host().unwrap_or_default().to_ascii_lowercase();
    let host = spelled.trim_matches(['[', ']']);
    let address = host.parse::<IpAddr>().ok();
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 443 });
    let covers = |entry: &str| {
        if let (Some(address), Ok(net)) = (address, entry.parse::<IpNet>()) {
            return net.contains(&address);
        }
        let name = entry.trim_start_matches(['*', '.']);
        let is_named = |peer: &str| peer == name || peer.ends_with(&format!(".{name}"));
        entry == "*" || is_named(host) || is_named(&format!("{spelled}:{port}"))
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || exempt.to_ascii_lowercase().split([',', ' ']).filter(|it| !it.is_empty()).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(url: &str, variables: &[(&str, &str)]) -> Result<Option<String>> {
        let env = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let proxy = choose(&Proxy::Environment, &url.parse().unwrap(), env)?;
        Ok(proxy.map(|proxy| proxy.host().to_owned()))
    }

    #[test]
    fn the_variables_mean_what_they_do_elsewhere() {
        let variables = [
            ("HTTPS_PROXY", "secure:3128"),
            ("http_proxy", "http://plain:3128"),
            ("NO_PROXY", "example.org, .example.net,192.0.2.0/24,example.com:9093,"),
        ];
        for (url, wanted) in [
            ("https://example.com", Some("secure")),
            ("http://example.com", Some("plain")),
            ("http://notexample.org", Some("plain")),
            ("http://example.com:9093", None),
            ("https://a.example.org", None),
            ("https://a.example.net", None),
            ("https://192.0.2.7", None),
            ("http://127.0.0.1:9093", None),
            ("http://[::1]:9093", None),
        ] {
            assert_eq!(chosen(url, &variables).unwrap().as_deref(), wanted, "{url}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_not_gone_around() {
        let error = chosen("https://example.com", &[("ALL_PROXY", "socks5://u:SECRET@proxy")]);
        let error = error.unwrap_err().to_string();
        assert!(error.starts_with("ALL_PROXY is not") && !error.contains("SECRET"), "{error}");
    }
}
