//! The keys of an `[[apis]]` table.

use std::{collections::BTreeMap, path::PathBuf};

use super::{Api, Preset, Route};
use crate::policy::document::{Node, Result, Table};

const KEYS: [&str; 8] =
    ["url", "url_env", "key_env", "key_file", "key_header", "for", "allow", "preset"];
const MAX_APIS: usize = 64;
const MAX_ROUTES: usize = 1024;

/// `vars` has the present values of the [`variables`].
pub fn entries(tables: &Node, vars: &BTreeMap<String, String>) -> Result<Vec<Api>> {
    let mut all = Vec::new();
    for table in tables.at_most(MAX_APIS, "")?.items()? {
        all.extend(entry(&table, vars)?);
    }
    Ok(all)
}

/// The variables whose present value may be an entry's URL.
pub fn variables(tables: &Node) -> Vec<String> {
    let tables = tables.items().unwrap_or_default();
    let of = |table: &Node| {
        let preset = table.child("preset").and_then(|it| Preset::from_name(it.text().ok()?));
        let own = table.child("url_env").filter(|_| table.child("url").is_none());
        let own = own.and_then(|it| names(&it).ok()).unwrap_or_default();
        preset.into_iter().flat_map(Preset::url_variables).map(String::from).chain(own)
    };
    tables.iter().flat_map(of).collect()
}

/// Every variable that the tables name as a key's, or that their presets would, whether or not it is used.
pub fn key_variables(tables: &Node) -> Vec<String> {
    let of = |table: &Node| {
        let preset = table.child("preset").and_then(|it| Preset::from_name(it.text().ok()?));
        let own = table.child("key_env").and_then(|it| names(&it).ok()).unwrap_or_default();
        preset.into_iter().flat_map(Preset::key_variables).map(String::from).chain(own)
    };
    tables.items().unwrap_or_default().iter().flat_map(of).collect()
}

/// One variable's name, or a list of them.
fn names(field: &Node) -> Result<Vec<String>> {
    let name = |text: &str| {
        let is_name = text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let kinds = [char::is_lowercase, char::is_uppercase, char::is_numeric];
        let is_key = text.len() >= 32 && kinds.iter().all(|kind| text.contains(*kind));
        Some(text.to_owned()).filter(|it| is_name && !is_key && !it.is_empty() && it.len() <= 64)
    };
    // The error must not show the value, which may be the key itself.
    let problem = format!("`{}` is a variable's name, with no $ and no value", field.key);
    let one = |item: &Node| name(item.text()?).ok_or_else(|| item.error(&problem));
    if field.value.is_array() {
        field.items()?.iter().map(one).collect()
    } else {
        Ok(vec![one(field)?])
    }
}

fn entry(table: &Node, vars: &BTreeMap<String, String>) -> Result<Vec<Api>> {
    if let Some(field) = table.child("key") {
        return Err(
            field.error("a key does not belong in this file; name its variable in `key_env`")
        );
    }
    let keys = table.table(&KEYS)?;
    let mut apis = services(table, &keys, vars)?;
    let is_for_tools = keys.read("for", |it| it.choice(&[("harness", false), ("tools", true)]))?;
    let allow =
        keys.read("allow", |it| it.at_most(MAX_ROUTES, "")?.list(str::parse::<Route>).map(Some))?;
    for api in &mut apis {
        (api.is_for_tools, api.allow, api.line) = (is_for_tools, allow.clone(), table.line());
    }
    let Some(api) = apis.first_mut() else { return Ok(apis) };
    if let Some((field, routes)) = keys.get("allow").zip(allow)
        && let Some(route) = routes.iter().find(|it| !it.reaches_below(&api.url.path))
    {
        let base = &api.url.path;
        return Err(field.error(format!(
            "\"{route}\" allows nothing: write the whole path, which begins with {base}"
        )));
    }
    if let Some(field) = keys.get("key_env") {
        api.key_env = names(field)?;
    }
    if let Some(field) = keys.get("key_file") {
        if keys.get("key_env").is_some() {
            return Err(field.error("give `key_env` or `key_file`, and not both"));
        }
        let absolute = |it: &str| it.starts_with('/').then(|| PathBuf::from(it));
        api.key_file = Some(field.parse(|it| absolute(it).ok_or("write the whole path"))?);
        api.key_env.clear();
    }
    if let Some(field) = keys.get("key_header") {
        let name =
            field.parse(|it| it.parse::<http::HeaderName>().or(Err("this is no header's name")))?;
        api.key_header = Some(name.to_string());
    }
    Ok(apis)
}

/// What a table serves. That is nothing if it takes its URL from a variable that is not set.
fn services(table: &Node, keys: &Table, vars: &BTreeMap<String, String>) -> Result<Vec<Api>> {
    let url = keys.read("url", |it| it.parse(str::parse).map(Some))?;
    let url_env = keys.read("url_env", names)?;
    if let Some(field) = keys.get("preset") {
        let choices: Vec<_> = Preset::ALL.iter().map(|it| (it.name(), *it)).collect();
        let value = |name: &str| vars.get(name).filter(|_| url.is_none()).cloned();
        let mut apis = field.choice(&choices)?.apis(value).map_err(|it| field.error(it))?;
        apis[0].url_env.extend(url_env);
        if let Some(url) = url {
            apis[0].url = url;
        }
        return Ok(apis);
    }
    let given =
        url_env.iter().find_map(|it| vars.get_key_value(it).filter(|(_, it)| !it.is_empty()));
    let url = match (url, given) {
        (Some(url), _) => url,
        (None, Some((name, it))) => {
            it.parse().map_err(|it| table.error(format!("${name}: {it}")))?
        }
        (None, None) if url_env.is_empty() => {
            return Err(
                table.error("an API needs a `url`, a `preset`, or a `url_env` that holds its URL")
            );
        }
        (None, None) => return Ok(Vec::new()),
    };
    let (key_env, key_file, key_header, is_for_tools, allow, preset, line) = Default::default();
    Ok(vec![Api { url, url_env, key_env, key_file, key_header, is_for_tools, allow, preset, line }])
}
