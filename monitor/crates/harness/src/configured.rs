//! The hooks and servers in a harness's settings, for a harness that does not mark them in their environment.

use sandwatch_core::model::{Hints, Origin};
use serde_json::Value;

use crate::{
    exec::{self, Exec, users_code},
    json,
};

/// What the user has told a harness to run.
#[derive(Default)]
pub struct Configured {
    hooks: Vec<String>,
    /// Each gets one more argument, the notification as JSON.
    notifiers: Vec<Vec<String>>,
    servers: Vec<Vec<String>>,
}

/// A word, or a list of them.
fn words(value: &Value) -> impl Iterator<Item = String> {
    members(value).chain([value]).filter_map(Value::as_str).map(json::text)
}

impl Configured {
    pub fn add_hook(&mut self, command: &Value) {
        self.hooks.extend(command.as_str().map(json::text));
    }

    pub fn add_notifier(&mut self, argv: &Value) {
        self.notifiers.push(words(argv).collect());
    }

    /// `servers` has a `command`, and perhaps `args`, under each name.
    pub fn add_servers(&mut self, servers: &Value) {
        let argv = |it: &Value| words(&it["command"]).chain(words(&it["args"])).collect();
        self.servers.extend(members(servers).filter(|it| !it["command"].is_null()).map(argv));
    }

    pub fn hints(&self, exec: &Exec) -> Option<Hints> {
        let runs = |words: &[String], extra: usize| {
            let Some((program, args)) = words.split_first() else { return false };
            exec.args_of(exec::file_name(program)).is_some_and(|given| {
                given.len() == args.len() + extra && given[..args.len()] == *args
            })
        };
        let hook = exec.script().is_some_and(|script| self.hooks.iter().any(|hook| hook == script));
        if hook || self.notifiers.iter().any(|words| runs(words, 1)) {
            return Some(users_code(Origin::Hook));
        }
        self.servers.iter().any(|words| runs(words, 0)).then(|| users_code(Origin::Server))
    }
}

/// The items of an array, or the values of an object.
pub fn members(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value.as_object().into_iter().flat_map(serde_json::Map::values);
    value.as_array().into_iter().flatten().chain(fields)
}
