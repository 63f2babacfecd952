//! The cgroup hooks on `connect` and on sends with an address: each attempt is judged and reported.

use core::ptr;

use aya_ebpf::{
    bindings::{BPF_F_CURRENT_NETNS, BPF_F_NO_PREALLOC, bpf_sock_addr},
    helpers::generated as helper,
    macros::{cgroup_sock_addr, map},
    maps::{HashMap, LpmTrie, lpm_trie::Key},
    programs::SockAddrContext,
};
use monitor_common::{
    maps::{AddressKey, LocalKey, PortKey, effect, mode},
    records::{Inet, kind, verdict},
    syscalls::op,
};

use crate::{
    inet::{Address, TCP, UDP},
    kernel::{address_of, get, loaded},
    process::{self, Process},
    ring, sandbox,
};

const PASS: i32 = 1;
/// Fails the syscall, with EPERM unless another error was set.
const REFUSE: i32 = 0;
const ECONNREFUSED: i32 = 111;

#[map]
static ADDRESSES: LpmTrie<AddressKey, u32> = LpmTrie::with_max_entries(1 << 18, BPF_F_NO_PREALLOC);
#[map]
static PORTS: LpmTrie<PortKey, u32> = LpmTrie::with_max_entries(1 << 20, BPF_F_NO_PREALLOC);
#[map]
static LOCAL: HashMap<LocalKey, u8> = HashMap::with_max_entries(4096, BPF_F_NO_PREALLOC);

struct Attempt {
    addr: Address,
    port: u16,
    protocol: u16,
    is_connect: bool,
}

#[cgroup_sock_addr(connect4)]
fn on_connect4(context: SockAddrContext) -> i32 {
    hook::<false>(context.sock_addr, true)
}

#[cgroup_sock_addr(connect6)]
fn on_connect6(context: SockAddrContext) -> i32 {
    hook::<true>(context.sock_addr, true)
}

#[cgroup_sock_addr(sendmsg4)]
fn on_send4(context: SockAddrContext) -> i32 {
    hook::<false>(context.sock_addr, false)
}

#[cgroup_sock_addr(sendmsg6)]
fn on_send6(context: SockAddrContext) -> i32 {
    hook::<true>(context.sock_addr, false)
}

/// The verifier lets a hook touch only its own family's fields, and only one word at a time.
#[inline(always)]
fn hook<const V6: bool>(context: *mut bpf_sock_addr, is_connect: bool) -> i32 {
    // SAFETY: the kernel passes a valid context.
    let fields = unsafe { &mut *context };
    let ip6 = &fields.user_ip6;
    let mut attempt = Attempt {
        addr: if V6 {
            Address([loaded(&ip6[0]), loaded(&ip6[1]), loaded(&ip6[2]), loaded(&ip6[3])])
        } else {
            Address::from_v4(loaded(&fields.user_ip4))
        },
        port: u16::from_be(loaded(&fields.user_port) as u16),
        protocol: loaded(&fields.protocol) as u16,
        is_connect,
    };
    if attempt.addr.is_unspecified() {
        // The kernel would send this to loopback, or to the address that the socket is bound to. Pinning it to
        // the first makes the address that is judged the one that is reached.
        attempt.addr = attempt.addr.loopback();
        let last_word = if V6 { &raw mut fields.user_ip6[3] } else { &raw mut fields.user_ip4 };
        // SAFETY: these hooks may write the destination.
        unsafe { ptr::write_volatile(last_word, attempt.addr.0[3]) };
    }
    if decide(context, &attempt) { PASS } else { REFUSE }
}

#[inline(always)]
fn socket_of(context: *mut bpf_sock_addr) -> u64 {
    // SAFETY: the kernel passes a valid context.
    address_of(unsafe { (*context).__bindgen_anon_1.sk })
}

#[inline(always)]
fn decide(context: *mut bpf_sock_addr, attempt: &Attempt) -> bool {
    let mut process = process::current();
    // A socket that was handed out of the sandbox is still held to its policy.
    let slot = match &process {
        Some(process) => Some(process.sandbox),
        None => sandbox::of_socket(socket_of(context)),
    };
    let Some((slot, settings)) = slot.and_then(|slot| Some((slot, sandbox::settings(slot)?)))
    else {
        return false;
    };
    let enforcing = settings.mode == mode::ENFORCE;

    let mut verdict = locate(context, attempt, slot);
    if verdict != verdict::OWN && settings.mode != mode::OPEN {
        let effects = effects(settings.table, attempt);
        let granted = effects & effect::ALLOW != 0
            || (effects & effect::ALLOW_HARNESS != 0
                && process.as_mut().is_some_and(|process| process.is_unmarked()));
        if effects & effect::DENY != 0 || !(granted || verdict == verdict::CLOSED) {
            verdict = if enforcing { verdict::DENIED } else { verdict::WOULD_DENY };
        } else if granted {
            verdict = verdict::ALLOWED;
        }
    }

    // `getaddrinfo` connects a UDP socket to such a port to learn which source address a route has, and sends
    // nothing. A refusal only changes the order of its answers.
    let is_route_query =
        attempt.is_connect && attempt.protocol == UDP && matches!(attempt.port, 0 | u16::MAX);
    if let Some(process) = process
        && !is_route_query
    {
        report(attempt, process, verdict);
    }
    if verdict == verdict::CLOSED && enforcing && attempt.protocol != UDP {
        // The answer that the port would give, so that a test waiting for its server sees nothing odd. It is
        // given here because a host service could open the port next, or NAT lead elsewhere.
        // SAFETY: takes a number.
        unsafe { helper::bpf_set_retval(-ECONNREFUSED) };
        return false;
    }
    verdict != verdict::DENIED
}

/// What the policy says of the destination.
#[inline(never)]
fn effects(table: u32, attempt: &Attempt) -> u32 {
    let address = AddressKey { table, v4: attempt.addr.is_v4().into(), addr: attempt.addr.0 };
    let Some(&set) = ADDRESSES.get(Key::new(8 * size_of::<AddressKey>() as u32, address)) else {
        return 0;
    };
    let port = PortKey { set, port: attempt.port.to_be_bytes(), unused: [0; 2] };
    PORTS.get(Key::new(8 * size_of::<PortKey>() as u32, port)).copied().unwrap_or(0)
}

/// `OWN` or `CLOSED` if the attempt is not egress, else `ALLOWED`.
///
/// Only local addresses are looked up: a wildcard listener would match any remote address on its port.
#[inline(never)]
fn locate(context: *mut bpf_sock_addr, attempt: &Attempt, slot: u32) -> u32 {
    let to = &attempt.addr;
    if !to.is_loopback() && LOCAL.get_ptr(LocalKey { sandbox: slot, addr: to.0 }).is_none() {
        return verdict::ALLOWED;
    }
    // The source matters when a datagram answers a client whose socket is connected.
    let sock = socket_of(context);
    let bound = Address::of_socket(sock);
    let from = if bound.is_unspecified() { to } else { &bound };
    let ports =
        u32::from(get!(sock, sock_port as u16).to_be()) | u32::from(attempt.port.to_be()) << 16;
    // `struct bpf_sock_tuple`, whose size tells its family.
    let mut tuple =
        [from.0[0], from.0[1], from.0[2], from.0[3], to.0[0], to.0[1], to.0[2], to.0[3], ports];
    let mut size = 36;
    if to.is_v4() {
        (tuple[0], tuple[1], tuple[2], size) = (from.0[3], to.0[3], ports, 12);
    }
    let (context, tuple, here) =
        (context.cast(), tuple.as_mut_ptr().cast(), BPF_F_CURRENT_NETNS as u64);
    // SAFETY: `size` is within the tuple, and a socket that is found is released.
    let listener = unsafe {
        let found = match attempt.protocol {
            TCP => helper::bpf_sk_lookup_tcp(context, tuple, size, here, 0),
            UDP => helper::bpf_sk_lookup_udp(context, tuple, size, here, 0),
            _ => return verdict::ALLOWED,
        };
        if found.is_null() {
            return if to.is_loopback() { verdict::CLOSED } else { verdict::ALLOWED };
        }
        let owner = sandbox::of_socket(address_of(found));
        helper::bpf_sk_release(found.cast());
        owner
    };
    if listener == Some(slot) { verdict::OWN } else { verdict::ALLOWED }
}

#[inline(never)]
fn report(attempt: &Attempt, process: &Process, verdict: u32) {
    let Attempt { addr, port, protocol, .. } = *attempt;
    let header = process.header(kind::INET);
    ring::send(
        process.sandbox,
        &Inet { header, addr: addr.0, port, protocol, op: op::CONNECT.into(), verdict, unused: 0 },
    );
}
