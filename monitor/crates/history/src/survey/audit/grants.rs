//! The grants of a policy that were never used, or that are risky in themselves.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use sandwatch_core::{
    model::{
        Permission, ToolVerdict,
        text::{self, path::path_of},
    },
    policy::{Effect, Endpoint, FileEntry, Host, Policy, Right, SocketEntry, Target, ToolRule},
};

use super::{Finding, Kind};
use crate::survey::{
    Actions, Sandbox,
    commands::SHELL,
    peers::{self, Peer},
    places,
};

/// Each possible finding, with whether some sandbox has disproved it by using the grant.
#[derive(Default)]
pub struct Grants(BTreeMap<Finding, bool>);

impl Grants {
    pub fn add(&mut self, policy: &Policy, sandbox: &Sandbox, verdicts: &[ToolVerdict]) {
        self.egress(policy, sandbox);
        self.sockets(policy, sandbox);
        self.files(policy, sandbox);
        for rule in policy.tools().iter().filter(|rule| rule.action != Permission::Deny) {
            let calls =
                sandbox.calls.iter().zip(verdicts).filter(|(_, it)| it.lines.contains(&rule.line));
            let calls: Vec<_> = calls.map(|(call, verdict)| (&call.actions, verdict)).collect();
            self.rule(rule, policy, &calls);
        }
    }

    pub fn findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_iter().filter(|(_, is_disproved)| !is_disproved).map(|(finding, _)| finding)
    }

    fn note(&mut self, line: usize, summary: String, is_used: bool) {
        let if_unused = Finding { line: Some(line), kind: Kind::Unused, summary };
        *self.0.entry(if_unused).or_default() |= is_used;
    }

    fn risk(&mut self, line: usize, kind: Kind, summary: String) {
        self.0.insert(Finding { line: Some(line), kind, summary }, false);
    }

    fn wildcard(&mut self, line: usize, grant: impl Display, breadth: &str) {
        self.risk(line, Kind::Wildcard, format!("{grant} covers {breadth}"));
    }

    fn endpoint(&mut self, line: usize, endpoint: &Endpoint) {
        let breadth = match &endpoint.host {
            Host::Below(_) => "every name below a domain",
            Host::Net(net) if net.prefix_len() < net.max_prefix_len() => "a range of addresses",
            _ if *endpoint.ports.start() == 0 => "every port",
            _ => return,
        };
        self.wildcard(line, endpoint, breadth);
    }

    fn egress(&mut self, policy: &Policy, sandbox: &Sandbox) {
        for entry in policy.entries() {
            let who = match entry.effect {
                Effect::Allow => "nothing reached",
                Effect::AllowHarness => "the harness never reached",
                _ => continue,
            };
            let is_used =
                sandbox.actions().flat_map(|actions| &actions.peers).any(|(peer, reach)| {
                    (reach.by_harness || entry.effect == Effect::Allow)
                        && covers(&entry.endpoint, peer)
                });
            self.note(entry.line, format!("{who} {}", entry.endpoint), is_used);
            self.endpoint(entry.line, &entry.endpoint);
        }
    }

    fn sockets(&mut self, policy: &Policy, sandbox: &Sandbox) {
        for SocketEntry { target, line } in &policy.sockets {
            let Target::Path(allowed) = target else { continue };
            let allowed = text::path::spell(allowed);
            let is_it = |path: &str| {
                // /var/run is a link to /run, and an agent's path is new with each login.
                path.trim_start_matches("/var") == allowed.trim_start_matches("/var")
                    || peers::is_ssh_agent(path) && peers::is_ssh_agent(&allowed)
            };
            let mut reached = sandbox.actions().flat_map(|actions| actions.peers.keys());
            let is_used =
                reached.any(|peer| matches!(peer, Peer::Unix { path, .. } if is_it(path)));
            let entry = format!("unix:{}", places::spell(&allowed, &sandbox.folders));
            self.note(*line, format!("nothing reached {entry}"), is_used);
            if peers::is_service(&allowed) {
                let summary = format!("through {entry}, the sandbox can act outside itself");
                self.risk(*line, Kind::HostService, summary);
            }
        }
    }

    fn files(&mut self, policy: &Policy, sandbox: &Sandbox) {
        let entries = &policy.files().entries;
        let written: BTreeSet<_> = sandbox.actions().flat_map(|it| it.written.keys()).collect();
        let read: BTreeSet<_> = sandbox.actions().flat_map(|it| &it.read).collect();
        for entry @ FileEntry { path, right, line, .. } in entries {
            let is_in_writable =
                |it: &FileEntry| it.right == Right::Write && path.starts_with(&it.path);
            // A `read` entry inside a writable folder is a restriction, not a grant.
            if *right == Right::Deny || *right == Right::Read && entries.iter().any(is_in_writable)
            {
                continue;
            }
            let spelled = text::path::spell(&entry.path);
            // The survey shortens paths in the same way, and omits those that every jail has.
            let Some(kept) = places::cut(&spelled, &sandbox.folders).map(path_of) else {
                continue;
            };
            let holds_any =
                |paths: &BTreeSet<&String>| paths.iter().any(|it| path_of(it).starts_with(&kept));
            let shown = places::spell(&spelled, &sandbox.folders);
            if *right == Right::Write {
                // Any program may need its temporary folder.
                let is_used = spelled == sandbox.folders.temp || holds_any(&written);
                self.note(*line, format!("nothing in {shown} was changed"), is_used);
            } else {
                let is_needed = shown == "." || places::MARKERS.contains(&shown.as_str());
                self.note(
                    *line,
                    format!("nothing in {shown} was read"),
                    is_needed || holds_any(&read),
                );
            }
            if spelled == "/" {
                self.wildcard(*line, format!("`{}`", right.key()), "every file of the host");
            }
        }
    }

    fn rule(&mut self, rule: &ToolRule, policy: &Policy, calls: &[(&Actions, &ToolVerdict)]) {
        let line = rule.line;
        let gives = !rule.egress.is_empty() || rule.action < policy.default_action();
        if gives {
            self.note(line, format!("no call matched {rule}"), !calls.is_empty());
        }
        let is_any_command =
            rule.commands.iter().any(sandwatch_core::policy::CommandPattern::is_everything)
                || rule.is_blanket() && rule.is_for(SHELL, policy.harnesses());
        if gives && rule.action == Permission::Allow && (is_any_command || rule.name.contains('*'))
        {
            let what = if is_any_command { "every command" } else { "tools that are yet to come" };
            self.wildcard(line, rule, what);
        }
        for endpoint in &rule.egress {
            self.endpoint(line, endpoint);
        }
        let patterns = rule.programs.iter().flatten();
        for pattern in patterns.clone().filter(|pattern| is_any_program(pattern)) {
            self.wildcard(line, pattern, "whatever program is put there");
        }
        if calls.is_empty() {
            return;
        }
        for endpoint in &rule.egress {
            let is_used = calls.iter().any(|(actions, verdict)| {
                verdict.egress.contains(&endpoint.to_string())
                    && actions.peers.keys().any(|it| covers(endpoint, it))
            });
            self.note(line, format!("{rule} never reached {endpoint}"), is_used);
        }
        let programs: BTreeSet<_> =
            calls.iter().flat_map(|(actions, _)| &actions.programs).collect();
        for (index, pattern) in patterns.enumerate() {
            let is_used = places::SYSTEM_SHELLS.contains(&pattern.as_str())
                || programs.iter().any(|exe| rule.lists_at(index, exe));
            self.note(line, format!("{rule} never ran {pattern}"), is_used);
        }
    }
}

fn covers(Endpoint { host, ports }: &Endpoint, peer: &Peer) -> bool {
    match peer {
        Peer::Lookup(name) => host.covers_name(name),
        Peer::Net { name, addr, port } => {
            ports.contains(&port.unwrap_or(0))
                && (host.covers_address(*addr)
                    || name.as_ref().is_some_and(|it| host.covers_name(it)))
        }
        Peer::Unix { .. } | Peer::Raw => false,
    }
}

/// Whether a pattern leaves a program's name open, in a folder of all programs or one that a tool can write to.
fn is_any_program(pattern: &str) -> bool {
    const WIDE: [&str; 10] = [
        "",
        ".",
        "~",
        "/tmp",
        "/var/tmp",
        "/usr",
        "/bin",
        "/usr/bin",
        "/usr/local",
        "/usr/local/bin",
    ];
    let folder = pattern.trim_end_matches(['*', '/']);
    let is_nameless = pattern.ends_with("/*") || pattern.ends_with("/**");
    WIDE.contains(&folder)
        || is_nameless
            && !["/usr/", "/opt/", "/lib/", "/nix/"].iter().any(|it| folder.starts_with(it))
}
