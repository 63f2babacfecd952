//! What `policy check` says of `[[tools]]` rules.

use std::{fs, path::Path};

use sandwatch_core::{
    model::Permission,
    policy::{Mode, Policy, ToolRule},
};

use super::check::{Row, SHOWN_ENTRIES, listed};

const SHOWN_RULES: usize = 100;

pub fn rows(policy: &Policy) -> Vec<Row> {
    let mut rows: Vec<_> = policy.tools().iter().take(SHOWN_RULES).map(describe).collect();
    if policy.tools().len() > SHOWN_RULES {
        rows.push(format!("and {} more rules", policy.tools().len() - SHOWN_RULES));
    }
    if !rows.is_empty() || policy.default_action() != Permission::Allow {
        rows.push(format!("{} what no rule matches", verb(policy.default_action())));
    }
    rows.into_iter().map(|row| ("tool", row)).collect()
}

fn verb(action: Permission) -> &'static str {
    match action {
        Permission::Allow => "allow",
        Permission::Ask => "ask about",
        Permission::Deny => "deny",
    }
}

fn describe(rule: &ToolRule) -> String {
    let egress = (!rule.egress.is_empty())
        .then(|| format!("; it may reach {}", listed(rule.egress.iter().map(ToString::to_string))));
    let programs = rule.programs.as_ref().map(|programs| match programs.as_slice() {
        [] => "; it runs no program".to_owned(),
        _ => format!("; it runs {}", listed(programs.iter().cloned())),
    });
    let stores = [("reads", &rule.reads), ("writes", &rule.writes)].map(|(verb, names)| {
        let names = listed(names.iter().cloned());
        if names.is_empty() { names } else { format!("; it {verb} the store {names}") }
    });
    format!(
        "{} {rule}{}{}{}",
        verb(rule.action),
        egress.unwrap_or_default(),
        programs.unwrap_or_default(),
        stores.concat()
    )
}

pub fn notes(policy: &Policy) -> Vec<Row> {
    let void = policy.tools().iter().take(SHOWN_RULES).filter_map(|rule| void(policy, rule));
    let mut notes: Vec<_> = void.take(SHOWN_ENTRIES).collect();
    let needs = policy.needs_synchronous();
    if !needs.is_empty() && policy.mode() == Mode::Enforce {
        let lines = listed(needs.iter().map(|need| need.line.to_string()));
        let (noun, verb) = if needs.len() == 1 { ("line", "needs") } else { ("lines", "need") };
        notes.push(format!(
            "{noun} {lines} {verb} to hear of each call before it runs, from the hook (`sandwatch hook install`), `sandwatch mcp` or /v1/calls"
        ));
    }
    notes.into_iter().map(|note| ("note", note)).collect()
}

/// Why a rule can't do what it seems to.
fn void(policy: &Policy, rule: &ToolRule) -> Option<String> {
    let ToolRule { line, name, .. } = rule;
    if let Some(stricter) = policy.overruled_by(rule) {
        return Some(format!(
            "the rule on line {line} has no effect, since line {} is stricter and matches all that it does",
            stricter.line
        ));
    }
    if !rule.commands.is_empty() && policy.harnesses().all(|it| it.tools.file).any(|it| it == name)
    {
        return Some(format!(
            "the rule on line {line} never applies, since {name} has no command; match its file with `args`"
        ));
    }
    if name != "Bash" && name.eq_ignore_ascii_case("bash") {
        return Some(format!(
            "the rule on line {line} is only for a tool named {name}; for every harness's shell, write \"Bash\""
        ));
    }
    rule.programs.iter().flatten().filter(|it| it.starts_with('/')).find_map(|written| {
        let resolved = fs::canonicalize(written).ok().filter(|it| it != Path::new(written))?;
        Some(format!(
            "{written} in the rule on line {line} leads through a symlink here; write \"{}\"",
            resolved.display()
        ))
    })
}
