//! Where each API puts the parts of a tool call, in an event of a stream or in a whole answer.

use serde_json::Value;

/// The kinds of item by which the Responses API has the client act, each with the field of its arguments.
const ITEMS: [(&str, &str); 6] = [
    ("function_call", "arguments"),
    ("custom_tool_call", "input"),
    ("shell_call", "action"),
    ("local_shell_call", "action"),
    ("apply_patch_call", "operation"),
    ("computer_call", "action"),
];

#[derive(Clone, Debug, Default)]
pub struct Piece {
    /// The same for the pieces of one call, until it is complete.
    pub slot: String,
    /// The JSON pointer of the object that has its `name`, and its arguments in `field`.
    pub at: String,
    pub field: &'static str,
    pub id: Option<String>,
    /// Only such a piece shows that its slot holds a call for the client.
    pub opens: bool,
    /// `field` is text that goes on from the piece before, and not all of the arguments.
    pub is_fragment: bool,
    /// This ends the call, or with no `field`, all calls whose slots begin with `slot`.
    pub closes: bool,
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|it| !it.is_empty()).map(Into::into)
}

fn items<'a>(value: &'a Value, at: &str) -> impl Iterator<Item = (String, &'a Value)> {
    let all = value.pointer(at).and_then(Value::as_array).into_iter().flatten();
    all.enumerate().map(move |(index, item)| (format!("{at}/{index}"), item))
}

fn whole(at: String, field: &'static str, id: &Value) -> Piece {
    Piece {
        slot: format!("{at} "),
        at,
        field,
        id: text(id),
        opens: true,
        closes: true,
        is_fragment: false,
    }
}

/// A whole call in the form of any API, if `item` is one.
pub fn call(at: &str, item: &Value) -> Option<Piece> {
    let inner = |name: &str| format!("{at}/{name}");
    let kind = item["type"].as_str().unwrap_or_default();
    Some(if kind == "tool_use" {
        whole(at.into(), "input", &item["id"])
    } else if let Some((_, field)) = ITEMS.iter().find(|(it, _)| *it == kind) {
        whole(at.into(), field, &item["call_id"])
    } else if item["function"].is_object() {
        whole(inner("function"), "arguments", &item["id"])
    } else if item["custom"].is_object() {
        whole(inner("custom"), "input", &item["id"])
    } else if item["function_call"].is_object() {
        whole(inner("function_call"), "arguments", &Value::Null)
    } else {
        whole(inner("functionCall"), "args", &item.get("functionCall")?["id"])
    })
}

pub fn of(event: &Value) -> Vec<Piece> {
    let mut pieces = Vec::new();
    // Gemini's stream is one array, unless it is asked for as events.
    for (at, value) in items(event, "").chain([(String::new(), event)]) {
        let found = [messages(value), responses(value), chat(value), gemini(value)].concat();
        pieces.extend(found.into_iter().map(|it| Piece { at: format!("{at}{}", it.at), ..it }));
    }
    pieces
}

fn calls_in(event: &Value, lists: &[&str]) -> Vec<Piece> {
    lists.iter().flat_map(|it| items(event, it)).filter_map(|(at, item)| call(&at, item)).collect()
}

fn messages(event: &Value) -> Vec<Piece> {
    let slot = format!("block {} ", event["index"]);
    match event["type"].as_str().unwrap_or_default() {
        "content_block_start" => {
            let start = call("/content_block", &event["content_block"]);
            Vec::from_iter(start.map(|it| Piece { slot, closes: false, ..it }))
        }
        "content_block_delta" if event["delta"]["partial_json"].is_string() => {
            let (at, field) = ("/delta".into(), "partial_json");
            vec![Piece { slot, at, field, is_fragment: true, ..Piece::default() }]
        }
        "content_block_stop" => vec![Piece { slot, closes: true, ..Piece::default() }],
        _ => calls_in(event, &["/content", "/message/content"]),
    }
}

fn responses(event: &Value) -> Vec<Piece> {
    let slot = format!("item {} ", event["output_index"]);
    let kind = event["type"].as_str().and_then(|it| it.strip_prefix("response."));
    let part = |field, is_fragment| {
        vec![Piece { slot: slot.clone(), field, is_fragment, ..Piece::default() }]
    };
    match kind.unwrap_or_default() {
        kind @ ("output_item.added" | "output_item.done") => {
            let item = call("/item", &event["item"]);
            Vec::from_iter(item.map(|it| Piece { slot, closes: kind.ends_with("done"), ..it }))
        }
        "function_call_arguments.delta" | "custom_tool_call_input.delta" => part("delta", true),
        "function_call_arguments.done" => part("arguments", false),
        "custom_tool_call_input.done" => part("input", false),
        _ => calls_in(event, &["/output", "/response/output"]),
    }
}

fn chat(event: &Value) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for (at, choice) in items(event, "/choices") {
        let (message, delta) = (format!("{at}/message"), format!("{at}/delta"));
        pieces.extend(calls_in(event, &[&format!("{message}/tool_calls")]));
        pieces.extend(call(&message, &choice["message"]));
        let of_choice = format!("choice {} ", choice["index"]);
        let listed = format!("{delta}/tool_calls");
        for (at, item) in items(event, &listed).chain([(delta, &choice["delta"])]) {
            let slot = format!("{of_choice}{} ", item["index"]);
            pieces.extend(call(&at, item).map(|it| Piece {
                slot,
                is_fragment: true,
                closes: false,
                ..it
            }));
        }
        if text(&choice["finish_reason"]).is_some() {
            pieces.push(Piece { slot: of_choice, closes: true, ..Piece::default() });
        }
    }
    pieces
}

/// Code Assist puts an envelope round the Gemini API.
fn gemini(event: &Value) -> Vec<Piece> {
    let candidates =
        ["/candidates", "/response/candidates"].into_iter().flat_map(|it| items(event, it));
    candidates.flat_map(|(at, _)| calls_in(event, &[&format!("{at}/content/parts")])).collect()
}
