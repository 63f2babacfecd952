//! Relays one request that has been admitted, and streams its answer back.

use std::{io, time::Duration};

use futures_util::stream;
use http_body_util::{BodyExt, LengthLimitError, Limited, StreamBody};
use hyper::{
    HeaderMap, Response, StatusCode,
    body::{Body as _, Bytes, Frame, Incoming},
    header::{self, HeaderName, HeaderValue},
    http::request::Parts,
};
use sandwatch_core::{
    model::INGEST_ADDRESS,
    policy::apis::{BaseUrl, ROUTE, Target},
};
use sandwatch_harness::model_api::{Event, MAX_BODY, Splitter};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::{
    Body, Failure, Line, Pass, credentials::Scrubber, model::Conversation, upstream, websocket,
    whole,
};
use crate::control::ingest::{budget::Charge, header as text_of};

/// The headers that concern one connection, and not the request.
const OF_CONNECTION: [&str; 9] = [
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// How long the rest of a body that is too large is read and dropped.
const DRAIN: Duration = Duration::from_secs(2);
const UPLOAD: Duration = Duration::from_mins(1);
const SMALL_BODY: usize = 64 << 10;

pub enum Content {
    Streamed(Incoming),
    Whole(Bytes),
}

pub fn too_large() -> Failure {
    Failure(StatusCode::PAYLOAD_TOO_LARGE, "the request's body is over 64 MiB".into())
}

/// The charge keeps the sandbox's other large bodies waiting, so that they can't fill the monitor's memory.
pub async fn read_whole(mut body: Incoming, line: &Line) -> Result<(Bytes, Charge), Failure> {
    let mut charge = line.gateway.budgets.charge(line.sender.sandbox);
    if body.size_hint().lower() <= MAX_BODY as u64 {
        let length = body.size_hint().upper().and_then(|it| it.try_into().ok()).unwrap_or(MAX_BODY);
        if length > SMALL_BODY {
            charge.reserve(length).await;
        }
        let late = |_| {
            Failure(StatusCode::REQUEST_TIMEOUT, "the request's body took over a minute".into())
        };
        match timeout(UPLOAD, Limited::new(&mut body, MAX_BODY).collect()).await.map_err(late)? {
            Ok(body) => return Ok((body.to_bytes(), charge)),
            Err(error) if error.is::<LengthLimitError>() => {}
            Err(_) => {
                return Err(Failure(
                    StatusCode::BAD_REQUEST,
                    "the request's body was cut short".into(),
                ));
            }
        }
    }
    // Many clients read no answer until they have sent all, and would see only a broken pipe.
    let _ = timeout(DRAIN, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    Err(too_large())
}

fn drop_connection_headers(headers: &mut HeaderMap) {
    let listed = text_of(headers, "connection").unwrap_or_default().to_owned();
    for name in OF_CONNECTION.into_iter().chain(listed.split(',').map(str::trim)) {
        headers.remove(name);
    }
}

pub async fn relay(
    line: Line,
    pass: Pass,
    mut head: Parts,
    target: &Target,
    content: Content,
) -> Result<Response<Body>, Failure> {
    let Pass { api, keys, client, model, cut } = pass;
    let upgrade = websocket::take_upgrade(&mut head);
    let (mut headers, mut query) = (head.headers, head.uri.query().unwrap_or_default().to_owned());
    drop_connection_headers(&mut headers);
    let login_url = api.chatgpt_url().filter(|_| headers.contains_key("chatgpt-account-id"));
    let (url, scrubber) = match login_url {
        Some(url) => (format!("{url}{}", &target.path[api.url.path.len()..]), Scrubber::default()),
        None => (api.url.origin() + &target.path, keys.apply(&api, &mut headers, &mut query)),
    };
    let sender = line.clone();
    let mut conversation = model.map(|it| Conversation::new(line, it, &headers));
    if conversation.is_some() || scrubber.is_needed() {
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    let body = match (content, &mut conversation) {
        (Content::Streamed(body), None) if body.is_end_stream() => None,
        (Content::Streamed(body), None) => Some(reqwest::Body::wrap(body)),
        (Content::Whole(body), None) => Some(body.into()),
        (content, Some(conversation)) => {
            let body = match content {
                Content::Streamed(body) => read_whole(body, &sender).await?.0,
                Content::Whole(body) => body,
            };
            Some(conversation.request(body, &mut headers).await?)
                .filter(|it| !it.is_empty())
                .map(Into::into)
        }
    };
    if upgrade.is_some() {
        websocket::offer(&mut headers);
    }
    let url = if query.is_empty() { url } else { format!("{url}?{query}") };
    let mut request = client.request(head.method, url).headers(headers);
    if let Some(body) = body {
        request = request.body(body);
    }
    let unreachable = |it| {
        Failure::upstream(format!("can't reach {}: {}", api.url.origin(), upstream::cause(it)))
    };
    let answer = request.send().await.map_err(unreachable)?;

    let mut response = Response::new(whole(""));
    (*response.status_mut(), *response.headers_mut()) =
        (answer.status(), passed_on(answer.headers(), &api.url, &scrubber));
    if let Some(upgrade) = upgrade.filter(|_| answer.status() == StatusCode::SWITCHING_PROTOCOLS) {
        websocket::offer(response.headers_mut());
        tokio::spawn(websocket::relay(upgrade, answer, conversation, scrubber, cut));
        return Ok(response);
    }
    let is_encoded =
        text_of(answer.headers(), "content-encoding").is_some_and(|it| it != "identity");
    if is_encoded && (scrubber.is_needed() || conversation.is_some()) {
        return Err(Failure::upstream(
            "the server compressed its answer though it was asked not to, so that can't be checked",
        ));
    }
    let conversation = conversation.filter(|_| answer.status().is_success());
    if conversation.is_some() {
        response.headers_mut().remove(header::CONTENT_LENGTH);
    }
    let is_json = text_of(answer.headers(), "content-type").is_some_and(|it| it.contains("json"));
    *response.body_mut() = match conversation {
        Some(conversation) if is_json => whole(read_answer(answer, conversation, &scrubber).await?),
        conversation => streamed(answer, conversation, scrubber, cut),
    };
    Ok(response)
}

/// The headers of an answer, with no key, and with links that lead back through the gateway.
fn passed_on(headers: &HeaderMap, url: &BaseUrl, scrubber: &Scrubber) -> HeaderMap {
    let (origin, local) =
        (url.origin() + "/", format!("http://{INGEST_ADDRESS}{ROUTE}{}/", url.authority()));
    let pass = |(name, value): (&HeaderName, &HeaderValue)| {
        let linked = match value.to_str() {
            Ok(it) if name == header::LINK => {
                it.replace(&format!("<{origin}"), &format!("<{local}")).into()
            }
            Ok(it) if name == header::LOCATION && !it.starts_with("//") => {
                let path = it.strip_prefix(&origin).or(it.strip_prefix('/'));
                path.map_or_else(|| it.into(), |path| format!("{local}{path}").into())
            }
            _ => value.as_bytes().to_vec(),
        };
        Some((name.clone(), HeaderValue::from_bytes(&scrubber.whole(linked)).ok()?))
    };
    let mut passed = headers.iter().filter_map(pass).collect();
    drop_connection_headers(&mut passed);
    passed
}

/// A model's answer that is not streamed.
async fn read_answer(
    answer: reqwest::Response,
    mut conversation: Conversation,
    scrubber: &Scrubber,
) -> Result<Vec<u8>, Failure> {
    let body =
        Limited::new(reqwest::Body::from(answer), MAX_BODY).collect().await.map_err(|error| {
            let is_large = error.is::<LengthLimitError>();
            Failure::upstream(if is_large {
                "the model's answer is over 64 MiB"
            } else {
                "the model's answer was cut short"
            })
        })?;
    conversation.take(Some(Event::bare(scrubber.whole(body.to_bytes().into())))).await?;
    conversation.take(None).await?;
    Ok(conversation.ready().flat_map(|it| it.bytes).collect())
}

type Chunks = mpsc::Sender<io::Result<Frame<Bytes>>>;

async fn send(out: &Chunks, bytes: impl Into<Bytes>) {
    // If the client has gone, whoever watches `out` ends the relay.
    if let bytes = bytes.into()
        && !bytes.is_empty()
    {
        let _ = out.send(Ok(Frame::data(bytes))).await;
    }
}

/// A body that ends when the server's does, and ends the server's when the client goes.
fn streamed(
    answer: reqwest::Response,
    conversation: Option<Conversation>,
    scrubber: Scrubber,
    mut cut: watch::Receiver<()>,
) -> Body {
    let (out, mut chunks) = mpsc::channel(1);
    tokio::spawn(async move {
        let is_whole = tokio::select! {
            is_whole = pump(answer, conversation, scrubber, &out) => is_whole,
            _ = cut.changed() => false,
            () = out.closed() => return,
        };
        if !is_whole {
            // What has been sent must go out before the connection is broken off.
            drop(out.reserve().await);
            tokio::task::yield_now().await;
            let _ = out.send(Err(io::ErrorKind::ConnectionAborted.into())).await;
        }
    });
    StreamBody::new(stream::poll_fn(move |context| chunks.poll_recv(context))).boxed_unsync()
}

/// False if the answer was cut short, which the client must be able to tell.
async fn pump(
    mut answer: reqwest::Response,
    mut conversation: Option<Conversation>,
    mut scrubber: Scrubber,
    out: &Chunks,
) -> bool {
    let mut splitter = Splitter::default();
    loop {
        let Ok(chunk) = answer.chunk().await else { return false };
        let bytes = match &chunk {
            Some(chunk) if scrubber.is_needed() => scrubber.push(chunk).into(),
            Some(chunk) => chunk.clone(),
            None => scrubber.finish().into(),
        };
        if let Some(conversation) = &mut conversation {
            let events = splitter.push(&bytes).map_err(Failure::upstream).map(|events| {
                let end =
                    chunk.is_none().then(|| splitter.finish().map(Some).into_iter().chain([None]));
                events.into_iter().map(Some).chain(end.into_iter().flatten()).collect()
            });
            if let Err(failure) = async { pass_events(events?, conversation, out).await }.await {
                send(out, format!("event: error\ndata: {}\n\n", failure.to_json())).await;
                return false;
            }
        } else {
            send(out, bytes).await;
        }
        if chunk.is_none() {
            return true;
        }
    }
}

/// None stands for the end of the answer.
async fn pass_events(
    events: Vec<Option<Event>>,
    conversation: &mut Conversation,
    out: &Chunks,
) -> Result<(), Failure> {
    let mut ready = Vec::new();
    for event in events {
        let calls = conversation.calls_in(event)?;
        if !calls.is_empty() {
            send(out, std::mem::take(&mut ready)).await;
            // A client gives up on a stream that is silent while a person is asked.
            super::model::while_waiting(conversation.decide(calls), || {
                send(out, ": waiting for approval\n\n")
            })
            .await?;
        }
        conversation.ready().for_each(|it| ready.extend(it.bytes));
    }
    send(out, ready).await;
    Ok(())
}
