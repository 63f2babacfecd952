//! Tells the loop of the calls and results that pass between a harness and its model.

use std::{
    hash::{BuildHasher, RandomState},
    io::Read,
    time::Duration,
};

use hyper::{HeaderMap, StatusCode, body::Bytes, header};
use sandwatch_core::sync::lock;
use sandwatch_harness::model_api::{Answer, Event, MAX_BODY, Request, ToolCall};
use serde_json::Value;
use tokio::{sync::oneshot, task::JoinHandle};

use super::{Failure, Line, ModelPass, Question, relay::too_large, stopping};
use crate::control::ingest::header as text_of;

const KEEP_ALIVE: Duration = Duration::from_secs(10);
const UNREADABLE: &str = "sandwatch denied this call: its arguments are not valid JSON.";
const MAX_SESSION: usize = 128;

/// One request with its answer, or all those of one WebSocket.
pub struct Conversation {
    line: Line,
    pass: ModelPass,
    session: Option<String>,
    answer: Answer,
    /// The request is read while the model works on it.
    reading: Option<JoinHandle<Result<Request, Failure>>>,
    needing_arguments: Vec<String>,
}

fn new_answer(pass: &ModelPass) -> Answer {
    Answer::new(pass.is_gated, RandomState::new().hash_one(0))
}

fn decompress(body: Bytes, encoding: &str) -> Result<Bytes, Failure> {
    let invalid = || {
        Failure(StatusCode::BAD_REQUEST, "the request's body is not compressed as it says".into())
    };
    let reader: Box<dyn Read> = match encoding {
        "" | "identity" => return Ok(body),
        "gzip" => Box::new(flate2::read::MultiGzDecoder::new(&*body)),
        "zstd" => Box::new(ruzstd::decoding::StreamingDecoder::new(&*body).map_err(|_| invalid())?),
        _ => {
            return Err(Failure(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "a request to a model may be compressed only with gzip or zstd".into(),
            ));
        }
    };
    let mut plain = Vec::new();
    reader.take(MAX_BODY as u64 + 1).read_to_end(&mut plain).map_err(|_| invalid())?;
    if plain.len() > MAX_BODY { Err(too_large()) } else { Ok(plain.into()) }
}

impl Conversation {
    pub(super) fn new(line: Line, pass: ModelPass, headers: &HeaderMap) -> Self {
        let is_session =
            |name: &&header::HeaderName| name.as_str().replace('_', "-").ends_with("session-id");
        let session = headers.keys().find(is_session).and_then(|it| text_of(headers, it.as_str()));
        let session = session.filter(|it| (1..=MAX_SESSION).contains(&it.len())).map(Into::into);
        Self {
            line,
            answer: new_answer(&pass),
            pass,
            session,
            reading: None,
            needing_arguments: Vec::new(),
        }
    }

    /// Takes note of a request, and gives the body to send.
    pub(super) async fn request(
        &mut self,
        body: Bytes,
        headers: &mut HeaderMap,
    ) -> Result<Bytes, Failure> {
        let encoding =
            text_of(headers, "content-encoding").unwrap_or_default().to_ascii_lowercase();
        let exchanges = lock(&self.pass.exchanges).clone();
        let (has_refusals, given) = (exchanges.has_refusals(), body.clone());
        let (line, shared, session) =
            (self.line.clone(), self.pass.exchanges.clone(), self.session.clone());
        self.finish_reading().await?;
        self.reading = Some(tokio::spawn(async move {
            // The request goes out first.
            tokio::task::yield_now().await;
            let read = tokio::task::spawn_blocking(move || {
                Ok(exchanges.read(&decompress(given, &encoding)?))
            });
            let mut request = read.await.map_err(|_| stopping())??;
            let turn = std::mem::take(&mut request.turn);
            lock(&shared).close(&turn);
            line.send(Question::Turn(session, turn)).await;
            Ok(request)
        }));
        let restored = if has_refusals { self.finish_reading().await? } else { None };
        let Some(restored) = restored else { return Ok(body) };
        headers.remove(header::CONTENT_ENCODING);
        headers.remove(header::CONTENT_LENGTH);
        Ok(restored.into())
    }

    async fn finish_reading(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let Some(reading) = self.reading.take() else { return Ok(None) };
        let request = reading.await.map_err(|_| stopping())??;
        // A request that goes on from an earlier one need not list the tools again.
        if !request.needing_arguments.is_empty() {
            self.needing_arguments = request.needing_arguments;
        }
        Ok(request.restored)
    }

    /// The calls that an event completes, or with None, that the answer's end does.
    pub(super) fn calls_in(
        &mut self,
        event: Option<Event>,
    ) -> Result<Vec<(usize, ToolCall)>, Failure> {
        match event {
            Some(event) => self.answer.take(event).map_err(Failure::upstream),
            None => Ok(self.answer.finish()),
        }
    }

    pub(super) async fn decide(&mut self, calls: Vec<(usize, ToolCall)>) -> Result<(), Failure> {
        // The results in the request come before the calls in its answer.
        self.finish_reading().await?;
        for (number, call) in calls {
            let (caller, reply) = oneshot::channel();
            self.line.send(Question::Call(self.session.clone(), call.clone(), caller)).await;
            let reply: Value = serde_json::from_slice(&reply.await.map_err(|_| stopping())?.body)
                .map_err(|_| stopping())?;
            let mut exchanges = lock(&self.pass.exchanges);
            let unjudged = (self.pass.is_gated && call.is_unreadable()).then_some(UNREADABLE);
            let stub = match reply["calls"][0]["reason"].as_str().or(unjudged) {
                // Part of the call may have gone out, so only the end of the answer stops it.
                Some(reason) if !self.pass.is_gated => {
                    return Err(Failure(StatusCode::FORBIDDEN, reason.into()));
                }
                Some(reason) => {
                    let needs_arguments = self.needing_arguments.contains(&call.tool);
                    Some(exchanges.refuse(
                        call,
                        reason.into(),
                        self.pass.is_known_harness,
                        needs_arguments,
                    ))
                }
                None => {
                    exchanges.allow(&call);
                    None
                }
            };
            self.answer.decide(number, stub);
        }
        Ok(())
    }

    pub(super) async fn take(&mut self, event: Option<Event>) -> Result<(), Failure> {
        let calls = self.calls_in(event)?;
        self.decide(calls).await
    }

    /// The events that may now go to the harness.
    pub(super) fn ready(&mut self) -> impl Iterator<Item = Event> {
        std::iter::from_fn(|| self.answer.next_event())
    }

    /// For a WebSocket's next request. Whatever is still held of the last answer is dropped.
    pub(super) fn begin_answer(&mut self) {
        self.answer = new_answer(&self.pass);
    }
}

/// Runs `task`, and shows a sign of life whenever it has taken a while.
pub async fn while_waiting<T, F: Future<Output = ()>>(
    task: impl Future<Output = T>,
    mut sign: impl FnMut() -> F,
) -> T {
    let mut task = std::pin::pin!(task);
    loop {
        match tokio::time::timeout(KEEP_ALIVE, &mut task).await {
            Ok(outcome) => return outcome,
            Err(_) => sign().await,
        }
    }
}
