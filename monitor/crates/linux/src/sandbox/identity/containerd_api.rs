//! Asks containerd for a container's labels and image, which it keeps only in its database.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use prost::Message;
use sandwatch_core::{
    model::{ContainerdRecord, Metadata},
    sync::lock,
};
use tokio::{net::UnixStream, time::timeout};

const METHOD: &str = "http://containerd/containerd.services.containers.v1.Containers/Get";
/// After a time-out nothing is asked for this long, or each container would hold the daemon up in turn.
const PAUSE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// Before each gRPC message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

#[derive(Message)]
struct GetContainerRequest {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Message)]
struct GetContainerResponse {
    #[prost(message, optional, tag = "1")]
    container: Option<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(btree_map = "string, string", tag = "2")]
    labels: BTreeMap<String, String>,
    #[prost(string, tag = "3")]
    image: String,
}

pub fn ask_containerd(record: &ContainerdRecord, limit: Duration) -> Result<Metadata> {
    static TIMED_OUT: Mutex<Option<Instant>> = Mutex::new(None);
    const SILENT: &str = "containerd does not answer";
    ensure!(lock(&TIMED_OUT).is_none_or(|it| it.elapsed() > PAUSE), SILENT);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async { timeout(limit, ask(record)).await });
    answer.inspect_err(|_| *lock(&TIMED_OUT) = Some(Instant::now())).context(SILENT)?
}

async fn ask(
    ContainerdRecord { state, namespace, id, pause }: &ContainerdRecord,
) -> Result<Metadata> {
    // k0s and MicroK8s keep the socket beside the folder. Moving the folder does not move the default socket.
    let sockets = [
        state.join("containerd.sock"),
        state.with_extension("sock"),
        "/run/containerd/containerd.sock".into(),
    ];
    let socket = sockets.iter().find_map(|it| super::files::on_host(it));
    let socket = socket.with_context(|| format!("there is no {}", sockets[0].display()))?;
    let stream = UnixStream::connect(&socket).await;
    let stream = stream.with_context(|| format!("can't connect to {}", socket.display()))?;
    let (client, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    let own = get(client.clone(), namespace, id).await?;
    let labels = match pause {
        Some(pause) => get(client, namespace, pause).await?.labels,
        None => own.labels,
    };
    let images = [own.image].into_iter().filter(|it| !it.is_empty()).collect();
    Ok(super::bounded(Metadata { labels: Some(labels), images: Some(images) }))
}

async fn get(
    client: h2::client::SendRequest<Bytes>,
    namespace: &str,
    id: &str,
) -> Result<Container> {
    let request = http::Request::post(METHOD)
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("containerd-namespace", namespace);
    let (response, mut body) = client.ready().await?.send_request(request.body(())?, false)?;
    let message = GetContainerRequest { id: id.into() }.encode_to_vec();
    let length = u32::try_from(message.len())?.to_be_bytes();
    body.send_data([&[0], &length[..], &message].concat().into(), true)?;

    let (mut stream, mut answer) = (response.await?.into_body(), Vec::new());
    while let Some(piece) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(piece.len())?;
        answer.extend(piece);
        ensure!(answer.len() <= MAX_ANSWER_BYTES, "containerd's answer is over 4 MiB");
    }
    let message = answer.get(PREFIX_BYTES..).unwrap_or_default();
    GetContainerResponse::decode(message)?.container.context("containerd has no such container")
}
