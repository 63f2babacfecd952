//! Flows that stay open from one step to another, each under a name.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Error, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    sync::Mutex,
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use socket2::{Socket, Type};

use crate::{
    number,
    sockets::{HELLO, address, converse, socket},
    unknown,
};

static FLOWS: Mutex<BTreeMap<String, Socket>> = Mutex::new(BTreeMap::new());

pub fn perform(step: &[&str]) -> io::Result<()> {
    let mut flows = FLOWS.lock().expect("only the main thread takes it");
    match *step {
        [way @ ("tcp" | "udp"), name, to] => {
            let to = address(to)?;
            let flow = socket(to, if way == "tcp" { Type::STREAM } else { Type::DGRAM }, None)?;
            flow.connect(&to.into())?;
            converse(&*flows.entry(name.into()).or_insert(flow))
        }
        ["accept", name, on] => {
            let on = address(on)?;
            let listener = socket(on, Type::STREAM, None)?;
            listener.bind(&on.into())?;
            listener.listen(1)?;
            converse(&*flows.entry(name.into()).or_insert(listener.accept()?.0))
        }
        ["open", name, to] => {
            let to = address(to)?;
            let flow = socket(to, Type::STREAM, None)?;
            flow.set_tcp_nodelay(true)?;
            flows.entry(name.into()).or_insert(flow).connect(&to.into())
        }
        ["say", name, ref files @ ..] => say(flows.get(name).ok_or_else(|| unknown(step))?, files),
        ["splice", name, file] => splice(flows.get(name).ok_or_else(|| unknown(step))?, file),
        ["send-to", to, file] => {
            let to = address(to)?;
            socket(to, Type::DGRAM, None)?.send_to(&fs::read(file)?, &to.into()).map(drop)
        }
        ["use", name] => converse(flows.get(name).ok_or_else(|| unknown(step))?),
        // Nothing is on its way, so this ends only in an error: EAGAIN if the flow is left to stall.
        ["read", name] => flows.get(name).ok_or_else(|| unknown(step))?.read_exact(&mut [0]),
        ["await-denial", to] => await_denial(address(to)?),
        ["time-denial", to] => time_denial(address(to)?),
        ["hammer", denied, allowed, micros, until] => hammer(
            address(denied)?,
            address(allowed)?,
            Duration::from_micros(number(micros)?),
            until,
        ),
        _ => Err(unknown(step)),
    }
}

/// Writes each file by itself, and waits for the echo of all.
fn say(mut flow: &Socket, files: &[&str]) -> io::Result<()> {
    let mut sent = 0;
    let mut exchange = || {
        for file in files {
            let bytes = fs::read(file)?;
            flow.write_all(&bytes)?;
            sent += bytes.len();
            thread::sleep(Duration::from_millis(10));
        }
        flow.read_exact(&mut vec![0; sent])
    };
    exchange().map_err(as_cut)
}

/// Sends a file from its own pages, and waits for the echo's first byte.
fn splice(mut flow: &Socket, file: &str) -> io::Result<()> {
    flow.sendfile(&fs::File::open(file)?, 0, None)?;
    flow.read_exact(&mut [0]).map_err(as_cut)
}

/// The error of a destroyed socket depends on which call meets it first.
fn as_cut(error: Error) -> Error {
    match error.kind() {
        ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => Error::other("cut"),
        _ => error,
    }
}

fn is_denied<T>(result: io::Result<T>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(true),
        other => other.map(|_| false),
    }
}

fn await_denial(to: SocketAddr) -> io::Result<()> {
    let start = Instant::now();
    while !is_denied(TcpStream::connect(to))? {
        if start.elapsed() > Duration::from_mins(1) {
            return Err(Error::other("never-denied"));
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// For a network with no route to `to`. Prints the Unix time at which it began, and for how many
/// seconds it was not denied.
fn time_denial(to: SocketAddr) -> io::Result<()> {
    let (began, start) = (SystemTime::now(), Instant::now());
    let mut open = Duration::ZERO;
    while !is_denied(TcpStream::connect(to)).unwrap_or(false) {
        if start.elapsed() > Duration::from_mins(1) {
            return Err(Error::other("never-denied"));
        }
        thread::sleep(Duration::from_micros(200));
        open = start.elapsed();
    }
    let began = began.duration_since(UNIX_EPOCH).map_err(Error::other)?;
    println!("{} {}", began.as_secs_f64(), open.as_secs_f64());
    Ok(())
}

/// Tries `denied` over TCP and UDP, again and again, until the file `stop` exists. Fails if it ever
/// gets through, or if `allowed` is ever refused. A datagram to `allowed` marks each batch of tries.
fn hammer(denied: SocketAddr, allowed: SocketAddr, pause: Duration, stop: &str) -> io::Result<()> {
    let datagrams = socket(denied, Type::DGRAM, None)?;
    while !Path::new(stop).exists() {
        for _ in 0..4 {
            if !is_denied(TcpStream::connect(denied))?
                || !is_denied(datagrams.send_to(HELLO, &denied.into()))?
            {
                return Err(Error::other("got-through"));
            }
            socket(allowed, Type::DGRAM, None)?.connect(&allowed.into())?;
            thread::sleep(pause);
        }
        datagrams.send_to(b".", &allowed.into())?;
    }
    Ok(())
}
