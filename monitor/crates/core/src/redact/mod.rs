//! Replaces keys and tokens with keyed hashes before the engine, so that no output or recording holds one.
//!
//! Each input is passed twice. [`patterns`] hides what it recognises, and the secrets that the user gave: those of
//! the command's environment and of prompts. [`remembering`] then hides the random values that were secrets elsewhere.

mod arguments;
mod expansions;
mod keys;
mod lexer;
mod memory;
mod names;
mod pairs;
mod patterns;
mod random;
mod remembering;
#[cfg(test)]
mod samples;
mod scan;
mod secret_scan;
mod shapes;
#[cfg(test)]
mod tests;

use std::{ffi::OsString, ops::Range, os::unix::ffi::OsStrExt, sync::Arc};

pub use memory::Remembered;
use patterns::Patterns;
use scan::{Scanner, Syntax};

use crate::model::{Input, text};

pub struct Redactor {
    key: [u8; 32],
    scanner: Scanner,
    secret_scan: secret_scan::SecretScan,
    memory: memory::Memory,
    expansions: expansions::Expansions,
}

impl Redactor {
    pub fn new(key: [u8; 32]) -> Self {
        Self {
            key,
            scanner: Scanner::default(),
            secret_scan: secret_scan::SecretScan::default(),
            memory: memory::Memory::new(&key, Arc::default()),
            expansions: expansions::Expansions::default(),
        }
    }

    /// The same with a key of any length.
    pub fn with_password(password: &str) -> Self {
        Self::new(blake3::hash(password.as_bytes()).into())
    }

    /// A file's text with no key that has a known shape or name.
    pub fn text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.patterns().text(&mut text, Syntax::Data);
        text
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
        self.patterns().domain(&mut redacted);
        redacted == name
    }

    /// Redacts an input, and learns nothing from it. What goes to the engine begins with [`Self::first_pass`].
    pub fn input(&self, input: &mut Input) {
        self.patterns().input(input);
        self.hide_remembered(input);
    }

    fn patterns(&self) -> Patterns<'_> {
        Patterns { redactor: self, hidden: Vec::new() }
    }

    /// Puts a marker in place of each of `secrets`, which are in order and apart.
    fn replace(&self, text: &mut String, secrets: impl IntoIterator<Item = Range<usize>>) {
        let bytes = text.as_bytes();
        let (mut redacted, mut done) = (String::new(), 0);
        for run in secrets {
            redacted.push_str(&String::from_utf8_lossy(&bytes[done..run.start]));
            done = run.end;
            redacted.push_str(&self.marker(&bytes[run]));
        }
        if !redacted.is_empty() {
            *text = redacted + &String::from_utf8_lossy(&bytes[done..]);
        }
    }

    fn marker(&self, secret: &[u8]) -> String {
        format!("{}{}]", text::REDACTED, &blake3::keyed_hash(&self.key, secret).to_hex()[..12])
    }
}
