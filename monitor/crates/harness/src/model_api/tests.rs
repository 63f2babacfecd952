use proptest::prelude::*;
use sandwatch_core::model::{Command, Intent, Status};
use serde_json::json;

use super::*;

const REASON: &str = "sandwatch denied this call: it's not allowed.";

fn arguments(command: &str) -> Value {
    json!({"command": command})
}

fn halves(command: &str) -> [String; 2] {
    let text = arguments(command).to_string();
    [text[..14].into(), text[14..].into()]
}

/// Each API's stream for the calls `a` and `b`.
fn streams(commands: [&str; 2]) -> Vec<Vec<Value>> {
    let (mut messages, mut responses, mut chat, mut items) = (vec![], vec![], vec![], vec![]);
    messages.push(json!({"type": "content_block_start", "index": 9, "content_block": {"type": "server_tool_use"}}));
    messages
        .push(json!({"type": "content_block_delta", "index": 9, "delta": {"partial_json": "{}"}}));
    let mut parts = vec![json!({"text": "Next:"})];
    for (index, (id, command)) in ["a", "b"].into_iter().zip(commands).enumerate() {
        let block = json!({"type": "tool_use", "id": id, "name": "bash", "input": {}});
        let item = |text| json!({"type": "function_call", "call_id": id, "name": "bash", "arguments": text});
        let delta = |call| json!({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]});
        messages
            .push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        responses.push(json!({"type": "response.output_item.added", "output_index": index, "item": item(String::new())}));
        chat.push(delta(
            json!({"index": index, "id": id, "function": {"name": "bash", "arguments": ""}}),
        ));
        for half in halves(command) {
            messages.push(json!({"type": "content_block_delta", "index": index, "delta": {"partial_json": half}}));
            responses.push(json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": half}));
            chat.push(delta(json!({"index": index, "function": {"arguments": half}})));
        }
        let text = arguments(command).to_string();
        messages.push(json!({"type": "content_block_stop", "index": index}));
        responses.push(json!({"type": "response.function_call_arguments.done", "output_index": index, "arguments": text}));
        responses.push(json!({"type": "response.output_item.done", "output_index": index, "item": item(text.clone())}));
        items.push(item(text));
        parts.push(json!({"functionCall": {"id": id, "name": "bash", "args": arguments(command)}}));
    }
    responses.push(json!({"type": "response.completed", "response": {"output": items}}));
    chat.push(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}));
    let gemini = json!({"candidates": [{"content": {"parts": parts}}]});
    let each = |call: &dyn Fn(&str, Value) -> Value| {
        [call("a", arguments(commands[0])), call("b", arguments(commands[1]))]
    };
    let blocks =
        each(&|id, input| json!({"type": "tool_use", "id": id, "name": "bash", "input": input}));
    let calls = each(
        &|id, input| json!({"id": id, "function": {"name": "bash", "arguments": input.to_string()}}),
    );
    let wholes = [
        json!({"type": "message", "content": blocks}),
        json!({"output": items}),
        json!({"choices": [{"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}),
        json!({"response": gemini}),
        json!([gemini]),
        gemini,
    ];
    [messages, responses, chat].into_iter().chain(wholes.map(|it| vec![it])).collect()
}

fn wire(stream: &[Value], end: &str) -> Vec<u8> {
    stream.iter().flat_map(|it| format!("event: x{end}data: {it}{end}{end}").into_bytes()).collect()
}

/// Gives the calls, and what the harness gets when the one with the id `refused` is refused.
fn relay(bytes: &[u8], chunk: usize, refused: &str, is_known: bool) -> (Vec<ToolCall>, Vec<u8>) {
    let (mut splitter, mut answer) = (Splitter::default(), Answer::new(true, 7));
    let mut events: Vec<_> =
        bytes.chunks(chunk).flat_map(|it| splitter.push(it).unwrap()).collect();
    events.extend(splitter.finish());
    let (mut calls, mut out) = (Vec::new(), Vec::new());
    for event in events {
        for (number, call) in answer.take(event).unwrap() {
            let refuse =
                || Exchanges::default().refuse(call.clone(), REASON.into(), is_known, true);
            answer.decide(number, (call.id == refused).then(refuse));
            calls.push(call);
        }
        out.extend(std::iter::from_fn(|| answer.next_event()).flat_map(|it| it.bytes));
    }
    assert_eq!(answer.finish(), []);
    (calls, out)
}

fn call(id: &str, tool: &str, input: Value) -> ToolCall {
    ToolCall { id: id.into(), tool: tool.into(), input }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(17), ..ProptestConfig::with_cases(32) })]

    #[test]
    fn every_api_gives_its_calls_and_passes_unchanged_however_it_is_cut(
        chunk in 1..300_usize,
        end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
    ) {
        let commands = ["echo '}' > ü", "make"];
        for stream in streams(commands) {
            let bytes = wire(&stream, end);
            let (calls, out) = relay(&bytes, chunk, "", false);
            prop_assert_eq!(calls, [call("a", "bash", arguments(commands[0])), call("b", "bash", arguments("make"))]);
            prop_assert_eq!(out, bytes);
        }
    }
}

#[test]
fn no_part_of_a_refused_call_reaches_the_harness_and_its_neighbour_does() {
    let echo = format!("echo {} >&2; false", shlex::try_quote(REASON).unwrap());
    for stream in streams(["rm -rf WORK", "make"]) {
        for (is_known, stub) in [
            (true, call("a", STUB_TOOL, json!({"reason": REASON}))),
            (false, call("a", "bash", arguments(&echo))),
        ] {
            let (_, out) = relay(&wire(&stream, "\n"), 50, "a", is_known);
            assert!(!String::from_utf8_lossy(&out).contains("WORK"), "{stream:?}");
            assert_eq!(
                relay(&out, 50, "", false).0,
                [stub, call("b", "bash", arguments("make"))],
                "{stream:?}"
            );
        }
    }
}

#[test]
fn only_a_gated_answer_holds_a_call_that_is_not_complete() {
    for is_gated in [false, true] {
        let mut answer = Answer::new(is_gated, 0);
        answer.take(Event::bare(streams(["ls -l", "ls -a"])[2][0].to_string().into())).unwrap();
        assert_eq!(answer.next_event().is_none(), is_gated);
    }
}

#[test]
fn an_event_or_a_call_past_the_limit_is_an_error() {
    let error = Splitter::default().push(&vec![b'x'; MAX_EVENT + 1]).unwrap_err();
    assert!(error.contains("over 16 MiB"));
    let mut answer = Answer::new(false, 0);
    let call = json!({"index": 0, "function": {"name": "a", "arguments": "x".repeat(6 << 20)}});
    let event =
        || Event::bare(json!({"choices": [{"delta": {"tool_calls": [call]}}]}).to_string().into());
    let outcomes = [(); 3].map(|()| answer.take(event()).is_ok() & answer.next_event().is_some());
    assert_eq!(outcomes, [true, true, false]);
}

/// Each API's request after the call `a`.
fn requests(tool: &str, input: &Value, output: &str, has_failed: bool) -> Vec<Value> {
    let prompt = json!({"role": "user", "content": "go on"});
    let function = json!({"name": tool, "arguments": input.to_string()});
    let response = json!({"id": "a", "name": tool, "response": {(if has_failed { "error" } else { "output" }): output}});
    let contents = json!([
        {"role": "model", "parts": [{"functionCall": {"id": "a", "name": tool, "args": input}}]},
        {"role": "user", "parts": [{"functionResponse": response}]},
    ]);
    vec![
        json!({"messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": tool, "input": input}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": output, "is_error": has_failed}]},
        ]}),
        json!({"input": [
            {"type": "function_call", "call_id": "a", "name": tool, "arguments": input.to_string()},
            {"type": "function_call_output", "call_id": "a", "output": output},
        ]}),
        json!({"input": [{"type": "function_call_output", "call_id": "a", "output": output}]}),
        json!({"messages": [
            {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]},
            {"role": "tool", "tool_call_id": "a", "content": output},
            prompt,
        ]}),
        json!({"contents": contents}),
        json!({"request": {"contents": contents}}),
    ]
}

#[test]
fn a_result_is_reported_once() {
    for request in requests("bash", &arguments("make"), "built", false) {
        let (mut exchanges, body) = (Exchanges::default(), request.to_string());
        exchanges.allow(&call("a", "bash", arguments("make")));
        let Request { turn, restored, .. } = exchanges.read(body.as_bytes());
        let [(id, Status::Ok, output)] = turn.results.as_slice() else {
            panic!("{body}: {turn:?}")
        };
        assert!(id == "a" && output.to_string().contains("built") && restored.is_none());
        exchanges.close(&turn);
        assert_eq!(exchanges.read(body.as_bytes()).turn.results, []);
    }
}

#[test]
fn the_model_sees_its_own_call_with_the_reason_and_all_else_byte_for_byte() {
    let made = call("a", "bash", arguments("rm -rf WORK"));
    for is_known in [true, false] {
        let mut exchanges = Exchanges::default();
        let stub = exchanges.refuse(made.clone(), REASON.into(), is_known, true);
        let sent =
            requests(if is_known { STUB_TOOL } else { "bash" }, &stub.input, "no such tool", false);
        for (sent, expected) in sent.iter().zip(requests("bash", &made.input, REASON, true)) {
            let framed = |it: &Value| format!("{{ \"z\": 1.50, {}", &it.to_string()[1..]);
            let restored = exchanges.read(framed(sent).as_bytes()).restored.unwrap();
            assert_eq!(String::from_utf8(restored).unwrap(), framed(&expected));
        }
        // Some servers number their calls anew in each answer.
        let later = requests("bash", &arguments("make"), "built", false).remove(3);
        assert_eq!(exchanges.read(later.to_string().as_bytes()).restored, None);
    }
}

#[test]
fn a_command_or_a_path_is_found_among_an_unknown_harnesss_arguments() {
    let shell = |it: &str| Intent::Run(Command::Shell(it.into()));
    let paths = || vec!["/w/a".to_owned()];
    for (tool, input, expected) in [
        ("run", json!({"shellCommand": "ls", "command_description": "Lists"}), shell("ls")),
        ("execute_bash", json!({"code": "ls"}), shell("ls")),
        ("bash", json!("ls"), shell("ls")),
        ("shell", json!({"commands": ["ls", "make"]}), shell("ls\nmake")),
        (
            "run",
            json!({"cmd": ["ls", "-l"]}),
            Intent::Run(Command::Argv(vec!["ls".into(), "-l".into()])),
        ),
        ("run", json!({"command": "make", "dir": "a"}), shell("make")),
        (
            "editor",
            json!({"command": "view", "path": "a"}),
            Intent::Read { paths: paths(), spawns: true },
        ),
        (
            "editor",
            json!({"command": "str_replace", "path": "a"}),
            Intent::Write { paths: paths(), spawns: true },
        ),
        (
            "writeFile",
            json!({"filePath": "a", "file_text": "b"}),
            Intent::Write { paths: paths(), spawns: true },
        ),
        ("run_tests", json!({"path": "a"}), Intent::Unknown),
    ] {
        let (files, finished) =
            (&sandwatch_core::model::file_view::NoFiles, &mut crate::otlp::Finished::default());
        let steps = sandwatch_core::model::Steps::default();
        let ingest =
            Ingest { harnesses: &[], cwd: "/w".as_ref(), files, steps, logged: &[], finished };
        let speaker =
            Speaker { process: ProcessId(1), harness: "native", session: "s".into(), now: Time(1) };
        let inputs = ingest.model_call(&speaker, call("a", tool, input)).inputs;
        assert!(
            matches!(&inputs[0], Input::Call(it) if it.intent == expected),
            "{tool}: {inputs:?}"
        );
    }
}

#[test]
fn an_answer_that_cannot_be_parsed_does_not_pass_the_rules() {
    let block = |more: &str| {
        format!(
            r#"{{"content":[{{"type":"tool_use","id":"a","name":"bash","input":{{"command":"ls","n":{more}}}}}]}}"#
        )
    };
    let nested = "[".repeat(200) + &"]".repeat(200);
    let bare =
        ["9".repeat(400), nested, "-Infinity".into()].map(|it| Event::bare(block(&it).into()));
    let mislabelled = [
        Event { bytes: block("1").into(), is_server_sent: true },
        Event::bare(format!("data: {}\n\n", block("1")).into()),
    ];
    for event in bare.into_iter().chain(mislabelled) {
        assert!(Answer::new(true, 0).take(event).is_err());
    }
    let done = Event { bytes: b"data: [DONE]\n\n".into(), is_server_sent: true };
    assert!(Answer::new(true, 0).take(done).is_ok());
}

#[test]
fn a_second_command_among_the_arguments_is_stubbed_too() {
    let input = json!({"command": "touch a", "argv": ["touch", "b"]});
    let call = ToolCall { id: "a".into(), tool: "bash".into(), input };
    assert_eq!(guess::command_fields(&call.tool, &call.input), ["command", "argv"]);
    assert!(!refusal::Stub::of(&call, REASON, false, true).input.to_string().contains("touch"));
}
