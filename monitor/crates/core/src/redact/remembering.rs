//! Learns the random secrets that pass through a sandbox, and hides them where nothing else marks them.
//!
//! The sandbox chooses these values. So they are hidden in commands, arguments and calls' inputs, and never in the
//! program, path or host that the kernel reports.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Redactor,
    memory::{Memory, Remembered},
    names,
    random::MIN_LEN,
    scan::Syntax,
};
use crate::model::{Command, Detail, Input, Intent, Seen, format::FormatNews};

impl Redactor {
    /// The first pass over an input on its way to the engine: hides what patterns find, and learns from that.
    pub(crate) fn first_pass(&mut self, input: &mut Input) {
        self.follow_expansions(input);
        let mut pass = self.patterns();
        pass.input(input);
        for secret in pass.hidden {
            self.remember(&secret);
        }
    }

    /// The second pass hides what has been learned. `unmatched` gives the texts of the calls and commands that the
    /// engine may yet compare with this input.
    pub(crate) fn second_pass(
        &mut self,
        input: &mut Input,
        unmatched: impl FnOnce() -> Vec<String>,
    ) {
        if matches!(input, Input::Call(_)) || !texts(input).is_empty() {
            self.memory.spare(unmatched);
            self.hide_remembered(input);
        }
    }

    /// `env` holds `NAME=value`.
    pub(super) fn remember_environment(&mut self, env: &[String]) {
        let pairs = env.iter().filter_map(|entry| entry.split_once('='));
        for (name, value) in pairs.filter(|(_, value)| value.len() >= MIN_LEN) {
            if names::is_secret(name.as_bytes()) && names::may_be_secret(value.as_bytes()) {
                self.remember(value.as_bytes());
            } else if value.contains("://") && value.contains(['@', '?']) {
                // Such as the password in DATABASE_URL.
                self.remember_within(value.as_bytes());
            }
        }
    }

    /// Learns the secrets in a text such as that of a `.env` file.
    pub(crate) fn remember_within(&mut self, text: &[u8]) {
        for run in self.scanner.text(text, Syntax::Data).runs() {
            self.remember(&text[run]);
        }
    }

    pub(super) fn remember(&mut self, secret: &[u8]) {
        // A secret that is recognised by its form need not be remembered.
        if self.scanner.values(secret).runs().next() != Some(0..secret.len()) {
            self.memory.learn(secret);
        }
    }

    fn follow_expansions(&mut self, input: &Input) {
        let Input::Kernel(observation) = input else { return };
        let Seen::Exec { hints, detail: Detail::Exec(exec), .. } = &observation.seen else {
            return;
        };
        for value in self.expansions.values_in(&exec.argv) {
            if names::may_be_secret(value) {
                self.remember(value);
            }
        }
        hints.command.iter().for_each(|script| self.expansions.note(script));
    }

    /// What a restart must keep.
    pub fn remembered(&self) -> &Arc<Remembered> {
        &self.memory.remembered
    }

    pub fn restore(&mut self, remembered: Arc<Remembered>) {
        self.memory = Memory::new(&self.key, remembered);
    }

    pub(super) fn hide_remembered(&self, input: &mut Input) {
        if self.memory.is_empty() {
            return;
        }
        for text in texts(input) {
            self.hide_in(text);
        }
        if let Input::Call(call) = input {
            self.hide_in_json(&mut call.input);
        }
    }

    fn hide_in_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.hide_in(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in_json(item)),
            Value::Object(fields) => {
                for (mut name, mut value) in std::mem::take(fields) {
                    self.hide_in(&mut name);
                    self.hide_in_json(&mut value);
                    fields.insert(name, value);
                }
            }
            _ => {}
        }
    }

    fn hide_in(&self, text: &mut String) {
        self.replace(text, self.memory.find(text.as_bytes()));
    }
}

/// The commands, arguments and sentences of an input, apart from a call's JSON.
fn texts(input: &mut Input) -> Vec<&mut String> {
    match input {
        Input::Kernel(observation) => match &mut observation.seen {
            Seen::Exec { hints, detail: Detail::Exec(exec), .. } => {
                exec.argv.iter_mut().chain(&mut hints.command).collect()
            }
            _ => Vec::new(),
        },
        Input::Call(call) => match &mut call.intent {
            Intent::Run(Command::Shell(command) | Command::Cut { cut: command }) => vec![command],
            Intent::Run(Command::Argv(argv)) => argv.iter_mut().collect(),
            _ => Vec::new(),
        },
        Input::Decision(crate::model::Decision { verdict, .. })
        | Input::Verdict(verdict)
        | Input::Blocked { verdict, .. } => vec![&mut verdict.reason, &mut verdict.withheld],
        Input::Format(FormatNews::Unread { command, .. }) => vec![command],
        _ => Vec::new(),
    }
}
