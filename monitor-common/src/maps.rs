//! Keys and values of the maps that userspace fills or reads.

use bytemuck::{Pod, Zeroable};

/// A sandbox's settings, at its slot of `SANDBOXES`. One word, so that a change is atomic.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Sandbox {
    /// One of [`mode`].
    pub mode: u32,
    /// Which entries of `ADDRESSES` are in force.
    pub table: u32,
}

pub mod mode {
    /// No policy.
    pub const OPEN: u32 = 0;
    pub const AUDIT: u32 = 1;
    pub const ENFORCE: u32 = 2;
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
}

/// A key of `LOCAL`: an address of the host, at which the sandbox may reach its own listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct LocalKey {
    pub sandbox: u32,
    pub addr: [u32; 4],
}
