//! `sandwatch policy check`: says what a policy means.

use std::{env, ffi::OsString, fs, path::Path, process::ExitCode};

use sandwatch_core::{
    model::{Resource, text::printable},
    policy::{Effect, Entry, Exception, Host, Mode, Policy, SocketEntry, Target},
};
use sandwatch_harness::SPECS;

use super::check_tools;

pub(super) const SHOWN_ENTRIES: usize = 20;

pub fn main(file: &Path) -> anyhow::Result<ExitCode> {
    let env: Vec<_> = env::vars_os().collect();
    let source = super::read(file)?;
    let policy = Policy::parse(&source, SPECS)?;
    let mut text = format!("{} is valid\n", printable(&source.file, 500));
    for (label, meaning) in [
        egress(&policy),
        dns(&policy),
        super::files::rows(&policy),
        limits(&policy),
        check_tools::rows(&policy),
        rules(&policy),
        notes(&policy, &env),
        check_tools::notes(&policy),
    ]
    .concat()
    {
        text.extend([format!("  {label:9}"), printable(&meaning, 2000), "\n".into()]);
    }
    super::print(&text).map(|()| ExitCode::SUCCESS)
}

pub(super) type Row = (&'static str, String);

pub(super) fn listed(mut all: impl Iterator<Item = String>) -> String {
    let shown: Vec<_> = all.by_ref().take(SHOWN_ENTRIES).collect();
    match all.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

fn or(list: String, otherwise: &str) -> String {
    if list.is_empty() { otherwise.to_owned() } else { list }
}

fn egress(policy: &Policy) -> Vec<Row> {
    let list = |effect| {
        let entries = policy.entries().iter().filter(|entry| entry.effect == effect);
        listed(entries.map(|entry| entry.endpoint.to_string()))
    };
    let mode = match policy.mode() {
        Mode::Enforce => "enforce: egress that is not allowed is blocked",
        Mode::Audit => "audit: egress that is not allowed is reported, and nothing is blocked",
    };
    let inbound = if policy.limits_inbound() { "nobody outside the sandbox" } else { "" };
    let mut rows = vec![
        ("mode", mode.to_owned()),
        ("allow", or(list(Effect::Allow), "only the sandbox's own listeners")),
        ("sockets", listed(policy.unix_sockets().iter().map(|path| path.display().to_string()))),
        ("harness", list(Effect::AllowHarness)),
        ("deny", list(Effect::Deny)),
        ("inbound", or(list(Effect::Inbound), inbound)),
    ];
    rows.retain(|(_, meaning)| !meaning.is_empty());
    rows
}

fn dns(policy: &Policy) -> Vec<Row> {
    let is_named = |entry: &Entry| {
        entry.effect != Effect::Deny && !matches!(entry.endpoint.host, Host::Net(_))
    };
    let upstream = listed(policy.dns_upstream().iter().map(ToString::to_string));
    let upstream = or(upstream, "the resolvers of /etc/resolv.conf");
    let meaning = match (policy.entries().iter().any(is_named), policy.mode()) {
        (true, _) => format!(
            "names are looked up at {upstream}; an answer holds for its TTL and {} s more",
            policy.dns_grace().as_secs()
        ),
        (false, Mode::Enforce) => "no name is allowed".into(),
        (false, Mode::Audit) => format!("names are looked up at {upstream}; none is allowed"),
    };
    vec![("dns", meaning)]
}

fn limits(policy: &Policy) -> Vec<Row> {
    let (written, enforced) = (policy.written_limits(), policy.limits());
    let row = |resource: &Resource| {
        let (limit, remark) = match (enforced.get(resource), written.get(resource)) {
            (Some(limit), Some(_)) => (limit, ""),
            (Some(limit), None) => (limit, ", as in every jail; [limits] can change that"),
            (None, limit) => (limit?, ", but not in audit mode"),
        };
        Some(("limit", format!("at most {}{remark}", resource.amount(*limit))))
    };
    Resource::ALL.iter().filter_map(row).collect()
}

fn rules(policy: &Policy) -> Vec<Row> {
    let mut rows = Vec::new();
    for (rule, settings) in policy.rules() {
        rows.extend(
            settings.severity.map(|severity| ("rule", format!("{rule} has severity {severity}"))),
        );
        rows.extend(
            policy.response(*rule).map(|it| ("rule", format!("{rule} has the response {it}"))),
        );
        rows.extend(settings.exceptions.iter().map(|it| ("rule", format!("{rule} ignores {it}"))));
    }
    rows
}

/// Notes on entries that are valid, but probably not what was meant.
fn notes(policy: &Policy, env: &[(OsString, OsString)]) -> Vec<Row> {
    let cancelled =
        policy.entries().iter().filter_map(|entry @ Entry { endpoint, line, .. }| {
            let denial = policy.cancelled_by(entry)?.line;
            Some(format!("{endpoint} on line {line} has no effect, since line {denial} denies it"))
        });
    let void = policy.socket_entries().iter().filter_map(|SocketEntry { target, line }| {
        let Target::Unset(name) = target else { return None };
        Some(format!("the `unix:` entry on line {line} allows nothing, since {name} is not set"))
    });
    let resolvers = policy.entries().iter().filter(|entry| {
        entry.endpoint.ports == (53..=53)
            && matches!(entry.effect, Effect::Allow | Effect::AllowHarness)
    });
    let resolvers = resolvers.map(|Entry { endpoint, line, .. }| {
        format!("{endpoint} on line {line} has no effect, since port 53 always leads to the DNS proxy; choose a resolver with [dns] upstream")
    });
    let links = policy.rules().values().flat_map(|rule| &rule.exceptions).filter_map(symlink);
    cancelled
        .take(SHOWN_ENTRIES)
        .chain(void.take(SHOWN_ENTRIES))
        .chain(resolvers.take(SHOWN_ENTRIES))
        .chain(links.take(SHOWN_ENTRIES))
        .chain(policy.open_proxies(env))
        .map(|note| ("note", note))
        .collect()
}

/// Warns of an exception whose program is a symlink, since events name a program by its resolved path.
fn symlink(exception: &Exception) -> Option<String> {
    let written = exception.program_path()?;
    let resolved = fs::canonicalize(written).ok().filter(|it| it != Path::new(written))?;
    Some(format!(
        "{written} leads through a symlink here, so its exception never applies; write program = \"{}\"",
        resolved.display()
    ))
}
