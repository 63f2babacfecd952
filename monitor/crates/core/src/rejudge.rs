//! Judges a recording's inputs again, under another policy than the one that it was made with.
//!
//! This stands in for the kernel, the DNS proxy, the jail and the secret tracker. The engine does the rest by itself:
//! tool rules, each call's egress and the alerts.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use crate::{
    engine::Engine,
    model::{
        ApprovalState, Connect, Decision, Detail, Dns, FileAccess, Input, Local, Observation,
        Permission, ProcessId, Proto, Secret, Seen, ToolVerdict, Verdict,
    },
    policy::{Policy, Resolved, Who, secrets::Layout},
    secrets::{Trail, by_paths_alone},
};

pub struct Rejudge {
    /// The allowed names that each address has been an answer for, and whether each is local. No answer expires.
    names: HashMap<IpAddr, BTreeSet<(String, bool)>>,
    /// Where the sandbox has connected to itself: a port, and the address unless that is loopback.
    own: HashSet<(Option<IpAddr>, u16)>,
    recorded_policy: Policy,
    layout: Layout,
    /// Under the recorded policy, and under the new one.
    trails: [Trail; 2],
}

/// A recorded decision is kept only if the new policy gives the call the same action.
fn keeps_decision(decision: &mut Decision, engine: &Engine) -> bool {
    let Decision { id, session, via, verdict, standing, .. } = decision;
    let new = engine.permit_of(id, session, *via).map(|it| it.verdict);
    let is_audit = matches!(standing, ApprovalState::WouldAsk | ApprovalState::WouldDeny);
    let Some(new) = new.filter(|it| it.action == verdict.action && !is_audit) else { return false };
    let is_answer = new.action == Permission::Ask && *standing == ApprovalState::Denied;
    let reason = if is_answer { verdict.reason.clone() } else { new.reason.clone() };
    *verdict = ToolVerdict { reason, ..new };
    true
}

impl Rejudge {
    pub fn new(engine: &Engine) -> Self {
        let (sandbox, recorded_policy) =
            (engine.sandbox(), Policy::empty(engine.policy().harnesses()));
        let (names, own, trails) = Default::default();
        let layout =
            sandbox.folders.clone().map(|it| Layout { work: it.work, homes: vec![it.home] });
        Self { names, own, recorded_policy, layout: layout.unwrap_or_default(), trails }
    }

    /// Changes an input to what it would have been under the engine's policy. False if there would have been none.
    pub fn keeps(&mut self, input: &mut Input, engine: &Engine) -> bool {
        match input {
            Input::Policy(source) => {
                let harnesses = engine.policy().harnesses();
                // A recorded policy that no longer parses counts as listing no secrets.
                self.recorded_policy =
                    Policy::parse(source, harnesses).unwrap_or_else(|_| Policy::empty(harnesses));
                return false;
            }
            Input::Reload { .. } | Input::Allowed { .. } | Input::Verdict(_) => return false,
            Input::Decision(decision) => return keeps_decision(decision, engine),
            Input::Kernel(observation) => self.observation(observation, engine.policy()),
            _ => {}
        }
        true
    }

    /// The recorded mark also used the live files, so it is changed only where the two policies differ on the path.
    fn secret(&mut self, file: &mut FileAccess, policy: &Policy) {
        let [old, new] = &mut self.trails;
        let old = by_paths_alone(old, file, &self.layout, &self.recorded_policy);
        let new = by_paths_alone(new, file, &self.layout, policy);
        if new != old && file.verdict != Verdict::Denied {
            file.secret = new.map(|name| Secret { name, own: false }.into());
        }
    }

    /// What was blocked and is still not allowed stays `denied`; what got through can only be `would_deny`.
    fn observation(&mut self, observation: &mut Observation, policy: &Policy) {
        let is_harness = observation.lineage.is_none() && observation.process != ProcessId::NONE;
        let who = if is_harness { Who::Harness } else { Who::Tool };
        let Seen::Act { detail, .. } = &mut observation.seen else { return };
        let (is_allowed, verdict) = match detail {
            Detail::Connect(connect) => {
                (self.connection(connect, who, policy), &mut connect.verdict)
            }
            Detail::Dns(dns) => (self.lookup(dns, who, policy), &mut dns.verdict),
            Detail::File(file) if file.guarded != Some(crate::model::Guarded::Login) => {
                self.secret(file, policy);
                (Some(policy.files().permits(file)), &mut file.verdict)
            }
            _ => return,
        };
        *verdict = match (is_allowed, *verdict) {
            (None, recorded) => recorded,
            (Some(true), _) => Verdict::Allowed,
            (Some(false), Verdict::Denied) => Verdict::Denied,
            (Some(false), Verdict::Allowed | Verdict::WouldDeny) => Verdict::WouldDeny,
        };
    }

    /// Whether the policy allows a connection. None if the egress lists don't apply to it.
    fn connection(&mut self, connect: &Connect, who: Who, policy: &Policy) -> Option<bool> {
        if !matches!(connect.proto, Proto::Tcp | Proto::Udp | Proto::Icmp)
            || connect.request.is_some()
        {
            return None;
        }
        let (addr, port) = (connect.addr.parse().ok()?, connect.port.unwrap_or(0));
        let end = (Some(addr).filter(|addr: &IpAddr| !addr.is_loopback()), port);
        if connect.local == Some(Local::Own) && connect.proto == Proto::Tcp {
            self.own.insert(end);
        }
        // An accepted connection does not say whose its other end is.
        let is_own = connect.verdict == Verdict::Allowed && self.own.contains(&end);
        let by = |name: &str, resolved| policy.allows_answer(name, (addr, port), resolved, who);
        let by_answer = |(name, is_local): &(String, bool)| {
            by(name, if *is_local { Resolved::Locally } else { Resolved::Publicly })
        };
        Some(match connect.local {
            Some(Local::Own) => true,
            _ if connect.inbound => is_own || policy.allows_inbound(addr, port),
            Some(Local::Closed) => !policy.denies(addr, port),
            None if connect.is_of_stream() => policy.allows_connection(connect, who),
            None => match (self.names.get(&addr), &connect.domain) {
                _ if policy.allows_connection(connect, who) => true,
                (Some(answers), _) => answers.iter().any(by_answer),
                // A name that nobody looked up.
                (None, name) => name.as_ref().is_some_and(|it| by(it, Resolved::ByHostsFile)),
            },
        })
    }

    fn lookup(&mut self, dns: &Dns, who: Who, policy: &Policy) -> Option<bool> {
        if !policy.allows_name(&dns.domain, who) {
            return (!dns.incidental).then_some(false);
        }
        for addr in dns.addrs.iter().filter_map(|addr| addr.parse().ok()) {
            self.names.entry(addr).or_default().insert((dns.domain.clone(), dns.private));
        }
        dns.error.is_none().then_some(true)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::harness::tests::SPECS;
    use crate::model::{Folders, PolicySource, SandboxInfo, Time};

    /// What becomes of events that were recorded under one policy, when they are replayed under another.
    fn rejudged(recorded: &str, new: &str, details: &[Value]) -> Vec<Value> {
        let source = |text: &str| {
            Input::Policy(PolicySource {
                text: text.into(),
                cwd: "/w".into(),
                home: "/h".into(),
                ..PolicySource::default()
            })
        };
        let folders = Some(Folders { work: "/w".into(), home: "/h".into(), temp: String::new() });
        let sandbox = SandboxInfo { folders, ..SandboxInfo::default() };
        let mut engine = Engine::new(sandbox, SPECS);
        let mut rejudge = Rejudge::new(&engine);
        engine.feed(source(new), &mut Vec::new());
        assert!(!rejudge.keeps(&mut source(recorded), &engine));
        let again = |detail: &Value| {
            let seen = Seen::Act {
                detail: serde_json::from_value(detail.clone()).unwrap(),
                state_of: None,
            };
            let (process, lineage) = (ProcessId(2), Some(ProcessId(2)));
            let seen = Observation {
                time: Time(1),
                process,
                pid: 2,
                parent: None,
                lineage,
                count: None,
                truncated: false,
                seen,
            };
            let mut input = Input::Kernel(seen);
            assert!(rejudge.keeps(&mut input, &engine));
            let Input::Kernel(Observation { seen: Seen::Act { detail, .. }, .. }) = input else {
                unreachable!()
            };
            serde_json::to_value(detail).unwrap()
        };
        details.iter().map(again).collect()
    }

    fn file(op: &str, path: &str) -> Value {
        json!({"kind": "file", "op": op, "path": path, "verdict": "allowed"})
    }

    #[test]
    fn a_secret_of_the_new_policy_is_marked_after_a_rename_too_and_one_of_the_old_is_not() {
        let (mut rename, mut old) = (file("rename", "/w/copy"), file("read", "/h/old"));
        (rename["from"], old["secret"]) = ("/h/new".into(), json!({"name": "~/old"}));
        let details = [file("read", "/h/new"), rename, file("read", "/w/copy"), old];
        let all = rejudged("files.secrets = ['~/old']", "files.secrets = ['~/new']", &details);
        let names: Vec<_> = all.iter().map(|it| it["secret"]["name"].as_str()).collect();
        assert_eq!(names, [Some("~/new"), None, Some("~/new"), None]);
    }

    #[test]
    fn what_got_through_can_only_become_would_deny_and_what_was_denied_can_be_allowed() {
        let connect = |addr, verdict| json!({"kind": "connect", "proto": "tcp", "addr": addr, "port": 80, "verdict": verdict});
        let details = [
            connect("192.0.2.1", "denied"),
            connect("192.0.2.2", "denied"),
            connect("192.0.2.2", "allowed"),
            file("read", "/w/private"),
        ];
        let all =
            rejudged("", "egress.allow = ['192.0.2.1']\nfiles.deny = ['./private']", &details);
        let verdicts: Vec<_> = all.iter().map(|it| &it["verdict"]).collect();
        assert_eq!(verdicts, ["allowed", "denied", "would_deny", "would_deny"]);
    }
}
