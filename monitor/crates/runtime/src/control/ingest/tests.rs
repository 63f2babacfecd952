use std::{io::Write, sync::Arc};

use flate2::{Compression, write::GzEncoder};
use monitor_common::records::Header;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    task::yield_now,
};

use super::{Endpoint, GO_ON, MAX_BODY, Post, Reply, budget::MAX_QUEUED};
use crate::control::Inbox;

fn in_sandbox(sandbox: u32) -> Header {
    Header { sandbox, ..bytemuck::Zeroable::zeroed() }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

/// Trusts every sender, and answers each body with its length.
fn answer_all(inbox: &Inbox<Post<Header>>) {
    for post in inbox.take() {
        let reply = post.body.as_ref().map(|body| body.len().to_string());
        let _ = post
            .caller
            .send(reply.map_or_else(|| Reply::text(GO_ON, ""), |it| Reply::text(200, &it)));
    }
}

/// What the server answers to these bytes, with a monitor that takes every body.
fn answer(request: &[u8]) -> String {
    let (endpoint, inbox) = Endpoint::new(crate::gateway::Gateway::new().unwrap().0).unwrap();
    let (mut client, server) = tokio::io::duplex(request.len() + (64 << 10));
    let monitor = async {
        loop {
            answer_all(&inbox);
            yield_now().await;
        }
    };
    let client = async {
        client.write_all(request).await.unwrap();
        // The server gives up on a client that has closed its side, so it first gets turns enough to read all.
        for _ in 0..16 + request.len() / 1024 {
            yield_now().await;
        }
        client.shutdown().await.unwrap();
        let mut answer = Vec::new();
        client.read_to_end(&mut answer).await.unwrap();
        String::from_utf8_lossy(&answer).into_owned()
    };
    block_on(async {
        let exchange = async { tokio::join!(endpoint.serve(server, in_sandbox(1)), client).1 };
        tokio::select! { answer = exchange => answer, () = monitor => unreachable!() }
    })
}

fn post(headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("POST /v1/traces HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n").as_bytes(), body].concat()
}

fn chunked(length: usize) -> Vec<u8> {
    let body = format!("{length:x}\r\n{}\r\n0\r\n\r\n", "a".repeat(length));
    post("Transfer-Encoding: chunked", body.as_bytes())
}

fn gzipped(length: usize, times: usize) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&vec![0; length]).unwrap();
    let body = encoder.finish().unwrap().repeat(times);
    post(&format!("Content-Encoding: gzip\r\nContent-Length: {}", body.len()), &body)
}

#[test]
fn a_body_is_taken_up_to_the_limit_however_it_is_sent() {
    let declared = post(&format!("Content-Length: {}", MAX_BODY + 1), b"");
    for request in [declared, chunked(MAX_BODY + 1), gzipped(64 << 10, 16 << 10)] {
        let answer = answer(&request);
        assert!(
            answer.starts_with("HTTP/1.1 413") && answer.contains("at most 16 MiB"),
            "{answer}"
        );
    }
    assert!(answer(&chunked(MAX_BODY)).ends_with(&format!("\n{MAX_BODY}\n")));
    assert!(answer(&post(&format!("A: {}", "a".repeat(1 << 20)), b"")).starts_with("HTTP/1.1 431"));
}

#[test]
fn fuzzed_requests_get_an_answer_in_http_or_none() {
    let samples = [post("Content-Length: 2", b"{}"), chunked(20), gzipped(99, 2)];
    assert!(samples.iter().all(|request| answer(request).starts_with("HTTP/1.1 200")));
    sandwatch_fuzz::run("http", &samples, |request| {
        let answer = answer(request);
        assert!(answer.is_empty() || answer.starts_with("HTTP/1."), "{answer}");
    });
}

/// Opens a connection from a sandbox, and sends `request` on it.
async fn send(endpoint: &Arc<Endpoint>, sandbox: u32, request: &[u8]) -> DuplexStream {
    let (mut client, server) = tokio::io::duplex(1 << 20);
    client.write_all(request).await.unwrap();
    tokio::spawn(Arc::clone(endpoint).serve(server, in_sandbox(sandbox)));
    client
}

/// Gives every connection enough turns to get as far as it can, running `between` after each.
async fn settle(mut between: impl FnMut()) {
    for _ in 0..100 {
        yield_now().await;
        between();
    }
}

async fn is_answered(client: &mut DuplexStream) -> bool {
    let mut status = [0; 12];
    let has_read =
        tokio::select! { biased; _ = client.read(&mut status) => true, () = yield_now() => false };
    assert!(!has_read || &status == b"HTTP/1.1 200", "{}", status.escape_ascii());
    has_read
}

#[test]
fn unfinished_posts_delay_only_the_large_posts_of_their_own_sandbox() {
    block_on(async {
        let (endpoint, inbox) = Endpoint::new(crate::gateway::Gateway::new().unwrap().0).unwrap();
        let large = chunked(100_000);
        let mut unfinished = Vec::new();
        for _ in 0..4 {
            unfinished.push(send(&endpoint, 1, &large[..large.len() - 5]).await);
        }
        settle(|| answer_all(&inbox)).await;

        let mut neighbour = send(&endpoint, 2, &large).await;
        let mut own_small = send(&endpoint, 1, &chunked(100)).await;
        let mut own_large = send(&endpoint, 1, &large).await;
        settle(|| answer_all(&inbox)).await;
        assert!(is_answered(&mut neighbour).await && is_answered(&mut own_small).await);
        assert!(!is_answered(&mut own_large).await);

        drop(unfinished);
        settle(|| answer_all(&inbox)).await;
        assert!(is_answered(&mut own_large).await);
    });
}

#[test]
fn a_sandbox_has_few_places_in_the_queue_even_if_it_hangs_up() {
    block_on(async {
        let (endpoint, inbox) = Endpoint::new(crate::gateway::Gateway::new().unwrap().0).unwrap();
        let request = post("Content-Length: 2", b"{}");
        for _ in 0..3 * MAX_QUEUED {
            let _client = send(&endpoint, 1, &request).await;
            settle(|| ()).await;
        }
        let _neighbour = send(&endpoint, 2, &request).await;
        settle(|| ()).await;
        let senders: Vec<_> = inbox.take().map(|post| post.sender.sandbox).collect();
        assert_eq!(senders, [&[1; MAX_QUEUED][..], &[2]].concat());
    });
}

#[test]
fn gzip_is_inflated_whole_or_refused() {
    assert!(answer(&gzipped(70_000, 3)).ends_with("\n210000\n"));
    for body in [&b""[..], b"plain text, not gzip", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b\x04"] {
        let headers = format!("Content-Encoding: gzip\r\nContent-Length: {}", body.len());
        assert!(answer(&post(&headers, body)).starts_with("HTTP/1.1 400"));
    }
}
