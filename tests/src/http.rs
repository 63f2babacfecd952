//! A web server outside the sandbox.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::net;

/// Serves a folder's files, and `index.html` for a folder.
pub struct HttpServer {
    listener: Arc<TcpListener>,
    site: Arc<Site>,
}

struct Site {
    folder: PathBuf,
    tls: Option<Arc<ServerConfig>>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    connections: usize,
    /// Those of which a byte has arrived.
    speakers: usize,
}

impl HttpServer {
    /// On port 80.
    pub fn new(ip: &str, folder: &Path) -> Self {
        Self::start((ip, 80), folder, None)
    }

    /// On port 443.
    pub fn secure(ip: &str, folder: &Path, tls: ServerConfig) -> Self {
        Self::start((ip, 443), folder, Some(Arc::new(tls)))
    }

    fn start(address: (&str, u16), folder: &Path, tls: Option<Arc<ServerConfig>>) -> Self {
        net::isolate();
        let listener = Arc::new(TcpListener::bind(address).unwrap());
        listener.set_nonblocking(true).unwrap();
        let site = Arc::new(Site { folder: folder.into(), tls, seen: Mutex::default() });
        let served = Arc::clone(&site);
        net::keep_polling(Arc::downgrade(&listener), move |listener| accept(listener, &served));
        Self { listener, site }
    }

    /// Counts every connection that was answered or still waits.
    pub fn connections(&self) -> usize {
        accept(&self.listener, &self.site);
        self.site.seen.lock().unwrap().connections
    }

    /// Counts the connections on which a byte has arrived.
    pub fn speakers(&self) -> usize {
        self.connections();
        thread::sleep(Duration::from_millis(50));
        self.site.seen.lock().unwrap().speakers
    }
}

fn accept(listener: &TcpListener, site: &Arc<Site>) {
    while let Ok((stream, _)) = listener.accept() {
        site.seen.lock().unwrap().connections += 1;
        let site = Arc::clone(site);
        thread::spawn(move || serve(stream, &site));
    }
}

fn serve(mut stream: TcpStream, site: &Site) -> io::Result<()> {
    let count = stream.peek(&mut [0])?;
    site.seen.lock().unwrap().speakers += count;
    let Some(tls) = &site.tls else { return answer(&mut stream, &site.folder) };
    let mut stream = StreamOwned::new(ServerConnection::new(Arc::clone(tls)).unwrap(), stream);
    answer(&mut stream, &site.folder)?;
    stream.conn.send_close_notify();
    stream.flush()
}

fn answer(stream: &mut (impl Read + Write), folder: &Path) -> io::Result<()> {
    let lines = BufReader::new(&mut *stream).lines().map_while(Result::ok);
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
