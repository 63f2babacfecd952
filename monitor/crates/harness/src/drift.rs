//! Notices a log whose format has changed: a command that ran is in it, but was not read as a shell call.

use std::collections::VecDeque;

use sandwatch_core::model::{
    Input, Intent,
    format::{FormatNews, Found, digest},
};
use serde_json::Value;

use super::json;

const MAX_VERSION: usize = 32;
/// How many commands each collection holds.
const MAX_COMMANDS: usize = 1024;
/// The bytes of commands that ran and that no record holds yet.
const MAX_RAN_BYTES: usize = 1 << 20;
/// Parts of the names of fields that hold a command. Prose and a tool's output, which say anything, have other names.
const COMMAND_FIELDS: &[&str] = &["argv", "cmd", "command", "script"];
/// The same for fields that may hold a call's arguments as JSON text.
const ARGUMENT_FIELDS: &[&str] = &["arg", "input", "param"];

/// Whether `text` looks like a version. The check is strict, since the text comes from the sandbox and goes into
/// alerts.
pub fn is_version(text: &str) -> bool {
    text.len() <= MAX_VERSION
        && text.starts_with(|c: char| c.is_ascii_digit())
        && text.contains('.')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".+-".contains(c))
}

/// What the records of one read of a log have shown, for [`Drift::take`].
#[derive(Default)]
pub struct Notes {
    version: Option<(&'static str, String)>,
    /// A record is of no known harness, and so are all before it.
    pub is_unknown: bool,
    /// Each command's digest and where it was found, which is None if it was read as a shell call.
    commands: Vec<(u64, Option<Found>)>,
}

impl Notes {
    pub fn version(&mut self, harness: &'static str, version: Option<&str>) {
        if let Some(version) = version.filter(|it| is_version(it)) {
            self.version = Some((harness, version.to_owned()));
        }
    }

    /// `read` is what came of the record.
    pub fn record(&mut self, record: &Value, read: &[Input]) {
        for input in read {
            if let Input::Call(call) = input {
                let found = (call.intent == Intent::Unknown).then_some(Found::Call);
                self.search(&call.input, false, found);
            }
        }
        if !read.iter().any(|input| matches!(input, Input::Result(_))) {
            self.search(record, false, Some(Found::Record));
        }
    }

    fn search(&mut self, value: &Value, is_command: bool, found: Option<Found>) {
        match value {
            Value::String(text) if is_command && self.commands.len() < MAX_COMMANDS => {
                self.commands.push((digest(&json::text(text)), found));
            }
            Value::Array(items) => {
                for item in items {
                    self.search(item, is_command, found);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    let name = name.to_ascii_lowercase().replace("description", "");
                    let is = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
                    let text =
                        field.as_str().filter(|it| it.starts_with('{') && is(ARGUMENT_FIELDS));
                    let parsed = text.and_then(|text| json::parse(text.as_bytes()));
                    self.search(parsed.as_ref().unwrap_or(field), is(COMMAND_FIELDS), found);
                }
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Drift {
    /// Each harness's version, and whether that has been reported.
    versions: Vec<(&'static str, String, bool)>,
    /// The commands in the logs. This and `ran` are newest first.
    logged: VecDeque<(u64, Option<Found>)>,
    ran: VecDeque<(u64, String)>,
    has_news: bool,
    /// None until a log has an unknown format, and then whether that has been reported.
    unknown: Option<bool>,
}

impl Drift {
    pub fn version(&mut self, harness: &'static str, version: String) {
        if !self.versions.iter().any(|(name, known, _)| *name == harness && *known == version) {
            self.versions.retain(|(name, ..)| *name != harness);
            self.versions.push((harness, version, false));
        }
    }

    /// Something ran this command in a harness's wrapper. Its record may come before or after.
    pub fn ran(&mut self, command: &str) {
        let digest = digest(command);
        if self.ran.iter().all(|(other, _)| *other != digest) {
            self.ran.push_front((digest, command.to_owned()));
            let mut bytes = 0;
            let fits = self.ran.iter().take(MAX_COMMANDS / 8).take_while(|(_, command)| {
                bytes += command.len();
                bytes <= MAX_RAN_BYTES
            });
            let kept = fits.count();
            self.ran.truncate(kept);
            self.has_news = true;
        }
    }

    pub fn take(&mut self, notes: Notes) {
        if let Some((harness, version)) = notes.version {
            self.version(harness, version);
        }
        self.unknown = self.unknown.or(notes.is_unknown.then_some(false));
        for (digest, found) in notes.commands {
            // Harnesses repeat a call's command in other records, which shows nothing.
            let is_repeat = found == Some(Found::Record)
                && self.logged.iter().any(|(other, _)| *other == digest);
            if !is_repeat {
                self.logged.push_front((digest, found));
                self.logged.truncate(MAX_COMMANDS);
                self.has_news = true;
            }
        }
    }

    pub fn report(&mut self, out: &mut Vec<Input>) {
        for (harness, version, is_reported) in &mut self.versions {
            if !std::mem::replace(is_reported, true) {
                let (harness, version) = ((*harness).into(), version.clone());
                out.push(Input::Format(FormatNews::Version { harness, version }));
            }
        }
        if self.unknown.as_mut().is_some_and(|it| !std::mem::replace(it, true)) {
            out.push(Input::Format(FormatNews::Unknown));
        }
        if std::mem::take(&mut self.has_news) {
            self.ran.retain_mut(|(digest, command)| {
                let Some((_, found)) = self.logged.iter().find(|(other, _)| other == digest) else {
                    return true;
                };
                let command = std::mem::take(command);
                out.extend(found.map(|found| Input::Format(FormatNews::Unread { command, found })));
                false
            });
        }
    }
}
