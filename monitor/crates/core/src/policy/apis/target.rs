//! An API's URL, the target of a request, and the patterns of `allow`.
//!
//! A path is judged with its escapes undone, and sent as it came. So one that a server might read as another path is
//! refused, and never tidied.

use std::{fmt, str::FromStr};

use percent_encoding::{percent_decode, percent_decode_str};
use serde::{Deserialize, Serialize};

use super::ROUTE;
use crate::{config::sink::Url, policy::wildcard};

const METHODS: [&str; 8] = ["*", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BaseUrl {
    pub is_secure: bool,
    /// In lower case. An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
    /// With no `/` at its end, and so perhaps empty.
    pub path: String,
}

impl FromStr for BaseUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text.trim())?;
        let uri = url.expose();
        if uri.authority().is_some_and(|it| it.as_str().contains('@')) || text.contains(['?', '#'])
        {
            return Err("an API's URL has no user, password or query; give the key in `key_env`");
        }
        if segments(uri.path()).iter().any(|it| is_odd(it)) {
            return Err("write the path plainly, with no `..`");
        }
        let is_secure = uri.scheme_str() == Some("https");
        Ok(Self {
            is_secure,
            host: uri.host().unwrap_or_default().to_ascii_lowercase(),
            port: uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 }),
            path: uri.path().trim_end_matches('/').into(),
        })
    }
}

impl BaseUrl {
    /// The host, with the port unless the scheme implies it.
    pub fn authority(&self) -> String {
        let is_usual = self.port == if self.is_secure { 443 } else { 80 };
        if is_usual { self.host.clone() } else { format!("{}:{}", self.host, self.port) }
    }

    pub fn origin(&self) -> String {
        format!("http{}://{}", if self.is_secure { "s" } else { "" }, self.authority())
    }

    pub(super) fn holds(&self, target: &Target) -> bool {
        let rest = target.path.strip_prefix(&self.path);
        target.authority.eq_ignore_ascii_case(&self.authority())
            && rest.is_some_and(|it| it.is_empty() || it.starts_with('/'))
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.path)
    }
}

/// What a request to the gateway is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub authority: String,
    /// The path at the API, as the client spelled it.
    pub path: String,
    segments: Vec<String>,
    pub(super) is_odd: bool,
}

impl Target {
    /// None if this path of a request is not the gateway's.
    pub fn of(path: &str) -> Option<Self> {
        let rest = path.strip_prefix(ROUTE)?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        // Clients double the slash when they join a base URL and a path.
        let path = format!("/{}", path.trim_start_matches('/'));
        let segments = segments(&path);
        let has_gap = segments.iter().rev().skip(1).any(String::is_empty);
        let is_odd = has_gap || segments.iter().any(|it| is_odd(it));
        Some(Self { authority: authority.into(), path, segments, is_odd })
    }
}

fn segments(path: &str) -> Vec<String> {
    let decode = |it| percent_decode_str(it).decode_utf8_lossy().into_owned();
    path.split('/').skip(1).map(decode).collect()
}

/// Whether some server may take this decoded segment for a step in another direction.
fn is_odd(segment: &str) -> bool {
    // Java's servers drop what follows a `;`, and Windows' the spaces at the end.
    let is_dots = |part: &str| {
        let name = part.split(';').next().unwrap_or_default().trim();
        !name.is_empty() && name.chars().all(|it| matches!(it, '.' | '\u{2024}' | '\u{ff0e}'))
    };
    let is_escaped_twice = percent_decode_str(segment).count() < segment.len();
    is_escaped_twice
        || segment.split(['/', '\u{ff0f}']).any(is_dots)
        || segment.contains(|it: char| it.is_control() || matches!(it, '\\' | '\u{fffd}'))
}

/// Whether a query or a body has the field by which web frameworks take a request for another method.
pub fn overrides_method(text: &[u8]) -> bool {
    let text: Vec<u8> = percent_decode(text).map(|it| it.to_ascii_lowercase()).collect();
    // PHP drops spaces before a field's name, and reads a dot in it as an underscore.
    memchr::memmem::find_iter(&text, "method").any(|at| {
        let Some((b'_' | b'.', before)) = text[..at].split_last() else { return false };
        let edge = before.iter().rfind(|it| !b"+ ".contains(it));
        edge.is_none_or(|it| b"&;=\"[]\r".contains(it))
            && matches!(text.get(at + 6), Some(b'=' | b'"' | b']' | b'\r'))
    })
}

/// An entry of `allow`: a method and a pattern of paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    method: String,
    path: String,
}

impl FromStr for Route {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("write a method and a path, as in \"GET /repos/*/issues\"");
        };
        let method = method.to_ascii_uppercase();
        if !METHODS.contains(&method.as_str()) {
            return Err("the method is GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS or *");
        }
        if !path.starts_with('/') || path.contains(['?', '#']) {
            return Err("write the whole path from its first /, with no host or query");
        }
        if path.contains('{') {
            return Err("write `*` for a part of the path that varies, in place of {name}");
        }
        if path.trim_end_matches("/**").contains("**") {
            return Err("`**` can stand only at the end; a `*` covers one part of the path");
        }
        if segments(path).iter().any(|it| is_odd(it)) {
            return Err("write the path plainly, with no `..`");
        }
        Ok(Self { method, path: path.into() })
    }
}

impl Route {
    pub(super) fn covers(&self, method: &str, target: &Target) -> bool {
        let trimmed =
            |all: &[String]| all.len() - usize::from(all.last().is_some_and(String::is_empty));
        let patterns = segments(&self.path);
        let (mut patterns, given) =
            (&patterns[..trimmed(&patterns)], &target.segments[..trimmed(&target.segments)]);
        let is_open = matches!(patterns.last().map(String::as_str), Some("*" | "**"));
        let least = patterns.len() - usize::from(self.path.ends_with("**"));
        if is_open {
            patterns = &patterns[..patterns.len() - 1];
        }
        // A server that undoes these escapes early would see more segments, or fewer.
        let fits = |(pattern, given): (&String, &String)| {
            pattern == given
                || !given.contains(['/', ';', '?', '#']) && wildcard::matches(pattern, given)
        };
        (self.method == "*" || self.method == method || self.method == "GET" && method == "HEAD")
            && if is_open { given.len() >= least } else { given.len() == least }
            && patterns.iter().zip(given).all(fits)
    }

    /// Whether it can cover anything below this path of an API's URL.
    pub(super) fn reaches_below(&self, base: &str) -> bool {
        let mut pairs = segments(&self.path).into_iter().zip(segments(base));
        pairs.all(|(pattern, given)| wildcard::matches(&pattern, &given))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}
