//! The monitor's side of the control socket. Threads do the waiting, so that no client can hold up the monitor.

use std::{
    collections::BTreeSet,
    fs,
    io::{ErrorKind, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{Shutdown, shutdown},
};
use sandwatch_core::sync::lock;
use sandwatch_linux::sys::signal::SigSet;

use super::{
    Request, Response, folder,
    inbox::{Inbox, Outbox},
    peer::{self, Peer},
    wire,
};

/// The limit on one socket's requests that are being read, or wait for the monitor.
const MAX_WAITING: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(5);
const BUSY: &str = "the monitor has too many requests waiting; try again";

/// The approvers that any policy names.
type Users = Arc<Mutex<BTreeSet<String>>>;

pub struct Server {
    name: String,
    _root: Socket,
    guests: Option<Socket>,
    users: Users,
    pub inbox: Inbox<Asked>,
}

struct Socket {
    path: PathBuf,
    listener: UnixListener,
}

pub struct Asked {
    pub request: Request,
    pub peer: Peer,
    stream: UnixStream,
    _counted: Arc<Admission>,
}

/// What one socket's requests share. Each holds a clone until it is answered, which counts them.
struct Admission {
    outbox: Arc<Outbox<Asked>>,
    /// None at root's socket.
    users: Option<Users>,
}

impl Socket {
    fn serve(listener: UnixListener, path: PathBuf, admission: Admission) -> Result<Self> {
        let accepting = listener.try_clone()?;
        let socket = Self { path, listener };
        // Signals are for the monitor's own thread, which may not have blocked them yet.
        let mask = SigSet::all().block()?;
        let started = spawn(move || accept(&accepting, &Arc::new(admission)));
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
        let inbox = Inbox::new()?;
        let admission = Admission { outbox: inbox.outbox.clone(), users: None };
        let root = Socket::serve(listener, path, admission)?;
        Ok(Self { name: name.to_owned(), _root: root, guests: None, users: Arc::default(), inbox })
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
            let (outbox, users) = (self.inbox.outbox.clone(), Some(self.users.clone()));
            self.guests = Some(Socket::serve(listener, path, Admission { outbox, users })?);
        }
        Ok(())
    }

    /// Never blocks. A request whose client has given up is dropped, since that client has reported a failure.
    pub fn next(&self) -> Option<Asked> {
        self.inbox.take().find(|asked| {
            let mut hangup = [PollFd::new(&asked.stream, PollFlags::empty())];
            poll(&mut hangup, Some(&Timespec::default())) != Ok(1)
        })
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
    pub fn answer(self, response: &Response) {
        answer(self.stream, response);
    }

    pub fn into_stream(self) -> UnixStream {
        self.stream
    }
}

fn answer(mut stream: UnixStream, response: &Response) {
    let line = wire::encode(response)
        .or_else(|error| wire::encode(&Response::Failed(error.to_string())))
        .unwrap_or_default();
    let sent = stream.set_nonblocking(true).and_then(|()| stream.write(&line)).unwrap_or(0);
    if sent < line.len() {
        let _ = spawn(move || {
            let waits = stream.set_nonblocking(false).and(stream.set_write_timeout(Some(TIMEOUT)));
            let _ = waits.and_then(|()| stream.write_all(&line[sent..]));
        });
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    thread::Builder::new().name("control".into()).spawn(work).map(drop)
}

fn accept(listener: &UnixListener, admission: &Arc<Admission>) {
    loop {
        match listener.accept() {
            Ok((stream, _)) if Arc::strong_count(admission) > MAX_WAITING => {
                answer(stream, &Response::Failed(BUSY.into()));
            }
            Ok((stream, _)) => {
                let admission = admission.clone();
                let _ = spawn(move || receive(stream, &admission));
            }
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => return,
            // Out of descriptors or memory, for now.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn receive(stream: UnixStream, admission: &Arc<Admission>) {
    let peer = peer::admit(&stream, admission.users.is_some());
    // Read even from a peer that is refused: closing on unread data would reset the connection.
    let request = wire::read(&stream, wire::MAX_REQUEST, Instant::now() + TIMEOUT);
    let (peer, request) = match (peer, request) {
        (Ok(peer), Ok(request)) => (peer, request),
        (Err(error), _) | (_, Err(error)) => {
            return answer(stream, &Response::Failed(format!("{error:#}")));
        }
    };
    if let Some((guest, users)) = peer.guest.as_ref().zip(admission.users.as_ref()) {
        let is_named = guest.is_among(&*lock(users));
        match (&request, is_named) {
            (Request::Waiting | Request::Answer { .. }, true) => {}
            (Request::Waiting, false) => return answer(stream, &Response::NoApprover),
            _ => return answer(stream, &Response::Failed("only root may ask: use sudo".into())),
        }
    }
    admission.outbox.send(Asked { request, peer, stream, _counted: admission.clone() });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_too_long_for_the_socket_arrives_whole_and_does_not_block() {
        let (monitor, client) = UnixStream::pair().unwrap();
        let long = Response::Failed("a".repeat(1 << 20));
        answer(monitor, &long);
        let deadline = Instant::now() + Duration::from_mins(2);
        assert!(wire::read::<Response>(&client, wire::MAX_RESPONSE, deadline).unwrap() == long);
    }
}
