//! Carries requests from a server's threads to the monitor's loop.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, mpsc},
};

use rustix::event::{EventfdFlags, eventfd};

/// The loop's end. Its descriptor becomes readable when a request is sent. Each server bounds what it sends.
pub struct Inbox<T> {
    waiting: mpsc::Receiver<T>,
    pub(crate) outbox: Arc<Outbox<T>>,
}

/// The server's end.
pub struct Outbox<T> {
    sender: mpsc::Sender<T>,
    notifier: OwnedFd,
}

impl<T> Inbox<T> {
    pub fn new() -> io::Result<Self> {
        let notifier = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (sender, waiting) = mpsc::channel();
        Ok(Self { waiting, outbox: Arc::new(Outbox { sender, notifier }) })
    }

    /// The requests that are waiting. Never blocks. Any that are left do not make the descriptor readable again.
    pub fn take(&self) -> impl Iterator<Item = T> {
        // This fails only if there was no notification to clear.
        let _ = rustix::io::read(self, &mut [0; 8]);
        self.waiting.try_iter()
    }
}

impl<T> AsFd for Inbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.outbox.notifier.as_fd()
    }
}

impl<T> Outbox<T> {
    /// If the loop has gone, the request is dropped, and that ends its client's wait.
    pub fn send(&self, request: T) {
        let _ = self.sender.send(request);
        let _ = rustix::io::write(&self.notifier, &1u64.to_ne_bytes());
    }
}
