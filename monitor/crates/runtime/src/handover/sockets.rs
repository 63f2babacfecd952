//! Sends descriptors over a stream. Each comes with a byte, and another byte ends them.

use std::{
    io::{self, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    cmsg_space,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};

const SOCKET: u8 = b'S';
const END: u8 = b'E';

pub fn send(mut stream: &UnixStream, sockets: Vec<OwnedFd>) -> io::Result<()> {
    for socket in sockets {
        let (mut room, socket) =
            ([MaybeUninit::uninit(); cmsg_space!(ScmRights(1))], [socket.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut room);
        control.push(SendAncillaryMessage::ScmRights(&socket));
        sendmsg(stream, &[IoSlice::new(&[SOCKET])], &mut control, SendFlags::NOSIGNAL)?;
    }
    stream.write_all(&[END])
}

/// None if anything else comes, such as a refusal.
pub fn receive(stream: &UnixStream) -> io::Result<Option<Vec<OwnedFd>>> {
    let mut sockets = Vec::new();
    loop {
        let (mut room, mut byte) = ([MaybeUninit::uninit(); cmsg_space!(ScmRights(1))], [0]);
        let mut control = RecvAncillaryBuffer::new(&mut room);
        recvmsg(stream, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        if let Some(RecvAncillaryMessage::ScmRights(received)) = control.drain().next() {
            sockets.extend(received);
        }
        if byte != [SOCKET] {
            return Ok((byte == [END]).then_some(sockets));
        }
    }
}
