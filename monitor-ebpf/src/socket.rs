//! Socket syscalls: listeners, inbound connections, and Unix sockets. Outbound IP is seen in [`crate::egress`],
//! where its verdict is made.

use monitor_common::{
    records::{Inet, flag, kind, verdict},
    syscalls::op,
};

use crate::{
    egress::inbound::note_listener,
    inet::{AF_INET, AF_INET6, Address},
    kernel::{Source, at, get, open_file, read_user},
    path::Place,
    process::Process,
    resolve::{self, AT_FDCWD, PathArgument},
    ring::{self, Rank},
    scratch::{self, Outgoing, Scratch},
    syscall::Finished,
    task,
};

pub const AF_UNIX: u16 = 1;
const SOCK_DGRAM: u16 = 2;
/// `sun_path` follows `sun_family`.
pub const SUN_PATH: u64 = 2;

/// What a socket syscall did, whichever way its arguments were passed.
struct Use {
    op: u8,
    descriptor: u32,
    /// A `sockaddr` in the process's memory, and its length.
    address: u64,
    len: u32,
}

impl Use {
    #[inline(always)]
    fn of(call: &Finished) -> Self {
        let packed = call.meaning.op == op::SOCKET_CALL;
        let argument = |index: u8| {
            if packed {
                read_user::<u32>(call.argument(1) + 4 * u64::from(index)).into()
            } else {
                call.argument(index)
            }
        };
        let op = if packed { unpacked(call.argument(0)) } else { call.meaning.op };
        let descriptor = if op == op::ACCEPT { call.result } else { argument(0) as u32 };
        let (address, len) = match op {
            op::SEND_TO => (argument(4), argument(5) as u32),
            op::SEND_MESSAGE if call.compat == 1 => {
                let [address, len] = read_user::<[u32; 2]>(argument(1));
                (address.into(), len)
            }
            op::SEND_MESSAGE => {
                let [address, len] = read_user::<[u64; 2]>(argument(1));
                (address, len as u32)
            }
            _ => (argument(1), argument(2) as u32),
        };
        Self { op, descriptor, address, len }
    }

    #[inline(always)]
    fn may_listen(&self) -> bool {
        self.op == op::BIND || self.op == op::LISTEN
    }

    #[inline(always)]
    fn sock(&self) -> u64 {
        get!(get!(open_file(self.descriptor), file_private), socket_sock)
    }
}

/// `socketcall`'s first argument.
#[inline(always)]
fn unpacked(number: u64) -> u8 {
    match number {
        2 => op::BIND,
        3 => op::CONNECT,
        4 => op::LISTEN,
        5 | 18 => op::ACCEPT,
        11 => op::SEND_TO,
        16 | 20 => op::SEND_MESSAGE,
        _ => 0,
    }
}

/// Reports any socket syscall.
#[inline(always)]
pub fn used(call: &Finished, process: &Process, scratch: &mut Scratch, out: &mut Outgoing) {
    let used = Use::of(call);
    let is_send = used.op == op::SEND_TO || used.op == op::SEND_MESSAGE;
    if used.op == 0 || (is_send && (used.address == 0 || used.len == 0)) {
        return;
    }
    if used.may_listen() {
        return listened(&used, process, scratch, out);
    }
    let sock = used.sock();
    match (get!(sock, sock_family as u16), used.op) {
        (AF_INET | AF_INET6, op::ACCEPT) => inbound(process, sock, op::ACCEPT),
        (AF_UNIX, op::CONNECT) => {
            unix_connected(process, sock, get!(sock, unix_peer), 0, scratch, out);
        }
        (AF_UNIX, op::SEND_TO | op::SEND_MESSAGE) if is_datagram(sock) => {
            out.begin(process.header(kind::UNIX), op::CONNECT);
            let name = used.address + SUN_PATH;
            if read_user::<u8>(name) == 0 {
                out.file.path.rest_len =
                    out.append(Source::User(name), used.len as usize - SUN_PATH as usize);
            } else {
                out.file.path = resolve::append(
                    scratch,
                    out,
                    &PathArgument { dir: AT_FDCWD, follows: true, address: name },
                );
            }
            out.send(Rank::Other);
        }
        _ => {}
    }
}

/// Reports a socket syscall only if it made a listener.
#[inline(always)]
pub fn used_to_listen(call: &Finished, process: &Process) {
    let used = Use::of(call);
    if used.may_listen() {
        scratch::borrow(process.sandbox, |scratch, out| listened(&used, process, scratch, out));
    }
}

#[inline(always)]
fn is_datagram(sock: u64) -> bool {
    get!(sock, sock_type as u16) == SOCK_DGRAM
}

#[inline(always)]
fn listened(used: &Use, process: &Process, scratch: &mut Scratch, out: &mut Outgoing) {
    let sock = used.sock();
    let family = get!(sock, sock_family as u16);
    // A datagram socket listens from its bind on, unless it is a client that asked for any port.
    if used.op == op::BIND
        && (!is_datagram(sock) || (family != AF_UNIX && read_user::<u16>(used.address + 2) == 0))
    {
        return;
    }
    match family {
        AF_INET | AF_INET6 => inbound(process, sock, op::LISTEN),
        AF_UNIX => {
            out.begin(process.header(kind::UNIX), op::LISTEN);
            named_socket(sock, scratch, out);
        }
        _ => {}
    }
}

/// `credentials` is either end of a stream: its peer credentials are those of whoever called `listen`.
#[inline(always)]
pub fn unix_connected(
    process: &Process,
    credentials: u64,
    peer: u64,
    flags: u32,
    scratch: &mut Scratch,
    out: &mut Outgoing,
) {
    out.begin(process.header(kind::UNIX), op::CONNECT);
    let is_own = task::process(task::of_pid(get!(credentials, sock_peer_pid)))
        .is_some_and(|listener| listener.sandbox == process.sandbox);
    out.file.header.flags = flags | (u32::from(is_own) * flag::OWN);
    named_socket(peer, scratch, out);
}

#[inline(never)]
pub fn inbound(process: &Process, sock: u64, op: u8) {
    let record = Inet {
        header: process.header(kind::INET),
        addr: if op == op::ACCEPT { Address::of_peer(sock) } else { Address::of_socket(sock) }.0,
        problem: 0,
        port: get!(sock, sock_port as u16),
        protocol: get!(sock, sock_protocol as u16),
        op: op.into(),
        verdict: verdict::ALLOWED,
    };
    if op == op::LISTEN {
        note_listener(sock, &record.header);
    }
    ring::send(process.sandbox, &record);
}

/// Reports the file that a socket is bound to; if that is gone or it is abstract, the name that it was given.
#[inline(always)]
fn named_socket(sock: u64, scratch: &mut Scratch, out: &mut Outgoing) {
    let place = Place::from_path(at!(sock, unix_path));
    let name = get!(sock, unix_address);
    if place.dentry != 0 {
        scratch.path.build(place);
        out.file.path.resolved_len = out.append_path(&scratch.path);
    } else if name != 0 {
        let len = get!(name, unix_address_len as u32) as usize - SUN_PATH as usize;
        out.file.path.rest_len =
            out.append(Source::Kernel(at!(name, unix_address_name) + SUN_PATH), len);
    } else {
        return;
    }
    out.send(Rank::Other);
}
