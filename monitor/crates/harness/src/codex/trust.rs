//! Codex runs a hook only if `config.toml` has the hash of its definition, under a key made of its place in the file.

use std::path::Path;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use heck::ToSnakeCase;
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use crate::hook::{Change, is_hook};

/// What Codex takes a missing `timeout` for.
const DEFAULT_TIMEOUT: u64 = 600;

struct Place {
    key: String,
    /// None unless the hook is sandwatch's.
    hash: Option<String>,
}

/// The text of `config.toml`, if it must change with the hooks.
pub fn update(config: &str, change: &Change) -> Result<Option<String>> {
    let mut document: DocumentMut = config.parse()?;
    let before = document.to_string();
    let [old, new] = [change.old, change.new].map(|it| places(change.file, change.events, it));
    let hooks = table(document.as_table_mut(), "hooks")?;
    let state = table(hooks, "state")?;
    let is_new = |place: &&Place| new.iter().all(|it| it.key != place.key || it.hash.is_none());
    for gone in old.iter().filter(|place| place.hash.is_some()).filter(is_new) {
        state.remove(&gone.key);
    }
    // The user's hooks that came after ours move up, and would lose their trust.
    let [from, to] = [&old, &new].map(|places| places.iter().filter(|it| it.hash.is_none()));
    for (from, to) in from.zip(to).filter(|(from, to)| from.key != to.key) {
        if let Some(entry) = state.remove(&from.key) {
            state.insert(&to.key, entry);
        }
    }
    for Place { key, hash } in &new {
        let Some(hash) = hash else { continue };
        let entry = table(state, key)?;
        if entry.get("trusted_hash").and_then(Item::as_str) != Some(hash) {
            entry.insert("trusted_hash", toml_edit::value(hash));
        }
    }
    let after = document.to_string();
    Ok((after != before).then_some(after))
}

/// The keys under which Codex keeps the state of sandwatch's hooks.
pub fn own_keys(file: &Path, events: &[&str], settings: &Value) -> Vec<String> {
    let places = places(file, events, settings).into_iter();
    places.filter_map(|it| it.hash.and(Some(it.key))).collect()
}

fn places(file: &Path, events: &[&str], settings: &Value) -> Vec<Place> {
    let mut places = Vec::new();
    for event in events {
        let label = event.to_snake_case();
        for (outer, group) in items(&settings["hooks"][event]) {
            for (inner, hook) in items(&group["hooks"]) {
                let is_ours = hook["command"].as_str().is_some_and(is_hook);
                places.push(Place {
                    key: format!("{}:{label}:{outer}:{inner}", file.display()),
                    hash: is_ours.then(|| hash(&label, group, hook)),
                });
            }
        }
    }
    places
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

/// The table at `key`, which is added if missing. An added table is not written unless it gets a value.
fn table<'a>(parent: &'a mut dyn TableLike, key: &str) -> Result<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut new = Table::new();
        new.set_implicit(true);
        parent.insert(key, Item::Table(new));
    }
    let found = parent.get_mut(key).and_then(Item::as_table_like_mut);
    found.with_context(|| format!("`{key}` is not a table"))
}

/// The hash of a hook's definition, as compact JSON with sorted keys.
fn hash(event: &str, group: &Value, hook: &Value) -> String {
    let timeout = hook["timeout"].as_u64().unwrap_or(DEFAULT_TIMEOUT);
    let hook =
        json!({"async": false, "command": hook["command"], "timeout": timeout, "type": "command"});
    let mut definition = json!({"event_name": event, "hooks": [hook]});
    if group["matcher"].is_string() {
        definition["matcher"] = group["matcher"].clone();
    }
    format!("sha256:{}", hex::encode(digest(&SHA256, definition.to_string().as_bytes())))
}
