//! The shell call that a process stands for, when no source has reported one.

use sandwatch_core::model::{Command, DeferredCall, HarnessName, Hints, Intent};
use serde_json::{Value, json};

/// The tool, intent and input by which to judge the command in an exec. None if it has no command, or if its wrapper
/// shows that the user typed it.
pub fn call_in(hints: &Hints) -> Option<(&'static str, Intent, Value)> {
    let command = hints.command.as_ref()?;
    let is_typed = matches!(hints.deferred_call, Some(DeferredCall::Typed { .. }));
    let name = hints.harness.as_ref().map(HarnessName::as_str);
    let harness = crate::HARNESSES.iter().find(|it| Some(it.spec.name) == name);
    if is_typed && harness.is_none_or(|it| it.marks_typed_commands) {
        return None;
    }
    let (tool, field) = harness.map_or(("shell", "command"), |it| it.spec.tools.shell[0]);
    Some((tool, Intent::Run(Command::Shell(command.clone())), json!({ field: command })))
}
