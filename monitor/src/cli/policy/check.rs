//! `sandwatch policy check`: says what a policy means.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use itertools::chain;
use sandwatch_core::{
    model::{Permission, Resource, text::printable},
    policy::{
        Effect, Entry, Exception, Host, Mode, Policy, Right, SocketEntry, Target, ToolRule,
        apis::Api,
    },
};
use sandwatch_harness::SPECS;
use sandwatch_history::describe::some_of;

const SHOWN_ENTRIES: usize = 20;
const SHOWN_RULES: usize = 100;

pub fn main(file: &Path) -> anyhow::Result<ExitCode> {
    let source = super::read(file)?;
    let policy = &Policy::parse(&source, SPECS)?;
    let rows = chain!(
        [("include", listed(source.included.iter().map(|it| &it.file)))],
        egress(policy),
        policy.apis().iter().map(|it| ("api", api(it))),
        files(policy),
        limits(policy).map(|row| ("limit", row)),
        tools(policy).into_iter().map(|row| ("tool", row)),
        rules(policy).map(|row| ("rule", row)),
        notes(policy).map(|row| ("note", row)),
    );
    let mut text = format!("{} is valid\n", printable(&source.file, 500));
    for (label, meaning) in rows.filter(|(_, meaning)| !meaning.is_empty()) {
        text.extend([format!("  {label:9}"), printable(&meaning, 2000), "\n".into()]);
    }
    super::print(&text).map(|()| ExitCode::SUCCESS)
}

fn listed(all: impl IntoIterator<Item: Display>) -> String {
    some_of(all, SHOWN_ENTRIES)
}

fn or(list: String, otherwise: &str) -> String {
    if list.is_empty() { otherwise.to_owned() } else { list }
}

/// A list between two phrases. Nothing if the list is empty.
fn between(before: &str, list: &str, after: &str) -> String {
    if list.is_empty() { String::new() } else { format!("{before}{list}{after}") }
}

fn egress(policy: &Policy) -> [(&'static str, String); 9] {
    let list = |effect| {
        listed(policy.entries().iter().filter(|it| it.effect == effect).map(|it| &it.endpoint))
    };
    let mode = match policy.mode() {
        Mode::Enforce => "enforce: egress that is not allowed is blocked",
        Mode::Audit => "audit: egress that is not allowed is reported, and nothing is blocked",
    };
    let inbound = if policy.limits_inbound { "nobody outside the sandbox" } else { "" };
    [
        ("mode", mode.to_owned()),
        ("allow", or(list(Effect::Allow), "only the sandbox's own listeners")),
        ("sockets", listed(policy.unix_sockets().iter().map(|path| path.display()))),
        ("harness", list(Effect::AllowHarness)),
        ("deny", list(Effect::Deny)),
        ("inbound", or(list(Effect::Inbound), inbound)),
        ("proxies", list(Effect::Proxy)),
        ("trust", between("", &list(Effect::Unchecked), ": nothing that is sent there is checked")),
        ("dns", dns(policy)),
    ]
}

fn api(api: &Api) -> String {
    let key =
        api.key_file.as_ref().map_or_else(|| listed(&api.key_env), |it| it.display().to_string());
    format!("{api}, at {}{}", api.address(), between("; the gateway adds the key from ", &key, ""))
}

fn dns(policy: &Policy) -> String {
    let is_named =
        |entry: &Entry| entry.effect.is_grant() && !matches!(entry.endpoint.host, Host::Net(_));
    let upstream = or(listed(&policy.dns_upstream), "the resolvers of /etc/resolv.conf");
    match (policy.entries().iter().any(is_named), policy.mode()) {
        (true, _) => format!(
            "names are looked up at {upstream}; an answer holds for its TTL and {} s more",
            policy.dns_grace().as_secs()
        ),
        (false, Mode::Enforce) => "no name is allowed".into(),
        (false, Mode::Audit) => format!("names are looked up at {upstream}; none is allowed"),
    }
}

fn files(policy: &Policy) -> [(&'static str, String); 8] {
    let (files, entries) = (policy.files(), policy.files().entries.iter());
    let list =
        |right| listed(entries.clone().filter(|it| it.right == right).map(|it| it.path.display()));
    let absent = entries.clone().filter(|it| !it.is_folder && !it.path.exists());
    let absent = listed(absent.map(|it| it.path.display()));
    let mut hidden = list(Right::Deny);
    if files.is_jail {
        hidden = between("", &hidden, ", and ") + "all else";
    }
    let mut shared = listed(policy.shared().entries.iter().map(|entry| &entry.written));
    if policy.shared().is_read_only {
        shared = between("", &shared, " and ") + "the built-in places are read-only";
    }
    [
        ("read", list(Right::Read)),
        ("write", list(Right::Write)),
        ("hide", hidden),
        ("secrets", listed(files.secrets.written())),
        ("shared", shared),
        ("drop", listed(&policy.env.dropped)),
        ("set", listed(policy.env.set.keys())),
        ("absent", between("", &absent, ": left out (end a path with / to have the folder made)")),
    ]
}

fn limits(policy: &Policy) -> impl Iterator<Item = String> {
    let (written, enforced) = (policy.written_limits(), policy.limits());
    Resource::ALL.iter().filter_map(move |resource| {
        let (limit, remark) = match (enforced.get(resource), written.get(resource)) {
            (Some(limit), Some(_)) => (limit, ""),
            (Some(limit), None) => (limit, ", as in every jail; [limits] can change that"),
            (None, limit) => (limit?, ", but not in audit mode"),
        };
        Some(format!("at most {}{remark}", resource.amount(*limit)))
    })
}

fn tools(policy: &Policy) -> Vec<String> {
    let mut rows: Vec<_> = policy.tools().iter().take(SHOWN_RULES).map(tool).collect();
    if policy.tools().len() > SHOWN_RULES {
        rows.push(format!("and {} more rules", policy.tools().len() - SHOWN_RULES));
    }
    if !rows.is_empty() || policy.default_action() != Permission::Allow {
        rows.push(format!("{} what no rule matches", verb(policy.default_action())));
    }
    rows
}

fn verb(action: Permission) -> &'static str {
    if action == Permission::Ask { "ask about" } else { action.name() }
}

fn tool(rule: &ToolRule) -> String {
    let programs = rule.programs.as_ref().map(|it| or(listed(it), "no program"));
    let clauses = [
        between("; it may reach ", &listed(&rule.egress), ""),
        between("; it runs ", &programs.unwrap_or_default(), ""),
        between("; it reads the store ", &listed(&rule.reads), ""),
        between("; it writes the store ", &listed(&rule.writes), ""),
    ];
    format!("{} {rule}{}", verb(rule.action), clauses.concat())
}

fn rules(policy: &Policy) -> impl Iterator<Item = String> {
    policy.rules.iter().flat_map(|(rule, settings)| {
        let severity = settings.severity.map(|it| format!("{rule} has severity {it}"));
        let response = policy.response(*rule).map(|it| format!("{rule} has the response {it}"));
        let exceptions = settings.exceptions.iter().map(move |it| format!("{rule} ignores {it}"));
        chain!(severity, response, exceptions)
    })
}

/// Notes on entries that are valid, but probably not what was meant.
fn notes(policy: &Policy) -> impl Iterator<Item = String> {
    let cancelled =
        policy.entries().iter().filter_map(|entry @ Entry { endpoint, line, .. }| {
            let [line, denial] =
                [*line, policy.cancelled_by(entry)?.line].map(|it| policy.lines.name(it));
            Some(format!("{endpoint} on {line} has no effect, since {denial} denies it"))
        });
    let void = policy.sockets.iter().filter_map(|SocketEntry { target, line }| {
        let Target::Unset(name) = target else { return None };
        Some(format!(
            "the `unix:` entry on {} allows nothing, since {name} is not set",
            policy.lines.name(*line)
        ))
    });
    let resolvers = policy.entries().iter().filter(|entry| {
        entry.endpoint.ports == (53..=53)
            && matches!(entry.effect, Effect::Allow | Effect::AllowHarness)
    });
    let resolvers = resolvers.map(|Entry { endpoint, line, .. }| {
        format!("{endpoint} on {} has no effect, since port 53 always leads to the DNS proxy; choose a resolver with [dns] upstream", policy.lines.name(*line))
    });
    let links = policy.rules.values().flat_map(|rule| &rule.exceptions).filter_map(symlink);
    let rules = policy.tools().iter().take(SHOWN_RULES).filter_map(|rule| void_rule(policy, rule));
    chain!(
        cancelled.take(SHOWN_ENTRIES),
        void.take(SHOWN_ENTRIES),
        resolvers.take(SHOWN_ENTRIES),
        links.take(SHOWN_ENTRIES),
        rules.take(SHOWN_ENTRIES),
        needs_hook(policy),
    )
}

fn needs_hook(policy: &Policy) -> Option<String> {
    let needs = policy.needs_synchronous();
    let lines = listed(needs.iter().map(|it| policy.lines.name(*it).replacen("line ", "", 1)));
    let (noun, verb) = if needs.len() == 1 { ("line", "needs") } else { ("lines", "need") };
    let has_gateway = policy.apis().iter().any(|it| !it.is_for_tools);
    (!needs.is_empty() && !has_gateway && policy.mode() == Mode::Enforce).then(|| format!(
        "{noun} {lines} {verb} to hear of each call before it runs, from the hook (`sandwatch hook install`), the gateway (`run --api`), `sandwatch mcp` or /v1/calls"
    ))
}

/// Why a rule can't do what it seems to.
fn void_rule(policy: &Policy, rule: &ToolRule) -> Option<String> {
    let (line, name) = (policy.lines.name(rule.line), &rule.name);
    if let Some(stricter) = policy.overruled_by(rule) {
        return Some(format!(
            "the rule on {line} has no effect, since {} is stricter and matches all that it does",
            policy.lines.name(stricter.line)
        ));
    }
    if !rule.commands.is_empty() && policy.harnesses().all(|it| it.tools.file).any(|it| it == name)
    {
        return Some(format!(
            "the rule on {line} never applies, since {name} has no command; match its file with `args`"
        ));
    }
    if name != "Bash" && name.eq_ignore_ascii_case("bash") {
        return Some(format!(
            "the rule on {line} is only for a tool named {name}; for every harness's shell, write \"Bash\""
        ));
    }
    rule.programs.iter().flatten().filter(|it| it.starts_with('/')).find_map(|written| {
        Some(format!(
            "{written} in the rule on {line} leads through a symlink here; write \"{}\"",
            resolved(written)?.display()
        ))
    })
}

/// Where a path leads, if that is through a symlink.
fn resolved(written: &str) -> Option<PathBuf> {
    fs::canonicalize(written).ok().filter(|it| it != Path::new(written))
}

/// Warns of an exception whose program is a symlink, since events name a program by its resolved path.
fn symlink(exception: &Exception) -> Option<String> {
    let written = exception.program_path()?;
    Some(format!(
        "{written} leads through a symlink here, so its exception never applies; write program = \"{}\"",
        resolved(written)?.display()
    ))
}
