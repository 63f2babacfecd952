//! What a call of an unknown harness does, going by the names of its tool and its arguments.

use sandwatch_core::model::Intent;
use serde_json::Value;

use crate::record::{self, Reading};

const READING: &[&str] = &[
    "cat", "find", "glob", "grep", "head", "list", "ls", "read", "search", "show", "stat", "tail",
    "tree", "view",
];
const WRITING: &[&str] = &[
    "append", "create", "delete", "edit", "insert", "move", "patch", "remove", "replace", "save",
    "update", "write",
];
const COMMANDS: &[&str] = &["argv", "cmd", "cmdline", "command", "commands"];
/// A tool with such a name has a command in its only argument, whatever that is called.
const SHELLS: &[&str] = &["bash", "sh", "shell", "terminal", "zsh"];
const PATHS: &[&str] =
    &["dir", "directory", "file", "filename", "filepath", "files", "folder", "path", "paths"];

/// The words of a name such as `read_file` or `listFiles`, in lower case.
fn words(name: &str) -> Vec<String> {
    let letters: Vec<_> = name.chars().collect();
    let words = letters.chunk_by(|a, b| {
        a.is_alphabetic() && b.is_alphabetic() && !(a.is_lowercase() && b.is_uppercase())
    });
    words.map(|it| String::from_iter(it).to_ascii_lowercase()).collect()
}

fn has_word(name: &str, known: &[&str]) -> bool {
    words(name).iter().any(|it| known.contains(&it.as_str()))
}

/// Nothing says how an unknown harness carries out a file tool, so it may start a process.
pub fn file_intent(tool: &str, paths: Vec<String>) -> Intent {
    if has_word(tool, READING) && !has_word(tool, WRITING) {
        Intent::Read { paths, spawns: true }
    } else {
        Intent::Write { paths, spawns: true }
    }
}

fn paths_in(input: &Value) -> Vec<&str> {
    let is_path = |name: &str| words(name).last().is_some_and(|it| PATHS.contains(&it.as_str()));
    let named = input.as_object().into_iter().flatten().filter(|(name, _)| is_path(name));
    let values =
        named.flat_map(|(_, it)| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    values.filter_map(Value::as_str).collect()
}

/// The arguments that hold a command, the likeliest first. An editor's `command` is a verb, such as `view`, beside a path.
pub fn command_fields<'a>(tool: &str, input: &'a Value) -> Vec<&'a str> {
    let Some(fields) = input.as_object() else { return Vec::new() };
    let is_verb = |it: &str| {
        let is_known = has_word(it, WRITING) || it == "view";
        is_known
            && it.chars().all(|it| it.is_ascii_lowercase() || it == '_')
            && !paths_in(input).is_empty()
    };
    let usable = || {
        let is_command =
            |it: &Value| record::command(it).is_some() && !it.as_str().is_some_and(is_verb);
        fields.iter().filter(move |(_, it)| is_command(it)).map(|(name, _)| name.as_str())
    };
    let is_named =
        |name: &&str| words(name).last().is_some_and(|it| COMMANDS.contains(&it.as_str()));
    let mut named: Vec<_> = usable().filter(is_named).collect();
    named.sort_by_key(|it| (*it != "command", !COMMANDS.contains(it)));
    if named.is_empty() && has_word(tool, SHELLS) && usable().count() == 1 {
        return usable().collect();
    }
    named
}

/// Whether each item of this argument is a command of its own, and not a word of one.
pub fn lists_commands(field: &str) -> bool {
    field.to_ascii_lowercase().ends_with("commands")
}

/// An argument's commands, as a shell would take them.
fn script(field: &str, value: &Value) -> String {
    let text = |it: &Value| it.as_str().map_or_else(|| it.to_string(), Into::into);
    let Some(items) = value.as_array() else { return text(value) };
    if lists_commands(field) {
        return items.iter().map(text).collect::<Vec<_>>().join("\n");
    }
    let quoted = items.iter().map(|it| format!("'{}'", text(it).replace('\'', r"'\''")));
    quoted.collect::<Vec<_>>().join(" ")
}

pub fn intent(tool: &str, input: &Value, log: &Reading) -> Intent {
    if input.is_string() && has_word(tool, SHELLS) {
        return record::run(input);
    }
    match command_fields(tool, input)[..] {
        [] => {}
        [field] if !lists_commands(field) => return record::run(&input[field]),
        // The harness may run any of them, so rules must see all.
        ref fields => {
            let lines: Vec<_> = fields.iter().map(|it| script(it, &input[it])).collect();
            return record::run(&lines.join("\n").into());
        }
    }
    let paths = log.paths(paths_in(input).into_iter().map(record::path));
    match input["command"].as_str() {
        _ if paths.is_empty() => Intent::Unknown,
        Some(verb) => file_intent(verb, paths),
        None if has_word(tool, READING) || has_word(tool, WRITING) => file_intent(tool, paths),
        // Such as `run_tests`, which may do anything with its path.
        None => Intent::Unknown,
    }
}
