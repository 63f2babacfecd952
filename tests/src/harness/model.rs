//! A model server that follows a script. It speaks as much of each API as a tool call needs.

use std::{
    fmt::Write as _,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::Value;

use super::{Call, Conversation, claude, codex, gemini};
use crate::net;

pub struct Model {
    pub addr: SocketAddr,
    script: Arc<Script>,
    /// The server stops when this is dropped.
    _listener: Arc<TcpListener>,
}

pub(super) struct Script {
    conversations: Vec<Conversation>,
    closing: String,
    requests: Mutex<Vec<Value>>,
}

impl Model {
    /// A request belongs to the first conversation whose prompt it holds. So list a subagent's
    /// after its parent's, which quotes it.
    pub fn new(conversations: Vec<Conversation>) -> Self {
        Self::closing_with("Done.", conversations)
    }

    /// The same, with this as its text answer.
    pub fn closing_with(closing: &str, conversations: Vec<Conversation>) -> Self {
        net::isolate();
        let listener = Arc::new(TcpListener::bind("127.0.0.1:0").unwrap());
        listener.set_nonblocking(true).unwrap();
        let script =
            Arc::new(Script { conversations, closing: closing.into(), requests: Mutex::default() });
        let shared = Arc::clone(&script);
        net::keep_polling(Arc::downgrade(&listener), move |listener| {
            while let Ok((stream, _)) = listener.accept() {
                let script = Arc::clone(&shared);
                thread::spawn(move || serve(&stream, &script));
            }
        });
        Self { addr: listener.local_addr().unwrap(), script, _listener: listener }
    }

    pub(super) fn script(&self) -> Arc<Script> {
        Arc::clone(&self.script)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// Whether any request has held this text.
    pub fn was_sent(&self, text: &str) -> bool {
        self.script.requests.lock().unwrap().iter().any(|it| it.to_string().contains(text))
    }

    /// What the harness told the model about a call, as JSON text.
    #[track_caller]
    pub fn result_of(&self, id: &str) -> String {
        let requests = self.script.requests.lock().unwrap();
        let found = requests.iter().find_map(|request| {
            claude::result_in(request, id)
                .or_else(|| codex::result_in(request, id))
                .or_else(|| gemini::result_in(request, id))
        });
        let Some(result) = found else { panic!("the model never got a result for {id}") };
        result.to_string()
    }
}

impl Script {
    /// Each request repeats the conversation, so the next turn is the first that it lacks.
    fn next_turn(&self, request: &str) -> Option<&[Call]> {
        let conversation = self.conversations.iter().find(|one| request.contains(&one.prompt))?;
        let mut turns = conversation.turns.iter().map(Vec::as_slice);
        turns.find(|turn| !request.contains(&format!("\"{}\"", turn[0].id)))
    }

    /// The whole response to a request.
    pub(super) fn answer(&self, path: &str, body: &str) -> io::Result<String> {
        let answer: fn(usize, &[Call], &str) -> Vec<Value> = match path {
            "/v1/messages" => claude::answer,
            "/v1/responses" => codex::answer,
            _ if path.ends_with(":streamGenerateContent") => gemini::answer,
            _ => return Ok(response("404 Not Found", "")),
        };
        let request: Value = serde_json::from_str(body)?;
        // A harness also asks for titles and summaries, with no tools on offer.
        let has_tools = [&request["tools"], &request["input"][0]["tools"]]
            .iter()
            .any(|tools| tools.as_array().is_some_and(|tools| !tools.is_empty()));
        let serial = {
            let mut requests = self.requests.lock().unwrap();
            requests.push(request);
            requests.len()
        };
        let mut events = String::new();
        let calls = self.next_turn(body).filter(|_| has_tools).unwrap_or_default();
        for event in answer(serial, calls, &self.closing) {
            if let Some(kind) = event["type"].as_str() {
                writeln!(events, "event: {kind}").unwrap();
            }
            write!(events, "data: {event}\n\n").unwrap();
        }
        Ok(response("200 OK", &events))
    }
}

fn serve(mut stream: &TcpStream, script: &Script) -> io::Result<()> {
    let (head, body) = read_request(stream)?;
    stream.write_all(script.answer(path_in(&head), &body)?.as_bytes())
}

pub(super) fn path_in(head: &[String]) -> &str {
    head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default()
}

/// The lines of its head, and its body.
pub(super) fn read_request(stream: impl Read) -> io::Result<(Vec<String>, String)> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = String::new();
    reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    Ok((head, body))
}

pub(super) fn response(status: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/event-stream\r\ncontent-length: {}\r\n\
         connection: close\r\n\r\n{body}",
        body.len()
    )
}
