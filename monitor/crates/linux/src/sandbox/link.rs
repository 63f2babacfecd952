//! Messages between two of sandwatch's processes. Each also learns here of the other's death.

use std::{
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    io::{Errno, retry_on_intr},
    net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair},
};
use serde::{Serialize, de::DeserializeOwned};

/// One end, which sends messages of the type `Out` and receives those of the type `In`.
pub struct Link<Out, In>(OwnedFd, PhantomData<(Out, In)>);

impl<Out: Serialize, In: DeserializeOwned> Link<Out, In> {
    pub fn pair() -> std::io::Result<(Self, Link<In, Out>)> {
        let (one, other) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one, PhantomData), Link(other, PhantomData)))
    }

    /// Sends a message. False if the other side is gone.
    pub fn send(&self, message: &Out) -> bool {
        self.send_with(message, SendFlags::NOSIGNAL)
    }

    /// Sends without waiting. False if the other side is gone or its queue is full.
    pub fn try_send(&self, message: &Out) -> bool {
        self.send_with(message, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)
    }

    fn send_with(&self, message: &Out, flags: SendFlags) -> bool {
        serde_json::to_vec(message)
            .is_ok_and(|bytes| retry_on_intr(|| send(&self.0, &bytes, flags)).is_ok())
    }

    /// Waits as [`Self::receive`] does, but leaves the message for it.
    pub fn has_message(&self) -> bool {
        self.next_length(RecvFlags::empty()).is_ok_and(|length| length > 0)
    }

    /// Whether [`Self::receive`] would return at once.
    pub fn is_readable(&self) -> bool {
        self.next_length(RecvFlags::DONTWAIT) != Err(Errno::AGAIN)
    }

    fn next_length(&self, flags: RecvFlags) -> rustix::io::Result<usize> {
        let peek = || recv(&self.0, &mut [0], flags | RecvFlags::PEEK | RecvFlags::TRUNC);
        // A peer that closed with messages unread is reported once, ahead of those that it had sent.
        match retry_on_intr(peek) {
            Err(Errno::CONNRESET) => retry_on_intr(peek),
            peeked => peeked,
        }
        .map(|(_, length)| length)
    }

    /// Waits for a message. `None` means that the other side is gone.
    pub fn receive(&self) -> Option<In> {
        let mut bytes = vec![0; self.next_length(RecvFlags::empty()).ok().filter(|it| *it > 0)?];
        retry_on_intr(|| recv(&self.0, &mut bytes[..], RecvFlags::empty())).ok()?;
        serde_json::from_slice(&bytes).ok()
    }
}

impl<Out, In> AsFd for Link<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
