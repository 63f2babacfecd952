//! Commands that the user types into a harness, which are calls of a tool of their own.

use sandwatch_core::model::{DeferredCall, Intent, Status, TYPED_TOOL};
use serde_json::{Value, json};

use super::{
    decoder::Problem,
    exec::Exec,
    record::{self, Asked, Ended, Reading},
};

/// For an exec that may be such a command. `history` names the file in which the harness saves what is typed.
pub fn deferred_call(exec: &Exec, history: &str, session_var: &str) -> DeferredCall {
    let is_uuid = |id: &&str| id.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let session = exec.var(session_var).filter(is_uuid).map(Into::into);
    DeferredCall::Typed { history: history.into(), session }
}

pub fn began(id: &Value, time: &Value, command: &str, log: &mut Reading) -> Result<(), Problem> {
    let input = json!({"command": command.trim()});
    let asked = Asked {
        id,
        time,
        tool: &TYPED_TOOL.into(),
        input: &input,
        command_field: "command",
        intent: record::command(&input["command"]).map_or(Intent::Unknown, Intent::Run),
        started: false,
        background: false,
    };
    log.call(log.session(), asked)
}

pub fn ended(id: &Value, time: &Value, background: bool, log: &mut Reading) -> Result<(), Problem> {
    log.result(Ended { id, time, session: Some(log.session()), status: Status::Ok, background })
}
