//! Replaces keys and tokens with keyed hashes before the engine, so that no output or recording holds one.
//!
//! The engine matches a call's command to a process's, so the same text must always give the same result.
//! Nothing is therefore learned from what passes through, except from a prompt, which comes before its calls.

mod arguments;
mod hearing;
mod keys;
mod lexer;
mod names;
mod pairs;
mod scan;
mod shapes;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, ffi::OsString, os::unix::ffi::OsStrExt, sync::Arc};

use scan::{Mask, Scanner, Syntax};
use serde_json::Value;

use crate::model::{Command, Detail, Input, Intent, Seen, format::FormatNews, text};

/// Deeper input is replaced whole. Inside a recording's line it could pass the depth that JSON readers take.
const MAX_JSON_DEPTH: usize = 64;

pub struct Redactor {
    key: [u8; 32],
    scanner: Scanner,
    hearing: hearing::Hearing,
}

impl Redactor {
    pub fn new(key: [u8; 32]) -> Self {
        Self { key, scanner: Scanner::default(), hearing: hearing::Hearing::default() }
    }

    /// From now on, the secrets in this environment are redacted wherever they appear. Call it before the first input.
    pub fn learn(&mut self, env: &[(OsString, OsString)]) {
        let mut secrets = Vec::new();
        for (name, value) in env {
            let value = text::from_bytes(value.as_bytes());
            let value = value.trim();
            if names::is_secret(name.as_bytes()) && names::may_be_secret(value.as_bytes()) {
                secrets.push(value.to_owned());
            }
            // Such as the password in DATABASE_URL.
            let mask = self.scanner.text(value.as_bytes(), Syntax::Data);
            secrets.extend(mask.runs().filter_map(|run| value.get(run)).map(str::to_owned));
        }
        secrets.retain(|secret| names::is_distinctive(secret));
        self.scanner.learn(secrets);
    }

    /// Whether a host name holds no secret.
    pub fn leaves_name(&self, name: &str) -> bool {
        let mut redacted = name.to_owned();
        self.domain(&mut redacted);
        redacted == name
    }

    pub fn input(&self, input: &mut Input) {
        match input {
            Input::Kernel(observation) => self.seen(&mut observation.seen),
            Input::Call(call) => {
                self.json(&mut call.input, Field::Other, 0);
                match &mut call.intent {
                    Intent::Run(Command::Shell(command) | Command::Cut { cut: command }) => {
                        self.text(command, Syntax::Shell);
                    }
                    Intent::Run(Command::Argv(argv)) => self.argv(argv),
                    Intent::Read { paths, .. } | Intent::Write { paths, .. } => self.paths(paths),
                    Intent::Nothing | Intent::Script | Intent::Unknown => {}
                }
            }
            Input::Decision(decision) => self.text(&mut decision.ruling.reason, Syntax::Shell),
            Input::Blocked { ruling, .. } => self.text(&mut ruling.reason, Syntax::Shell),
            // It quotes the policy, where a URL may have been pasted with its password.
            Input::Reload { error: Some(error), .. } => self.text(error, Syntax::Data),
            Input::Format(FormatNews::Unread { command, .. }) => self.text(command, Syntax::Shell),
            Input::Log(news) => self.path(&mut news.file),
            _ => {}
        }
    }

    fn seen(&self, seen: &mut Seen) {
        match seen {
            Seen::Began => {}
            Seen::Harness { log, .. } => self.path(log),
            Seen::Exec { exe, hints, detail } => {
                if let Cow::Owned(redacted) = self.apply(exe, &self.scanner.values(exe.as_bytes()))
                {
                    *exe = Arc::from(redacted);
                }
                if let Some(command) = &mut hints.command {
                    self.text(command, Syntax::Shell);
                }
                self.paths(&mut hints.scratch);
                self.detail(detail);
            }
            Seen::Act { detail, .. } => self.detail(detail),
        }
    }

    fn detail(&self, detail: &mut Detail) {
        match detail {
            Detail::Exec(exec) => {
                self.argv(&mut exec.argv);
                self.path(&mut exec.cwd);
            }
            Detail::File(file) => {
                self.path(&mut file.path);
                self.paths(file.from.as_mut_slice());
                file.secret.iter_mut().for_each(|secret| self.path(&mut secret.name));
            }
            Detail::Connect(connect) => {
                self.path(&mut connect.addr);
                connect.domain.iter_mut().for_each(|domain| self.domain(domain));
            }
            Detail::Dns(dns) => {
                self.domain(&mut dns.domain);
                dns.error.iter_mut().for_each(|error| self.domain(error));
            }
            Detail::Listen(listen) => self.path(&mut listen.addr),
            Detail::Escape(escape) => self.path(&mut escape.target),
            Detail::Call { input } => self.json(input, Field::Other, 0),
            Detail::Exit(_)
            | Detail::BlindSpot { .. }
            | Detail::Action { .. }
            | Detail::Decision(_)
            | Detail::Key(_)
            | Detail::Result { .. }
            | Detail::Policy { .. }
            | Detail::Revert(_)
            | Detail::Loss => {}
        }
    }

    fn json(&self, value: &mut Value, field: Field, depth: usize) {
        match value {
            Value::Array(_) | Value::Object(_) if depth == MAX_JSON_DEPTH => {
                *value = self.marker(value.to_string().as_bytes()).into();
            }
            Value::String(text) => match field {
                Field::Secret if names::may_be_secret(text.as_bytes()) => {
                    *text = self.marker(text.as_bytes());
                }
                Field::Command => self.text(text, Syntax::Shell),
                _ => self.text(text, Syntax::Data),
            },
            Value::Number(number) if field == Field::Secret => {
                *value = self.marker(number.to_string().as_bytes()).into();
            }
            Value::Array(items) => {
                let words = items.iter().map(|item| item.as_str().map(str::to_owned));
                match words.collect::<Option<Vec<_>>>().filter(|_| field != Field::Secret) {
                    Some(mut argv) => {
                        self.argv(&mut argv);
                        *value = argv.into();
                    }
                    None => items.iter_mut().for_each(|item| self.json(item, field, depth + 1)),
                }
            }
            Value::Object(fields) => {
                // As in {"name": "API_KEY", "value": "…"}.
                let label = fields.get("name").or(fields.get("key")).and_then(Value::as_str);
                let label = label.map_or(Field::Other, Field::named);
                for (mut name, mut value) in std::mem::take(fields) {
                    let field = if name == "value" { label } else { Field::named(&name) };
                    self.json(&mut value, field, depth + 1);
                    self.path(&mut name);
                    fields.insert(name, value);
                }
            }
            _ => {}
        }
    }

    fn argv(&self, argv: &mut [String]) {
        let masks = self.scanner.argv(argv);
        for (word, mask) in argv.iter_mut().zip(masks) {
            self.replace(word, &mask);
        }
    }

    fn text(&self, text: &mut String, syntax: Syntax) {
        self.replace(text, &self.scanner.text(text.as_bytes(), syntax));
    }

    fn path(&self, path: &mut String) {
        self.replace(path, &self.scanner.values(path.as_bytes()));
    }

    fn domain(&self, name: &mut String) {
        self.replace(name, &self.scanner.domain(name.as_bytes()));
    }

    fn paths(&self, paths: &mut [String]) {
        for path in paths {
            self.path(path);
        }
    }

    fn replace(&self, text: &mut String, mask: &Mask) {
        if let Cow::Owned(redacted) = self.apply(text, mask) {
            *text = redacted;
        }
    }

    fn apply<'a>(&self, text: &'a str, mask: &Mask) -> Cow<'a, str> {
        if mask.is_empty() {
            return Cow::Borrowed(text);
        }
        let bytes = text.as_bytes();
        let mut redacted = String::with_capacity(text.len());
        let mut done = 0;
        for run in mask.runs() {
            redacted.push_str(&String::from_utf8_lossy(&bytes[done..run.start]));
            done = run.end;
            redacted.push_str(&self.marker(&bytes[run]));
        }
        redacted.push_str(&String::from_utf8_lossy(&bytes[done..]));
        Cow::Owned(redacted)
    }

    fn marker(&self, secret: &[u8]) -> String {
        format!("{}{}]", text::REDACTED, &blake3::keyed_hash(&self.key, secret).to_hex()[..12])
    }
}

/// What a JSON key says about its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Secret,
    Command,
    Other,
}

impl Field {
    fn named(name: &str) -> Self {
        match name {
            "command" | "cmd" => Self::Command,
            _ if names::is_secret(name.as_bytes()) => Self::Secret,
            _ => Self::Other,
        }
    }
}
