//! A model server that follows a script. It speaks as much of each API as a tool call needs.

use std::{
    fmt::Write as _,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::Value;
use tungstenite::{Message, WebSocket, protocol::Role};

use super::{Call, Conversation, chat, claude, codex, gemini};
use crate::net;

/// Gives the events for a request's serial number, the calls to make, and the text to give if there are none.
type Answer = fn(usize, &[Call], &str) -> Vec<Value>;

pub struct Model {
    pub addr: SocketAddr,
    /// Harnesses are given the gateway's address for it.
    pub is_behind_gateway: bool,
    script: Arc<Script>,
    /// The server stops when this is dropped.
    _listener: Arc<TcpListener>,
}

pub(super) struct Script {
    conversations: Vec<Conversation>,
    closing: String,
    requests: Mutex<Vec<Value>>,
    /// The head of each request, in lower case.
    heads: Mutex<Vec<String>>,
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
        let script = Arc::new(Script {
            conversations,
            closing: closing.into(),
            requests: Mutex::default(),
            heads: Mutex::default(),
        });
        let shared = Arc::clone(&script);
        net::keep_polling(Arc::downgrade(&listener), move |listener| {
            while let Ok((stream, _)) = listener.accept() {
                let script = Arc::clone(&shared);
                thread::spawn(move || serve(&stream, &script));
            }
        });
        Self {
            addr: listener.local_addr().unwrap(),
            script,
            is_behind_gateway: false,
            _listener: listener,
        }
    }

    pub(super) fn script(&self) -> Arc<Script> {
        Arc::clone(&self.script)
    }

    pub fn url(&self) -> String {
        format!(
            "http://{}{}",
            if self.is_behind_gateway { "127.83.87.1/api/" } else { "" },
            self.addr
        )
    }

    /// Whether a request came whose first line or headers hold this text, in any case.
    pub fn was_asked_with(&self, text: &str) -> bool {
        self.script.heads.lock().unwrap().iter().any(|it| it.contains(&text.to_lowercase()))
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
                .or_else(|| chat::result_in(request, id))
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

    /// The events that answer a request. `history` is the conversation so far, as text.
    fn events(&self, answer: Answer, request: Value, history: &str) -> Vec<Value> {
        // A harness also asks for titles and summaries, with no tools on offer.
        let has_tools = [&request["tools"], &request["input"][0]["tools"]]
            .iter()
            .any(|tools| tools.as_array().is_some_and(|tools| !tools.is_empty()));
        let is_asked = request["generate"] != false
            && (has_tools || !request["previous_response_id"].is_null());
        let serial = {
            let mut requests = self.requests.lock().unwrap();
            requests.push(request);
            requests.len()
        };
        answer(
            serial,
            self.next_turn(history).filter(|_| is_asked).unwrap_or_default(),
            &self.closing,
        )
    }

    /// The whole response to a request.
    pub(super) fn answer(&self, path: &str, body: &str) -> io::Result<String> {
        let (answer, whole): (Answer, Option<Answer>) = match path {
            "/v1/messages" => (claude::answer, None),
            "/v1/responses" => (codex::answer, Some(codex::whole_answer)),
            "/v1/chat/completions" => (chat::answer, Some(chat::whole_answer)),
            _ if path.ends_with(":streamGenerateContent") => (gemini::answer, None),
            _ => return Ok(response("404 Not Found", "")),
        };
        let request: Value = serde_json::from_str(body)?;
        if let Some(whole) = whole.filter(|_| request["stream"] != true) {
            let answer = self.events(whole, request, body)[0].to_string();
            return Ok(response("200 OK", &answer).replacen(
                "text/event-stream",
                "application/json",
                1,
            ));
        }
        let mut events = String::new();
        for event in self.events(answer, request, body) {
            if let Some(kind) = event["type"].as_str() {
                writeln!(events, "event: {kind}").unwrap();
            }
            write!(events, "data: {event}\n\n").unwrap();
        }
        events.extend(path.ends_with("/completions").then_some("data: [DONE]\n\n"));
        Ok(response("200 OK", &events))
    }

    /// The Responses API over a WebSocket, where a request holds only what is new.
    fn converse(&self, mut stream: &TcpStream, key: &str) -> tungstenite::Result<()> {
        let accept = tungstenite::handshake::derive_accept_key(key.trim().as_bytes());
        write!(
            stream,
            "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: {accept}\r\n\r\n"
        )?;
        let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
        let mut history = String::new();
        loop {
            let Message::Text(text) = socket.read()? else { continue };
            history += &text;
            let request: Value = serde_json::from_str(&text).unwrap();
            let is_warm_up = request["generate"] == false;
            let events = self.events(codex::answer, request, &history);
            for event in &events[if is_warm_up { events.len() - 1 } else { 0 }..] {
                socket.send(Message::text(event.to_string()))?;
            }
        }
    }
}

fn serve(mut stream: &TcpStream, script: &Script) -> io::Result<()> {
    let (head, body) = read_request(stream)?;
    script.heads.lock().unwrap().push(head.join("\n").to_lowercase());
    let mut headers = head.iter().filter_map(|it| it.split_once(':'));
    match headers.find(|(name, _)| name.eq_ignore_ascii_case("sec-websocket-key")) {
        Some((_, key)) => script.converse(stream, key).map_err(io::Error::other),
        None => stream.write_all(script.answer(path_in(&head), &body)?.as_bytes()),
    }
}

pub(super) fn path_in(head: &[String]) -> &str {
    head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default()
}

/// The lines of its head, and its body.
pub fn read_request(stream: impl Read) -> io::Result<(Vec<String>, String)> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
    let (mut body, mut sent) = (String::new(), reader.take(length.unwrap_or(0)));
    if head.iter().any(|it| it.eq_ignore_ascii_case("content-encoding: zstd")) {
        ruzstd::decoding::StreamingDecoder::new(sent)
            .map_err(io::Error::other)?
            .read_to_string(&mut body)?;
    } else {
        sent.read_to_string(&mut body)?;
    }
    Ok((head, body))
}

pub(super) fn response(status: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/event-stream\r\ncontent-length: {}\r\n\
         connection: close\r\n\r\n{body}",
        body.len()
    )
}
