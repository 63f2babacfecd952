//! `[[apis]]`: the HTTP APIs that a sandbox reaches through the gateway, and which requests may pass.

mod parse;
mod preset;
mod target;
#[cfg(test)]
mod tests;

use std::{fmt, net::IpAddr, path::PathBuf};

pub(crate) use parse::{entries, key_variables, variables};
pub use preset::Preset;
use serde::{Deserialize, Serialize};
pub use target::{BaseUrl, Route, Target, overrides_method};

use super::Policy;
use crate::model::{INGEST_ADDRESS, Objection};

/// How the path of every request to the gateway begins. The API's host follows, and then its own path.
pub const ROUTE: &str = "/api/";
/// How the value begins that a sandbox has in place of a key. The variable's name follows.
pub const PLACEHOLDER: &str = "sandwatch-placeholder-for-";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Api {
    pub url: BaseUrl,
    /// The variables in which the sandbox gets the gateway's address.
    pub url_env: Vec<String>,
    /// The variables in which it gets a placeholder.
    pub key_env: Vec<String>,
    pub key_file: Option<PathBuf>,
    /// The header for the key, in lower case, if the client's request does not show it.
    pub key_header: Option<String>,
    pub is_for_tools: bool,
    /// None allows every request.
    pub allow: Option<Vec<Route>>,
    pub preset: Option<Preset>,
    /// 0 for one of `run --api`.
    pub line: usize,
}

impl Api {
    /// Where the sandbox reaches it.
    pub fn address(&self) -> String {
        format!("http://{INGEST_ADDRESS}{}", self.path())
    }

    /// The path of that address.
    pub fn path(&self) -> String {
        format!("{ROUTE}{}{}", self.url.authority(), self.url.path)
    }

    /// Whether `other` would set one of the same variables, or serve the same URL to the same processes.
    pub fn stands_for(&self, other: &Self) -> bool {
        self.url_env.iter().any(|it| other.url_env.contains(it))
            || (&self.url, self.is_for_tools) == (&other.url, other.is_for_tools)
    }

    /// Whether the same entry is among these, on whatever line.
    pub fn is_among(&self, apis: &[Self]) -> bool {
        apis.iter().any(|it| *self == Self { line: self.line, ..it.clone() })
    }

    /// All that a command's environment holds of it.
    pub(super) fn in_environment(&self) -> (&BaseUrl, &[String], &[String]) {
        (&self.url, &self.url_env, &self.key_env)
    }

    fn objection(&self, request: &Request) -> Option<Objection> {
        let Request { method, target, is_harness, overrides_method } = request;
        if !self.is_for_tools && !is_harness {
            return Some(Objection::HarnessOnly);
        }
        let routes = self.allow.as_ref()?;
        if !routes.iter().any(|it| it.covers(method, target)) {
            return Some(Objection::NotAllowed);
        }
        overrides_method.then_some(Objection::OddRequest)
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}", self.url, if self.is_for_tools { "tools" } else { "the harness" })?;
        let Some(routes) = &self.allow else { return Ok(()) };
        let routes: Vec<_> = routes.iter().map(Route::to_string).collect();
        write!(f, ", only {}", if routes.is_empty() { "nothing".into() } else { routes.join(", ") })
    }
}

/// What a process asks of the gateway.
pub struct Request<'a> {
    pub method: &'a str,
    pub target: &'a Target,
    pub is_harness: bool,
    /// It asks the server to take it for another method.
    pub overrides_method: bool,
}

/// The entry that a request is for, and why it may not pass, if it may not. Of several, one that allows it counts.
pub fn judge<'a>(
    apis: impl Iterator<Item = &'a Api>,
    request: &Request,
    policy: &Policy,
) -> (Option<&'a Api>, Option<Objection>) {
    let holding = apis.filter(|it| it.url.holds(request.target));
    let judged = holding.map(|it| (it, it.objection(request)));
    // A tool that has an entry of its own is told what that lacks.
    let best = judged.min_by_key(|(_, it)| it.map(|it| it == Objection::HarnessOnly));
    let Some((api, objection)) = best else { return (None, Some(Objection::NoSuchApi)) };
    // TRACE sends the key back, and CONNECT opens a tunnel.
    if request.target.is_odd || matches!(&*request.method.to_uppercase(), "TRACE" | "CONNECT") {
        return (Some(api), Some(Objection::OddRequest));
    }
    let BaseUrl { host, port, .. } = &api.url;
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let name = address.is_none().then_some(host.as_str());
    let denial = policy.denied_by(address, Some(*port), name).map(|_| Objection::DeniedHost);
    (Some(api), denial.or(objection))
}

impl Policy {
    pub fn apis(&self) -> &[Api] {
        &self.apis
    }

    /// Whether a request that is under way may be one that `new` would refuse, or whose calls it would judge.
    pub fn has_apis_narrowed_by(&self, new: &Self) -> bool {
        let denials =
            |it: &Self| it.entries.iter().filter(|it| it.effect == super::Effect::Deny).count();
        !self.apis.iter().all(|it| it.is_among(&new.apis))
            || denials(new) > denials(self)
            || new.gates_calls() && !self.gates_calls()
    }
}
