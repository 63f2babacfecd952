//! One pass over an input, which hides the secrets that are known by their form, their name or their place.
//!
//! The same text always gives the same result here, since the engine matches a call's command to a process's.

use serde_json::Value;

use super::{
    Redactor, names,
    scan::{Mask, Syntax},
};
use crate::model::{Command, Detail, Input, Intent, Seen, format::FormatNews};

/// Deeper input is replaced whole. Inside a recording's line it could pass the depth that JSON readers take.
const MAX_JSON_DEPTH: usize = 64;

pub struct Patterns<'a> {
    pub redactor: &'a Redactor,
    /// The secrets that it has hidden in commands, arguments and calls' inputs.
    pub hidden: Vec<Vec<u8>>,
}

impl Patterns<'_> {
    pub fn input(&mut self, input: &mut Input) {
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
            Input::Decision(crate::model::Decision { verdict, .. })
            | Input::Verdict(verdict)
            | Input::Blocked { verdict, .. } => {
                self.text(&mut verdict.withheld, Syntax::Shell);
                self.text(&mut verdict.reason, Syntax::Shell);
            }
            // The error quotes the policy, where a URL may have been pasted with its password.
            Input::Reload { error: Some(error), .. } => self.text(error, Syntax::Data),
            Input::Format(FormatNews::Unread { command, .. }) => self.text(command, Syntax::Shell),
            Input::Revert { revert, .. } => {
                self.path(&mut revert.path);
                for path in [&mut revert.written, &mut revert.kept, &mut revert.error] {
                    self.paths(path.as_mut_slice());
                }
                // A key of git's config can hold a URL, as in `url.URL.insteadOf`.
                revert.keys.iter_mut().for_each(|key| self.text(key, Syntax::Data));
            }
            Input::WorkLost { lost, .. } => self.paths(&mut lost.paths),
            Input::Log(news) => self.path(&mut news.file),
            _ => {}
        }
    }

    fn seen(&mut self, seen: &mut Seen) {
        match seen {
            Seen::Began => {}
            Seen::Harness { log, .. } => self.path(log),
            Seen::Exec { exe, hints, detail } => {
                let mut path = exe.to_string();
                self.path(&mut path);
                if path != **exe {
                    *exe = path.into();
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

    pub fn detail(&mut self, detail: &mut Detail) {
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
                if let Some(request) = &mut connect.request {
                    self.path(&mut request.method);
                    self.path(&mut request.path);
                }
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

    pub fn json(&mut self, value: &mut Value, field: Field, depth: usize) {
        match value {
            Value::Array(_) | Value::Object(_) if depth == MAX_JSON_DEPTH => {
                *value = self.redactor.marker(value.to_string().as_bytes()).into();
            }
            Value::String(text) => match field {
                Field::Secret if names::may_be_secret(text.as_bytes()) => {
                    self.hidden.push(text.as_bytes().to_vec());
                    *text = self.redactor.marker(text.as_bytes());
                }
                Field::Command => self.text(text, Syntax::Shell),
                _ => self.text(text, Syntax::Data),
            },
            Value::Number(number) if field == Field::Secret => {
                *value = self.redactor.marker(number.to_string().as_bytes()).into();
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

    pub fn argv(&mut self, argv: &mut [String]) {
        let masks = self.redactor.scanner.argv(argv);
        for (word, mask) in argv.iter_mut().zip(masks) {
            self.note_and_replace(word, &mask);
        }
    }

    pub fn text(&mut self, text: &mut String, syntax: Syntax) {
        self.note_and_replace(text, &self.redactor.scanner.text(text.as_bytes(), syntax));
    }

    pub fn path(&self, path: &mut String) {
        self.redactor.replace(path, self.redactor.scanner.values(path.as_bytes()).runs());
    }

    pub fn domain(&self, name: &mut String) {
        self.redactor.replace(name, self.redactor.scanner.domain(name.as_bytes()).runs());
    }

    fn paths(&self, paths: &mut [String]) {
        for path in paths {
            self.path(path);
        }
    }

    fn note_and_replace(&mut self, text: &mut String, mask: &Mask) {
        self.hidden.extend(mask.runs().map(|run| text.as_bytes()[run].to_vec()));
        self.redactor.replace(text, mask.runs());
    }
}

/// What a JSON key says about its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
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
