//! A call that waits for approval, as a person sees and answers it.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Scope, SessionId, Time, gains, text};

/// A held call. `input` is neither cut nor redacted, so show it only to those who may answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingCall {
    pub id: String,
    pub sandbox: String,
    pub session: SessionId,
    pub expires: Time,
    pub tool: String,
    pub input: Value,
    pub cwd: Option<String>,
    pub reason: String,
    pub egress: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub withheld: String,
    pub so_far: String,
    pub earlier: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Approve(Scope),
    /// Holds an optional reason, which the model is given.
    Deny(Option<String>),
}

/// Quotes text and escapes all but printable ASCII: a letter of another script can pass for a Latin one, and no two
/// texts may look the same.
fn exact(text: &str) -> String {
    let mut shown = String::from('"');
    for c in text.chars() {
        if c == '\'' {
            shown.push(c);
        } else {
            shown.extend(c.escape_default());
        }
    }
    shown + "\""
}

fn exact_value(value: &Value) -> String {
    match value {
        Value::String(text) => exact(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(exact_value).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => {
            let field =
                |(key, value): (&String, _)| format!("{}: {}", exact(key), exact_value(value));
            format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

impl PendingCall {
    /// What the approver is shown, one fact to a line.
    pub fn facts(&self) -> String {
        let mut lines = String::new();
        let mut line = |label: &str, fact: &str| {
            let _ = writeln!(lines, "  {label:<13} {}", text::printable(fact, usize::MAX));
        };
        line("Tool", &self.tool);
        match self.input.as_object() {
            Some(fields) => {
                for (key, value) in fields {
                    let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                    let key = if is_plain { key.clone() } else { exact(key) };
                    line("Argument", &format!("{key} = {}", exact_value(value)));
                }
            }
            None => line("Arguments", &exact_value(&self.input)),
        }
        if let Some(cwd) = &self.cwd {
            line("Folder", &exact(cwd));
        }
        line("Held because", &self.reason);
        line("Would gain", &gains(&self.egress));
        if !self.withheld.is_empty() {
            line("Will not gain", &self.withheld);
        }
        line("This session", &self.so_far);
        line("Earlier runs", &self.earlier);
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_of_an_argument_can_hide_or_pass_for_another() {
        let shown =
            exact_value(&serde_json::json!({"a\n": ["l\u{455} '\\n'\n\u{202e}\x1b[2K\u{a0}"]}));
        assert_eq!(shown, r#"{"a\n": ["l\u{455} '\\n'\n\u{202e}\u{1b}[2K\u{a0}"]}"#);
    }
}
