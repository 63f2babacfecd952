//! What `sandwatch mcp` tells the monitor.

use sandwatch_core::model::{Call, CallId, CallResult, Input, Intent, KeyPlace, Status, Turn, Via};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Ingest, Posted, Received, Refusal, conversation, json, record};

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

pub fn receive(_: &mut Ingest, posted: &Posted) -> Result<Received, Refusal> {
    let refusal = |problem: &str| Refusal::new(400, problem);
    let name = |text: String| {
        record::name(&text.into()).ok_or_else(|| refusal("an id or a name is empty or too long"))
    };
    let news = serde_json::from_slice(posted.body)
        .map_err(|_| refusal("this is not a message of `sandwatch mcp`"))?;
    let (time, via) = (posted.now, Via::Mcp);
    let turn = |id: &CallId| Turn { time, session: None, call: Some(id.clone()), via };
    let inputs = match news {
        News::Start => Vec::new(),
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
            let text = conversation::of_call(turn(&call.id), KeyPlace::Call, &input);
            [Input::Call(call)].into_iter().chain(text).collect()
        }
        News::Result { id, status, output } => {
            let id = name(id)?.as_str().into();
            let text = conversation::of_call(turn(&id), KeyPlace::Result, &output);
            let result = CallResult { id, session: None, time, status, background: false, via };
            text.into_iter().chain([Input::Result(result)]).collect()
        }
    };
    Ok(Received { inputs, content_type: "application/json", reply: ACCEPTED.into() })
}
