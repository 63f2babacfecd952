//! What `sandwatch mcp` tells the monitor.

use sandwatch_core::{
    approvals::Details,
    model::{Call, Input, Intent, KeyPlace, Status, Turn, Via},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Form, Ingest, Posted, Received, Refusal, conversation, json,
    record::{self, Reading},
};

pub const ROUTE: &str = "/v1/mcp";
/// The reply by which the proxy knows a monitor.
pub const ACCEPTED: &[u8] = br#"{"monitor":"sandwatch"}"#;
/// The key of the reason, in the reply to a call that may not run.
pub const REFUSED: &str = "refused";
/// The session of a call that names none.
const SESSION: &str = "mcp";

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum News {
    /// The proxy has started.
    Start,
    Call {
        id: String,
        session: Option<String>,
        tool: String,
        input: Value,
    },
    Result {
        id: String,
        status: Status,
        #[serde(default)]
        output: Value,
    },
}

pub fn receive(_: &mut Ingest, posted: &Posted, log: &mut Reading) -> Result<Received, Refusal> {
    let unusable = || Refusal::new(400, "an id or a name is empty or too long");
    let name = |text: String| record::name(&text.into()).ok_or_else(unusable);
    let news = serde_json::from_slice(posted.body)
        .map_err(|_| Refusal::new(400, "this is not a message of `sandwatch mcp`"))?;
    let (time, via, mut details) = (posted.now, Via::Mcp, Vec::new());
    match news {
        News::Start => {}
        News::Call { id, session, tool, input } => {
            let call = Call {
                id: name(id)?.as_str().into(),
                session: session.and_then(|it| name(it).ok()).as_deref().unwrap_or(SESSION).into(),
                time,
                started: true,
                tool: name(tool)?,
                input: json::shown(&input, "command"),
                // Only the server knows what its tools do.
                intent: Intent::Unknown,
                background: false,
                harness: None,
                via,
            };
            let turn = Turn { time, session: None, call: Some(call.id.clone()), via };
            log.out.push(Input::Call(call));
            log.out.extend(conversation::of_call(turn, KeyPlace::Call, &input));
            details.extend(posted.is_gated.then(|| Details { input, ..Details::default() }));
        }
        News::Result { id, status, output } => {
            let id = id.into();
            log.output(None, &id, &Value::Null, &output);
            log.result(None, &id, &Value::Null, status, false).map_err(|_| unusable())?;
        }
    }
    Ok(Received { details, form: Form::Mcp, ..Received::default() })
}
