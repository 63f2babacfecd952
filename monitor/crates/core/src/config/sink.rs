//! A `[[sinks]]` table.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use http::Uri;

use crate::{
    model::{Detail, Severity},
    policy::document::{Node, Result},
};

const KEYS: &[&str] = &[
    "kind",
    "name",
    "urls",
    "url_file",
    "min_severity",
    "events",
    "bearer_token_file",
    "headers_file",
    "proxy",
    "ca_file",
];
/// Each URL takes a thread and a queue.
const MAX_URLS: usize = 16;
const MAX_SINKS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SinkConfig {
    pub kind: Kind,
    /// Names its queue, and stands for it in logs and metrics.
    pub name: String,
    pub addresses: Vec<Address>,
    pub min_severity: Severity,
    /// The kinds of events that it takes beside alerts.
    pub events: Vec<&'static str>,
    pub bearer_token_file: Option<PathBuf>,
    pub headers_file: Option<PathBuf>,
    pub proxy: Proxy,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Alertmanager,
    Webhook,
    Slack,
    Ocsf,
    Otlp,
}

const KINDS: &[(&str, Kind)] = &[
    ("alertmanager", Kind::Alertmanager),
    ("webhook", Kind::Webhook),
    ("slack", Kind::Slack),
    ("ocsf", Kind::Ocsf),
    ("otlp", Kind::Otlp),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Url(Url),
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proxy {
    Environment,
    Off,
    Url(Url),
}

/// An HTTP URL. Any part of it may be a secret, so neither it nor an error about it can be printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Url(Uri);

impl Url {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let uri: Uri = text.parse().map_err(|_| "this is not a URL")?;
        if !matches!(uri.scheme_str(), Some("http" | "https")) {
            return Err("a URL begins with http:// or https://");
        }
        let host = uri.host().filter(|host| !host.is_empty()).ok_or("this URL has no host")?;
        let peer = uri.authority().and_then(|all| all.as_str().rsplit('@').next());
        if peer != Some(host) && uri.port_u16().is_none_or(|port| port == 0) {
            return Err("a port is 1 to 65535");
        }
        Ok(Self(uri))
    }

    pub fn expose(&self) -> &Uri {
        &self.0
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Url(…)")
    }
}

pub(super) fn add_all(sinks: &mut Vec<SinkConfig>, list: &Node, folder: &Path) -> Result<()> {
    for table in list.items()? {
        if sinks.len() >= MAX_SINKS {
            return Err(table.error(format!("`sinks` has at most {MAX_SINKS} entries")));
        }
        let sink = parse(&table, folder)?;
        if sinks.iter().any(|other| other.name == sink.name) {
            let name = sink.name;
            return Err(table.error(format!("two sinks are called `{name}`; give each a `name`")));
        }
        sinks.push(sink);
    }
    Ok(())
}

/// Parses one table. Relative paths are in `folder`.
fn parse(table: &Node, folder: &Path) -> Result<SinkConfig> {
    let keys = table.table(KEYS)?;
    let field = |key| keys.get(key);
    let file = |key| field(key).map(|field| path(field, folder)).transpose();
    let kind = field("kind").ok_or_else(|| {
        let kinds: Vec<_> = KINDS.iter().map(|(name, _)| *name).collect();
        table.error(format!("a sink needs a `kind`, one of: {}", kinds.join(", ")))
    })?;
    let severities: Vec<_> = Severity::ALL.iter().map(|it| (it.name(), *it)).collect();
    Ok(SinkConfig {
        kind: kind.choice(KINDS)?,
        name: field("name").unwrap_or(kind).parse(name)?,
        addresses: match (field("urls"), field("url_file")) {
            (Some(list), None) => urls(list)?,
            (None, Some(file)) => vec![Address::File(path(file, folder)?)],
            (Some(_), Some(file)) => return Err(file.error("give `urls` or `url_file`, not both")),
            (None, None) => return Err(table.error("a sink needs `urls` or `url_file`")),
        },
        min_severity: field("min_severity")
            .map_or(Ok(Severity::Warning), |field| field.choice(&severities))?,
        events: match field("events") {
            Some(list) if kind.choice(KINDS)? != Kind::Otlp => {
                return Err(list.error("only a sink of `kind = \"otlp\"` takes `events`"));
            }
            _ => keys.read("events", event_kinds)?,
        },
        bearer_token_file: file("bearer_token_file")?,
        headers_file: file("headers_file")?,
        proxy: match field("proxy") {
            None => Proxy::Environment,
            Some(field) if field.text()? == "off" => Proxy::Off,
            Some(field) => Proxy::Url(url(field)?),
        },
        ca_file: file("ca_file")?,
    })
}

fn event_kinds(list: &Node) -> Result<Vec<&'static str>> {
    let kinds: Vec<_> = Detail::KINDS.iter().map(|it| (*it, *it)).collect();
    list.items()?.iter().map(|it| it.choice(&kinds)).collect()
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain && (1..=64).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err("a name is 1 to 64 letters, digits, dots, dashes and underscores")
    }
}

fn path(field: &Node, folder: &Path) -> Result<PathBuf> {
    match field.text()? {
        "" => Err(field.error(format!("`{}` is empty; name a file", field.name))),
        // Later errors quote the path, and a URL may hold a secret.
        text if text.contains("://") => {
            Err(field.error(format!("`{}` names a file, not a URL", field.name)))
        }
        text => Ok(folder.join(text)),
    }
}

fn url(field: &Node) -> Result<Url> {
    Url::parse(field.text()?).map_err(|problem| field.error(format!("`{}`: {problem}", field.name)))
}

fn urls(list: &Node) -> Result<Vec<Address>> {
    let mut urls = Vec::new();
    for item in list.items()? {
        let url = Address::Url(url(&item)?);
        if urls.contains(&url) {
            return Err(item.error(format!("`{}` has this URL twice", list.name)));
        }
        urls.push(url);
    }
    if !(1..=MAX_URLS).contains(&urls.len()) {
        return Err(list.error(format!("`{}` takes 1 to {MAX_URLS} URLs", list.name)));
    }
    Ok(urls)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    fn sinks(text: &str) -> Result<Vec<SinkConfig>> {
        Ok(crate::config::parse(Path::new("/etc/sw/c.toml"), text)?.sinks)
    }

    #[test]
    fn a_sink_is_named_for_its_kind_and_takes_warnings() {
        let sink = sinks("[[sinks]]\nkind = 'slack'\nurl_file = 'hook'").unwrap().remove(0);
        assert_eq!((sink.name.as_str(), sink.min_severity), ("slack", Severity::Warning));
        assert_eq!(sink.addresses, [Address::File("/etc/sw/hook".into())]);
    }

    #[test]
    fn an_error_gives_the_line_and_no_part_of_a_url() {
        for (rest, wanted) in [
            ("", "c.toml:1: a sink needs `urls` or `url_file`"),
            ("urls = []", "c.toml:3: `sinks.urls` takes 1 to 16 URLs"),
            ("urls = ['example.com/SECRET']", "c.toml:3: `sinks.urls`: this is not a URL"),
            ("urls = ['ftp://example.com/SECRET']", "begins with http://"),
            ("urls = ['https://example.com:99999/SECRET']", "a port is 1 to 65535"),
            ("urls = 'https://example.com/SECRET'", "expected a list"),
            ("url = 'https://example.com/SECRET'", "did you mean `urls`?"),
            ("url_file = 'https://example.com/SECRET'", "names a file, not a URL"),
            ("url_file = 'a'\nproxy = 'socks5://u:SECRET@example.com'", "c.toml:4: `sinks.proxy`"),
            ("url_file = 'a'\nevents = ['exec']", "c.toml:4: only a sink of"),
            ("url_file = 'a'\nmin_severity = 'warn'", "c.toml:4: \"warn\""),
            ("url_file = 'a'\n[[sinks]]\nkind = 'slack'\nurl_file = 'b'", "c.toml:4: two sinks"),
        ] {
            let error = sinks(&format!("[[sinks]]\nkind = 'slack'\n{rest}")).unwrap_err();
            let error = error.to_string();
            assert!(error.contains(wanted) && !error.contains("SECRET"), "{rest}: {error}");
        }
    }

    #[test]
    fn a_printed_config_holds_no_url() {
        let sinks = sinks("[[sinks]]\nkind = 'slack'\nurls = ['https://u:SECRET@[::1]/SECRET']");
        assert!(!format!("{:?}", sinks.unwrap()).contains("SECRET"));
    }
}
