//! Relays a WebSocket message by message. The Responses API has one request or one event in each.

use futures_util::{SinkExt, StreamExt};
use hyper::{
    HeaderMap,
    header::{self, HeaderValue},
    http::request::Parts,
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use sandwatch_harness::model_api::{Event, MAX_BODY, MAX_EVENT};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

use super::{Failure, credentials::Scrubber, model::Conversation, relay::too_large};
use crate::control::ingest::header as text_of;

/// The client's connection to come, if the request is for a WebSocket.
pub fn take_upgrade(head: &mut Parts) -> Option<OnUpgrade> {
    text_of(&head.headers, "upgrade").filter(|it| it.eq_ignore_ascii_case("websocket"))?;
    // Compressed messages could not be read.
    head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    head.extensions.remove()
}

pub fn offer(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

async fn socket<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    role: Role,
    limit: usize,
) -> WebSocketStream<S> {
    let config =
        WebSocketConfig::default().max_message_size(Some(limit)).max_frame_size(Some(limit));
    WebSocketStream::from_raw_socket(stream, role, Some(config.read_buffer_size(16 << 10))).await
}

pub async fn relay(
    client: OnUpgrade,
    server: reqwest::Response,
    conversation: Option<Conversation>,
    scrubber: Scrubber,
    mut cut: watch::Receiver<()>,
) {
    let (Ok(client), Ok(server)) = (client.await, server.upgrade().await) else { return };
    let mut client = socket(TokioIo::new(client), Role::Server, MAX_BODY).await;
    let mut server = socket(server, Role::Client, MAX_EVENT).await;
    let outcome = tokio::select! {
        outcome = pump(&mut client, &mut server, conversation, &scrubber) => outcome,
        _ = cut.changed() => return,
    };
    if let Err(Some(failure)) = outcome {
        let _ = client.send(Message::text(failure.to_json())).await;
        let reason = failure.1[..failure.1.floor_char_boundary(120)].into();
        let _ = client.close(Some(CloseFrame { code: CloseCode::Policy, reason })).await;
    }
}

/// Fails with None if a connection has broken, which the other end then sees for itself.
async fn pump(
    client: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    server: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    mut conversation: Option<Conversation>,
    scrubber: &Scrubber,
) -> Result<(), Option<Failure>> {
    let like = |is_text, bytes: Vec<u8>| match String::from_utf8(bytes) {
        Ok(text) if is_text => Message::text(text),
        Ok(text) => Message::binary(text),
        Err(error) => Message::binary(error.into_bytes()),
    };
    let is_large = |error: &Error| matches!(error, Error::Capacity(_));
    loop {
        let (is_clients, message) = tokio::select! {
            it = client.next() => (true, it.ok_or(None)?.map_err(|it| is_large(&it).then(too_large))?),
            it = server.next() => {
                let too_large = || Failure::upstream("a message of the server's is over 16 MiB");
                (false, it.ok_or(None)?.map_err(|it| is_large(&it).then(too_large))?)
            }
        };
        let is_text = message.is_text();
        match (message, &mut conversation) {
            // Each end's library answers these.
            (Message::Ping(_) | Message::Pong(_), _) => {}
            (Message::Close(frame), _) => {
                let _ = tokio::join!(
                    client.send(Message::Close(frame.clone())),
                    server.send(Message::Close(frame))
                );
                return Ok(());
            }
            (message, None) if is_clients => server.send(message).await.or(Err(None))?,
            (message, Some(conversation)) if is_clients => {
                let body = message.into_data();
                if memchr::memmem::find(&body, b"\"response.create\"").is_some() {
                    conversation.begin_answer();
                }
                let body = conversation.request(body, &mut HeaderMap::new()).await?;
                server.send(like(is_text, body.into())).await.or(Err(None))?;
            }
            (message, None) => client
                .send(like(is_text, scrubber.whole(message.into_data().into())))
                .await
                .or(Err(None))?,
            (message, Some(conversation)) => {
                let calls = conversation
                    .calls_in(Some(Event::bare(scrubber.whole(message.into_data().into()))))?;
                if !calls.is_empty() {
                    // A client that goes, or speaks again, no longer waits for a person's answer.
                    let has_moved_on = async {
                        while let Some(Ok(Message::Ping(_) | Message::Pong(_))) =
                            client.next().await
                        {}
                    };
                    tokio::select! {
                        decided = conversation.decide(calls) => decided?,
                        () = has_moved_on => return Err(None),
                    }
                }
                for event in conversation.ready() {
                    client.send(like(is_text, event.bytes)).await.or(Err(None))?;
                }
            }
        }
    }
}
