//! The demo's listeners, which are outside the sandbox, and the client that the agent reaches them with.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::Context;
use sandwatch_linux::sys::signal::SigSet;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Listens on a free port of loopback, and checks that it can be reached there.
pub fn listen() -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listen = || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        // Binding works even while the device is down.
        let _probe = TcpStream::connect_timeout(&address, TIMEOUT)?;
        listener.accept()?;
        io::Result::Ok((listener, address))
    };
    listen().context("the demo can't use loopback; if it is down, run `sudo ip link set lo up`")
}

/// Answers every request until this process exits. The receiver hears of each.
pub fn serve(listener: TcpListener) -> io::Result<Receiver<()>> {
    let (visited, visits) = mpsc::channel();
    // The main thread waits for signals, and would miss those that this thread took.
    let mask = SigSet::all().block()?;
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let _ = visited.send(());
            let _ = answer(&stream);
        }
    });
    mask.set_mask()?;
    Ok(visits)
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    for line in BufReader::new(stream.take(4096)).lines() {
        if line?.is_empty() {
            break;
        }
    }
    stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n1.0.0\n")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_of_a_listener_is_no_visit() {
        let (listener, _) = listen().unwrap();
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());
    }
}
