//! The monitor's side of the control socket. Threads do the waiting, so that no client can hold up the monitor.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    io::Errno,
    net::{SendFlags, Shutdown, shutdown},
};
use sandwatch_core::sync::lock;
use sandwatch_linux::sys::signal::SigSet;

use super::{Guest, Request, Response, folder, peer, wire};

/// The limit on requests that are being read, and on those that wait for the monitor.
const MAX_WAITING: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(5);
const BUSY: &str = "the monitor has too many requests waiting; try again";

pub struct Server {
    name: String,
    _root: Socket,
    guests: Option<Socket>,
    /// The approvers that any policy names.
    users: Arc<Mutex<BTreeSet<String>>>,
    sender: SyncSender<Asked>,
    asked: Receiver<Asked>,
    /// Counts what is in `asked`.
    notifier: Arc<OwnedFd>,
}

struct Socket {
    path: PathBuf,
    listener: UnixListener,
}

pub struct Asked {
    pub request: Request,
    /// Such as `alice (uid 1000)`.
    pub by: String,
    /// 0 for a process outside this pid namespace.
    pub pid: u32,
    /// The client's cgroup when it asked, as in `/proc/PID/cgroup`. Unlike `pid`, this stays valid once it has exited.
    pub cgroup: Option<String>,
    /// None for root. A guest asks only about held calls.
    pub guest: Option<Guest>,
    stream: UnixStream,
}

struct Inbox {
    asked: SyncSender<Asked>,
    notifier: Arc<OwnedFd>,
    /// None at root's socket.
    users: Option<Arc<Mutex<BTreeSet<String>>>>,
}

impl Socket {
    fn serve(listener: UnixListener, path: PathBuf, inbox: Inbox) -> Result<Self> {
        let accepting = listener.try_clone()?;
        let socket = Self { path, listener };
        // Signals are for the monitor's own thread, which may not have blocked them yet.
        let mask = SigSet::all().block()?;
        let started = spawn(move || accept(&accepting, &Arc::new(inbox)));
        mask.set_mask()?;
        started.context("can't start the control socket's thread")?;
        Ok(socket)
    }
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
        let notifier = Arc::new(eventfd(0, flags)?);
        let (sender, asked) = mpsc::sync_channel(MAX_WAITING);
        let inbox = Inbox { asked: sender.clone(), notifier: notifier.clone(), users: None };
        Ok(Self {
            name: name.to_owned(),
            _root: Socket::serve(listener, path, inbox)?,
            guests: None,
            users: Arc::default(),
            sender,
            asked,
            notifier,
        })
    }

    /// From now on these users, and no others, may ask about held calls.
    pub fn admit(&mut self, users: BTreeSet<String>) -> Result<()> {
        let is_needed = !users.is_empty();
        let mut known = lock(&self.users);
        if std::mem::replace(&mut *known, users) == *known {
            return Ok(());
        }
        if !is_needed {
            self.guests = None;
        } else if self.guests.is_none() {
            let (listener, path) = folder::listen_for_guests(&self.name)
                .with_context(|| format!("can't listen in {}", folder::GUESTS))?;
            let (asked, notifier) = (self.sender.clone(), self.notifier.clone());
            let inbox = Inbox { asked, notifier, users: Some(self.users.clone()) };
            self.guests = Some(Socket::serve(listener, path, inbox)?);
        }
        Ok(())
    }

    /// Never blocks. A request whose client has given up is dropped, since that client has reported a failure.
    #[expect(clippy::should_implement_trait, reason = "more may come after a `None`")]
    pub fn next(&mut self) -> Option<Asked> {
        loop {
            rustix::io::read(&self.notifier, &mut [0; 8]).ok()?;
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
        self.notifier.as_fd()
    }
}

impl Drop for Socket {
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
            if stream.set_write_timeout(Some(TIMEOUT)).is_ok() {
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
    let peer = peer::admit(&stream, inbox.users.is_some());
    // Read even from a peer that is refused: closing on unread data would reset the connection.
    let request = wire::read(&stream, wire::MAX_REQUEST, Instant::now() + TIMEOUT);
    let (peer, request) = match (peer, request) {
        (Ok(peer), Ok(request)) => (peer, request),
        (Err(error), _) | (_, Err(error)) => {
            return answer(stream, &Response::Failed(format!("{error:#}")));
        }
    };
    let peer::Peer { pid, cgroup, by, guest } = peer;
    if let Some((guest, users)) = guest.as_ref().zip(inbox.users.as_ref()) {
        let is_named = guest.is_among(&*lock(users));
        match (&request, is_named) {
            (Request::Waiting | Request::Answer { .. }, true) => {}
            (Request::Waiting, false) => return answer(stream, &Response::Waiting(Vec::new())),
            _ => return answer(stream, &Response::Failed("only root may ask: use sudo".into())),
        }
    }
    let asked = Asked { request, by, pid, cgroup, guest, stream };
    match inbox.asked.try_send(asked) {
        Ok(()) => drop(rustix::io::write(&inbox.notifier, &1u64.to_ne_bytes())),
        Err(mpsc::TrySendError::Full(asked)) => asked.answer(Response::Failed(BUSY.into())),
        Err(mpsc::TrySendError::Disconnected(_)) => {}
    }
}
