//! The keys of a `[[tools]]` table.

use toml::de::DeValue;

use super::{ArgPattern, CommandPattern, ToolRule, args::Wanted, name::NamePattern};
use crate::{
    model::{Permission, PolicySource},
    policy::{
        Endpoint,
        document::{Node, Result},
        globs::Pattern,
        shared,
        shell::steps::Place,
        socket,
    },
};

const KEYS: &[&str] =
    &["name", "command", "args", "action", "egress", "programs", "reason", "reads", "writes"];

pub fn action(field: &Node) -> Result<Permission> {
    field.choice(&Permission::ALL.iter().map(|it| (it.name(), *it)).collect::<Vec<_>>())
}

pub fn place(source: &PolicySource) -> Place {
    Place { home: source.home.clone(), cwd: source.cwd.clone() }
}

pub fn rules(field: &Node, source: &PolicySource) -> Result<Vec<ToolRule>> {
    field.items()?.iter().map(|table| rule(table, source)).collect()
}

fn rule(table: &Node, source: &PolicySource) -> Result<ToolRule> {
    let (keys, place) = (table.table(KEYS)?, place(source));
    let command = |item: &Node| item.parse(|text| CommandPattern::parse(text, &place));
    let name = keys.read("name", |it| it.parse(name))?;
    let profile = keys.read("programs", |it| it.list(|text| Pattern::parse(text, source)))?;
    let rule = ToolRule {
        line: table.line(),
        names: NamePattern::new(&name),
        name,
        commands: keys.read("command", |it| one_or_more(it, command))?,
        args: keys.read("args", |it| args(it, "", source))?,
        action: keys.get("action").map_or(Ok(Permission::Allow), action)?,
        egress: keys.read("egress", |it| it.items()?.iter().map(endpoint).collect())?,
        programs: keys
            .get("programs")
            .map(|_| profile.iter().map(|it| it.written.clone()).collect()),
        profile,
        reason: keys.read("reason", Node::text)?.trim().to_owned(),
        reads: keys.read("reads", shared::stores)?,
        writes: keys.read("writes", shared::stores)?,
    };
    if rule.name.is_empty() {
        return Err(table
            .error("a [[tools]] rule needs a `name`, such as \"Bash\", or \"*\" for every tool"));
    }
    if rule.action == Permission::Deny && !rule.egress.is_empty() {
        return Err(table.error(
            "a denied call gets no `egress`; to keep every call from a host, use [egress] deny",
        ));
    }
    Ok(rule)
}

fn endpoint(item: &Node) -> Result<Endpoint> {
    if item.text()?.starts_with(socket::PREFIX) {
        return Err(item.error("a socket can't be shown to one call; put it in [egress] allow"));
    }
    item.parse(str::parse)
}

fn name(text: &str) -> Result<String, &'static str> {
    if text.contains('(') {
        return Err(
            "`name` is only the tool's name; what it runs goes in `command`, and its arguments in `args`",
        );
    }
    if text.contains(['|', ',', '?', '[', '{'])
        || text.contains(char::is_control)
        || text.trim() != text
    {
        return Err("`name` is one tool's name, in which only `*` is a wildcard");
    }
    Ok(text.to_owned())
}

pub fn one_or_more<T>(field: &Node, parse: impl Fn(&Node) -> Result<T>) -> Result<Vec<T>> {
    match field.value.as_array() {
        None => Ok(vec![parse(field)?]),
        Some(items) if items.is_empty() => {
            Err(field.error(format!("`{}` is an empty list, which nothing matches", field.name)))
        }
        Some(_) => field.items()?.iter().map(parse).collect(),
    }
}

fn args(table: &Node, prefix: &str, source: &PolicySource) -> Result<Vec<ArgPattern>> {
    let fields = table.fields()?;
    if fields.is_empty() {
        return Err(
            table.error(format!("`{}` is empty; name an argument, or remove it", table.name))
        );
    }
    let mut found = Vec::new();
    for field in fields {
        let key = format!("{prefix}{}", field.key);
        if field.value.is_table() {
            found.extend(args(&field, &format!("{key}."), source)?);
        } else {
            found.push(ArgPattern { key, wanted: one_or_more(&field, |it| wanted(it, source))? });
        }
    }
    Ok(found)
}

fn wanted(field: &Node, source: &PolicySource) -> Result<Wanted> {
    let is_path = |text: &str| {
        matches!(text, "." | "~")
            || ["/", "./", "../", "~/", "**/"].iter().any(|it| text.starts_with(it))
    };
    let number = match field.value {
        DeValue::String(text) if is_path(text) => {
            let pattern = field.parse(|it| Pattern::parse(it, source))?;
            let folded = pattern.folded().map(Box::new);
            return Ok(Wanted::Path(pattern, folded));
        }
        DeValue::String(text) => return Ok(Wanted::Text(text.to_string())),
        DeValue::Boolean(flag) => return Ok(Wanted::Flag(*flag)),
        DeValue::Float(it) => it.as_str().parse().ok().filter(|it: &f64| it.is_finite()),
        _ => field.integer().and_then(|it| serde_json::Number::from(it).as_f64()),
    };
    number.map(Wanted::Number).ok_or_else(|| {
        field.error(format!(
            "`{}`: expected text, a number, true, false, or a list of those",
            field.name
        ))
    })
}
