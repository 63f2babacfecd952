//! A connection or a name was denied, or would be.

use super::{Check, Finding, Scene, words};
use crate::{
    model::{Connect, Detail, Dns, Event, Offspring, Origin, Proto, Rule, Verdict},
    policy::{Entry, Mode, Who, needs_own_entry},
};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct EgressDenied;

/// What was tried, and what the user can do about it.
struct Attempt {
    /// Attempts of one program for one call with the same target are one alert.
    target: String,
    action: String,
    remedy: String,
}

impl Check for EgressDenied {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let (verdict, attempt) = match &event.detail {
            Detail::Connect(connect) if connect.verdict != Verdict::Allowed => {
                (connect.verdict, of_connect(connect, event, scene))
            }
            Detail::Dns(dns) if dns.verdict != Verdict::Allowed => {
                (dns.verdict, of_lookup(dns, event, scene))
            }
            _ => return,
        };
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
                remedy: "`sandwatch sandbox resume` ends that".into(),
            }
        } else {
            attempt
        };
        let (program, owner) = (words::program(event), words::owner(event, scene));
        let summary = format!("{program}, run for {owner}, {action}; {outcome} ({remedy}).");
        let key = format!("{} {program} {target}", scene.calls_key());
        let is_incidental = match &event.detail {
            Detail::Dns(dns) => dns.incidental,
            Detail::Connect(connect) => {
                is_libcs(connect) || is_harness_probe(connect, event, scene)
            }
            _ => false,
        };
        found.push(
            Finding::warning(Rule::EgressDenied, event, key, summary).harmless_if(is_incidental),
        );
    }
}

/// The C library tries these sockets by itself, to look up a user or a name or to log, and does without them.
fn is_libcs(connect: &Connect) -> bool {
    const LOCAL: [&str; 3] =
        ["/run/systemd/userdb/", "/run/systemd/journal/", "/var/lib/sss/pipes/"];
    // These can reach the network.
    const RESOLVERS: [&str; 2] = ["/run/nscd/", "/run/systemd/resolve/"];
    let is_in = |folders: &[&str]| folders.iter().any(|it| connect.addr.starts_with(it));
    is_in(&LOCAL) || (connect.verdict == Verdict::Denied && is_in(&RESOLVERS))
}

/// Whether a harness's housekeeping tried a hidden socket, such as tmux's, and was blocked. Housekeeping that runs the
/// user's own code does not count.
fn is_harness_probe(connect: &Connect, event: &Event, scene: &Scene) -> bool {
    let housekeeping = scene.lineage.and_then(|it| it.own_housekeeping());
    connect.proto == Proto::Unix
        && connect.verdict == Verdict::Denied
        // A harness is not known for one until it opens its log.
        && matches!(event.origin, Some(Origin::Harness | Origin::Infrastructure))
        && housekeeping.is_some_and(|it| matches!(it.offspring, Offspring::Only(_)))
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

fn who(event: &Event, scene: &Scene) -> Who {
    let is_itself = scene
        .lineage
        .is_some_and(|it| it.harness.as_ref().is_none_or(|harness| harness.process == it.root));
    if event.origin == Some(Origin::Harness) && is_itself { Who::Harness } else { Who::Tool }
}

fn allow(entry: &str, who: Who) -> String {
    let list = if who == Who::Harness { "[harness] egress" } else { "[egress] allow" };
    format!("to allow it: {list} = [\"{entry}\"]")
}

fn undeny(entry: &Entry) -> String {
    format!("to allow it, change \"{}\" in [egress] deny, on line {}", entry.endpoint, entry.line)
}

fn of_lookup(dns: &Dns, event: &Event, scene: &Scene) -> Attempt {
    let name = words::shown(&dns.domain);
    let (action, remedy) = match (&dns.error, scene.policy.denied_by(None, None, Some(&dns.domain)))
    {
        (Some(error), _) if scene.policy.allows_name(&dns.domain, who(event, scene)) => {
            (format!("looked up {name}, which the policy allows"), words::shown(error))
        }
        (_, denial) => {
            let remedy = match denial {
                Some(entry) => undeny(entry),
                None if dns.incidental => {
                    "resolver libraries make such lookups by themselves".into()
                }
                None => allow(&name, who(event, scene)),
            };
            (format!("looked up {name}, which the policy does not allow"), remedy)
        }
    };
    Attempt { target: name, action, remedy }
}

fn of_connect(connect: &Connect, event: &Event, scene: &Scene) -> Attempt {
    let (peer, proto, who) = (words::shown(&connect.peer()), connect.proto, who(event, scene));
    if connect.inbound {
        let (addr, port) = (&connect.addr, connect.port.unwrap_or(0));
        let action =
            format!("was called on port {port} from {addr}, which the policy does not allow");
        return Attempt {
            target: format!("from {peer}"),
            action,
            remedy: format!("to allow it: [egress] inbound = [\"{peer}\"]"),
        };
    }
    if proto == Proto::Unix {
        let verb =
            if connect.verdict == Verdict::Denied { "tried to connect" } else { "connected" };
        let action = format!("{verb} to {peer}, which an enforcing policy hides");
        let remedy = if is_libcs(connect) || serves_only_data(&connect.addr) {
            allow(&peer, Who::Tool)
        } else {
            "its server is outside the sandbox, and may run commands for whoever connects".into()
        };
        return Attempt { remedy, target: peer, action };
    }
    if matches!(proto, Proto::Raw | Proto::Other) {
        let kind = if proto == Proto::Raw {
            "a raw socket"
        } else {
            "a socket that is not TCP, UDP or ping"
        };
        let remedy = "no entry allows that, since its packets can't be judged".into();
        return Attempt { target: kind.into(), action: format!("tried to use {kind}"), remedy };
    }

    let (addr, port, name) =
        (connect.addr.parse().ok(), connect.port.unwrap_or(0), connect.domain.as_deref());
    let by_address = Connect { domain: None, ..connect.clone() }.peer();
    let remedy = match (addr, scene.policy.denied_by(addr, Some(port), name)) {
        (_, Some(entry)) => undeny(entry),
        (Some(addr), None) if scene.policy.allows_peer(addr, port, None, who) => {
            "the address is allowed, but not packets with IP options or extension headers".into()
        }
        (Some(addr), None) if scene.policy.allows_peer(addr, port, name, who) => {
            "the name is allowed, but its DNS answer had expired: look it up again, or raise [dns] grace".into()
        }
        // No name opens such an address.
        (Some(addr), None) if needs_own_entry(addr) => allow(&by_address, who),
        _ => allow(&peer, who),
    };
    let target = if name.is_some() { format!("{peer} ({})", connect.addr) } else { peer.clone() };
    Attempt {
        target: peer,
        action: format!("tried to reach {target} over {proto}, which the policy does not allow"),
        remedy,
    }
}
