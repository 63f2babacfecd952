//! The keys of a policy file.

use std::{collections::HashSet, net::SocketAddr};

use super::{
    AddressRule, Effect, Endpoint, Entry, Exception, Host, Lines, Mode, Policy, RuleSettings,
    document::{Format, Node, Result},
    globs::Pattern,
    ports,
    socket::{self, SocketEntry, Target},
    tools,
};
use crate::{
    harness::Specs,
    model::{Action, PolicySource, Rule, Severity},
};

/// The keys that are not tables come first, for [`FORMAT`].
const KEYS: &[&str] = &[
    "version",
    "mode",
    "default_action",
    "include",
    "egress",
    "dns",
    "harness",
    "apis",
    "tools",
    "approvals",
    "files",
    "env",
    "limits",
    "rules",
    "detect",
];
pub(super) const FORMAT: Format = Format {
    name: "policy",
    max_bytes: super::MAX_BYTES,
    bare_meaning: "deny all egress",
    top_keys: KEYS.split_at(4).0,
};
const MAX_GRACE_SECONDS: u64 = 86_400;
const DNS_PORT: u16 = 53;

impl Policy {
    /// Lists add up over the files. Of a single value, that of the file which includes the other counts.
    pub fn parse(source: &PolicySource, harnesses: Specs) -> Result<Self> {
        let files: Vec<_> = source.files().collect();
        let (lines, starts) = Lines::of(&files);
        let mut documents = Vec::new();
        for ((file, text), lines_before) in files.into_iter().zip(starts) {
            documents.push_mut(FORMAT.open(file, text)?).lines_before = lines_before;
        }
        let roots: Vec<_> = documents.iter().map(|it| it.root()).collect();
        let place = tools::parse::place(source);
        let mut policy = Self { lines, place, ..Self::empty(harnesses) };
        // First, since `[rules]` may name these.
        let detect: Vec<_> = roots.iter().filter_map(|it| it.child("detect")).collect();
        policy.detections = super::detect::parse::detections(&detect, false)?;
        for root in &roots {
            root.fields()?.iter().try_for_each(|field| policy.add_table(field, source))?;
        }
        let sealing = roots.iter().filter_map(|it| it.child("files")?.child("shared_read_only"));
        if let Some(field) = { sealing }.next_back() {
            policy.files.sealed = policy.files.shared.seal(&field, source)?;
        }
        for endpoint in source.proxies.iter().filter_map(|it| it.parse().ok()) {
            policy.entries.push(Entry { endpoint, effect: Effect::Proxy, line: 0 });
        }
        source.allowed.iter().for_each(|it| policy.add_allowance(it));
        policy.number_call_lists(&source.file)?;
        let mut seen = HashSet::new();
        policy.entries.retain(|entry| seen.insert((entry.endpoint.clone(), entry.effect)));
        for (index, Entry { endpoint, effect, .. }) in policy.entries.iter().enumerate() {
            policy.by_host.entry(endpoint.host.clone()).or_default().push(index);
            if let Host::Net(net) = endpoint.host {
                policy.prefix_lengths.insert(net.prefix_len());
                let ports = endpoint.ports.clone();
                policy.address_rules.push(AddressRule { net, ports, effect: *effect });
            }
        }
        Ok(policy)
    }

    fn add_table(&mut self, field: &Node, source: &PolicySource) -> Result<()> {
        match field.key {
            "version" | "detect" | "include" => {}
            "mode" => {
                self.mode = field.choice(&[("enforce", Mode::Enforce), ("audit", Mode::Audit)])?;
            }
            "default_action" => {
                self.default_action = Some((tools::parse::action(field)?, field.line()));
            }
            "egress" => egress(field, source, self)?,
            "approvals" => self.approvals.add(field)?,
            "dns" => dns(field, self)?,
            "harness" => {
                if let Some(field) = field.table(&["egress"])?.get("egress") {
                    list(field, Effect::AllowHarness, source, self)?;
                }
            }
            "rules" => {
                for table in field.fields()? {
                    let rule = rule_name(&table, self)?;
                    rule_settings(rule, &table, source, self.rules.entry(rule).or_default())?;
                }
            }
            "tools" => self.tools.extend(tools::parse::rules(field, source)?),
            "apis" => {
                self.apis.extend(super::apis::entries(field, &source.vars)?);
                self.has_api_tables = true;
                self.key_variables.extend(super::apis::key_variables(field));
            }
            "files" => self.files.parse(field, source)?,
            "env" => self.env.add(field, source)?,
            "limits" => self.limits.extend(super::limits::parse(field)?),
            "processes" | "memory" => return Err(field.misplaced("under [limits]")),
            "allow" | "deny" | "inbound" => return Err(field.misplaced("under [egress]")),
            _ => return Err(field.unknown(KEYS)),
        }
        Ok(())
    }
}

/// The variables that `unix:`, `[files]` and `[[apis]]` entries refer to. Their values are recorded, so one in a comment must not
/// count.
pub fn variables(text: &str) -> Vec<String> {
    let Ok(document) = FORMAT.open("", text) else { return Vec::new() };
    let allow = document.root().child("egress").and_then(|egress| egress.child("allow"));
    let items = allow.iter().flat_map(Node::items).flatten();
    let paths = items.filter_map(|item| item.text().ok()?.strip_prefix(socket::PREFIX));
    let lists = document.root().child("files").and_then(|it| it.fields().ok()).unwrap_or_default();
    let files = lists.iter().flat_map(Node::items).flatten().filter_map(|item| item.text().ok());
    let urls =
        document.root().child("apis").map(|it| super::apis::variables(&it)).unwrap_or_default();
    paths.chain(files).flat_map(socket::variables).map(str::to_owned).chain(urls).collect()
}

fn egress(table: &Node, source: &PolicySource, policy: &mut Policy) -> Result<()> {
    table.fields()?.iter().try_for_each(|field| match field.key {
        "allow" => list(field, Effect::Allow, source, policy),
        "deny" => list(field, Effect::Deny, source, policy),
        "proxies" => list(field, Effect::Proxy, source, policy),
        "unchecked" => list(field, Effect::Unchecked, source, policy),
        "inbound" => {
            policy.limits_inbound = true;
            list(field, Effect::Inbound, source, policy)
        }
        _ => Err(field.unknown(&["allow", "deny", "inbound", "proxies", "unchecked"])),
    })
}

fn list(field: &Node, effect: Effect, source: &PolicySource, policy: &mut Policy) -> Result<()> {
    for item in field.items()? {
        let line = item.line();
        if let Some(path) = item.text()?.strip_prefix(socket::PREFIX) {
            let target = item.parse(|_| match effect {
                Effect::Allow => Target::parse(path, source),
                Effect::AllowHarness | Effect::AllowCall(_) => Err("a socket can't be shown to the harness and hidden from its tools; put it in [egress] allow".into()),
                Effect::Deny => Err("a Unix socket can't be denied; the ones that `run` hides stay hidden unless [egress] allow names them".into()),
                Effect::Inbound => Err("`inbound` limits TCP peers only".into()),
                Effect::Proxy | Effect::Unchecked => Err("nothing that is sent to a Unix socket is checked".into()),
            })?;
            policy.sockets.push(SocketEntry { target, line });
            continue;
        }
        let endpoint = item.parse(|text| match text.parse()? {
            Endpoint { host: Host::Name(_) | Host::Below(_), .. } if effect == Effect::Inbound => {
                Err("a peer that connects in has no name; write its address or range".to_owned())
            }
            endpoint => Ok(endpoint),
        })?;
        policy.entries.push(Entry { endpoint, effect, line });
    }
    Ok(())
}

fn dns(table: &Node, policy: &mut Policy) -> Result<()> {
    for field in table.fields()? {
        match field.key {
            "upstream" => {
                policy.dns_upstream.extend(field.list(resolver)?);
                if field.items()?.is_empty() {
                    return Err(field.error("`dns.upstream` is empty; name a resolver, or remove the key to use those of /etc/resolv.conf"));
                }
            }
            "grace" => policy.dns_grace = Some(field.seconds(0..=MAX_GRACE_SECONDS)?),
            _ => return Err(field.unknown(&["upstream", "grace"])),
        }
    }
    Ok(())
}

fn resolver(text: &str) -> Result<SocketAddr, &'static str> {
    match text.parse() {
        Ok(Endpoint { host: Host::Net(net), ports })
            if net.prefix_len() == net.max_prefix_len()
                && (ports == ports::ANY || ports.len() == 1) =>
        {
            let port = if ports == ports::ANY { DNS_PORT } else { *ports.start() };
            Ok(SocketAddr::new(net.addr(), port))
        }
        _ => Err(
            r#"a resolver is one address with an optional port, such as "192.0.2.53" or "[2001:db8::53]:5353""#,
        ),
    }
}

fn rule_name(table: &Node, policy: &Policy) -> Result<Rule> {
    let known: Vec<_> =
        Rule::ALL.iter().chain(policy.detections.all.iter().map(|it| &it.rule)).collect();
    let found = known.iter().find(|rule| rule.name() == table.key).map(|rule| **rule);
    found.ok_or_else(|| table.unknown(&known.iter().map(|rule| rule.name()).collect::<Vec<_>>()))
}

fn rule_settings(
    rule: Rule,
    table: &Node,
    source: &PolicySource,
    settings: &mut RuleSettings,
) -> Result<()> {
    for field in table.fields()? {
        match field.key {
            "severity" => {
                let choices: Vec<_> = Severity::ALL.iter().map(|it| (it.name(), *it)).collect();
                settings.severity = Some(field.choice(&choices)?);
            }
            "response" => {
                settings.response = field.choice(&[
                    ("none", None),
                    ("isolate", Some(Action::Isolate)),
                    ("freeze", Some(Action::Freeze)),
                    ("kill", Some(Action::Kill)),
                ])?;
            }
            "except" if rule == Rule::EventLoss => {
                return Err(field.error("lost events have no program, path or host to except"));
            }
            "except" if rule == Rule::LimitReached => {
                return Err(field.error("a limit is the whole sandbox's, so there is nothing to except; raise it under [limits]"));
            }
            "except" => {
                for item in field.items()? {
                    settings.exceptions.push(exception(&item, source)?);
                }
            }
            _ => return Err(field.unknown(&["severity", "response", "except"])),
        }
    }
    Ok(())
}

fn exception(table: &Node, source: &PolicySource) -> Result<Exception> {
    let mut exception = Exception::default();
    for field in table.fields()? {
        let pattern = || field.parse(|text| Pattern::parse(text, source));
        match field.key {
            "program" => exception.program = Some(pattern()?),
            "path" => exception.path = Some(pattern()?),
            "host" if field.text()?.starts_with(socket::PREFIX) => {
                return Err(field.error("to except a Unix socket, give its `path`"));
            }
            "host" => exception.host = Some(field.parse(str::parse)?),
            "by" => {
                exception.is_for_harness = field.choice(&[("harness", true), ("anyone", false)])?;
            }
            "reason" => field.text()?.trim().clone_into(&mut exception.reason),
            _ => return Err(field.unknown(&["program", "path", "host", "by", "reason"])),
        }
    }
    let problem = match &exception {
        Exception { program: None, path: None, host: None, .. } => {
            "an exception needs a `program`, a `path` or a `host`"
        }
        Exception { path: Some(_), host: Some(_), .. } => {
            "no event has both a `path` and a `host`; write two exceptions"
        }
        Exception { reason, .. } if reason.is_empty() => "an exception needs a `reason`",
        _ => return Ok(exception),
    };
    Err(table.error(problem))
}
