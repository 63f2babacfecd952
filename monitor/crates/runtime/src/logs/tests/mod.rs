//! Tests of [`Calls`] on real files.

mod claude_code;
mod codex;
mod drift;
mod following;
mod fuzz;
mod gemini;
mod hook;
mod hosted;
mod native;
mod steps;
mod writers;

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use sandwatch_core::model::{Call, CallResult, Hints, Input, Origin, ProcessId, Time};
use sandwatch_harness::paths;
use serde_json::Value;
use tempfile::TempDir;

use super::{Calls, LogOpen};

const OPENER: ProcessId = ProcessId(7);

/// A folder that is both HOME and the command's starting folder.
struct Home {
    _folder: TempDir,
    root: PathBuf,
}

impl Home {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { root: folder.path().canonicalize().unwrap(), _folder: folder }
    }

    fn calls(&self, tool_logs: &[&str], vars: &[(&str, &str)]) -> Calls {
        let tool_logs: Vec<_> = tool_logs.iter().map(PathBuf::from).collect();
        let mut env = vec![("HOME".into(), self.root.clone().into())];
        env.extend(vars.iter().map(|(name, value)| (name.into(), value.into())));
        Calls::new(&tool_logs, &env, &self.root).unwrap()
    }

    fn text(&self, name: &str) -> String {
        paths::text(&self.root.join(name))
    }

    fn file(&self, name: &str) -> File {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::options().create(true).append(true).open(path).unwrap()
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.file(name).write_all(bytes.as_ref()).unwrap();
    }

    fn log(&self, name: &str, records: &[Value]) {
        for record in records {
            self.append(name, format!("{record}\n"));
        }
    }

    /// Opens a log as a harness would, and gives what the kernel would report.
    fn open(&self, name: &str) -> LogOpen {
        let found = self.file(name).metadata().unwrap();
        LogOpen {
            path: self.root.join(name),
            inode: found.ino(),
            size: found.len(),
            process: OPENER,
            pid: std::process::id(),
            time: now(),
        }
    }

    /// What comes of these records in a new log.
    fn read(&self, name: &str, records: &[Value]) -> Vec<Input> {
        let mut calls = self.calls(&[], &[]);
        calls.opened(&self.open(name));
        self.log(name, records);
        poll(&mut calls)
    }
}

fn now() -> Time {
    Time(jiff::Timestamp::now().as_microsecond())
}

fn poll(calls: &mut Calls) -> Vec<Input> {
    let mut out = Vec::new();
    calls.poll(now(), &mut out);
    out.retain(|input| !matches!(input, Input::Format(_) | Input::Conversation(_)));
    out
}

fn finish(calls: &mut Calls) -> Vec<Input> {
    let mut out = Vec::new();
    calls.finish(now(), &mut out);
    out.retain(|input| !matches!(input, Input::Format(_) | Input::Conversation(_)));
    out
}

fn outline(inputs: &[Input]) -> Vec<String> {
    let line = |input: &Input| match input {
        Input::Call(call) => call.id.to_string(),
        Input::Result(result) => format!("{} {:?}", result.id, result.status),
        Input::Log(news) => format!("{}: {}", news.line.unwrap_or(0), news.problem),
        other => panic!("{other:?}"),
    };
    inputs.iter().map(line).collect()
}

fn call(input: &Input) -> &Call {
    let Input::Call(call) = input else { panic!("{input:?}") };
    call
}

fn result(input: &Input) -> &CallResult {
    let Input::Result(result) = input else { panic!("{input:?}") };
    result
}

fn hints(calls: &Calls, argv: &[&str], env: &[&str]) -> Hints {
    let owned = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect::<Vec<_>>();
    calls.hints(&owned(argv), &owned(env))
}

fn origin(calls: &Calls, argv: &[&str], env: &[&str]) -> Option<Origin> {
    hints(calls, argv, env).housekeeping.map(|housekeeping| housekeeping.origin)
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}
