//! Posts to the ingest endpoint from inside a sandbox.

use std::{
    cell::LazyCell,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use monitor_common::maps::{GATED_ERRNO, GATED_PORT};
use sandwatch_core::model::INGEST_ADDRESS;

use super::{INTERACTIVE_HEADER, MAX_BODY};

/// Outside a sandbox the address is plain loopback, where only root can listen on this port.
const PORT: u16 = 1;

/// Whether this process is in a sandbox whose policy holds or denies calls. The kernel answers, with or without a
/// monitor.
pub fn is_gated() -> bool {
    let probe = TcpStream::connect_timeout(
        &SocketAddr::from((INGEST_ADDRESS, GATED_PORT)),
        Duration::from_millis(100),
    );
    probe.is_err_and(|error| error.raw_os_error() == Some(GATED_ERRNO))
}

/// Posts JSON to the monitor of the sandbox that this process is in, and gives the status and the body of its answer.
/// `timeout` gives the time allowed in all. It may be costly, so it is called only if the answer is slow to come.
pub fn post(
    route: &str,
    body: &[u8],
    has_user: bool,
    timeout: impl FnOnce() -> Duration,
) -> io::Result<(u16, Vec<u8>)> {
    const FIRST_WAIT: Duration = Duration::from_millis(200);
    let (began, timeout) = (Instant::now(), LazyCell::new(timeout));
    let left = || match began.elapsed() {
        spent if spent < FIRST_WAIT / 2 => Ok(FIRST_WAIT),
        spent if spent < *timeout => Ok(timeout.saturating_sub(spent)),
        _ => Err(io::Error::from(io::ErrorKind::TimedOut)),
    };
    let is_slow = |error: &io::Error| {
        use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
        matches!(error.kind(), Interrupted | TimedOut | WouldBlock)
    };
    let mut stream = loop {
        match TcpStream::connect_timeout(&SocketAddr::from((INGEST_ADDRESS, PORT)), left()?) {
            Err(error) if is_slow(&error) => {}
            other => break other?,
        }
    };
    let user = if has_user { format!("{INTERACTIVE_HEADER}: 1\r\n") } else { String::new() };
    let head = format!(
        "POST {route} HTTP/1.1\r\nHost: {INGEST_ADDRESS}\r\nConnection: close\r\n{user}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let request = [head.as_bytes(), body].concat();
    let mut rest = request.as_slice();
    while !rest.is_empty() {
        stream.set_write_timeout(Some(left()?))?;
        match stream.write(rest) {
            Err(error) if is_slow(&error) => {}
            sent => rest = &rest[sent?..],
        }
    }
    let (mut answer, mut piece) = (Vec::new(), [0; 4096]);
    while answer.len() < MAX_BODY {
        stream.set_read_timeout(Some(left()?))?;
        match stream.read(&mut piece) {
            Ok(0) => break,
            Err(error) if is_slow(&error) => {}
            length => answer.extend(&piece[..length?]),
        }
    }
    let status = answer.get(9..12).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    let start = memchr::memmem::find(&answer, b"\r\n\r\n");
    let (status, start) = status.zip(start).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((status, answer.split_off(start + 4)))
}
