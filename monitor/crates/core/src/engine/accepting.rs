//! Alerts that a person has accepted, so that the same acts raise them no more.

use serde::{Deserialize, Serialize};

use super::{Engine, rules::Remedy};
use crate::{
    model::{Alert, Allowance, Detail, Event, Proto, Rule},
    policy::{Endpoint, Host},
};

/// One program's act on one path or host, as `[rules.NAME] except` can say it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Accepted {
    pub rule: Rule,
    pub program: Option<String>,
    pub path: Option<String>,
    pub host: Option<String>,
}

impl Accepted {
    /// None for an event that has no program, path or plain host.
    pub(super) fn of(rule: Rule, event: &Event) -> Option<Self> {
        let (path, host) = match &event.detail {
            Detail::File(file) => (Some(file.path.clone()), None),
            Detail::Connect(it) if it.proto == Proto::Unix => (Some(it.addr.clone()), None),
            Detail::Connect(it) => (None, Some(it.peer())),
            Detail::Dns(dns) => (None, Some(dns.domain.clone())),
            _ => (None, None),
        };
        let is_plain =
            |it: &String| it.parse().is_ok_and(|it: Endpoint| !matches!(it.host, Host::Below(_)));
        let program = event.exe.as_deref().map(str::to_owned);
        let has_subject = program.is_some() || path.is_some() || host.is_some();
        (has_subject && host.as_ref().is_none_or(is_plain)).then_some(Self {
            rule,
            program,
            path,
            host,
        })
    }

    /// The keys and values of the exception that says the same.
    pub fn exception(&self) -> Vec<(&'static str, String)> {
        let patterns = [("program", &self.program), ("path", &self.path)];
        let patterns = patterns
            .into_iter()
            .filter_map(|(key, path)| Some((key, globset::escape(path.as_ref()?))));
        patterns.chain(self.host.clone().map(|it| ("host", it))).collect()
    }

    pub(super) fn all_of(alert: &Alert) -> Vec<Self> {
        let mut all: Vec<_> =
            alert.evidence.iter().filter_map(|it| Self::of(alert.rule, it)).collect();
        all.sort();
        all.dedup();
        all
    }
}

/// What `sandwatch allow ALERT` does.
pub enum Answer {
    /// The alert is of a denial, which this lifts.
    Open(Allowance),
    Accept(Vec<Accepted>),
}

impl Engine {
    /// The error says why the alert can be neither lifted nor accepted.
    pub fn answer_to(&self, id: &str) -> Result<Answer, String> {
        let alert = self.alerts.find(id).ok_or("the sandbox has no such alert")?;
        let is_denial = matches!(alert.rule, Rule::EgressDenied | Rule::FileDenied);
        let remedy = alert
            .evidence
            .first()
            .filter(|_| is_denial)
            .and_then(|it| Remedy::of(it, &self.policy));
        match (remedy, Accepted::all_of(alert)) {
            (Some(Remedy::Allow(allowance)), _) => Ok(Answer::Open(allowance)),
            (Some(Remedy::Other(why)), _) => {
                Err(format!("this command does not lift that block: {why}"))
            }
            (None, all) if all.is_empty() => {
                Err("the alert is not about a program, a path or a host".into())
            }
            (None, all) => Ok(Answer::Accept(all)),
        }
    }
}
