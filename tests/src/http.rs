//! A web server outside the sandbox.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use crate::net;

/// Serves a folder's files on port 80, and `index.html` for a folder.
pub struct HttpServer {
    listener: Arc<TcpListener>,
    site: Arc<Site>,
}

struct Site {
    folder: PathBuf,
    connections: AtomicUsize,
}

impl HttpServer {
    pub fn new(ip: &str, folder: &Path) -> Self {
        net::isolate();
        let listener = Arc::new(TcpListener::bind((ip, 80)).unwrap());
        listener.set_nonblocking(true).unwrap();
        let site = Arc::new(Site { folder: folder.into(), connections: AtomicUsize::new(0) });
        let served = Arc::clone(&site);
        net::keep_polling(Arc::downgrade(&listener), move |listener| accept(listener, &served));
        Self { listener, site }
    }

    /// Counts every connection that was answered or still waits.
    pub fn connections(&self) -> usize {
        accept(&self.listener, &self.site);
        self.site.connections.load(Ordering::SeqCst)
    }
}

fn accept(listener: &TcpListener, site: &Arc<Site>) {
    while let Ok((stream, _)) = listener.accept() {
        site.connections.fetch_add(1, Ordering::SeqCst);
        let site = Arc::clone(site);
        thread::spawn(move || answer(&stream, &site.folder));
    }
}

fn answer(mut stream: &TcpStream, folder: &Path) -> io::Result<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let target = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
    let mut path = folder.join(target.trim_start_matches('/'));
    let kind = if path.is_dir() {
        path.push("index.html");
        "text/html"
    } else {
        "application/octet-stream"
    };
    let (status, body) = fs::read(path).map_or(("404 Not Found", vec![]), |body| ("200 OK", body));
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    )?;
    stream.write_all(&body)
}
