//! The keys of a `[[detect]]` table.

use super::{Detection, Detections, PathSet, Programs};
use crate::{
    model::{EffectIntent, FileOp, Rule, Severity},
    policy::{
        document::{Node, Result},
        tools::parse::one_or_more,
    },
};

const KEYS: &[&str] = &[
    "name", "severity", "kind", "op", "path", "host", "program", "ancestor", "args", "tool",
    "intent", "attack", "reason",
];
const KINDS: [&str; 5] = ["file", "exec", "connect", "dns", "listen"];
/// What `op = "modify"` stands for: every way to give a path new content, or to make it run.
const MODIFY: [FileOp; 7] = {
    use FileOp::{Chmod, Link, Mknod, Rename, Symlink, Truncate, Write};
    [Write, Truncate, Rename, Link, Symlink, Mknod, Chmod]
};
/// Every event is compared with every rule.
const MAX_RULES: usize = 100;
const MAX_ITEMS: usize = 64;

pub fn detections(fields: &[Node], is_built_in: bool) -> Result<Detections> {
    let mut tables = Vec::new();
    for field in fields {
        tables.extend(field.at_most(MAX_RULES, "")?.items()?);
    }
    let all = tables.iter().map(|table| detection(table, is_built_in));
    all.collect::<Result<_>>().map(Detections::new)
}

fn detection(table: &Node, is_built_in: bool) -> Result<Detection> {
    let fields = table.table(KEYS)?;
    let field = |key| fields.get(key);
    let required =
        |key| field(key).ok_or_else(|| table.error(format!("a [[detect]] rule needs a `{key}`")));
    let rule = required("name")?.parse(|name| match Rule::typed(name)? {
        rule if is_built_in || matches!(rule, Rule::Detect(_)) => Ok(rule),
        _ => Err("a built-in rule has this name; choose another".to_owned()),
    })?;
    let kind = required("kind")?.choice(&KINDS.map(|it| (it, it)))?;
    for (key, kinds) in [("op", &KINDS[..1]), ("path", &KINDS[..2]), ("host", &KINDS[2..4])] {
        if let Some(field) = field(key).filter(|_| !kinds.contains(&kind)) {
            return Err(field.error(format!("`{key}` needs kind = \"{}\"", kinds.join("\" or \""))));
        }
    }
    let mut paths = PathSet::default();
    for text in each(field("path"), |it| {
        it.parse(|text| PathSet::default().add(text).map(|()| text.to_owned()))
    })? {
        paths.add(&text).map_err(|problem| table.error(problem))?;
    }
    let single = FileOp::ALL.iter().map(|op| (op.name(), std::slice::from_ref(op)));
    let ops: Vec<_> = single.chain([("modify", &MODIFY[..])]).collect();
    let severities: Vec<_> = Severity::ALL.iter().map(|it| (it.name(), *it)).collect();
    let intents: Vec<_> = EffectIntent::ALL.iter().map(|it| (it.name(), *it)).collect();
    let texts = |key| each(field(key), |it| it.parse(word));
    Ok(Detection {
        rule,
        kind,
        paths,
        line: table.line(),
        severity: field("severity").map_or(Ok(Severity::Warning), |it| it.choice(&severities))?,
        reason: field("reason").map_or(Ok(""), Node::text)?.trim().trim_end_matches('.').into(),
        attack: each(field("attack"), |it| it.parse(technique))?,
        intents: each(field("intent"), |it| it.choice(&intents))?,
        ops: each(field("op"), |it| it.choice(&ops))?.concat(),
        hosts: each(field("host"), |it| it.parse(str::parse))?,
        programs: programs(field("program"))?,
        ancestors: programs(field("ancestor"))?,
        args: texts("args")?,
        tools: texts("tool")?,
    })
}

/// Reads a key that takes one value or a list.
fn each<T>(field: Option<&Node>, parse: impl Fn(&Node) -> Result<T>) -> Result<Vec<T>> {
    let Some(field) = field else { return Ok(Vec::new()) };
    if field.value.is_array() {
        field.at_most(MAX_ITEMS, "")?;
    }
    one_or_more(field, parse)
}

fn word(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("this is empty; give a value or remove it") } else { Ok(text.into()) }
}

fn programs(field: Option<&Node>) -> Result<Programs> {
    let mut programs = Programs::default();
    for text in each(field, |it| it.parse(word))? {
        match field.filter(|_| text.contains('/')) {
            Some(field) => programs.paths.add(&text).map_err(|problem| field.error(problem))?,
            None => programs.names.push(text),
        }
    }
    Ok(programs)
}

fn technique(text: &str) -> Result<String, &'static str> {
    let shape: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let is_valid = matches!(shape.as_str(), "T0000" | "T0000.000");
    is_valid
        .then(|| text.into())
        .ok_or("write a MITRE ATT&CK technique id, such as T1546 or T1546.004")
}
