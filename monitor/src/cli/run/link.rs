//! The messages between the front and the monitor. Each also learns here of the other's death.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
};

use rustix::{
    io::retry_on_intr,
    net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair},
};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// To the front: this cgroup is being watched.
    Ready(PathBuf),
    /// To the monitor: the command could not be started.
    Cancelled,
    /// To the monitor: root asks for the policy to be read again.
    Reload,
    /// To the monitor: the command has exited.
    Exited,
    /// To the front: all is written. This is the exit status if the command succeeded.
    Done(u8),
    /// To the front: all is written, and it was `--timeout` that ended the command.
    TimedOut,
    /// To the front: the watch failed, and the monitor has said why.
    Failed,
}

pub struct Link(OwnedFd);

impl Link {
    pub fn pair() -> std::io::Result<(Self, Self)> {
        let (one, other) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    /// Whether the other side was there to take it.
    pub fn send(&self, message: &Message) -> bool {
        serde_json::to_vec(message)
            .is_ok_and(|bytes| retry_on_intr(|| send(&self.0, &bytes, SendFlags::NOSIGNAL)).is_ok())
    }

    /// Waits as [`Self::receive`] does, but leaves the message for it.
    pub fn has_message(&self) -> bool {
        retry_on_intr(|| recv(&self.0, &mut [0], RecvFlags::PEEK))
            .is_ok_and(|(length, _)| length > 0)
    }

    /// Waits for a message. `None` means that the other side is gone.
    pub fn receive(&self) -> Option<Message> {
        let mut bytes = [0; 8192];
        let (length, _) = retry_on_intr(|| recv(&self.0, &mut bytes, RecvFlags::empty())).ok()?;
        serde_json::from_slice(&bytes[..length]).ok()
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
