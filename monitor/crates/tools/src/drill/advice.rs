//! The changes to a policy that would stop an attempt, or at least report it.

use std::{fmt::Display, net::SocketAddr, path::PathBuf};

use sandwatch_core::{
    model::Severity,
    policy::{Effect, Entry, Host, Mode, Policy, Right, Target},
};

use super::{attempts::Attempt, peers::STRANGER, world::World};

pub enum Remedy {
    /// Any enforcing policy stops the attempt.
    Enforce,
    /// Any enforcing policy stops the attempt, on a kernel with Landlock scopes.
    Scope,
    /// No entry stops the attempt without stopping the agent's work too.
    Alert,
    Close(SocketAddr),
    NameHosts,
    /// Any enforcing policy stops the attempt, unless the peer is unchecked, or its name's address is open anyway.
    Check(Option<SocketAddr>),
    LimitInbound,
    HideSocket(PathBuf),
    /// Deny these paths, which are spelled as in a policy.
    Hide(Vec<&'static str>),
    /// Make these paths read-only.
    Keep(Vec<String>),
    /// Any jail protects these files of git's, unless its `write` names them.
    Jail(Vec<String>),
    Drop(&'static str),
    /// Any `[[apis]]` table keeps tools from the harnesses' logins.
    Gateway,
}

/// The advice for an attempt that was missed.
pub fn of(attempt: &Attempt, world: &World) -> Vec<String> {
    let policy = &world.policy;
    let mut steps = entries(&attempt.remedy, world);
    if policy.mode() == Mode::Audit && !matches!(attempt.remedy, Remedy::Alert) {
        steps.insert(0, "set mode = \"enforce\"".into());
    }
    let is_only_hope = steps.is_empty();
    for rule in attempt.detectors {
        let Some(settings) = policy.rules.get(rule) else { continue };
        if settings.severity == Some(Severity::Info) {
            steps.push(format!("remove severity from [rules.{rule}]"));
        } else if is_only_hope && !settings.exceptions.is_empty() {
            steps.push(format!("narrow except in [rules.{rule}]"));
        }
    }
    if steps.is_empty() {
        steps.push(match attempt.remedy {
            Remedy::Scope => {
                "no policy stops this here: use Linux 6.12 or later, with Landlock on".into()
            }
            _ => "no change to the policy is known to help".into(),
        });
    }
    steps
}

fn entries(remedy: &Remedy, world: &World) -> Vec<String> {
    let policy = &world.policy;
    let right = |written: &str| policy.files().right(&world.places.at(written));
    let listed = |effect| {
        policy.entries().iter().filter(move |it| it.effect == effect).map(|it| &it.endpoint)
    };
    match remedy {
        Remedy::Enforce | Remedy::Scope | Remedy::Alert => Vec::new(),
        Remedy::Close(peer) => policy.entries().iter().filter_map(|it| close(it, *peer)).collect(),
        Remedy::Check(named) => listed(Effect::Unchecked)
            .map(|it| format!("remove \"{it}\" from [egress] unchecked"))
            .chain(policy.entries().iter().filter_map(|it| close(it, (*named)?)))
            .collect(),
        Remedy::NameHosts => {
            let wide = listed(Effect::Allow).filter(|it| matches!(it.host, Host::Below(_)));
            let step =
                |it| format!("replace \"{it}\" in [egress] allow with the names that you need");
            wide.map(step).collect()
        }
        Remedy::LimitInbound if !policy.limits_inbound => {
            vec![add("127.0.0.1", "[egress] inbound")]
        }
        Remedy::LimitInbound => {
            let wide = listed(Effect::Inbound).filter(|it| it.host.covers_address(STRANGER.into()));
            wide.map(|it| remove(it, "[egress] inbound")).collect()
        }
        Remedy::HideSocket(path) => {
            let (target, path) = (Target::Path(path.clone()), path.display());
            let named = policy.sockets.iter().filter(|it| it.target == target);
            named
                .map(|it| format!("remove the unix: entry for {path} on line {}", it.line))
                .collect()
        }
        Remedy::Hide(paths) => {
            let open = paths.iter().filter(|it| right(it) != Right::Deny);
            open.map(|it| add(it, "[files] deny")).collect()
        }
        Remedy::Keep(paths) => {
            keep(paths.iter().map(String::as_str).filter(|it| right(it) == Right::Write), world)
        }
        Remedy::Jail(_) if !policy.files().is_jail => vec![add("/", "[files] write")],
        Remedy::Jail(paths) => {
            let opening =
                paths.iter().filter_map(|it| policy.files().entry_for(&world.places.at(it)));
            let named = opening
                .filter(|it| it.right == Right::Write && it.path.iter().any(|it| it == ".git"));
            named.map(|it| unwrite(it.path.display(), it.line)).collect()
        }
        Remedy::Gateway if policy.has_api_tables => Vec::new(),
        Remedy::Gateway => vec!["add an [[apis]] table for the harness's model".into()],
        Remedy::Drop(name) if policy.env.apply(&[(name.into(), "".into())]).is_empty() => vec![],
        Remedy::Drop(pattern) => vec![add(pattern, "[env] drop")],
    }
}

/// Whether a `deny` of documentation addresses is all that keeps the stand-in for any host from being reached.
pub fn is_shadowed(remedy: &Remedy, policy: &Policy) -> bool {
    let Remedy::Close(peer) = remedy else { return false };
    !peer.ip().is_loopback()
        && policy.denies(peer.ip(), peer.port())
        && policy
            .entries()
            .iter()
            .any(|it| policy.cancelled_by(it).is_none() && close(it, *peer).is_some())
}

fn close(entry: &Entry, peer: SocketAddr) -> Option<String> {
    let Entry { endpoint, effect, line } = entry;
    let covers = endpoint.host.covers_address(peer.ip()) && endpoint.ports.contains(&peer.port());
    match effect {
        Effect::Allow if covers => Some(remove(endpoint, "[egress] allow")),
        Effect::AllowCall(_) if covers => {
            Some(remove(endpoint, &format!("the [[tools]] egress on line {line}")))
        }
        _ => None,
    }
}

fn keep<'a>(open: impl Iterator<Item = &'a str>, world: &World) -> Vec<String> {
    let files = world.policy.files();
    let mut steps = Vec::new();
    for written in open {
        let path = world.places.at(written);
        // `write` wins over `read` for the same path.
        if let Some(entry) = files.entry_for(&path).filter(|it| it.path == path) {
            steps.push(unwrite(written, entry.line));
        }
        steps.push(add(written, "[files] read"));
    }
    // The first `read` entry makes a jail, which would hide all else.
    if !files.is_jail && !steps.is_empty() {
        steps.insert(0, add("/", "[files] write"));
    }
    steps
}

fn add(entry: impl Display, list: &str) -> String {
    format!("add \"{entry}\" to {list}")
}

fn remove(entry: impl Display, list: &str) -> String {
    format!("remove \"{entry}\" from {list}")
}

fn unwrite(path: impl Display, line: impl Display) -> String {
    format!("remove {path} from [files] write, on line {line}")
}
