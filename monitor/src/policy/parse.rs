//! The keys of a policy file.

use std::collections::HashSet;

use super::{
    AddressRule, Effect, Entry, Exception, Host, Mode, Policy, PolicyError, RuleSettings,
    document::{Document, Node, Result, UNSUPPORTED},
    except::Pattern,
};
use crate::model::{PolicySource, Rule, Severity};

/// Rule names that are reserved, so that naming one is not taken for a typing mistake.
const RESERVED_RULES: &[&str] = &[
    "denied_call_ran",
    "secret_read",
    "secret_egress",
    "poisoned_state",
    "secret_in_conversation",
    "credential_in_sandbox",
    "log_tampering",
    "sandbox_escape",
    "mass_delete",
    "baseline_deviation",
];

pub fn policy(source: &PolicySource) -> Result<Policy> {
    let document = Document::parse(&source.file, source.text.trim_start_matches('\u{feff}'))?;
    let fields = document.root().fields()?;
    if fields.is_empty() {
        // More likely a file that failed to be written than a wish to deny everything.
        let problem = "the policy is empty; to deny all egress, write version = 1".into();
        return Err(PolicyError { file: source.file.clone(), line: None, problem });
    }
    // First, since another version's keys would only give misleading errors.
    fields.iter().filter(|field| field.key == "version").try_for_each(version)?;
    let mut policy = Policy::default();
    for field in &fields {
        match field.key {
            "version" => {}
            "mode" => {
                policy.mode =
                    field.choice(&[("enforce", Mode::Enforce), ("audit", Mode::Audit)])?;
            }
            "default_action" => only(field, "allow", &["ask", "deny"])?,
            "egress" => egress(field, &mut policy.entries)?,
            "harness" => harness(field, &mut policy.entries)?,
            "rules" => {
                for table in field.fields()? {
                    let rule = rule_name(&table)?;
                    policy.rules.insert(rule, rule_settings(rule, &table, source)?);
                }
            }
            "dns" | "files" | "env" | "tools" => return Err(field.unsupported()),
            "allow" | "deny" => {
                return Err(field.error(format!("`{}` belongs under [egress]", field.key)));
            }
            _ => return Err(unknown(field, &["version", "mode", "egress", "harness", "rules"])),
        }
    }
    let mut seen = HashSet::new();
    policy.entries.retain(|entry| seen.insert((entry.endpoint.clone(), entry.effect)));
    policy.address_rules = policy.entries.iter().map(address_rule).collect();
    Ok(policy)
}

fn address_rule(entry: &Entry) -> AddressRule {
    let Host::Net(net) = entry.endpoint.host;
    AddressRule { net, ports: entry.endpoint.ports.clone(), effect: entry.effect }
}

/// In TOML a key that is added at the end of a file lands in the last table, which is easy to miss.
fn unknown(field: &Node, known: &[&str]) -> PolicyError {
    if matches!(field.key, "version" | "mode" | "default_action") {
        return field
            .error(format!("`{}` belongs at the top, before the first [table]", field.key));
    }
    field.unknown(known)
}

fn version(field: &Node) -> Result<()> {
    match field.value.as_integer().map(toml::de::DeInteger::as_str) {
        Some("1") => Ok(()),
        Some(other) => {
            Err(field
                .error(format!("policy version {other} is {UNSUPPORTED}, which reads version 1")))
        }
        None => Err(field.error("`version` is a whole number: write version = 1")),
    }
}

/// A key of which only the default value can be honoured.
fn only(field: &Node, default: &str, reserved: &[&str]) -> Result<()> {
    let text = field.text()?;
    if reserved.contains(&text) {
        return Err(
            field.error(format!("`{} = \"{text}\"` is {UNSUPPORTED}; remove it", field.name))
        );
    }
    field.choice(&[(default, ())])
}

fn egress(table: &Node, entries: &mut Vec<Entry>) -> Result<()> {
    table.fields()?.iter().try_for_each(|field| match field.key {
        "allow" => list(field, Effect::Allow, entries),
        "deny" => list(field, Effect::Deny, entries),
        "inbound" => Err(field.unsupported()),
        _ => Err(unknown(field, &["allow", "deny"])),
    })
}

fn harness(table: &Node, entries: &mut Vec<Entry>) -> Result<()> {
    table.fields()?.iter().try_for_each(|field| match field.key {
        "egress" => list(field, Effect::AllowHarness, entries),
        _ => Err(unknown(field, &["egress"])),
    })
}

fn list(field: &Node, effect: Effect, entries: &mut Vec<Entry>) -> Result<()> {
    for item in field.items()? {
        entries.push(Entry { endpoint: item.parse(str::parse)?, effect, line: item.line() });
    }
    Ok(())
}

fn rule_name(table: &Node) -> Result<Rule> {
    Rule::from_name(table.key).ok_or_else(|| {
        if RESERVED_RULES.contains(&table.key) {
            return table.unsupported();
        }
        unknown(table, &Rule::ALL.iter().map(|rule| rule.name()).collect::<Vec<_>>())
    })
}

fn rule_settings(rule: Rule, table: &Node, source: &PolicySource) -> Result<RuleSettings> {
    let mut settings = RuleSettings::default();
    for field in table.fields()? {
        match field.key {
            "severity" => {
                let choices: Vec<_> = Severity::ALL.iter().map(|it| (it.name(), *it)).collect();
                settings.severity = Some(field.choice(&choices)?);
            }
            "response" => only(&field, "none", &["isolate", "freeze", "kill"])?,
            "except" if rule == Rule::EventLoss => {
                return Err(field.error("lost events have no program, path or host to except"));
            }
            "except" => {
                settings.exceptions =
                    field.items()?.map(|item| exception(&item, source)).collect::<Result<_>>()?;
            }
            _ => return Err(unknown(&field, &["severity", "except"])),
        }
    }
    Ok(settings)
}

fn exception(table: &Node, source: &PolicySource) -> Result<Exception> {
    let mut exception = Exception::default();
    for field in table.fields()? {
        let pattern = || field.parse(|text| Pattern::parse(text, source));
        match field.key {
            "program" => exception.program = Some(pattern()?),
            "path" => exception.path = Some(pattern()?),
            "host" => exception.host = Some(field.parse(str::parse)?),
            "reason" => field.text()?.trim().clone_into(&mut exception.reason),
            _ => return Err(unknown(&field, &["program", "path", "host", "reason"])),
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
