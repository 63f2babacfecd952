//! Runs a recording through the engine.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt::Write,
    io::BufRead,
    net::IpAddr,
};

use anyhow::{Context, Result};
use sandwatch_core::{
    model::{
        Connect, Decision, Detail, Dns, Input, Leave, Local, Observation, PolicySource, ProcessId,
        Proto, Ruling, Seen, Standing, Time, Verdict,
    },
    policy::{Policy, Who},
};
use sandwatch_export::recording::{self, RecordingError};
use sandwatch_harness::SPECS;

use super::{Outputs, Report, destinations::Destinations, flow::Flow};

/// With a `policy`, that takes the place of the recorded one, and calls, connections, lookups and files are judged by it.
pub fn replay(
    recording: impl BufRead,
    policy: Option<PolicySource>,
    mut outputs: Outputs,
) -> Result<Report> {
    let (sandbox, inputs) = recording::read(recording)?;
    let replacement = policy.as_ref().map(|it| Policy::parse(it, SPECS)).transpose()?;
    let mut judge =
        replacement.map(|policy| Judge { policy, names: HashMap::new(), own: HashSet::new() });
    let mut flow = Flow::reported(sandbox, outputs.record.take())?;
    let out = &mut Destinations::new(outputs)?;
    if let Some(source) = policy {
        flow.feed(Input::Policy(source), out);
    }
    let (mut last, mut is_whole, mut damage) = (Time::default(), false, None);
    for input in inputs {
        let mut input = match input {
            Ok(input) => input,
            Err(RecordingError::Cut { .. }) => break,
            Err(error) => {
                damage = Some(error);
                break;
            }
        };
        match (&mut input, &mut judge) {
            (Input::Policy(_) | Input::Reload { .. } | Input::Ruling(_), Some(_)) => continue,
            (Input::Decision(decision), Some(_)) => {
                // What was answered stands only where this policy would have put the same question.
                let Decision { id, session, via, ruling, standing, .. } = decision;
                let new = flow.engine.permit_of(id, session, *via).map(|it| it.ruling);
                let is_audit = matches!(standing, Standing::WouldAsk | Standing::WouldDeny);
                let Some(new) = new.filter(|it| it.action == ruling.action && !is_audit) else {
                    continue;
                };
                let is_answer = new.action == Leave::Ask && *standing == Standing::Denied;
                let reason = if is_answer { ruling.reason.clone() } else { new.reason.clone() };
                *ruling = Ruling { reason, ..new };
            }
            (Input::Policy(source), None) => {
                Policy::parse(source, SPECS).context(
                    "the recording's copy of its policy can't be used (give one with --policy)",
                )?;
            }
            (Input::Kernel(observation), judge) => {
                last = observation.time;
                if let Some(judge) = judge {
                    judge.again(observation);
                }
            }
            (Input::End(_), _) => is_whole = true,
            _ => {}
        }
        flow.feed(input, out);
    }
    if !is_whole {
        flow.feed(Input::End(last), out);
    }
    let mut report = flow.report(out);
    if let Some(error) = damage {
        return Err(error.into());
    }
    if !is_whole {
        writeln!(
            report.summary,
            "The recording stops before its run did; this is all that it holds."
        )?;
    }
    Ok(report)
}

/// Stands in for the kernel and the DNS proxy. No answer expires.
struct Judge {
    policy: Policy,
    /// The allowed names that each address has been an answer for.
    names: HashMap<IpAddr, BTreeSet<String>>,
    /// Where the sandbox has connected to itself: a port, and the address unless that is loopback.
    own: HashSet<(Option<IpAddr>, u16)>,
}

impl Judge {
    /// What was blocked and is still not allowed stays `denied`; what got through can only be `would_deny`.
    fn again(&mut self, observation: &mut Observation) {
        let is_harness = observation.lineage.is_none() && observation.process != ProcessId::NONE;
        let who = if is_harness { Who::Harness } else { Who::Tool };
        let Seen::Act { detail, .. } = &mut observation.seen else { return };
        let (is_allowed, verdict) = match detail {
            Detail::Connect(connect) => (self.connection(connect, who), &mut connect.verdict),
            Detail::Dns(dns) => (self.lookup(dns, who), &mut dns.verdict),
            Detail::File(file) => (Some(self.policy.files().permits(file)), &mut file.verdict),
            _ => return,
        };
        *verdict = match (is_allowed, *verdict) {
            (None, recorded) => recorded,
            (Some(true), _) => Verdict::Allowed,
            (Some(false), Verdict::Denied) => Verdict::Denied,
            (Some(false), Verdict::Allowed | Verdict::WouldDeny) => Verdict::WouldDeny,
        };
    }

    /// None if the lists have no say.
    fn connection(&mut self, connect: &Connect, who: Who) -> Option<bool> {
        if !matches!(connect.proto, Proto::Tcp | Proto::Udp | Proto::Icmp) {
            return None;
        }
        let (addr, port) = (connect.addr.parse().ok()?, connect.port.unwrap_or(0));
        let end = (Some(addr).filter(|addr: &IpAddr| !addr.is_loopback()), port);
        if connect.local == Some(Local::Own) && connect.proto == Proto::Tcp {
            self.own.insert(end);
        }
        // An accepted connection does not say whose its other end is.
        let is_own = connect.verdict == Verdict::Allowed && self.own.contains(&end);
        let by = |name| self.policy.allows_peer(addr, port, name, who);
        Some(match connect.local {
            Some(Local::Own) => true,
            _ if connect.inbound => is_own || self.policy.allows_inbound(addr, port),
            Some(Local::Closed) => !self.policy.denies(addr, port),
            None => {
                by(connect.domain.as_deref())
                    || self.names.get(&addr).into_iter().flatten().any(|name| by(Some(name)))
            }
        })
    }

    fn lookup(&mut self, dns: &Dns, who: Who) -> Option<bool> {
        if !self.policy.allows_name(&dns.domain, who) {
            return (!dns.incidental).then_some(false);
        }
        for addr in dns.addrs.iter().filter_map(|addr| addr.parse().ok()) {
            self.names.entry(addr).or_default().insert(dns.domain.clone());
        }
        dns.error.is_none().then_some(true)
    }
}
