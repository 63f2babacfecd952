//! The tool calls in a model's answers, and their results in the next request.
//!
//! It reads Anthropic's Messages, OpenAI's Responses and chat completions, and Gemini. Their shapes differ, so
//! nothing has to say which is which. A call that is refused is swapped for a harmless one on its way to the harness,
//! and swapped back on its way to the model, with the reason as its result.

mod answer;
mod events;
mod pieces;
mod refusal;
mod request;
#[cfg(test)]
mod tests;

use sandwatch_core::{
    approvals::Details,
    model::{Input, ProcessId, SessionId, Time, Via},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use answer::Answer;
pub use events::{Event, Splitter};
pub use refusal::{STUB_TOOL, Stub};
pub use request::{Exchanges, Request, Turn};

use crate::{
    HARNESSES, Ingest, Received, guess, json,
    record::{Asked, Clock, Context, Reading},
};

/// The largest request to a model, and the largest answer that is not streamed, after decompression.
pub const MAX_BODY: usize = 64 << 20;
/// The largest event of a stream. The calls of one answer, and the events that wait for them, have as much room.
pub const MAX_EVENT: usize = 16 << 20;

/// Whether a model answers at this path.
pub fn is_model_path(path: &str) -> bool {
    const ENDS: [&str; 7] = [
        "/messages",
        "/responses",
        "/chat/completions",
        ":generateContent",
        ":streamGenerateContent",
        ":rawPredict",
        ":streamRawPredict",
    ];
    // An answer that was made in the background is fetched by its id.
    ENDS.iter().any(|it| path.trim_end_matches('/').ends_with(it))
        || path.contains("/responses/resp")
}

/// A whole call, as the model made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// One that begins with `~` is made up, since the API gave none.
    pub id: String,
    pub tool: String,
    /// The arguments. Text that is not JSON stays text.
    pub input: Value,
}

/// Whose conversation is passing through the gateway.
pub struct Speaker<'a> {
    pub process: ProcessId,
    pub harness: &'a str,
    pub session: SessionId,
    pub now: Time,
}

impl Ingest<'_> {
    fn reading(&self, speaker: &Speaker, read: impl FnOnce(&mut Reading)) -> Vec<Input> {
        let mut context = Context::new(speaker.session.clone(), self.cwd);
        context.harness = Some(speaker.process);
        let (mut out, clock) = (Vec::new(), Clock::at(speaker.now));
        let (context, files) = (&mut context, self.files);
        read(&mut Reading { context, files, via: Via::Gateway, clock, out: &mut out });
        out
    }

    /// A known harness's call is read as its log would be, so that both give it the same intent.
    pub fn model_call(&self, speaker: &Speaker, call: ToolCall) -> Received {
        let known = HARNESSES.iter().find(|it| it.spec.name == speaker.harness);
        let known = known.zip(self.harnesses.iter().find(|it| it.name == speaker.harness));
        // No id or name that a harness would take is longer.
        let name = |it: &str| {
            Value::from(if it.is_empty() { "?" } else { &it[..it.floor_char_boundary(256)] })
        };
        let (id, tool, input) = (&name(&call.id), &name(&call.tool), &call.input);
        let inputs = self.reading(speaker, |log| {
            // Both fail only for an id or a name that is not usable.
            let _ = if let Some((harness, decoder)) = known {
                decoder.format.read(&(harness.hook.record)(id, tool, input), log)
            } else {
                let asked = Asked::new(
                    id,
                    &Value::Null,
                    tool,
                    input,
                    guess::intent(&call.tool, input, log),
                );
                let fields = guess::command_fields(&call.tool, input);
                let command_field = fields.first().copied().unwrap_or("command");
                log.call(log.session(), Asked { command_field, ..asked })
            };
        });
        let cwd = self.cwd.to_str().map(json::text);
        let details = vec![Details { input: call.input, cwd, can_prompt: false }];
        Received { inputs, details, ..Received::default() }
    }

    /// A log tells better what the user wrote, since a harness adds text of its own.
    pub fn model_turn(&self, speaker: &Speaker, turn: &Turn) -> Vec<Input> {
        let is_logged =
            speaker.harness != crate::native::NAME && self.logged.contains(&speaker.harness);
        let format =
            self.harnesses.iter().find(|it| it.name == speaker.harness).map(|it| &*it.format);
        self.reading(speaker, |log| {
            for (role, content) in turn.messages.iter().filter(|_| !is_logged) {
                log.message(log.session(), role, &Value::Null, content);
            }
            for (id, status, output) in &turn.results {
                let id = &id.as_str().into();
                log.output(None, id, &Value::Null, output);
                format.inspect(|it| log.started_as(id, *it, output));
                let background = format.is_some_and(|it| it.leaves_running(output));
                let _ = log.result(None, id, &Value::Null, *status, background);
            }
        })
    }
}

impl ToolCall {
    /// Whether its arguments begin as a JSON object and could not be parsed. A harness may yet repair and run them.
    pub fn is_unreadable(&self) -> bool {
        let rest = self.input.as_str().and_then(|it| it.trim_start().strip_prefix('{'));
        rest.is_some_and(|it| it.trim_start().starts_with(['"', '\'']))
    }
}
