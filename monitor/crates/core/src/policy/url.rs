//! Finds the host and port in a URL. It is lenient, since proxy variables and pasted text often are no true URL.

pub struct Authority<'a> {
    /// An IPv6 address keeps its brackets.
    pub host: &'a str,
    pub port: Option<&'a str>,
    /// The port that the scheme implies.
    pub usual_port: Option<u16>,
}

impl<'a> Authority<'a> {
    pub fn of(url: &'a str) -> Self {
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let peer = authority.rsplit('@').next().unwrap_or_default();
        let (host, port) = match peer.rsplit_once(':') {
            Some((host, port)) if !peer.ends_with(']') => (host, Some(port)),
            _ => (peer, None),
        };
        // Git's `user@host:path`.
        if scheme.is_empty()
            && peer != authority
            && port.is_some_and(|port| port.parse::<u16>().is_err())
        {
            return Self { host, port: None, usual_port: usual_port("ssh") };
        }
        Self { host, port: port.filter(|port| !port.is_empty()), usual_port: usual_port(scheme) }
    }

    /// The egress entry for it.
    pub fn entry(&self) -> String {
        match self.port.map(str::to_owned).or(self.usual_port.map(|port| port.to_string())) {
            Some(port) => format!("{}:{port}", self.host),
            None => self.host.to_owned(),
        }
    }
}

/// A pasted URL may hold a password or a token, and a message about it often ends up in a CI log.
pub fn without_secrets(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.to_owned() };
    let (user, rest) = rest.rsplit_once('@').map_or(("", rest), |(_, rest)| ("…@", rest));
    let (rest, query) = rest.split_once('?').map_or((rest, ""), |(rest, _)| (rest, "?…"));
    format!("{scheme}://{user}{rest}{query}")
}

fn usual_port(scheme: &str) -> Option<u16> {
    Some(match scheme.to_ascii_lowercase().trim_start_matches("git+") {
        "https" | "wss" => 443,
        "http" | "ws" => 80,
        "ssh" | "sftp" => 22,
        "git" => 9418,
        "socks" | "socks4" | "socks4a" | "socks5" | "socks5h" => 1080,
        "postgres" | "postgresql" => 5432,
        "mysql" => 3306,
        "redis" | "rediss" => 6379,
        _ => return None,
    })
}
