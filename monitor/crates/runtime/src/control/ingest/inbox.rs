//! Carries posts from a server's thread to the monitor's loop, and answers back.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, mpsc},
};

use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::oneshot;

use super::{Caller, Reply};

/// The loop's end. Its descriptor is readable while posts are waiting. The senders' budgets bound its length.
pub struct Inbox<T> {
    posts: mpsc::Receiver<T>,
    notifier: Arc<OwnedFd>,
}

/// The server's end.
pub struct Outbox<T> {
    posts: mpsc::Sender<T>,
    notifier: Arc<OwnedFd>,
}

pub fn channel<T>() -> io::Result<(Outbox<T>, Inbox<T>)> {
    let notifier = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, posts) = mpsc::channel();
    Ok((Outbox { posts: sender, notifier: Arc::clone(&notifier) }, Inbox { posts, notifier }))
}

impl<T> Inbox<T> {
    /// The posts that are waiting. Never blocks.
    pub fn take(&self) -> Vec<T> {
        // This fails only if there was no notification to clear.
        let _ = rustix::io::read(&self.notifier, &mut [0; 8]);
        self.posts.try_iter().collect()
    }
}

impl<T> AsFd for Inbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.notifier.as_fd()
    }
}

impl<T> Outbox<T> {
    /// Sends the post that `make` builds, and waits for the loop's answer.
    pub async fn ask(&self, make: impl FnOnce(Caller) -> T) -> Reply {
        let (caller, answer) = oneshot::channel();
        // If the loop has gone, the post is dropped, and that ends the wait.
        let _ = self.posts.send(make(Caller(caller)));
        let _ = rustix::io::write(&self.notifier, &1u64.to_ne_bytes());
        answer.await.unwrap_or_else(|_| Reply::text(503, "the monitor is stopping"))
    }
}
