use proptest::{collection::vec, prelude::any, proptest};
use prost::encoding::{bytes, fixed64};
use sandwatch_core::model::{Command, Input, Intent, Time};
use serde_json::{Value, json};

use super::{JSON, PROTOBUF};
use crate::{Exec, Posted, Received, Refusal, ingest::receive};

const START: u64 = 1_700_000_000_000_000_000;

fn post(route: &str, content_type: &str, body: &[u8]) -> Result<Received, Refusal> {
    let now = Time(jiff::Timestamp::now().as_microsecond());
    receive(&Posted { route, content_type, body, now, is_gated: false })
}

fn status(content_type: &str, body: &[u8]) -> u16 {
    post("/v1/traces", content_type, body).map_or_else(|refusal| refusal.status, |_| 200)
}

fn field(tag: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    bytes::encode(tag, &content.as_ref().to_vec(), &mut out);
    out
}

fn pair(key: &str, value: Vec<u8>) -> Vec<u8> {
    [field(1, key), field(2, value)].concat()
}

fn span(arguments: Vec<u8>) -> Vec<u8> {
    let mut span = [field(2, [0, 0, 0, 0, 0, 0, 0, 0xab]), field(5, "execute_tool sh")].concat();
    fixed64::encode(7, &START, &mut span);
    fixed64::encode(8, &(START + 2_000_000), &mut span);
    span.extend(field(9, pair("gen_ai.operation.name", field(1, "execute_tool"))));
    span.extend(field(9, pair("gen_ai.tool.call.arguments", arguments)));
    span.extend(field(15, [3 << 3, 2]));
    field(2, span)
}

fn export(spans: Vec<u8>) -> Vec<u8> {
    field(1, field(2, spans))
}

fn attributes(pairs: &[(&str, &str)]) -> Vec<Value> {
    pairs.iter().map(|(key, text)| json!({"key": key, "value": {"stringValue": text}})).collect()
}

fn outline(received: &Received) -> Vec<String> {
    let since = |time: Time| time.0 - i64::try_from(START / 1000).unwrap();
    let line = |input: &Input| match input {
        Input::Call(call) => format!("{} {} {} {}", call.session, call.id, call.tool, call.input),
        Input::Result(end) => format!("{} {:?} at {}", end.id, end.status, since(end.time)),
        other => format!("{other:?}"),
    };
    received.inputs.iter().filter(|it| !matches!(it, Input::Conversation(_))).map(line).collect()
}

#[test]
fn both_encodings_give_the_same_call_and_are_answered_in_kind() {
    let arguments = field(6, field(1, pair("cmd", field(1, "make"))));
    let binary = post("/v1/traces", PROTOBUF, &export(span(arguments))).unwrap();
    let mut pairs = attributes(&[("gen_ai.operation.name", "execute_tool")]);
    let arguments = json!({"kvlistValue": {"values": attributes(&[("cmd", "make")])}});
    pairs.push(json!({"key": "gen_ai.tool.call.arguments", "value": arguments}));
    let span = json!({
        "spanId": "00000000000000AB", "name": "execute_tool sh", "attributes": pairs,
        "startTimeUnixNano": START.to_string(), "endTimeUnixNano": START + 2_000_000,
        "status": {"code": 2},
    });
    let body = json!({"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "chat"}, span]}]}]});
    let text = post("/v1/traces", "application/json; charset=utf-8", body.to_string().as_bytes());
    let text = text.unwrap();

    assert_eq!(binary.inputs, text.inputs);
    assert_eq!(outline(&text)[1..], ["~00000000000000ab Error at 2001"]);
    let Input::Call(call) = &text.inputs[0] else { panic!("no call") };
    assert_eq!(call.intent, Intent::Run(Command::Shell("make".into())));
    assert_eq!(
        (binary.form.content_type(), binary.form.answer(&[], None).as_slice()),
        (PROTOBUF, &b""[..])
    );
    assert_eq!(
        (text.form.content_type(), text.form.answer(&[], None).as_slice()),
        (JSON, &b"{}"[..])
    );
}

#[test]
fn claude_codes_events_give_calls_with_the_ids_of_its_log() {
    let event = |name: &str, id: &str, more: &[(&str, &str)]| {
        let common = [("session.id", "s1"), ("tool_use_id", id), ("tool_name", "Bash")];
        json!({
            "timeUnixNano": START.to_string(), "attributes": attributes(&[&common[..], more].concat()),
            "body": {"stringValue": format!("claude_code.{name}")},
        })
    };
    let parameters = ("tool_parameters", r#"{"bash_command":"make","full_command":"make all"}"#);
    let records = [
        event("tool_decision", "t1", &[("decision", "accept"), parameters]),
        event("tool_decision", "t2", &[("decision", "reject")]),
        event("tool_result", "t2", &[("success", "false"), parameters]),
        event("api_request", "t3", &[]),
    ];
    let body = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]});
    assert_eq!(
        outline(&post("/v1/logs", JSON, body.to_string().as_bytes()).unwrap()),
        [
            r#"s1 t1 Bash {"command":"make all"}"#,
            "s1 t2 Bash {}",
            "t2 Denied at 1001",
            "t2 Error at 1001"
        ]
    );
}

#[test]
fn bad_and_oversized_requests_are_refused() {
    let good = export(span(field(1, "{}")));
    assert_eq!(status(PROTOBUF, b""), 200);
    assert_eq!(status("text/plain", &good), 415);
    assert_eq!(status(PROTOBUF, &good[..good.len() - 1]), 400);
    for body in ["", "[]", r#"{"resourceSpans": 1}"#, r#"{"resourceSpans": [1]}"#] {
        assert_eq!(status(JSON, body.as_bytes()), 400, "{body}");
    }
    assert_eq!(status(JSON, format!("[{}0]", "0,".repeat(1 << 20)).as_bytes()), 413);
    assert_eq!(status(PROTOBUF, &export(span(field(5, field(1, "").repeat(1 << 20))))), 413);
    let deep = (0..2000).fold(Vec::new(), |inner, _| field(5, field(1, inner)));
    assert_eq!(status(PROTOBUF, &export(span(deep))), 200);
}

#[test]
fn only_an_endpoint_at_the_ingest_announces_late_calls() {
    let delay = |env: &[&str]| {
        let env: Vec<String> = env.iter().map(|it| format!("OTEL_{it}")).collect();
        super::export_delay(&Exec { argv: &[], env: &env })
    };
    let ingest = "EXPORTER_OTLP_TRACES_ENDPOINT=http://127.83.87.1:4318/v1/traces";
    assert_eq!(delay(&[ingest]), Some(5000));
    assert_eq!(delay(&[ingest, "BSP_SCHEDULE_DELAY=200"]), Some(200));
    assert_eq!(delay(&["EXPORTER_OTLP_ENDPOINT=http://127.83.87.1.example.com"]), None);
}

proptest! {
    #[test]
    fn a_damaged_export_is_read_or_refused(damage in vec(any::<(usize, u8)>(), 1..4)) {
        let mut body = export(span(field(6, field(1, pair("path", field(1, "/a"))))));
        for (at, byte) in damage {
            let at = at % body.len();
            body[at] = byte;
        }
        assert!(matches!(status(PROTOBUF, &body), 200 | 400));
    }
}

#[test]
fn fuzzed_exports_are_read_or_refused() {
    let mut pairs = attributes(&[
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.call.arguments", r#"{"cmd":"make"}"#),
        ("tool_use_id", "t1"),
        ("tool_name", "Bash"),
    ]);
    let list = json!({"arrayValue": {"values": [{"intValue": "1"}, {"doubleValue": 1.5}]}});
    pairs.push(json!({"key": "gen_ai.tool.call.result", "value": list}));
    let item = json!({
        "spanId": "00000000000000AB", "name": "execute_tool sh", "attributes": pairs,
        "startTimeUnixNano": START.to_string(), "endTimeUnixNano": START, "timeUnixNano": START,
        "body": {"stringValue": "claude_code.tool_result"},
    });
    let samples = [
        export(span(field(6, field(1, pair("path", field(5, field(1, field(1, "/a")))))))),
        json!({"resourceSpans": [{"scopeSpans": [{"spans": [item]}]}]}).to_string().into(),
        json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [item]}]}]}).to_string().into(),
    ];
    sandwatch_fuzz::run("otlp", &samples, |body| {
        for route in ["/v1/traces", "/v1/logs"] {
            for content_type in [PROTOBUF, JSON] {
                let answer = receive(&Posted {
                    route,
                    content_type,
                    body,
                    now: Time(1 << 51),
                    is_gated: false,
                });
                assert!(matches!(answer.map_err(|it| it.status), Ok(_) | Err(400 | 413)));
            }
        }
    });
}
