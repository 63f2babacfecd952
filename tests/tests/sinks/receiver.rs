//! An HTTP or HTTPS server that keeps what is posted to it.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sandwatch_tests::Value;

pub const OK: &str = "200 OK";

#[derive(Clone, Debug)]
pub struct Post {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    /// Null unless it is JSON.
    pub body: Value,
    pub bytes: Vec<u8>,
    pub arrived: Instant,
    pub is_accepted: bool,
}

/// Gives the status, and any header lines after it, for a post and those before it.
pub type Answer = fn(&Post, &[Post]) -> &'static str;

#[derive(Clone, Default)]
pub struct Receiver(Arc<Mutex<Vec<Post>>>);

impl Receiver {
    pub fn on(address: &str) -> Self {
        Self::answering(address, |_, _| OK)
    }

    pub fn answering(address: &str, answer: Answer) -> Self {
        Self::start(address, None, answer)
    }

    pub fn with_tls(address: &str, certificate: &Path, key: &Path) -> Self {
        let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
        let key = PrivateKeyDer::from_pem_file(key).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key);
        Self::start(address, Some(Arc::new(config.unwrap())), |_, _| OK)
    }

    fn start(address: &str, tls: Option<Arc<ServerConfig>>, answer: Answer) -> Self {
        sandwatch_tests::net::isolate();
        let (listener, receiver) = (TcpListener::bind(address).unwrap(), Self::default());
        let served = receiver.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (served, tls) = (served.clone(), tls.clone());
                thread::spawn(move || match tls.map(|it| ServerConnection::new(it).unwrap()) {
                    Some(tls) => served.serve(StreamOwned::new(tls, stream), answer),
                    None => served.serve(stream, answer),
                });
            }
        });
        receiver
    }

    fn serve(&self, stream: impl Read + Write, answer: Answer) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let lines = stream.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let headers = head.iter().skip(1).filter_map(|line| line.split_once(": "));
            let headers: BTreeMap<_, _> =
                headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
            let Some(length) = headers.get("content-length") else { return Ok(()) };
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body)?;
            let mut post = Post {
                path: head[0].split(' ').nth(1).unwrap().into(),
                headers,
                body: serde_json::from_slice(&body).unwrap_or_default(),
                bytes: body,
                arrived: Instant::now(),
                is_accepted: false,
            };
            let mut posts = self.0.lock().unwrap();
            let status = answer(&post, &posts);
            post.is_accepted = status == OK;
            posts.push(post);
            drop(posts);
            let reply = format!("HTTP/1.1 {status}\r\nContent-Length: 2\r\n\r\nok");
            stream.get_mut().write_all(reply.as_bytes())?;
            stream.get_mut().flush()?;
        }
    }

    pub fn posts(&self) -> Vec<Post> {
        self.0.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> Vec<Post> {
        self.posts().into_iter().filter(|post| post.is_accepted).collect()
    }
}
