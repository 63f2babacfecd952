//! Selects events and alerts for a query.

use std::net::IpAddr;

use sandwatch_core::model::{
    Alert, CallId, CallRef, Detail, Event, FileOp, Rule, Severity, Time, path::is_at,
};

/// A record must meet every condition that is set. `rule` and `severity` concern only alerts.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub call: Option<CallId>,
    /// Absolute spellings of one file, or of a folder and all in it.
    pub paths: Vec<String>,
    /// A name, `*.` and a name, an address, or a peer as a policy writes it.
    pub host: Option<String>,
    /// Only `call` and `result` events.
    pub only_calls: bool,
    pub rule: Option<Rule>,
    /// The lowest severity that passes.
    pub severity: Option<Severity>,
}

/// The calls that a record may belong to: its own, or else those of a tie.
pub fn calls_of<'a>(
    call: Option<&'a CallRef>,
    tie: &'a [CallId],
) -> impl Iterator<Item = &'a CallId> {
    call.map(|call| &call.id).into_iter().chain(tie)
}

fn is_host(wanted: &str, host: &str) -> bool {
    if let Ok(address) = wanted.trim_matches(['[', ']']).parse::<IpAddr>() {
        return host.parse::<IpAddr>().is_ok_and(|it| it.to_canonical() == address.to_canonical());
    }
    let name = wanted.trim_end_matches('.').to_ascii_lowercase();
    host == wanted || host == name || (name.starts_with("*.") && host.ends_with(&name[1..]))
}

impl Filter {
    pub fn has_subject(&self) -> bool {
        !self.paths.is_empty() || self.host.is_some()
    }

    pub fn concerns_alerts(&self) -> bool {
        self.rule.is_some() || self.severity.is_some()
    }

    pub fn overlaps(&self, first: Time, last: Time) -> bool {
        self.since.is_none_or(|since| last >= since) && self.until.is_none_or(|end| first <= end)
    }

    pub fn admits(&self, event: &Event) -> bool {
        self.overlaps(event.time, event.time)
            && self.is_of(event.call.as_ref(), &event.candidates)
            && self.is_about(&event.detail)
    }

    pub fn admits_alert(&self, alert: &Alert) -> bool {
        let last = alert.evidence.iter().map(|event| event.time).fold(alert.time, Time::max);
        self.overlaps(alert.time, last)
            && self.is_of(alert.call.as_ref(), &alert.candidates)
            && self.rule.is_none_or(|rule| alert.rule == rule)
            && self.severity.is_none_or(|least| alert.severity >= least)
            && (!self.has_subject() || alert.evidence.iter().any(|it| self.is_about(&it.detail)))
    }

    fn is_of(&self, call: Option<&CallRef>, tie: &[CallId]) -> bool {
        self.call.as_ref().is_none_or(|wanted| calls_of(call, tie).any(|id| id == wanted))
    }

    fn is_about(&self, detail: &Detail) -> bool {
        (self.paths.is_empty() || self.paths.iter().any(|path| touches(detail, path)))
            && self.host.as_ref().is_none_or(|host| reaches(detail, host))
    }
}

fn touches(detail: &Detail, wanted: &str) -> bool {
    let Detail::File(file) = detail else { return false };
    let from = file.from.iter().filter(|_| file.op != FileOp::Symlink);
    // Renaming a folder moves all that is in it.
    from.chain([&file.path]).any(|path| {
        is_at(path, wanted)
            || (file.op == FileOp::Rename && !path.is_empty() && is_at(wanted, path))
    })
}

fn reaches(detail: &Detail, wanted: &str) -> bool {
    match detail {
        Detail::Dns(dns) => dns.addrs.iter().chain([&dns.domain]).any(|it| is_host(wanted, it)),
        Detail::Connect(connect) => {
            let bare = connect.port.and_then(|port| wanted.strip_suffix(&format!(":{port}")));
            let mut hosts = connect.domain.iter().chain([&connect.addr]);
            connect.peer() == wanted
                || hosts.any(|it| is_host(wanted, it) || bare.is_some_and(|bare| is_host(bare, it)))
        }
        _ => false,
    }
}
