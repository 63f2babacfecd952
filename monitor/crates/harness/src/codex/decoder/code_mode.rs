//! Code mode, where the model calls tools from the JavaScript of an `exec` call.

use sandwatch_core::model::{DeferredCall, Intent, Status};
use serde_json::{Value, json};

use super::{output_status, output_text};
use crate::{
    decoder::Problem,
    exec::Exec,
    record::{self, Asked, Reading},
};

/// How the id of each call that a script makes begins.
const NESTED: &str = "exec-";
const SHELL_TOOL: &str = "exec_command";
const COMMAND_FIELD: &str = "cmd";

/// `call` is the id in the exec's environment.
pub fn deferred_call(exec: &Exec, call: Option<&str>) -> Option<DeferredCall> {
    let Some(call) = call else {
        return (exec.argv.last()? == "--codex-run-as-fs-helper").then_some(DeferredCall::File);
    };
    // Every descendant inherits the id, and only a wrapper is believed.
    let is_wrapper = exec.shell_command().is_some() || super::is_plumbing(exec);
    (call.starts_with(NESTED) && is_wrapper).then(|| {
        let session = exec.var("CODEX_SESSION_ID").filter(|id| record::is_uuid(id)).map(Into::into);
        DeferredCall::Command { tool: SHELL_TOOL.into(), field: COMMAND_FIELD.into(), session }
    })
}

/// Reports the call that a completed item stands for, if a script made it.
pub fn read_item(payload: &Value, log: &mut Reading) -> Result<(), Problem> {
    let item = &payload["item"];
    if !item["id"].as_str().is_some_and(|id| id.starts_with(NESTED)) {
        return Ok(());
    }
    let (tool, input, intent) = match item["type"].as_str() {
        Some("CommandExecution") => {
            let command = match item["command"].as_array().map(Vec::as_slice) {
                Some([_shell, _flags, script]) => script,
                _ => &item["command"],
            };
            (SHELL_TOOL, json!({ COMMAND_FIELD: command }), record::run(command))
        }
        Some("FileChange") => {
            let changes = item["changes"].as_object().into_iter().flatten();
            let named = changes
                .flat_map(|(path, change)| [Some(path.as_str()), change["move_path"].as_str()]);
            let paths = log.paths(named.flatten().map(record::path));
            let input = json!({"changes": item["changes"]});
            ("apply_patch", input, Intent::Write { paths, spawns: true })
        }
        _ => return Ok(()),
    };
    let tool = tool.into();
    let asked = Asked::new(&item["id"], &payload["started_at_ms"], &tool, &input, intent);
    log.call(log.session(), Asked { command_field: COMMAND_FIELD, started: true, ..asked })
}

/// A `wait` names a script by its cell, and its output names only the `wait`.
pub fn note_wait(payload: &Value, input: &Value, log: &mut Reading) {
    if payload["name"] == "wait"
        && let (Some(id), Some(cell)) =
            (record::name(&payload["call_id"]), record::name(&input["cell_id"]))
        && let Some(script) = log.take_alias(&format!("cell {cell}"))
    {
        log.alias(format!("wait {id}"), script);
    }
}

/// Whether this output leaves its own call open. If it is a `wait`'s, it may end the script.
pub fn goes_on(payload: &Value, time: &Value, log: &mut Reading) -> Result<bool, Problem> {
    // What the script passed to `notify`.
    if payload["name"] == "exec" {
        return Ok(true);
    }
    let Some(id) = record::name(&payload["call_id"]) else { return Ok(false) };
    let first = output_text(&payload["output"]).lines().next().unwrap_or_default();
    let cell = first.strip_prefix("Script running with cell ID ");
    let cell = cell.and_then(|cell| record::name(&cell.into())).map(|cell| format!("cell {cell}"));
    match (log.take_alias(&format!("wait {id}")), cell) {
        (Some(script), Some(cell)) => log.alias(cell, script),
        (Some(script), None) => {
            let status = output_status(&payload["output"], false).unwrap_or(Status::Ok);
            log.end(&script.as_str().into(), time, status, false)?;
        }
        (None, Some(cell)) if payload["type"] == "custom_tool_call_output" => {
            log.alias(cell, id.as_str().into());
            return Ok(true);
        }
        (None, _) => {}
    }
    Ok(false)
}
