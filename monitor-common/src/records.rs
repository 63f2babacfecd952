//! What the kernel programs put on the ring. Every record starts with a [`Header`].

use bytemuck::{Pod, Zeroable};

/// The maximum length of a path in a record. A longer path loses its start.
pub const PATH_BYTES: usize = 4096;
/// The maximum length of an argv, and of an environment, in a record.
pub const ARGV_BYTES: u64 = 128 * 1024;
pub const RING_BYTES: u32 = 16 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// `CLOCK_BOOTTIME` in nanoseconds.
    pub time: u64,
    pub process: u64,
    pub parent: u64,
    pub lineage: u64,
    pub sandbox: u32,
    pub pid: u32,
    pub kind: u32,
    pub flags: u32,
}

pub mod kind {
    /// A bare header.
    pub const BEGAN: u32 = 1;
    /// [`super::Exec`].
    pub const EXEC: u32 = 2;
    /// [`super::Number`]: the wait status.
    pub const EXIT: u32 = 3;
    /// [`super::File`].
    pub const FILE: u32 = 4;
    /// [`super::File`], whose path is a Unix socket's.
    pub const UNIX: u32 = 5;
    /// [`super::Inet`].
    pub const INET: u32 = 6;
    /// A bare header.
    pub const URING_SETUP: u32 = 7;
    /// [`super::Number`]: the opcode.
    pub const URING_OP: u32 = 8;
    /// A bare header: the process is in a network namespace that has no DNS proxy.
    pub const NETWORK: u32 = 9;
    /// [`super::Cgroup`], whether or not it is a sandbox.
    pub const CGROUP_MADE: u32 = 10;
    /// [`super::Number`]: how many events the sandbox lost in all.
    pub const CGROUP_GONE: u32 = 11;
    /// [`super::Escape`].
    pub const ESCAPE: u32 = 12;
    /// [`super::Named`].
    pub const NAMED: u32 = 13;
    /// [`super::Named`]: a flow that a name had allowed is allowed no longer, and its packets are dropped.
    pub const LAPSED: u32 = 14;
    /// [`super::File`], whose `size` is an errno: a syscall failed in a jail.
    pub const REFUSAL: u32 = 16;
}

pub mod flag {
    pub const TRUNCATED: u32 = 1;
    pub const WRITE: u32 = 1 << 1;
    pub const CREATED: u32 = 1 << 2;
    /// Opened with `O_TRUNC`.
    pub const EMPTIED: u32 = 1 << 3;
    /// A harness opened its tool-call log.
    pub const LOG: u32 = 1 << 4;
    pub const DIRECTORY: u32 = 1 << 5;
    /// `RENAME_EXCHANGE`.
    pub const EXCHANGE: u32 = 1 << 6;
    /// The Unix socket's listener is a process of the same sandbox.
    pub const OWN: u32 = 1 << 7;
    /// A security hook refused the connect to this Unix socket.
    pub const REFUSED: u32 = 1 << 14;
    /// The process was stopped at this exec, and waits for userspace.
    pub const STOPPED: u32 = 1 << 15;
    /// No folder holds the file that this exec runs.
    pub const DELETED: u32 = 1 << 16;
    /// The standard input of this exec is an IPv4 or IPv6 socket.
    pub const STDIN_SOCKET: u32 = 1 << 17;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Number {
    pub header: Header,
    pub value: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cgroup {
    pub header: Header,
    /// Ends in a NUL.
    pub path: [u8; crate::glob::BYTES],
}

/// Followed by the program's path, the working folder, the argv and the environment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Exec {
    pub header: Header,
    pub ppid: u32,
    pub uid: u32,
    pub exe_len: u32,
    pub cwd_len: u32,
    pub argv_len: u32,
    pub env_len: u32,
}

/// Followed by the bytes of `path`, then of `from`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct File {
    pub header: Header,
    /// `inode`, `size`, `device`, `magic` and `mode` are known for opens only.
    pub inode: u64,
    pub size: u64,
    /// The major number above 20 bits of the minor.
    pub device: u32,
    pub unused: u32,
    pub magic: u32,
    pub mode: u16,
    /// One of [`crate::syscalls::op`].
    pub op: u16,
    pub path: Name,
    pub from: Name,
}

/// A path in two parts: as far as the kernel resolved it, and what is left as the process spelled it.
/// The rest is one name, unless the way there could not be followed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Name {
    pub resolved_len: u16,
    pub rest_len: u16,
    /// 1 if the rest may still hold symlinks.
    pub stuck: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Inet {
    pub header: Header,
    /// Words in network byte order; IPv4 is mapped into IPv6. Unspecified for a socket whose creation was refused.
    pub addr: [u32; 4],
    /// A [`crate::stream::Problem`], or 0.
    pub problem: u32,
    pub port: u16,
    pub protocol: u16,
    /// `CONNECT`, `LISTEN` or `ACCEPT` of [`crate::syscalls::op`].
    pub op: u32,
    /// One of [`verdict`].
    pub verdict: u32,
}

/// What a client has sent on a connection names a host, or can't be judged.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Named {
    /// The socket's peer, with the verdict on what was sent.
    pub peer: Inet,
    /// The host, if that is an address.
    pub addr: [u32; 4],
    pub port: u16,
    /// A [`crate::stream::Source`], or 0 if no host was named.
    pub source: u8,
    /// 1 if the peer is a proxy, which is asked for the host.
    pub is_proxied: u8,
    pub is_address: u8,
    pub name_len: u8,
    pub unused: [u8; 2],
    pub name: [u8; 256],
}

/// A process reached beyond its sandbox, or tried to.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Escape {
    pub header: Header,
    /// One of [`escape`].
    pub what: u32,
    /// 1 if the kernel refused it.
    pub refused: u32,
    pub number: u64,
    /// Ends in a NUL.
    pub text: [u8; 256],
}

/// The kinds of escape, and what [`Escape::number`] and [`Escape::text`] hold for each.
pub mod escape {
    /// The text is the new cgroup's path or, if the process was forked into it, its name.
    pub const CGROUP: u32 = 1;
    /// The number is the namespace's inode.
    pub const NAMESPACE: u32 = 2;
    /// The number is the pid whose namespaces were entered.
    pub const NAMESPACES_OF: u32 = 3;
    /// In these three, the number is the traced pid.
    pub const TRACE_HARNESS: u32 = 4;
    pub const TRACE_UNMARKED: u32 = 5;
    pub const TRACE_OUTSIDER: u32 = 6;
    /// The process became root and ran a program that is not setuid.
    pub const ROOT: u32 = 7;
    pub const SETUID: u32 = 8;
    pub const MODULE: u32 = 9;
    pub const KERNEL: u32 = 10;
    /// The number is the eBPF program's type.
    pub const BPF: u32 = 11;
}

/// In place of the protocol, for any raw socket.
pub const RAW_PROTOCOL: u16 = 255;

pub mod verdict {
    pub const ALLOWED: u32 = 0;
    pub const DENIED: u32 = 1;
    pub const WOULD_DENY: u32 = 2;
    /// The listener belongs to the same sandbox.
    pub const OWN: u32 = 3;
    /// Nothing listens on this loopback port.
    pub const CLOSED: u32 = 4;
}

/// The `io_uring` opcodes that do what the syscall sensor would have reported. Connects and sends over IP are
/// not among them: the cgroup hooks see those.
pub const URING_OPS: &[(u8, &str)] = &[
    (18, "open"),
    (28, "open"),
    (35, "rename"),
    (36, "delete"),
    (37, "mkdir"),
    (38, "symlink"),
    (39, "link"),
    (55, "truncate"),
    (URING_BIND, "bind"),
    (URING_LISTEN, "listen"),
];
pub const URING_BIND: u8 = 56;
pub const URING_LISTEN: u8 = 57;
