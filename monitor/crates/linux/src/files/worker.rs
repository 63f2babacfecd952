//! A process that carries out one [`Request`] at a time.
//!
//! A thread would not do. Once a FUSE server has read a request, not even SIGKILL ends the wait for its answer, and a
//! process with such a thread never exits, nor gives up its locks and ports.

use std::{
    fs::File,
    io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{fs::FileExt, net::UnixStream},
    },
    panic::catch_unwind,
    sync::Mutex,
    time::{Duration, Instant},
};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use rustix::{
    cmsg_space,
    io::retry_on_intr,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
    process::{WaitOptions, waitpid},
};

use sandwatch_core::sync::lock;

use super::request::{Reply, Request};
use crate::sys::{close_all_but, first_readable, fork, signal::SigSet, sleep_count};

/// How long a worker may sleep in one request. Time in which it only waits for a processor does not count.
const TIMEOUT: Duration = Duration::from_millis(500);
/// The longest that one request may take, whatever the reason.
const HARD_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a late worker is checked for being asleep.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The workers that have no request. One is added only when there is none.
static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());

/// Comes before the body of each message.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Header {
    length: usize,
    errno: i32,
    /// How long the request took if the worker slept in it, and otherwise zero.
    blocked_micros: u32,
}

/// A worker process, which exits once this has been dropped and its request is done.
pub struct Worker {
    socket: UnixStream,
    /// Its `/proc/PID/stat`.
    stat: File,
}

pub enum Outcome {
    Answered { reply: io::Result<Reply>, blocked: Duration },
    Stuck { worker: Worker, blocked: Duration },
}

/// Has a worker carry out a request. Fails only if no worker can be started.
pub fn run(request: &Request, fds: &[BorrowedFd]) -> io::Result<Outcome> {
    let body = serde_json::to_vec(request)?;
    let idle = lock(&IDLE).pop();
    // An idle worker may have been killed.
    match idle.and_then(|worker| worker.ask(&body, fds).ok()) {
        Some(outcome) => Ok(outcome),
        None => Worker::start()?.ask(&body, fds),
    }
}

impl Worker {
    /// Forks twice, so that the monitor never has to reap the worker.
    fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // SAFETY: the child takes no lock but the allocator's, which libc keeps usable across a fork. It never returns,
        // and so runs no destructor of the parent's.
        unsafe {
            let Some(child) = fork()? else {
                if matches!(fork(), Ok(None)) {
                    let _ = catch_unwind(|| serve(&theirs));
                }
                libc::_exit(0)
            };
            let _ = waitpid(Some(child), WaitOptions::empty());
        }
        drop(theirs);
        let stat = receive(&socket)?.2.pop().ok_or(ErrorKind::UnexpectedEof)?.into();
        Ok(Self { socket, stat })
    }

    fn ask(self, body: &[u8], fds: &[BorrowedFd]) -> io::Result<Outcome> {
        send(&self.socket, Header::default(), body, fds)?;
        let (began, mut asleep) = (Instant::now(), Duration::ZERO);
        while !self.has_answered(CHECK_INTERVAL) {
            if asleep >= TIMEOUT || began.elapsed() >= HARD_TIMEOUT {
                return Ok(Outcome::Stuck { worker: self, blocked: began.elapsed() });
            }
            if !self.is_runnable() {
                asleep += CHECK_INTERVAL;
            }
        }
        let (header, bytes, mut fds) = receive(&self.socket)?;
        lock(&IDLE).push(self);
        let reply = match header.errno {
            0 => Ok(Reply { bytes, fd: fds.pop() }),
            errno => Err(io::Error::from_raw_os_error(errno)),
        };
        let blocked = Duration::from_micros(header.blocked_micros.into());
        Ok(Outcome::Answered { reply, blocked })
    }

    pub fn has_answered(&self, within: Duration) -> bool {
        first_readable(&[self.socket.as_fd()], Some(within)) == Ok(Some(0))
    }

    fn is_runnable(&self) -> bool {
        let mut line = [0; 64];
        self.stat.read_at(&mut line, 0).is_ok() && memchr::memmem::find(&line, b") R ").is_some()
    }
}

/// The worker's main loop. It keeps nothing of the monitor's open, since it may outlive the monitor.
fn serve(socket: &UnixStream) -> io::Result<()> {
    SigSet::all().block()?;
    rustix::process::setsid()?;
    rustix::process::chdir("/")?;
    rustix::thread::set_name(c"sandwatch-files")?;
    // SAFETY: this process never uses or drops what owned the other descriptors.
    unsafe { close_all_but(&[socket.as_raw_fd()]) };
    send(socket, Header::default(), &[], &[File::open("/proc/self/stat")?.as_fd()])?;
    loop {
        let (_, body, fds) = receive(socket)?;
        let (began, sleeps_before) = (Instant::now(), sleep_count());
        let reply = serde_json::from_slice::<Request>(&body)?.carry_out(&fds);
        drop(fds);
        let mut header = Header::default();
        if sleep_count() != sleeps_before {
            header.blocked_micros = began.elapsed().as_micros().try_into().unwrap_or(u32::MAX);
        }
        let reply = reply.unwrap_or_else(|error| {
            header.errno = error.raw_os_error().unwrap_or(libc::EIO);
            Reply::default()
        });
        send(socket, header, &reply.bytes, reply.fd.as_ref().map(AsFd::as_fd).as_slice())?;
    }
}

fn send(
    mut socket: &UnixStream,
    header: Header,
    body: &[u8],
    fds: &[BorrowedFd],
) -> io::Result<()> {
    let message = [bytes_of(&Header { length: body.len(), ..header }), body].concat();
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(fds));
    let parts = [IoSlice::new(&message)];
    let sent = retry_on_intr(|| sendmsg(socket, &parts, &mut rights, SendFlags::NOSIGNAL))?;
    socket.write_all(&message[sent..])
}

fn receive(mut socket: &UnixStream) -> io::Result<(Header, Vec<u8>, Vec<OwnedFd>)> {
    let mut header = Header::default();
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let mut parts = [IoSliceMut::new(bytes_of_mut(&mut header))];
    let got = retry_on_intr(|| recvmsg(socket, &mut parts, &mut rights, RecvFlags::CMSG_CLOEXEC))?;
    socket.read_exact(&mut bytes_of_mut(&mut header)[got.bytes..])?;
    let fds = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
        _ => Vec::new(),
    };
    let mut body = vec![0; header.length];
    socket.read_exact(&mut body)?;
    Ok((header, body, fds))
}
