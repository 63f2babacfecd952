//! Reads what each TCP client sends, and holds a packet back until the host that it names is judged.
//!
//! TCP keeps a dropped packet and adds the client's next write to it, so a message that is written in parts still comes
//! here whole.

use core::ptr;

use aya_ebpf::{
    bindings::{BPF_SK_STORAGE_GET_F_CREATE, bpf_sock},
    btf_maps::SkStorage,
    helpers::generated::{bpf_sk_storage_delete, bpf_sk_storage_get},
    macros::btf_map,
};
use monitor_common::{
    maps::{Sandbox, SocketTag, mode, tag as mark},
    records::Header,
    stream::{Opener, Problem, Reader, Step},
};

use super::{
    local::Ends,
    named::{NamedHost, host_problem, host_report},
    packet::Packet,
    tag,
};
use crate::kernel::{address_of, copy_words, get, now, repeat, verified_once};

/// TCP itself may cut a message before its host, and sends no more until the first part is out. That part passes if it
/// is a whole segment of a usual size, and the message is no longer than real ones are.
const MIN_SEGMENT_BYTES: u32 = 1200;
const MAX_UNJUDGED_BYTES: u32 = 4096;
/// A client that has written no more for this long is waiting for an answer, and so will name no host.
const MAX_HELD_NANOS: u64 = 5_000_000_000;

#[btf_map]
static STREAMS: SkStorage<Stream> = SkStorage::new();

#[repr(C)]
pub struct Stream {
    /// What has been sent, and the same with the packet that is being read.
    sent: Reader,
    trial: Reader,
    host: NamedHost,
    /// The sequence number of the first byte that has not been sent.
    next: u32,
    /// The part of the packet that is left to read.
    at: u32,
    end: u32,
    /// How much of the pending message has been sent.
    unjudged: u32,
    /// When a part of the pending message was first held back, or 0.
    held_since: u64,
    has_begun: bool,
    /// The last byte has ended a host, which is yet to be judged.
    is_at_host: bool,
}

#[inline(always)]
fn storage(socket: *mut bpf_sock, flags: u32) -> Option<&'static mut Stream> {
    let map = ptr::from_ref(&STREAMS).cast_mut().cast();
    // SAFETY: the storage lives as long as the socket, and all zeroes are a valid stream.
    unsafe {
        bpf_sk_storage_get(map, socket.cast(), ptr::null_mut(), flags.into())
            .cast::<Stream>()
            .as_mut()
    }
}

/// A socket can be disconnected and used again.
#[inline(always)]
pub fn forget(socket: *mut bpf_sock) {
    // SAFETY: takes a map and the hook's socket.
    unsafe { bpf_sk_storage_delete(ptr::from_ref(&STREAMS).cast_mut().cast(), socket.cast()) };
}

/// Has a new connection read. False if there is no memory for that.
#[inline(always)]
pub fn begin(socket: *mut bpf_sock, user: &Header, ends: &Ends, opener: Opener) -> bool {
    if opener == Opener::Unchecked {
        return true;
    }
    let Some(stream) = storage(socket, BPF_SK_STORAGE_GET_F_CREATE) else { return false };
    stream.sent.begin(opener, ends.to_port);
    stream.host.begin(user, ends);
    true
}

/// Whether a packet of a connection that its address has allowed may go out.
#[inline(always)]
pub fn passes(
    packet: Packet,
    socket: *mut bpf_sock,
    tag: &mut SocketTag,
    settings: Sandbox,
) -> bool {
    let Some(stream) = storage(socket, 0) else { return true };
    let is_enforced = settings.mode == mode::ENFORCE;
    if is_enforced && stream.host.may_have_lapsed(settings.table) {
        stream.host.review();
    }
    let is_unread = stream.host.is_refused() || stream.sent.is_done();
    let passes = is_unread || stream.take(packet, address_of(socket), is_enforced);
    if stream.host.is_refused() {
        // Before the report, upon which userspace looks for the flag.
        tag::add_flags(tag, mark::CUT);
        host_report(&raw mut stream.host);
        return packet.resets_connection();
    }
    passes
}

verified_once!(host_take = Stream::take_host());
verified_once!(host_judge = Stream::judge());
verified_once!(stream_read = Stream::read(byte: u32));
verified_once!(stream_skip = Stream::skip());
verified_once!(stream_try = Stream::start_trial());
verified_once!(stream_keep = Stream::keep_trial());

impl Stream {
    /// Reads the part of a packet that is new. False if the packet must wait for more.
    #[inline(always)]
    fn take(&mut self, packet: Packet, sock: u64, is_enforced: bool) -> bool {
        let (first, start) = packet.payload();
        if !self.has_begun {
            (self.has_begun, self.next) = (true, first);
        }
        let len = packet.len().saturating_sub(start);
        let known = self.next.wrapping_sub(first);
        if len == 0 || known.cast_signed() >= len.cast_signed() {
            return true;
        }
        // A receiver takes an urgent byte out of the stream.
        if known.cast_signed() < 0 || packet.is_urgent() {
            return self.refuse(Problem::Malformed as u8, is_enforced);
        }
        (self.at, self.end) = (start + known, start + len);
        stream_try(self);
        stream_skip(self);
        if self.at < self.end {
            let has_names = !self.trial.is_encrypted();
            repeat(len, self, move |stream, _| {
                stream_read(stream, packet.byte(stream.at).into());
                if stream.is_at_host {
                    stream.host.look_up();
                    host_judge(stream);
                }
                stream.at < stream.end
            });
            if has_names && self.trial.problem == 0 && packet.has_shared_pages() {
                self.trial.refuse(Problem::ZeroCopy);
            }
        }
        if self.host.is_refused() {
            return false;
        }
        if self.trial.problem != 0 {
            return self.refuse(self.trial.problem, is_enforced);
        }
        let after = first.wrapping_add(len);
        if !is_enforced || !self.trial.is_pending() {
            (self.unjudged, self.held_since) = (0, 0);
        } else if packet.ends_connection()
            || self.held_since != 0 && now() > self.held_since + MAX_HELD_NANOS
        {
            return self.refuse(Problem::NoName as u8, true);
        } else if get!(sock, tcp_write_seq as u32) == after {
            if self.held_since == 0 {
                self.held_since = now();
            }
            return false;
        } else {
            self.unjudged += len - known;
            let is_usual = len.min(get!(sock, tcp_mss as u32)) >= MIN_SEGMENT_BYTES
                && self.unjudged + self.trial.announced() <= MAX_UNJUDGED_BYTES;
            if self.held_since != 0 || !is_usual {
                return self.refuse(Problem::LateName as u8, true);
            }
        }
        self.next = after;
        stream_keep(self);
        true
    }

    /// Returns whether the packet goes out anyway. Nothing more is read either way.
    #[inline(always)]
    fn refuse(&mut self, problem: u8, is_enforced: bool) -> bool {
        self.sent.stop();
        host_problem(&raw mut self.host, problem.into());
        !is_enforced
    }

    #[inline(always)]
    fn start_trial(&mut self) {
        copy_words(&mut self.trial, &self.sent);
    }

    #[inline(always)]
    fn keep_trial(&mut self) {
        copy_words(&mut self.sent, &self.trial);
    }

    #[inline(always)]
    fn skip(&mut self) {
        self.at += self.trial.skip(self.end.saturating_sub(self.at));
    }

    #[inline(always)]
    fn read(&mut self, byte: u32) {
        self.at += 1;
        if self.trial.read(byte as u8) == Step::Host {
            host_take(self);
        }
        if !self.is_at_host {
            self.go_on();
        }
    }

    #[inline(always)]
    fn go_on(&mut self) {
        if self.host.is_refused() || self.trial.problem != 0 || self.trial.is_done() {
            self.at = self.end;
        }
        stream_skip(self);
    }

    #[inline(always)]
    fn take_host(&mut self) {
        self.is_at_host = self.host.take(&mut self.trial);
        if !self.is_at_host {
            self.trial.judged(Opener::Address);
        }
    }

    #[inline(always)]
    fn judge(&mut self) {
        self.is_at_host = false;
        let opener = self.host.judge(&self.trial);
        self.trial.judged(opener);
        self.go_on();
    }
}
