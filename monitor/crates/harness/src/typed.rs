//! Commands that the user types into a harness, which are calls of a tool of their own.

use sandwatch_core::model::{DeferredCall, TYPED_TOOL};
use serde_json::{Value, json};

use super::{
    decoder::Problem,
    exec::Exec,
    record::{self, Asked, Reading},
};

/// For an exec that may be such a command. `history` names the file in which the harness saves what is typed.
pub fn deferred_call(exec: &Exec, history: &str, session_var: &str) -> DeferredCall {
    let session = exec.var(session_var).filter(|id| record::is_uuid(id)).map(Into::into);
    DeferredCall::Typed { history: history.into(), session }
}

pub fn began(id: &Value, time: &Value, command: &str, log: &mut Reading) -> Result<(), Problem> {
    let (tool, input) = (TYPED_TOOL.into(), json!({"command": command.trim()}));
    log.call(log.session(), Asked::new(id, time, &tool, &input, record::run(&input["command"])))
}
