//! A connection or a name was denied, or would be.

use super::{Check, Finding, Remedy, Scene, words};
use crate::{
    engine::lineage::{Attribution, Lineage},
    model::{
        Allowance, Connect, Detail, Dns, Event, List, Objection, Origin, Proto, Rule, Unreadable,
        Verdict,
    },
    policy::{Endpoint, Entry, Host, Mode, Policy, Resolved, Who, is_private, needs_own_entry},
};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct EgressDenied;

/// What was tried, and what the user can do about it.
pub(super) struct Attempt {
    /// Attempts of one program for one call with the same target are one alert.
    target: String,
    action: String,
    pub remedy: Remedy,
}

pub(super) fn attempt(event: &Event, policy: &Policy) -> Option<Attempt> {
    let is_harness = event.origin == Some(Origin::Harness) && event.policy_match.as_harness;
    let who = if is_harness { Who::Harness } else { Who::Tool };
    match &event.detail {
        Detail::Connect(connect) => Some(of_connect(connect, who, policy)),
        Detail::Dns(dns) => Some(of_lookup(dns, who, policy)),
        _ => None,
    }
}

impl Check for EgressDenied {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Some(verdict) = event.detail.verdict().filter(|it| *it != Verdict::Allowed) else {
            return;
        };
        let Some(attempt) = attempt(event, scene.policy) else { return };
        let outcome = if verdict == Verdict::Denied {
            "it was blocked"
        } else if scene.policy.mode() == Mode::Enforce
            && matches!(&event.detail, Detail::Connect(it) if it.proto == Proto::Unix)
        {
            "it was not blocked"
        } else {
            "it was not blocked, as the policy only audits"
        };
        let is_isolated = scene.source.isolation.is_some_and(|(from, until)| {
            from <= event.time && until.is_none_or(|it| event.time <= it)
        });
        let Attempt { target, action, remedy } = if is_isolated && verdict == Verdict::Denied {
            Attempt {
                action: format!(
                    "tried to use the network ({}) while the sandbox was isolated",
                    attempt.target
                ),
                target: format!("isolated {}", attempt.target),
                remedy: Remedy::Other("`sandwatch sandbox resume` ends that".into()),
            }
        } else {
            attempt
        };
        let (program, owner) = (words::program(event), words::owner(event, scene));
        let summary = format!(
            "{program}, run for {owner}, {action}; {outcome}{}",
            remedy.ending(event, scene)
        );
        let key = format!("{} {program} {target}", scene.calls_key());
        let is_incidental = match &event.detail {
            Detail::Dns(dns) => dns.incidental,
            Detail::Connect(connect) => {
                is_libcs(connect)
                    || is_harness_probe(connect, event, scene)
                    || connect.unreadable == Some(Unreadable::Quic)
            }
            _ => false,
        };
        if !is_incidental {
            remedy.tell(
                format!("network access to {}", target.trim_start_matches("isolated ")),
                event,
                scene,
            );
        }
        found.push(
            Finding::warning(Rule::EgressDenied, event, key, summary).harmless_if(is_incidental),
        );
    }
}

/// The C library tries these sockets by itself, to look up a user or a name or to log, and does without them.
fn is_libcs(connect: &Connect) -> bool {
    const LOCAL: [&str; 3] =
        ["/run/systemd/userdb/", "/run/systemd/journal/", "/var/lib/sss/pipes/"];
    let is_in = |folders: &[&str]| folders.iter().any(|it| connect.addr.starts_with(it));
    is_in(&LOCAL) || (connect.verdict == Verdict::Denied && connect.is_to_resolver())
}

/// Whether a harness's housekeeping tried a hidden socket, such as tmux's, and was blocked.
fn is_harness_probe(connect: &Connect, event: &Event, scene: &Scene) -> bool {
    let is_housekeeping = |it: &Lineage| match it.attribution {
        Some(Attribution::Unasked) => true,
        // A harness is not known for one until it opens its log.
        _ => it.is_early && event.origin == Some(Origin::Infrastructure),
    };
    connect.proto == Proto::Unix
        && connect.verdict == Verdict::Denied
        && scene.lineage.is_some_and(is_housekeeping)
}

/// Whether a socket is, by its name, that of an SSH agent or a database. No list of the servers that run commands
/// would be whole, so only these are advised. A sandbox can't name an outside process's socket.
fn serves_only_data(path: &str) -> bool {
    const NAMES: [&str; 6] =
        [".s.PGSQL.", "S.gpg-agent.ssh", "memcached", "mysql", "openssh_agent", "ssh-agent"];
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    NAMES.iter().any(|it| name.starts_with(it))
        || name.starts_with("agent.")
            && folder.rsplit('/').next().is_some_and(|it| it.starts_with("ssh-"))
}

/// The sandbox chose the name, so one that reads as a wildcard, a range or an option is not offered.
fn allow(entry: &str, who: Who) -> Remedy {
    let is_plain = |it: Endpoint| !matches!(it.host, Host::Below(_)) && it.to_string() == entry;
    if entry.starts_with('-') || entry.contains('/') || !entry.parse().is_ok_and(is_plain) {
        return Remedy::Other("no entry allows that, since it is not a plain host name".into());
    }
    Remedy::Allow(Allowance::new(
        if who == Who::Harness { List::Harness } else { List::Egress },
        entry,
    ))
}

fn undeny(entry: &Entry, policy: &Policy) -> Remedy {
    let (endpoint, line) = (&entry.endpoint, policy.lines.name(entry.line));
    Remedy::Other(format!(
        "to allow it, change \"{endpoint}\" in [egress] deny, on {line}, and run `sandwatch reload`"
    ))
}

fn of_lookup(dns: &Dns, who: Who, policy: &Policy) -> Attempt {
    let name = words::shown(&dns.domain);
    if let Some(error) = dns.error.as_ref().filter(|_| policy.allows_name(&dns.domain, who)) {
        let action = format!("looked up {name}, which the policy allows");
        return Attempt { target: name, action, remedy: Remedy::Other(words::shown(error)) };
    }
    let remedy = match policy.denied_by(None, None, Some(&dns.domain)) {
        Some(entry) => undeny(entry, policy),
        None if dns.incidental => {
            Remedy::Other("resolver libraries make such lookups by themselves".into())
        }
        None => allow(&dns.domain, who),
    };
    Attempt {
        action: format!("looked up {name}, which the policy does not allow"),
        target: name,
        remedy,
    }
}

fn of_socket(connect: &Connect, peer: String) -> Attempt {
    let verb = if connect.verdict == Verdict::Denied { "tried to connect" } else { "connected" };
    let action = format!("{verb} to {peer}, which an enforcing policy hides");
    let remedy = if connect.is_to_resolver() {
        "lookups through it pass the policy by; use `hosts: files dns` in the sandbox's nsswitch.conf".into()
    } else if is_libcs(connect) || serves_only_data(&connect.addr) {
        format!("to allow it: [egress] allow = [\"{peer}\"], and a new run")
    } else {
        "its server is outside the sandbox, and may run commands for whoever connects".into()
    };
    Attempt { remedy: Remedy::Other(remedy), target: peer, action }
}

fn of_unreadable(problem: Unreadable, peer: &str) -> Attempt {
    let what = match problem {
        Unreadable::NoName => "a request with no server name",
        Unreadable::Malformed => "a malformed request",
        Unreadable::Http2 => "unencrypted HTTP/2",
        Unreadable::Quic => "QUIC",
        Unreadable::LateName => "a request whose server name comes too late",
        Unreadable::ZeroCopy => "a request from memory that it can still change",
        Unreadable::NoTarget => "encrypted or unknown data, and not a request for a proxy,",
    };
    let remedy = if problem == Unreadable::Quic {
        "clients fall back to TCP".into()
    } else {
        format!(
            "to let anything be sent there, add {peer} to [egress] unchecked, and run `sandwatch reload`"
        )
    };
    let action =
        format!("tried to send {what} to {peer}, so the host that it is for can't be checked");
    Attempt {
        target: format!("{peer}, since it could not be checked"),
        action,
        remedy: Remedy::Other(remedy),
    }
}

fn of_connect(connect: &Connect, who: Who, policy: &Policy) -> Attempt {
    let (peer, proto, port) =
        (words::shown(&connect.peer()), connect.proto, connect.port.unwrap_or(0));
    if connect.inbound {
        let action = format!(
            "was called on port {port} from {}, which the policy does not allow",
            connect.addr
        );
        let remedy = Remedy::Allow(Allowance::new(List::Inbound, connect.peer()));
        return Attempt { target: format!("from {peer}"), action, remedy };
    }
    if let Some(request) = &connect.request {
        let (method, path) = (words::shown(&request.method), words::shown(&request.path));
        let why = request.objection.map(Objection::explanation).unwrap_or_default();
        let action = format!("tried {method} {path} at {peer}, through the gateway");
        return Attempt {
            target: format!("{peer} with {method}"),
            action,
            remedy: Remedy::Other(why.into()),
        };
    }
    if proto == Proto::Unix {
        return of_socket(connect, peer);
    }
    if let Some(problem) = connect.unreadable {
        return of_unreadable(problem, &peer);
    }
    if matches!(proto, Proto::Raw | Proto::Other) {
        let kind = if proto == Proto::Raw {
            "a raw socket"
        } else {
            "a socket that is not TCP, UDP or ping"
        };
        let remedy =
            Remedy::Other("no entry allows that, since its packets can't be judged".into());
        return Attempt { target: kind.into(), action: format!("tried to use {kind}"), remedy };
    }

    let (addr, name) = (connect.address(), connect.domain.as_deref());
    let by_address = Connect { domain: None, ..connect.clone() }.peer();
    let is_local_answer = |addr| {
        name.is_some_and(|it| policy.allows_answer(it, (addr, port), Resolved::Locally, who))
    };
    let mut verdict = "which the policy does not allow";
    let remedy = match (addr, policy.denied_by(addr, Some(port), name)) {
        (_, Some(entry)) => undeny(entry, policy),
        _ if connect.named_in.is_some() => allow(&connect.peer(), who),
        (Some(addr), None) if policy.allows(addr, port, who) => {
            Remedy::Other("the address is allowed, but not packets with IP options or extension headers".into())
        }
        (Some(addr), None) if policy.allows_peer(addr, port, name, who) => Remedy::Other(
            "the name is allowed, but its DNS answer had expired: look it up again, or raise [dns] grace".into(),
        ),
        (Some(addr), None) if is_private(addr) && is_local_answer(addr) => {
            verdict = "a private address that a wildcard does not open";
            allow(&connect.peer(), who)
        }
        // No name opens such an address.
        (Some(addr), None) if needs_own_entry(addr) => allow(&by_address, who),
        _ => allow(&connect.peer(), who),
    };
    let way = match &connect.proxy {
        Some(proxy) => format!("through the proxy {proxy}"),
        None if name.is_some() => format!("({}) over {proto}", connect.addr),
        None => format!("over {proto}"),
    };
    Attempt { action: format!("tried to reach {peer} {way}, {verdict}"), target: peer, remedy }
}
