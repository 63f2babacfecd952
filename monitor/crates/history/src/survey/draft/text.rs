//! Writes a draft as TOML. A sandbox's text gets in only through [`quoted`] and [`comment`].

use std::collections::BTreeSet;

use sandwatch_core::model::text::printable;
use toml::{Table, Value};

use super::{List, Parts, egress::Egress, jail::Jail};
use crate::{
    describe::counted,
    survey::{commands::SHELL, peers, some_of},
};

const WIDTH: usize = 110;
const SHOWN_USERS: usize = 3;

/// Every escape of a JSON string is TOML's too. What JSON leaves raw and TOML forbids is never in an entry.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn comment(text: &str) -> String {
    format!("# {}", printable(text, 600))
}

pub fn of(parts: &Parts, left_out: &[String], holes: &[String]) -> String {
    let mut lines = vec![
        comment(&format!("Learned from {}. Read it before you rely on it.", parts.extent)),
        "version = 1".into(),
        "mode = \"enforce\"".into(),
    ];
    let kept = &parts.restrictions;
    lines.extend(kept.default_action.iter().map(|it| format!("default_action = {}", quoted(it))));
    egress(parts, &mut lines);
    if let Some(jail) = &parts.jail {
        files(jail, &mut lines);
    }
    if !kept.env.drop.is_empty() {
        lines.extend([String::new(), "[env]".into()]);
        wrapped("drop", &kept.env.drop, &mut lines);
    }
    for (name, keys) in [("[limits]", &kept.limits), ("[approvals]", &kept.approvals)] {
        if !keys.is_empty() {
            lines.extend([String::new(), name.into()]);
            table(keys, &mut lines);
        }
    }
    if !parts.starter.needless.is_empty() {
        let why =
            comment("What the harness contacts for itself and can do without. These stay blocked.");
        lines.extend([String::new(), why, "[rules.egress_denied]".into(), "except = [".into()]);
        lines.extend(
            parts.starter.needless.iter().map(|it| format!("  {},", Value::from(it.clone()))),
        );
        lines.push("]".into());
    }
    for rule in &kept.tools {
        lines.extend([
            String::new(),
            comment("Kept from the policy that the sessions ran under."),
            "[[tools]]".into(),
        ]);
        table(rule, &mut lines);
    }
    // A learned rule allows its calls, which would undo a `default_action` that asks or denies.
    if kept.default_action.is_none() {
        grants(&parts.egress, &mut lines);
        for (tool, programs) in &parts.profiles {
            let why = format!("What {tool} ran. Any other program raises baseline_deviation.");
            rule(&why, tool, &mut lines);
            wrapped("programs", programs, &mut lines);
        }
    }
    for (title, notes) in [("Left out:", left_out), ("The record has holes:", holes)] {
        if !notes.is_empty() {
            lines.extend([String::new(), comment(title)]);
            lines.extend(notes.iter().map(|note| comment(&format!("- {note}"))));
        }
    }
    lines.join("\n") + "\n"
}

/// The keys of a table that comes from a valid policy.
fn table(keys: &Table, lines: &mut Vec<String>) {
    const FIRST: [&str; 4] = ["name", "command", "args", "action"];
    let mut keys: Vec<_> = keys.iter().collect();
    keys.sort_by_key(|(key, _)| FIRST.iter().position(|it| it == key).unwrap_or(FIRST.len()));
    lines.extend(keys.into_iter().map(|(key, value)| format!("{key} = {value}")));
}

fn egress(parts: &Parts, lines: &mut Vec<String>) {
    let (egress, deny, inbound) =
        (&parts.egress, &parts.restrictions.egress.deny, &parts.starter.inbound);
    let remark = |entry: &str| {
        if egress.guessed.contains(entry) {
            "only looked up, so the port is a guess"
        } else if entry.starts_with("unix:") && peers::is_service(entry) {
            "through it, the sandbox can act outside"
        } else {
            ""
        }
    };
    if !egress.harness.is_empty() {
        lines.extend([String::new(), "[harness]".into()]);
        explained("egress", &egress.harness, remark, lines);
    }
    if !(egress.everyone.is_empty() && deny.is_empty() && inbound.is_empty()) {
        lines.extend([String::new(), "[egress]".into()]);
    }
    if egress.lacks_source && !egress.everyone.is_empty() {
        lines.push(comment("Every process may reach these. With `sandwatch hook install`, a new draft can give each to its command."));
    }
    explained("allow", &egress.everyone, remark, lines);
    if !deny.is_empty() {
        wrapped("deny", deny, lines);
    }
    if !inbound.is_empty() {
        wrapped("inbound", inbound, lines);
    }
}

fn files(jail: &Jail, lines: &mut Vec<String>) {
    lines.extend([String::new(), "[files]".into()]);
    explained("read", &jail.read, |_| "", lines);
    if !jail.read_only.is_empty() {
        // Reopens the `read` list. It was written, since it always holds the container markers.
        lines.pop();
        lines.push(format!(
            "  {}",
            comment("Kept from tools, since what is in them would run later, outside the sandbox.")
        ));
        filled(jail.read_only.iter().map(|it| quoted(it)), lines);
    }
    // The slash has the jail make a folder that a program would make on its first start.
    let slashed = |(path, users): (&String, &BTreeSet<String>)| {
        let slash = if path.starts_with("~/") && jail.folders.contains(path) { "/" } else { "" };
        (format!("{path}{slash}"), users.clone())
    };
    explained("write", &jail.write.iter().map(slashed).collect(), |_| "", lines);
    if !jail.deny.is_empty() {
        lines.push(comment(
            "Credentials that no tool used, start-up files, and what was denied before.",
        ));
        wrapped("deny", &jail.deny, lines);
    }
}

fn grants(egress: &Egress, lines: &mut Vec<String>) {
    for ((tool, command), (entries, calls)) in egress.rules() {
        let calls = counted(calls as u64, "call");
        rule(
            &format!("Reached by {calls}. Open only to such a call, while it runs."),
            &tool,
            lines,
        );
        lines.extend(command.map(|command| format!("command = {}", quoted(&command))));
        wrapped("egress", &entries, lines);
    }
    let companions = egress.companions();
    if !companions.is_empty() {
        rule("These ran in one call with those above, and share that call's egress.", SHELL, lines);
        wrapped("command", &companions, lines);
    }
}

fn rule(why: &str, tool: &str, lines: &mut Vec<String>) {
    lines.extend([
        String::new(),
        comment(why),
        "[[tools]]".into(),
        format!("name = {}", quoted(tool)),
    ]);
}

/// Writes a list with one entry on each line, and a comment on who needs it.
fn explained(
    key: &str,
    list: &List,
    remark: impl Fn(&str) -> &'static str,
    lines: &mut Vec<String>,
) {
    if list.is_empty() {
        return;
    }
    let width =
        list.keys().map(|entry| quoted(entry).chars().count() + 1).filter(|it| *it < 50).max();
    lines.push(format!("{key} = ["));
    for (entry, users) in list {
        let users = some_of(users, SHOWN_USERS);
        let why: Vec<_> = [&users, remark(entry)].into_iter().filter(|it| !it.is_empty()).collect();
        let why = if why.is_empty() { String::new() } else { comment(&why.join("; ")) };
        let line = format!("  {:width$}  {why}", quoted(entry) + ",", width = width.unwrap_or(0));
        lines.push(line.trim_end().into());
    }
    lines.push("]".into());
}

fn wrapped(key: &str, items: impl IntoIterator<Item = impl AsRef<str>>, lines: &mut Vec<String>) {
    let items: Vec<_> = items.into_iter().map(|item| quoted(item.as_ref())).collect();
    let whole = format!("{key} = [{}]", items.join(", "));
    if whole.len() <= WIDTH {
        return lines.push(whole);
    }
    lines.push(format!("{key} = ["));
    filled(items, lines);
}

/// The rest of a list, with as many items on a line as fit.
fn filled(items: impl IntoIterator<Item = String>, lines: &mut Vec<String>) {
    let mut line = String::from(" ");
    for item in items {
        if line.len() > 1 && line.len() + item.len() + 2 > WIDTH {
            lines.push(std::mem::replace(&mut line, " ".into()));
        }
        line.extend([" ", &item, ","]);
    }
    lines.extend([line, "]".into()]);
}
