//! Keys and values of the maps that userspace fills or reads.

use bytemuck::{Pod, Zeroable};

use crate::{glob, records::Header};

/// TCP to this address leads to the monitor, by way of the DNS proxy's port.
pub const INGEST_ADDRESS: [u8; 4] = [127, 83, 87, 1];

/// Raised whenever a map's layout changes, since an upgrade takes over the maps that are pinned.
pub const FORMAT: u32 = 1;

/// The one entry of `NODE`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    /// [`FORMAT`], or 0 in a new map. It stays first in every format.
    pub format: u32,
    /// The active generation: which load of the programs reports events.
    pub generation: u32,
    /// The first key of the bank of `SELECTORS` that is in force.
    pub selectors: u32,
    /// How many sandboxes are isolated.
    pub isolated: u32,
    /// How many records of a sandbox's creation or removal did not fit on the ring.
    pub lost: u64,
    /// How many records of other new cgroups did not fit. Those may be containers that a selector names.
    pub unseen: u64,
    /// The monitor's pid, which the kernel clears at its exit, since nobody would then resume a stopped process.
    pub monitor: u64,
    /// Random, and the same for as long as the maps last.
    pub secret: [u8; 32],
}

/// A sandbox's settings, in `SANDBOXES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Sandbox {
    /// One of [`mode`].
    pub mode: u16,
    /// 1 if only peers with [`effect::INBOUND`] may connect in.
    pub limits_inbound: u8,
    /// 1 if the sandbox is isolated, which also stops its open flows.
    pub isolated: u8,
    /// Which entries of `ADDRESSES` and `GRANTS` are in force. 0 has none.
    pub table: u32,
    /// The owner in `LOGS` of the log paths that this sandbox shares with other sandboxes.
    pub logs: u32,
    /// The key of the cgroup above it whose listeners count as its own, or 0.
    pub pod: u32,
    /// A mask of [`sandbox_flag`].
    pub flags: u32,
    pub unused: u32,
}

pub mod sandbox_flag {
    /// The sandbox has a file jail, whose refusals are reported.
    pub const JAILED: u32 = 1;
    /// The sandbox's policy holds or denies calls, so a hook that gets no answer must deny.
    pub const GATED: u32 = 2;
}

/// In a sandbox with [`sandbox_flag::GATED`], the kernel itself answers a connect to this port of the ingest endpoint
/// with [`GATED_ERRNO`], which is `EUSERS`. No listener can do that, and it needs no monitor.
pub const GATED_PORT: u16 = 2;
pub const GATED_ERRNO: i32 = 87;

/// How many selectors a config may have.
pub const MAX_SELECTORS: u32 = 4096;
/// How many stopped containers and pods the kernel itself isolates when they start again.
pub const MAX_STOPPED: u32 = 64;
/// The keys in each of the two banks of `SELECTORS`. One is left free, to end the list.
pub const SELECTOR_BANK: u32 = MAX_SELECTORS + MAX_STOPPED + 1;

/// A value of `SELECTORS`: new cgroups that match become sandboxes. A missing key ends the list.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Selector {
    pub pattern: [u8; glob::BYTES],
    pub settings: Sandbox,
}

/// A harness is recognised by its earlier children if it has fewer launchers than this.
pub const GENERATIONS: usize = 8;

/// The values of `HARNESSES`.
pub mod standing {
    /// Its descendants are marked.
    pub const HARNESS: u8 = 1;
    /// It may be a harness, or has started one. Its descendants are not marked, and lack the harness's rights.
    pub const CANDIDATE: u8 = 2;
}

/// A value of `PROCESSES`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Process {
    pub id: u64,
    pub parent: u64,
    /// The child of a harness that this is or descends from; 0 while it is unmarked.
    pub lineage: u64,
    pub sandbox: u32,
    pub pid: u32,
    pub is_harness: u16,
    /// 1 if it or an ancestor in the sandbox last ran a program as a user other than root.
    pub was_user: u16,
    pub depth: u32,
    /// The ids of its ancestors, from the process that entered the sandbox down to itself. A harness is known only
    /// once it opens its log; this lets its earlier descendants be marked without a walk of the table.
    pub line: [u64; GENERATIONS],
}

/// Packs the start time in milliseconds above the pid's 22 bits. No pid is reused within a millisecond.
pub const fn process_id(start_nanoseconds: u64, tgid: u32) -> u64 {
    (start_nanoseconds >> 20 << 22) | tgid as u64
}

/// The kernel's own number for a process, which a nested pid namespace does not show.
pub const fn tgid_of(process_id: u64) -> u32 {
    (process_id & ((1 << 22) - 1)) as u32
}

pub mod mode {
    /// No policy.
    pub const OPEN: u16 = 0;
    pub const AUDIT: u16 = 1;
    pub const ENFORCE: u16 = 2;
}

/// A sandbox's entry of `COUNTERS`. Only the kernel changes these.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    pub lost: u64,
    /// Processes that found the process table full.
    pub untracked: u64,
    /// Records that were put on the ring.
    pub sent: u64,
    /// For reads, for changes, and for all else. The fourth makes a masked index safe.
    pub shares: [Share; 4],
}

impl Counters {
    pub const ZERO: Self = bytemuck::zeroed();
}

/// How much of the ring one kind of a sandbox's records takes up, in two batches: an older one, and one that grows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Share {
    pub bytes: [u64; 2],
    /// The ring's position at each batch's last record.
    pub ends: [u64; 2],
}

/// How much of a log's path the kernel compares: an LPM key holds 256 bytes.
pub const LOG_PATH_BYTES: usize = 252;

/// A key of `LOGS`: a folder with its closing slash, or a file with its closing NUL.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LogKey {
    /// A sandbox's key, or [`Sandbox::logs`].
    pub owner: u32,
    pub path: [u8; LOG_PATH_BYTES],
}

/// The keys of `OPEN_SOCKETS` are the inode numbers of the sockets that the policy allows. While this one is there too,
/// the sandbox can reach no other outside socket.
pub const OTHER_SOCKETS_ARE_CLOSED: u64 = 0;

pub mod log {
    pub const FILE: u32 = 1;
    /// Any `*.jsonl` below the folder.
    pub const FOLDER: u32 = 2;
}

/// A key of `ADDRESSES`, whose value names a set in `PORTS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct AddressKey {
    pub table: u32,
    /// 1 for IPv4, so that `::/0` does not cover it.
    pub v4: u32,
    /// Words in network byte order; IPv4 is mapped into IPv6.
    pub addr: [u32; 4],
}

/// How much of a name the kernel compares: an LPM key holds 256 bytes.
pub const NAME_KEY_BYTES: usize = 252;

/// A key of `NAMES`, whose value names a set in `PORTS`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NameKey {
    pub table: u32,
    /// The name backwards and then a NUL, so that the entry of a wildcard is a prefix.
    pub name: [u8; NAME_KEY_BYTES],
}

pub const SHORT_NAME_BYTES: usize = 96;

/// A key of `SHORT_NAMES`: what a client calls the name below a search domain that has led it to an address. The value
/// is that whole name. It counts on this address alone, where a wildcard record can't pass it off as a public name.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ShortNameKey {
    pub sandbox: u32,
    pub addr: [u32; 4],
    /// Padded with NULs.
    pub name: [u8; SHORT_NAME_BYTES],
}

/// With this bit, a set in `PORTS` gives a mask of [`treatment`] in place of effects.
pub const TREATMENTS: u32 = 1 << 31;

/// How what is sent to a peer is read. With neither, that depends on what allowed the peer.
pub mod treatment {
    pub const UNCHECKED: u32 = 1;
    pub const PROXY: u32 = 2;
}

/// A key of `PORTS`, whose value is a mask of [`effect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct PortKey {
    pub table: u32,
    pub set: u32,
    /// Big-endian, so that a prefix is a range.
    pub port: [u8; 2],
    pub unused: [u8; 2],
}

pub mod effect {
    pub const ALLOW: u64 = 1;
    pub const ALLOW_HARNESS: u64 = 2;
    pub const DENY: u64 = 4;
    /// The address may connect to this port of the sandbox.
    pub const INBOUND: u64 = 8;
    /// Each of the other bits stands for one `egress` list of the `[[tools]]` rules.
    pub const MAX_LISTS: u8 = 60;

    /// `lists` has bit 0 for the first list.
    pub const fn of_lists(lists: u64) -> u64 {
        lists << (64 - MAX_LISTS)
    }
}

pub const MAX_LEASES: u32 = 16384;

/// A key of `LEASES`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LeaseKey {
    /// 0 for the processes with the harness's rights.
    pub lineage: u64,
    pub sandbox: u32,
    pub table: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Lease {
    /// `CLOCK_BOOTTIME` in nanoseconds.
    pub expires: u64,
    /// The [`effect`]s that allow a new connection, and those that let an open one go on.
    pub open: u64,
    pub flowing: u64,
}

/// A value of `STOPS`: until it expires, a process that may be a call's command is stopped at its exec.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stops {
    pub expires: u64,
    /// 1 if a command can also be the child of a lineage's root.
    pub has_executors: u32,
    /// 1 if only a harness's children are stopped, and not the processes that have no harness above them.
    pub spares_unmarked: u32,
}

/// A key of `LOCAL`: an address of a network namespace, at which a sandbox in it may reach its own listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct LocalKey {
    pub netns: u64,
    pub addr: [u32; 4],
}

/// The size of `KUBELETS`. A node has one, but for a moment at its restart.
pub const MAX_KUBELETS: u32 = 16;

/// How many addresses one sandbox's names can open. A reload takes room for as many again.
pub const GRANTED_ADDRESSES: u32 = 16384;
/// How many different port ranges one address can be granted for.
pub const GRANT_SLOTS: usize = 8;

/// A key of `GRANTS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct GrantKey {
    pub sandbox: u32,
    pub table: u32,
    pub addr: [u32; 4],
}

/// What DNS answers have opened an address for. Slots in use come first, and the rest are zero.
pub type Grants = [Grant; GRANT_SLOTS];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Grant {
    /// `CLOCK_BOOTTIME` in nanoseconds. After it, only flows that are already open go on.
    pub expires: u64,
    /// A mask of [`effect`].
    pub effect: u64,
    pub first_port: u16,
    pub last_port: u16,
    /// A mask of [`treatment`].
    pub treatment: u32,
}

/// Kept on a socket, in `STAMPS`, since the packet hooks have no current process.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SocketTag {
    /// The process that last connected the socket or sent with an address. `process` is 0 for one outside the sandbox.
    pub header: Header,
    /// With [`tag::GRANTED`]: the destination that the policy allowed, as of `table`.
    pub addr: [u32; 4],
    /// With [`tag::DNS`]: the resolver that the socket believes it is talking to.
    pub resolver: [u32; 4],
    /// With [`tag::DNS`]: the cookie of its network namespace, and the proxy's port there.
    pub netns: u64,
    pub proxy_port: u16,
    pub port: u16,
    pub table: u32,
    pub flags: u32,
    /// The kernel's own number for the process.
    pub tgid: u32,
}

pub mod tag {
    pub const GRANTED: u32 = 1;
    pub const DNS: u32 = 2;
    /// The socket was let through to an address that the policy does not grant, so each packet's true destination is
    /// checked.
    pub const STRICT: u32 = 4;
    /// A lease allowed the connection, so each packet checks that the lease still holds.
    pub const LEASED: u32 = 8;
    /// The socket named a host that it may not reach. Its packets are dropped until userspace destroys it.
    pub const CUT: u32 = 16;
}

/// A key of `ASKERS`: the source of a packet to the DNS proxy.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct AskerKey {
    pub netns: u64,
    pub addr: [u32; 4],
    pub port: u32,
    pub protocol: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Asker {
    pub header: Header,
    /// Where the query was addressed, on port 53.
    pub resolver: [u32; 4],
}
