use flate2::{Compression, write::GzEncoder};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    task::yield_now,
};

use super::*;

/// What the server answers to these bytes, with a monitor that takes every body.
fn answer(request: &[u8]) -> String {
    let inbox = Inbox::new().unwrap();
    let (mut client, server) = tokio::io::duplex(request.len() + (64 << 10));
    let monitor = async {
        loop {
            for post in inbox.take() {
                let reply = post.body.as_ref().map(|body| body.len().to_string());
                post.into_caller()
                    .answer(reply.map_or_else(Reply::go_on, |it| Reply::text(200, &it)));
            }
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
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let exchange = async { tokio::join!(inbox.slot().serve(server, ()), client).1 };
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
