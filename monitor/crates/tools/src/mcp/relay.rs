//! Copies one direction of the conversation.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{self, Errno},
};
use sandwatch_core::sync::lock;
use serde_json::Value;

use super::skim::Skimmer;

/// A pipe that several threads write whole lines to.
pub struct Outlet(Mutex<Option<OwnedFd>>);

impl Outlet {
    pub fn new(end: OwnedFd) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(end))))
    }

    /// Returns whether the write succeeded.
    pub fn write(&self, bytes: &[u8]) -> bool {
        lock(&self.0).as_ref().is_some_and(|end| write(end, bytes).is_ok())
    }

    pub fn close(&self) {
        lock(&self.0).take();
    }
}

/// The messages of a JSON-RPC batch, or the single message.
pub fn messages(line: &Value) -> &[Value] {
    line.as_array().map_or(std::slice::from_ref(line), Vec::as_slice)
}

/// Shows each message to `see` before the line's end is passed on, and so before it can be acted on. Closes both
/// ends when either is closed, or when `last` is and there is nothing more to read.
#[allow(clippy::needless_pass_by_value, reason = "returning closes them")]
pub fn copy(from: OwnedFd, to: &Outlet, last: OwnedFd, see: impl Fn(&Value)) {
    let mut buffer = vec![0; 64 << 10];
    let mut skimmer = Skimmer::default();
    let show = |skimmer: &mut Skimmer| skimmer.finish().iter().flat_map(messages).for_each(&see);
    // The lock on `to`, held from a line's first piece to its last.
    let mut turn = None;
    'all: while let Ok(length @ 1..) = read(&from, Some(&last), &mut buffer) {
        for piece in buffer[..length].split_inclusive(|byte| *byte == b'\n') {
            skimmer.take(piece);
            let is_whole = piece.ends_with(b"\n");
            if is_whole {
                show(&mut skimmer);
            }
            let end = turn.get_or_insert_with(|| lock(&to.0));
            if end.as_ref().is_none_or(|end| write(end, piece).is_err()) {
                break 'all;
            }
            turn.take_if(|_| is_whole);
        }
    }
    drop(turn);
    show(&mut skimmer);
    to.close();
}

pub fn read(from: &OwnedFd, last: Option<&OwnedFd>, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        // In this order, so that whatever was written before `last` closed is seen.
        let mut ends = [last.unwrap_or(from), from].map(|end| PollFd::new(end, PollFlags::IN));
        io::retry_on_intr(|| poll(&mut ends, None))?;
        if ends[1].revents().is_empty() {
            return Ok(0);
        }
        match io::read(from, &mut *buffer) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            done => return done,
        }
    }
}

/// Writes all the bytes, even if the client has made its pipe non-blocking.
fn write(to: &OwnedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match io::retry_on_intr(|| io::write(to, bytes)) {
            Err(Errno::AGAIN) => {
                io::retry_on_intr(|| poll(&mut [PollFd::new(to, PollFlags::OUT)], None))?;
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
