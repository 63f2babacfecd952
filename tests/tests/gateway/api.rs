//! An API over TLS, whose paths behave in the ways that a relay must cope with.

use std::{
    io::{self, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use rustls::{ServerConnection, StreamOwned};
use sandwatch_tests::{Scene, harness::read_request, json, mounts, net, tls};

pub const URL: &str = "https://api.example.com";
const ADDRESS: &str = "198.51.100.1";

#[derive(Clone, Default)]
pub struct Api {
    /// The head of each request, and `hung up` when a client has left a stream.
    seen: Arc<Mutex<Vec<String>>>,
}

impl Api {
    /// Has the scene trust its certificate.
    pub fn serve(scene: Scene) -> (Scene, Self) {
        net::isolate();
        mounts::replace("/etc/hosts", &format!("127.0.0.1 localhost\n{ADDRESS} api.example.com\n"));
        let config = Arc::new(tls::certify(&scene, &["api.example.com"]));
        let (listener, api) = (TcpListener::bind((ADDRESS, 443)).unwrap(), Self::default());
        let shared = api.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut stream =
                    StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
                let api = shared.clone();
                thread::spawn(move || api.answer(&mut stream).and_then(|()| stream.flush()));
            }
        });
        let authority = scene.root().join("ca.pem");
        (scene.env("SSL_CERT_FILE", authority), api)
    }

    pub fn seen(&self) -> Vec<String> {
        self.seen.lock().unwrap().clone()
    }

    pub fn first_lines(&self) -> Vec<String> {
        self.seen().iter().map(|it| it.lines().next().unwrap().replace(" HTTP/1.1", "")).collect()
    }

    fn answer(&self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        let (head, _) = read_request(&mut *stream)?;
        let (line, head) =
            (head.first().ok_or(io::ErrorKind::UnexpectedEof)?.clone(), head.join("\n"));
        self.seen.lock().unwrap().push(head.clone());
        let mut reply = |status: &str, headers: &str, body: &str| {
            write!(
                stream,
                "HTTP/1.1 {status}\r\nconnection: close\r\n{headers}content-length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        match line
            .split('/')
            .nth(1)
            .unwrap_or_default()
            .split([' ', '?'])
            .next()
            .unwrap_or_default()
        {
            "busy" => reply("429 Too Many Requests", "retry-after: 7\r\n", "slow down"),
            "moved" => reply("307 Temporary Redirect", &format!("location: {URL}/admin\r\n"), ""),
            "huge" => reply("200 OK", "content-type: text/event-stream\r\n", &"x".repeat(17 << 20)),
            kind @ ("slow" | "broken") => self.stream(stream, kind == "broken"),
            _ => reply("200 OK", &format!("x-echo: {}\r\n", head.replace('\n', " ")), &head),
        }
    }

    /// Sends one event, and then breaks off, or waits for the client to go.
    fn stream(&self, stream: &mut (impl Read + Write), breaks_off: bool) -> io::Result<()> {
        let event = format!("data: {}\n\n", json!({"type": "ping"}));
        let head =
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked";
        write!(stream, "{head}\r\n\r\n{:x}\r\n{event}\r\n", event.len())?;
        stream.flush()?;
        if breaks_off {
            thread::sleep(Duration::from_millis(100));
        } else {
            let _ = stream.read(&mut [0]);
            self.seen.lock().unwrap().push("hung up".into());
        }
        Ok(())
    }
}
