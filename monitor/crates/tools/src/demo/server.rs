//! The demo's listeners, which are outside the sandbox, and the client that the agent reaches them with.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::Context;
use sandwatch_linux::sys::signal::SigSet;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server {
    listener: TcpListener,
    pub address: SocketAddr,
    visits: Arc<AtomicUsize>,
}

impl Server {
    /// Connections queue up until [`Self::serve`] is called.
    pub fn bind() -> anyhow::Result<Self> {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("can't listen on loopback")?;
        Ok(Self { address: listener.local_addr()?, listener, visits: Arc::default() })
    }

    /// Answers every request until this process exits.
    pub fn serve(&self) -> io::Result<()> {
        let (listener, visits) = (self.listener.try_clone()?, Arc::clone(&self.visits));
        // The main thread waits for signals, and would miss those that this thread took.
        let mask = SigSet::all().block()?;
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                visits.fetch_add(1, Ordering::SeqCst);
                let _ = answer(&stream);
            }
        });
        Ok(mask.set_mask()?)
    }

    /// How many connections have been made, those that were never accepted too.
    pub fn visits(&self) -> io::Result<usize> {
        self.listener.set_nonblocking(true)?;
        Ok(self.visits.load(Ordering::SeqCst)
            + self.listener.incoming().map_while(Result::ok).count())
    }
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    for line in BufReader::new(stream.take(4096)).lines() {
        if line?.is_empty() {
            break;
        }
    }
    stream.write_all(b"HTTP/1.0 200 OK\r\n\r\ngreeter 1.0.0\n")
}

/// Prints the body at `path`. It stands in for curl, which a fresh machine may lack.
pub fn fetch(address: SocketAddr, path: &str) -> anyhow::Result<()> {
    let mut stream =
        TcpStream::connect(address).with_context(|| format!("can't connect to {address}"))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let reply = io::read_to_string(stream)?;
    let (_, body) = reply.split_once("\r\n\r\n").context("the reply is not HTTP")?;
    Ok(io::stdout().write_all(body.as_bytes())?)
}
