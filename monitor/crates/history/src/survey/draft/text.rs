//! Writes a draft as TOML. A sandbox's text gets in only through [`quoted`] and [`comment`].

use std::collections::BTreeSet;

use itertools::Itertools;
use sandwatch_core::model::text::printable;
use toml::Table;

use super::{List, Parts, egress::Egress, jail::Jail};
use crate::{
    describe::counted,
    survey::{commands::SHELL, peers, some_of},
};

const WIDTH: usize = 110;

/// Every escape of a JSON string is TOML's too. What JSON leaves raw and TOML forbids is never in an entry.
fn quoted(text: impl AsRef<str>) -> String {
    serde_json::Value::from(text.as_ref()).to_string()
}

fn comment(text: &str) -> String {
    format!("# {}\n", printable(text, 600))
}

/// A heading after a blank line, with its body. Like a list, it is left out if it is empty.
fn section(heading: &str, body: &str) -> String {
    if body.is_empty() { String::new() } else { format!("\n{heading}\n{body}") }
}

pub fn of(parts: &Parts, left_out: &[String], holes: &[String]) -> String {
    let kept = &parts.restrictions;
    let mut text =
        comment(&format!("Learned from {}. Read it before you rely on it.", parts.extent));
    text += "version = 1\nmode = \"enforce\"\n";
    text.extend(kept.default_action.iter().map(|it| format!("default_action = {}\n", quoted(it))));
    text += &egress(parts);
    text.extend(kept.apis.iter().map(|it| section("[[apis]]", &table(it))));
    text.extend(parts.jail.iter().map(files));
    if !kept.env.drop.is_empty() {
        text += &section("[env]", &wrapped("drop", &kept.env.drop));
    }
    text += &section("[limits]", &table(&kept.limits));
    text += &section("[approvals]", &table(&kept.approvals));
    if !parts.starter.needless.is_empty() {
        let why =
            comment("What the harness contacts for itself and can do without. These stay blocked.");
        let except = format!("except = [\n  {},\n]\n", parts.starter.needless.iter().join(",\n  "));
        text += &section(&(why + "[rules.egress_denied]"), &except);
    }
    for rule in &kept.tools {
        let why = comment("Kept from the policy that the sessions ran under.");
        text += &section(&(why + "[[tools]]"), &table(rule));
    }
    // A learned rule allows its calls, which would undo a `default_action` that asks or denies.
    if kept.default_action.is_none() {
        text += &grants(&parts.egress);
        for (tool, programs) in &parts.profiles {
            let why = format!("What {tool} ran. Any other program raises baseline_deviation.");
            text += &rule(&why, tool, &wrapped("programs", programs));
        }
    }
    for (title, notes) in [("# Left out:", left_out), ("# The record has holes:", holes)] {
        text += &section(title, &notes.iter().map(|note| comment(&format!("- {note}"))).join(""));
    }
    text
}

/// The keys of a table that comes from a valid policy.
fn table(keys: &Table) -> String {
    const FIRST: [&str; 4] = ["name", "command", "args", "action"];
    let place = |key: &str| FIRST.iter().position(|it| *it == key).unwrap_or(FIRST.len());
    let keys = keys.iter().sorted_by_key(|(key, _)| place(key));
    keys.map(|(key, value)| format!("{key} = {value}\n")).join("")
}

fn egress(Parts { egress, restrictions, starter, .. }: &Parts) -> String {
    let remark = |entry: &str| {
        if egress.guessed.contains(entry) {
            "only looked up, so the port is a guess"
        } else if entry.starts_with("unix:") && peers::is_service(entry) {
            "through it, the sandbox can act outside"
        } else {
            ""
        }
    };
    let mut keys = String::new();
    if egress.lacks_source && !egress.everyone.is_empty() {
        keys += &comment(
            "Every process may reach these. With `sandwatch hook install`, a new draft can give each to its command.",
        );
    }
    keys += &tall("allow", &explained(&egress.everyone, remark));
    if !restrictions.egress.deny.is_empty() {
        keys += &wrapped("deny", &restrictions.egress.deny);
    }
    if !starter.inbound.is_empty() {
        keys += &wrapped("inbound", &starter.inbound);
    }
    section("[harness]", &tall("egress", &explained(&egress.harness, remark)))
        + &section("[egress]", &keys)
}

fn files(jail: &Jail) -> String {
    let mut read = explained(&jail.read, |_| "");
    if !jail.read_only.is_empty() {
        read +=
            "  # Kept from tools, since what is in them would run later, outside the sandbox.\n";
        read += &filled(jail.read_only.iter().map(quoted));
    }
    // The slash has the jail make a folder that a program would make on its first start.
    let slashed = |(path, users): (&String, &BTreeSet<String>)| {
        let slash = if path.starts_with("~/") && jail.folders.contains(path) { "/" } else { "" };
        (format!("{path}{slash}"), users.clone())
    };
    let write = explained(&jail.write.iter().map(slashed).collect(), |_| "");
    let mut keys = tall("read", &read) + &tall("write", &write);
    if !jail.deny.is_empty() {
        keys += "# Credentials that no tool used, start-up files, and what was denied before.\n";
        keys += &wrapped("deny", &jail.deny);
    }
    section("[files]", &keys)
}

fn grants(egress: &Egress) -> String {
    let mut text = String::new();
    for ((tool, command), entries, calls) in egress.rules() {
        let calls = counted(calls as u64, "call");
        let why = format!("Reached by {calls}. Open only to such a call, while it runs.");
        let command = command.iter().map(|it| format!("command = {}\n", quoted(it))).join("");
        text += &rule(&why, tool, &(command + &wrapped("egress", entries)));
    }
    let companions = egress.companions();
    if !companions.is_empty() {
        let why = "These ran in one call with those above, and share that call's egress.";
        text += &rule(why, SHELL, &wrapped("command", companions));
    }
    text
}

fn rule(why: &str, tool: &str, keys: &str) -> String {
    format!("\n{}[[tools]]\nname = {}\n{keys}", comment(why), quoted(tool))
}

/// A list whose items are on lines of their own.
fn tall(key: &str, lines: &str) -> String {
    if lines.is_empty() { String::new() } else { format!("{key} = [\n{lines}]\n") }
}

/// One entry on each line, with a comment on who needs it.
fn explained(list: &List, remark: impl Fn(&str) -> &'static str) -> String {
    let widths = list.keys().map(|entry| quoted(entry).chars().count() + 1);
    let width = widths.filter(|it| *it < 50).max().unwrap_or(0);
    let line = |(entry, users): (&String, _)| {
        let why = [&some_of(users), remark(entry)].iter().filter(|it| !it.is_empty()).join("; ");
        let why = if why.is_empty() { why } else { comment(&why) };
        format!("  {:width$}  {why}", quoted(entry) + ",").trim_end().to_owned() + "\n"
    };
    list.iter().map(line).collect()
}

fn wrapped(key: &str, items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let items: Vec<_> = items.into_iter().map(quoted).collect();
    let whole = format!("{key} = [{}]", items.join(", "));
    if whole.len() <= WIDTH { whole + "\n" } else { tall(key, &filled(items)) }
}

/// As many items on each line as fit.
fn filled(items: impl IntoIterator<Item = String>) -> String {
    let items = items.into_iter().map(|item| format!("  {item},"));
    let lines = items.coalesce(|line, item| {
        if line.len() + item.len() - 1 > WIDTH { Err((line, item)) } else { Ok(line + &item[1..]) }
    });
    lines.map(|line| line + "\n").collect()
}
