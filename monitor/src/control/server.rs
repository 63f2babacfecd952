//! A monitor's side. Threads do the waiting, so that no client can hold up the monitor.

use std::{
    fs,
    io::ErrorKind,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    io::Errno,
    net::{SendFlags, Shutdown, shutdown},
};

use super::{Request, Response, folder, peer, wire};

/// The most requests that are being read, and the most that wait for the monitor.
const MAX_WAITING: usize = 256;
const PATIENCE: Duration = Duration::from_secs(5);
const BUSY: &str = "the monitor has too many requests waiting; try again";

pub struct Server {
    path: PathBuf,
    listener: UnixListener,
    asked: Receiver<Asked>,
    /// Counts what is in `asked`.
    bell: Arc<OwnedFd>,
}

pub struct Asked {
    pub request: Request,
    /// Such as `alice (uid 1000)`.
    pub by: String,
    /// 0 for a process outside this pid namespace.
    pub pid: u32,
    /// Where it was when it asked, as in `/proc/PID/cgroup`. Unlike `pid`, this holds once it has exited.
    pub cgroup: Option<String>,
    stream: UnixStream,
}

struct Inbox {
    asked: SyncSender<Asked>,
    bell: Arc<OwnedFd>,
}

impl Server {
    pub fn start(name: &str) -> Result<Self> {
        Self::start_in(Path::new(folder::FOLDER), name)
    }

    pub(super) fn start_in(place: &Path, name: &str) -> Result<Self> {
        let path = folder::socket(place, name);
        let listener = match folder::listen(place, &path) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => bail!(
                "another sandwatch is listening at {}: stop it, or use another state_dir",
                path.display()
            ),
            other => other.with_context(|| {
                format!("can't listen at {}, which takes root and a writable /run", path.display())
            })?,
        };
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE;
        let bell = Arc::new(eventfd(0, flags)?);
        let (sender, asked) = mpsc::sync_channel(MAX_WAITING);
        let inbox = Arc::new(Inbox { asked: sender, bell: bell.clone() });
        let accepting = listener.try_clone()?;
        let server = Self { path, listener, asked, bell };
        // Signals are for the monitor's own thread, which may not have blocked them yet.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let started = spawn(move || accept(&accepting, &inbox));
        mask.thread_set_mask()?;
        started.context("can't start the control socket's thread")?;
        Ok(server)
    }

    /// Never blocks. A request whose client has given up is dropped, since it was told of a failure.
    #[expect(clippy::should_implement_trait, reason = "more may come after a `None`")]
    pub fn next(&mut self) -> Option<Asked> {
        loop {
            rustix::io::read(&self.bell, &mut [0; 8]).ok()?;
            let asked = self.asked.try_recv().ok()?;
            let mut hangup = [PollFd::new(&asked.stream, PollFlags::empty())];
            if poll(&mut hangup, Some(&Timespec::default())) != Ok(1) {
                return Some(asked);
            }
        }
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // This ends the thread's `accept`.
        let _ = shutdown(&self.listener, Shutdown::Both);
    }
}

impl Asked {
    /// Never blocks. A short answer is sent before this returns, so the monitor may exit at once.
    #[expect(clippy::needless_pass_by_value, reason = "an answer is given once")]
    pub fn answer(self, response: Response) {
        answer(self.stream, &response);
    }
}

fn answer(stream: UnixStream, response: &Response) {
    let line = wire::encode(response)
        .or_else(|error| wire::encode(&Response::Failed(error.to_string())))
        .unwrap_or_default();
    let mut rest = line.as_slice();
    let sent = wire::write(&stream, &mut rest, SendFlags::DONTWAIT);
    if sent.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        let rest = rest.to_vec();
        let _ = spawn(move || {
            if stream.set_write_timeout(Some(PATIENCE)).is_ok() {
                let _ = wire::write(&stream, &mut rest.as_slice(), SendFlags::empty());
            }
        });
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    thread::Builder::new().name("control".into()).spawn(work).map(drop)
}

fn accept(listener: &UnixListener, inbox: &Arc<Inbox>) {
    loop {
        match listener.accept() {
            Ok((stream, _)) if Arc::strong_count(inbox) > MAX_WAITING => {
                answer(stream, &Response::Failed(BUSY.into()));
            }
            Ok((stream, _)) => {
                let inbox = inbox.clone();
                let _ = spawn(move || receive(stream, &inbox));
            }
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => return,
            // Out of descriptors or memory, for now.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn receive(stream: UnixStream, inbox: &Inbox) {
    let peer = peer::admit(&stream);
    // Read even from a peer that is refused: closing on unread data would reset the connection.
    let request = wire::read(&stream, wire::MAX_REQUEST, Instant::now() + PATIENCE);
    let (peer, request) = match (peer, request) {
        (Ok(peer), Ok(request)) => (peer, request),
        (Err(error), _) | (_, Err(error)) => {
            return answer(stream, &Response::Failed(format!("{error:#}")));
        }
    };
    let asked = Asked { request, by: peer.by, pid: peer.pid, cgroup: peer.cgroup, stream };
    match inbox.asked.try_send(asked) {
        Ok(()) => drop(rustix::io::write(&inbox.bell, &1u64.to_ne_bytes())),
        Err(mpsc::TrySendError::Full(asked)) => asked.answer(Response::Failed(BUSY.into())),
        Err(mpsc::TrySendError::Disconnected(_)) => {}
    }
}
