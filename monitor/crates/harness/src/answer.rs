//! The form in which the sender of a post expects its answer.

use sandwatch_core::{approvals::CallReply, model::CallId};
use serde_json::json;

use super::{hook, ingest::JSON, mcp, otlp::PROTOBUF};

#[derive(Clone, Copy, Default)]
pub enum Form {
    #[default]
    Native,
    Hook(&'static hook::Dialect),
    /// The hook after a call, with the name of its event.
    HookAfter(&'static str),
    Mcp,
    OtlpJson,
    OtlpProtobuf,
}

impl Form {
    pub fn content_type(self) -> &'static str {
        if matches!(self, Self::OtlpProtobuf) { PROTOBUF } else { JSON }
    }

    /// `note` is for the model to read with a call's result.
    pub fn answer(self, calls: &[(CallId, CallReply)], note: Option<&str>) -> Vec<u8> {
        let native = |(id, reply): &(CallId, CallReply)| match reply {
            CallReply::Go => json!({"id": id, "allowed": true}),
            CallReply::Refused(why) | CallReply::Ask(why) => {
                json!({"id": id, "allowed": false, "reason": why})
            }
        };
        let answer = match (self, calls.first().map_or(&CallReply::Go, |(_, reply)| reply)) {
            (Self::OtlpJson, _) => json!({}),
            (Self::OtlpProtobuf, _) => return Vec::new(),
            (Self::Native, _) => json!({"calls": calls.iter().map(native).collect::<Vec<_>>()}),
            (Self::Mcp, CallReply::Go) => return mcp::ACCEPTED.into(),
            (Self::Hook(dialect), reply) => {
                return (dialect.answer)(reply).map(|it| it.to_string().into()).unwrap_or_default();
            }
            (Self::HookAfter(event), _) => {
                return note.map(|it| hook::note(event, it).into()).unwrap_or_default();
            }
            (Self::Mcp, CallReply::Refused(why) | CallReply::Ask(why)) => {
                json!({mcp::REFUSED: why})
            }
        };
        answer.to_string().into()
    }
}
