//! Keys and values of the maps that userspace fills or reads.

use bytemuck::{Pod, Zeroable};

use crate::records::Header;

/// A sandbox's settings, at its slot of `SANDBOXES`. One word, so that a change is atomic.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Sandbox {
    /// One of [`mode`].
    pub mode: u16,
    /// 1 if only peers with [`effect::INBOUND`] may connect in.
    pub limits_inbound: u16,
    /// Which entries of `ADDRESSES` and `GRANTS` are in force.
    pub table: u32,
}

pub mod mode {
    /// No policy.
    pub const OPEN: u16 = 0;
    pub const AUDIT: u16 = 1;
    pub const ENFORCE: u16 = 2;
}

/// At the sandbox's slot of `COUNTERS`. Only the kernel writes these.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    pub lost: u64,
    /// Processes that found the process table full.
    pub untracked: u64,
}

/// The most of a log's path that the kernel compares: an LPM key holds 256 bytes.
pub const LOG_PATH_BYTES: usize = 252;

/// A key of `LOGS`: a folder with its closing slash, or a file with its closing NUL.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LogKey {
    pub sandbox: u32,
    pub path: [u8; LOG_PATH_BYTES],
}

pub mod log {
    pub const FILE: u32 = 1;
    /// Any `*.jsonl` below it.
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

/// A key of `PORTS`, whose value is a mask of [`effect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct PortKey {
    pub set: u32,
    /// Big-endian, so that a prefix is a range.
    pub port: [u8; 2],
    pub unused: [u8; 2],
}

pub mod effect {
    pub const ALLOW: u32 = 1;
    pub const ALLOW_HARNESS: u32 = 2;
    pub const DENY: u32 = 4;
    /// The address may connect to this port of the sandbox.
    pub const INBOUND: u32 = 8;
}

/// A key of `LOCAL`: an address of the host, at which the sandbox may reach its own listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct LocalKey {
    pub sandbox: u32,
    pub addr: [u32; 4],
}

/// How many addresses one table's names can open. The map has room for two tables, for a reload.
pub const GRANTED_ADDRESSES: u32 = 16384;
/// How many different port ranges one address can be granted for.
pub const GRANT_SLOTS: usize = 8;

/// A key of `GRANTS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct GrantKey {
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
    pub first_port: u16,
    pub last_port: u16,
    /// [`effect::ALLOW`] or [`effect::ALLOW_HARNESS`].
    pub effect: u32,
}

/// Kept on a socket, in `STAMPS`, since the packet hooks have no current process.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stamp {
    /// Who last connected it or sent with an address. `process` is 0 for one outside the sandbox.
    pub header: Header,
    /// With [`stamp::GRANTED`]: the destination that the policy allowed, as of `table`.
    pub addr: [u32; 4],
    /// With [`stamp::DNS`]: the resolver that the socket believes it is talking to.
    pub resolver: [u32; 4],
    /// With [`stamp::DNS`]: the cookie of its network namespace, and the proxy's port there.
    pub netns: u64,
    pub proxy_port: u16,
    pub port: u16,
    pub table: u32,
    pub flags: u32,
    /// The kernel's own number for the process.
    pub tgid: u32,
}

pub mod stamp {
    pub const GRANTED: u32 = 1;
    pub const DNS: u32 = 2;
    /// It was let through somewhere without the policy's leave, so each packet's true destination is checked.
    pub const STRICT: u32 = 4;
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
