//! Calls keep their true times when the wall clock steps. Each test's harness writes what such a clock would show.

use std::time::Duration;

use sandwatch_core::model::{Input, Time};
use sandwatch_harness::Posted;
use serde_json::json;

use super::{Home, now};
use crate::logs::Calls;

/// In microseconds: a day and a tenth of a second, each way.
const LEADS: [i64; 4] = [86_400_000_000, -86_400_000_000, 100_000, -100_000];
const MOMENT: Duration = Duration::from_millis(10);

/// The clock steps at the time that this gives. The others are just before and after, as that clock showed them.
fn step(calls: &mut Calls, lead: i64) -> [Time; 3] {
    let at = now();
    calls.steps.note(lead, at, at);
    [at - MOMENT, at, Time((at + MOMENT).0 + lead)]
}

/// In whole milliseconds from `step`.
fn times(inputs: &[Input], step: Time) -> Vec<i64> {
    let time = |input: &Input| match input {
        Input::Call(call) => Some(call.time),
        Input::Result(result) => Some(result.time),
        _ => None,
    };
    inputs.iter().filter_map(time).map(|it| (it.0 - step.0).div_euclid(1000)).collect()
}

#[test]
fn a_logs_records_from_before_and_after_a_step_are_read_together() {
    for lead in LEADS {
        let home = Home::new();
        let mut calls = home.calls(&[], &[]);
        calls.opened(&home.open("a.jsonl"));
        let [before, at, after] = step(&mut calls, lead);
        let call = json!({"type": "call", "id": "c", "tool": "t", "time": before});
        home.log("a.jsonl", &[call, json!({"type": "result", "id": "c", "time": after})]);
        let mut inputs = Vec::new();
        calls.poll(at + 5 * MOMENT, &mut inputs);
        assert_eq!(times(&inputs, at), [-10, 10], "{lead}");
    }
}

#[test]
fn a_span_that_began_before_a_step_keeps_its_length() {
    for lead in LEADS {
        let mut calls = Home::new().calls(&[], &[]);
        let [before, at, after] = step(&mut calls, lead);
        let [start, end] = [before, after].map(|it| format!("{}000", it.0));
        let operation =
            json!({"key": "gen_ai.operation.name", "value": {"stringValue": "execute_tool"}});
        let span = json!({
            "name": "execute_tool sh", "spanId": "00000000000000ab", "attributes": [operation],
            "startTimeUnixNano": start, "endTimeUnixNano": end,
        });
        let body = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).to_string();
        let (route, content_type) = ("/v1/traces", "application/json");
        let posted = Posted {
            route,
            content_type,
            body: body.as_bytes(),
            now: at + 5 * MOMENT,
            is_gated: false,
        };
        assert_eq!(times(&calls.receive(&posted).unwrap().inputs, at), [-10, 10], "{lead}");
    }
}

#[test]
fn a_hooks_call_has_the_time_of_its_arrival() {
    for lead in LEADS {
        let mut calls = Home::new().calls(&[], &[]);
        let [_, at, after] = step(&mut calls, lead);
        let news = json!({
            "hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": "c", "timestamp": after,
            "tool_name": "Bash", "tool_input": {"command": "ls"},
        });
        let body = news.to_string();
        let (route, content_type) = ("/v1/hook/claude", "application/json");
        let posted = Posted {
            route,
            content_type,
            body: body.as_bytes(),
            now: at + MOMENT,
            is_gated: false,
        };
        assert_eq!(times(&calls.receive(&posted).unwrap().inputs, at), [10], "{lead}");
    }
}
