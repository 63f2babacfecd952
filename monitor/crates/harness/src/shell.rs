//! The shell call that a process stands for, when no source has told of one.

use sandwatch_core::model::{Command, Errand, HarnessName, Hints, Intent};
use serde_json::{Value, json};

/// The tool, intent and input by which to judge the command in an exec. None if it has no command, or if its wrapper
/// shows that the user typed it.
pub fn call_in(hints: &Hints) -> Option<(&'static str, Intent, Value)> {
    let command = hints.command.as_ref()?;
    let is_typed = matches!(hints.errand, Some(Errand::Typed { .. }));
    let (tool, field) = match hints.harness.as_ref().map(HarnessName::as_str) {
        // Its wrapper is the same for the user's commands and the model's.
        Some("claude-code") => ("Bash", "command"),
        _ if is_typed => return None,
        Some("codex") => ("exec_command", "cmd"),
        Some("gemini-cli") => ("run_shell_command", "command"),
        _ => ("shell", "command"),
    };
    Some((tool, Intent::Run(Command::Shell(command.clone())), json!({ field: command })))
}
