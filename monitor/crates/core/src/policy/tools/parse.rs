//! The keys of a `[[tools]]` table.

use toml::de::DeValue;

use super::{ArgPattern, CommandPattern, ToolRule, args::Wanted, name::NamePattern};
use crate::{
    model::{Permission, PolicySource},
    policy::{
        document::{Node, Result},
        except::Pattern,
        parse::unknown,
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
    if field.value.is_table() {
        return Err(field.error("each rule starts with [[tools]], in double brackets"));
    }
    field.items()?.map(|table| rule(&table, source)).collect()
}

fn rule(table: &Node, source: &PolicySource) -> Result<ToolRule> {
    let mut rule = ToolRule {
        line: table.line(),
        name: String::new(),
        commands: Vec::new(),
        args: Vec::new(),
        action: Permission::Allow,
        egress: Vec::new(),
        programs: None,
        reason: String::new(),
        reads: Vec::new(),
        writes: Vec::new(),
        names: NamePattern::default(),
        profile: Vec::new(),
    };
    for field in table.fields()? {
        match field.key {
            "name" => rule.name = field.parse(name)?,
            "command" => {
                let place = place(source);
                rule.commands =
                    one_or_more(&field, |it| it.parse(|text| CommandPattern::parse(text, &place)))?;
            }
            "args" => args(&field, "", source, &mut rule.args)?,
            "action" => rule.action = action(&field)?,
            "egress" => {
                for item in field.items()? {
                    if item.text()?.starts_with(socket::PREFIX) {
                        return Err(item.error(
                            "a socket can't be shown to one call; put it in [egress] allow",
                        ));
                    }
                    rule.egress.push(item.parse(str::parse)?);
                }
            }
            "programs" => {
                let programs = rule.programs.insert(Vec::new());
                for item in field.items()? {
                    rule.profile.push(item.parse(|text| Pattern::parse(text, source))?);
                    programs.push(item.text()?.to_owned());
                }
            }
            "reads" => rule.reads = shared::stores(&field)?,
            "writes" => rule.writes = shared::stores(&field)?,
            "reason" => field.text()?.trim().clone_into(&mut rule.reason),
            _ => return Err(unknown(&field, KEYS)),
        }
    }
    if rule.name.is_empty() {
        return Err(table
            .error("a [[tools]] rule needs a `name`, such as \"Bash\", or \"*\" for every tool"));
    }
    if rule.action == Permission::Deny && !rule.egress.is_empty() {
        return Err(table.error(
            "a denied call gets no `egress`; to keep every call from a host, use [egress] deny",
        ));
    }
    rule.names = NamePattern::new(&rule.name);
    Ok(rule)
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

fn one_or_more<T>(field: &Node, parse: impl Fn(&Node) -> Result<T>) -> Result<Vec<T>> {
    match field.value.as_array() {
        None => Ok(vec![parse(field)?]),
        Some(items) if items.is_empty() => {
            Err(field.error(format!("`{}` is an empty list, which nothing matches", field.name)))
        }
        Some(_) => field.items()?.map(|item| parse(&item)).collect(),
    }
}

fn args(
    table: &Node,
    prefix: &str,
    source: &PolicySource,
    found: &mut Vec<ArgPattern>,
) -> Result<()> {
    let fields = table.fields()?;
    if fields.is_empty() {
        return Err(
            table.error(format!("`{}` is empty; name an argument, or remove it", table.name))
        );
    }
    for field in fields {
        let key = format!("{prefix}{}", field.key);
        if field.value.is_table() {
            args(&field, &format!("{key}."), source, found)?;
        } else {
            found.push(ArgPattern { key, wanted: one_or_more(&field, |it| wanted(it, source))? });
        }
    }
    Ok(())
}

fn wanted(field: &Node, source: &PolicySource) -> Result<Wanted> {
    let is_path = |text: &str| {
        matches!(text, "." | "~")
            || ["/", "./", "../", "~/", "**/"].iter().any(|it| text.starts_with(it))
    };
    let number = match field.value {
        DeValue::String(text) if is_path(text) => {
            return Ok(Wanted::Path(
                text.to_string(),
                field.parse(|it| Pattern::parse(it, source))?,
            ));
        }
        DeValue::String(text) => return Ok(Wanted::Text(text.to_string())),
        DeValue::Boolean(flag) => return Ok(Wanted::Flag(*flag)),
        DeValue::Integer(it) => i64::from_str_radix(it.as_str(), it.radix())
            .ok()
            .and_then(|it| serde_json::Number::from(it).as_f64()),
        DeValue::Float(it) => it.as_str().parse().ok().filter(|it: &f64| it.is_finite()),
        _ => None,
    };
    number.map(Wanted::Number).ok_or_else(|| {
        field.error(format!(
            "`{}`: expected text, a number, true, false, or a list of those",
            field.name
        ))
    })
}
