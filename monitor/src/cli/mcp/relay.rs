//! Copies one direction of the conversation.

use std::os::fd::OwnedFd;

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{self, Errno},
};
use serde_json::Value;

use super::skim::Skimmer;

/// Shows each message to `see` before the line's end is passed on, and so before it can be acted on. Closes both
/// ends when either is closed, or when `last` is and there is nothing more to read.
#[allow(clippy::needless_pass_by_value, reason = "returning closes them")]
pub fn copy(from: OwnedFd, to: OwnedFd, last: Option<OwnedFd>, see: impl Fn(&Value)) {
    let mut buffer = vec![0; 64 << 10];
    let mut skimmer = Skimmer::default();
    let show = |skimmer: &mut Skimmer| match skimmer.finish() {
        Some(Value::Array(batch)) => batch.iter().for_each(&see),
        Some(message) => see(&message),
        None => {}
    };
    while let Ok(length @ 1..) = read(&from, last.as_ref(), &mut buffer) {
        for piece in buffer[..length].split_inclusive(|byte| *byte == b'\n') {
            skimmer.take(piece);
            if piece.ends_with(b"\n") {
                show(&mut skimmer);
            }
            if write(&to, piece).is_err() {
                return;
            }
        }
    }
    show(&mut skimmer);
}

fn read(from: &OwnedFd, last: Option<&OwnedFd>, buffer: &mut [u8]) -> io::Result<usize> {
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

/// A client may have made its end non-blocking.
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
