//! Tells apart the calls that a server has in flight together, by what their arguments name.

use serde_json::Value;

use super::{
    calls::{CallCell, Known},
    command::{self, file_name},
    lineage::{Attribution, Lineage},
    matching::{found, keep},
};
use crate::model::{Call, Command, FileAccess, FileOp, Intent, Method, path::is_below};

const MAX_WORDS: usize = 64;
const LONGEST_WORD: usize = 1024;

/// The strings among the arguments of a tool that nothing is known of.
pub fn strings(call: &Call) -> Vec<String> {
    let mut found = Vec::new();
    let mut rest = Vec::from_iter((call.intent == Intent::Unknown).then_some(&call.input));
    while let Some(value) = rest.pop().filter(|_| found.len() < MAX_WORDS) {
        match value {
            Value::String(text) if text.len() <= LONGEST_WORD => found.push(text.clone()),
            Value::Array(items) => rest.extend(items),
            Value::Object(fields) => rest.extend(fields.values()),
            _ => {}
        }
    }
    found
}

fn names(call: &Known, test: impl Fn(&str) -> bool) -> bool {
    let test = |word: &str| {
        let word = word.trim_start_matches("file://").trim_start_matches("./");
        let word = word.trim_start_matches("~/").trim_end_matches('/');
        !word.is_empty() && test(word)
    };
    match &call.intent {
        Intent::Run(Command::Shell(line)) => {
            line.split(|c: char| c.is_whitespace() || ";&|<>()'\"".contains(c)).any(test)
        }
        Intent::Run(Command::Argv(words)) => words.iter().any(|word| test(word)),
        _ => call.strings.iter().any(|word| test(word)),
    }
}

/// Whether `word` is `path`, or its end.
fn spells(word: &str, path: &str) -> bool {
    path.strip_suffix(word)
        .is_some_and(|rest| rest.is_empty() || (rest.ends_with('/') && !word.starts_with('/')))
}

/// The calls that name this file, or failing that a folder above it.
fn by_path(calls: &[CallCell], path: &str, is_new_folder: bool) -> Option<Attribution> {
    // An atomic write goes through `PATH.SOMETHING.tmp`.
    let stems = || path.match_indices('.').map(|(at, _)| &path[..at]);
    let is_temporary = |word: &str| {
        file_name(path).contains("tmp")
            && stems().any(|stem| !path[stem.len()..].contains('/') && spells(word, stem))
    };
    let tests: [&dyn Fn(&str) -> bool; 4] = [
        &|word| spells(word, path),
        &is_temporary,
        &|word| is_new_folder && is_below(word, path),
        &|word| is_below(path, word),
    ];
    tests.iter().find_map(|test| found(keep(calls, |call| names(call, test)), Method::Path))
}

pub fn of_file(calls: &[CallCell], file: &FileAccess) -> Option<Attribution> {
    by_path(calls, &file.path, file.op == FileOp::Mkdir)
}

/// The calls that name the lineage's command, or else one of its words, a file that it changed, or its folder.
pub fn of_child(calls: &[CallCell], lineage: &Lineage, cwd: &str) -> Option<Attribution> {
    let is_command = |text: &String| {
        lineage.command.as_ref() == Some(text)
            || lineage.argvs.iter().any(|argv| argv.join(" ") == *text)
    };
    let runs =
        |call: &Known| command::is_same(lineage, call) || call.strings.iter().any(is_command);
    let is_argument = |word: &str| {
        let mut arguments = lineage.argvs.iter().flat_map(|argv| argv.iter().skip(1));
        !word.starts_with('-') && arguments.any(|it| it == word)
    };
    found(keep(calls, runs), Method::Command).or_else(|| {
        // With nothing to tell apart, a word in common says no more than the time does.
        let calls = Some(calls).filter(|calls| calls.len() > 1)?;
        found(keep(calls, |call| names(call, is_argument)), Method::Path)
            .or_else(|| lineage.changed.iter().find_map(|path| by_path(calls, path, false)))
            .or_else(|| by_path(calls, cwd, false))
    })
}
