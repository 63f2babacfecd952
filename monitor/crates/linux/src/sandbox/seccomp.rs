//! A seccomp filter for the ways out that no cgroup hook sees.
//!
//! It is built by hand, since seccompiler's filters kill a process that uses a second ABI.

use std::mem::offset_of;

use libc::{seccomp_data, sock_filter, sock_fprog};

use crate::sys::check;
use rustix::io::Errno;

/// One way to make system calls, with its own numbers for them.
struct Abi {
    /// `AUDIT_ARCH_*`.
    arch: u32,
    /// `socket` and `socketpair`.
    sockets: [u32; 2],
    ioctls: &'static [u32],
    socketcall: Option<u32>,
}

#[cfg(target_arch = "x86_64")]
const ABIS: [Abi; 2] = [
    // x32 shares these numbers, apart from its flag and an `ioctl` of its own.
    Abi { arch: 0xc000_003e, sockets: [41, 53], ioctls: &[16, 514], socketcall: None },
    Abi { arch: 0x4000_0003, sockets: [359, 360], ioctls: &[54], socketcall: Some(102) },
];
#[cfg(target_arch = "aarch64")]
const ABIS: [Abi; 2] = [
    Abi { arch: 0xc000_00b7, sockets: [198, 199], ioctls: &[29], socketcall: None },
    Abi { arch: 0x4000_0028, sockets: [281, 288], ioctls: &[54], socketcall: None },
];

const X32_FLAG: u32 = 0x4000_0000;
/// Setup, enter and register, on every ABI. A ring makes sockets without a system call.
const IO_URING: [u32; 3] = [425, 426, 427];
/// Unix, IPv4, IPv6 and netlink.
const FAMILIES: [u32; 4] = [1, 2, 10, 16];
/// With this type, the kernel turns an IPv4 socket into a packet socket.
const SOCK_PACKET: u32 = 10;
const SOCK_TYPE_MASK: u32 = 0xf;
/// `TIOCSTI` and `TIOCLINUX`, which type into the shell that waits outside.
const TYPING: [u32; 2] = [0x5412, 0x541c];
/// `SYS_SOCKET` and `SYS_SOCKETPAIR`. Their family is in memory, which a filter can't read.
const SOCKETCALL_MAKERS: [u32; 2] = [1, 8];

const ALLOW: sock_filter = statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW);
const DENY: sock_filter = statement(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);

pub struct Filter(Vec<sock_filter>);

impl Filter {
    pub fn build() -> Self {
        let abis = ABIS.iter().flat_map(|abi| when(&[abi.arch], &calls(abi)));
        Self([load(offset_of!(seccomp_data, arch))].into_iter().chain(abis).chain([DENY]).collect())
    }

    /// Binds this thread and all that it starts. Only makes a system call, and needs `no_new_privs`.
    pub fn install(&self) -> rustix::io::Result<()> {
        let len = self.0.len().try_into().map_err(|_| Errno::TOOBIG)?;
        let program = sock_fprog { len, filter: self.0.as_ptr().cast_mut() };
        // SAFETY: `program` describes a live vector, which the kernel only reads.
        let result = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program)
        };
        check(result).map(drop)
    }
}

/// Other calls are allowed by their number alone, which lets the kernel skip the filter for them.
fn calls(abi: &Abi) -> Vec<sock_filter> {
    let refuse =
        |index, values| [vec![argument(index)], when(values, &[DENY]), vec![ALLOW]].concat();
    let socket = [
        vec![argument(1), mask(SOCK_TYPE_MASK)],
        when(&[SOCK_PACKET], &[DENY]),
        vec![argument(0)],
        when(&FAMILIES, &[ALLOW]),
        vec![DENY],
    ];
    [
        vec![load(offset_of!(seccomp_data, nr)), mask(!X32_FLAG)],
        when(&IO_URING, &[DENY]),
        when(&abi.sockets, &socket.concat()),
        when(abi.ioctls, &refuse(1, &TYPING)),
        when(abi.socketcall.as_slice(), &refuse(0, &SOCKETCALL_MAKERS)),
        vec![ALLOW],
    ]
    .concat()
}

/// Runs `body`, which must return, if the loaded value is one of `values`.
fn when(values: &[u32], body: &[sock_filter]) -> Vec<sock_filter> {
    let jump = |length: usize| u8::try_from(length).expect("the filter is short");
    let tests = values.iter().enumerate().map(|(index, value)| sock_filter {
        jt: jump(values.len() - index),
        ..statement(libc::BPF_JMP | libc::BPF_JEQ, *value)
    });
    let skip = statement(libc::BPF_JMP | libc::BPF_JA, jump(body.len()).into());
    tests.chain([skip]).chain(body.iter().copied()).collect()
}

/// The lower half, since the kernel ignores the upper half of each argument that is checked here. It comes first,
/// as every one of [`ABIS`] is little-endian.
fn argument(index: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + 8 * index)
}

fn load(offset: usize) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_ABS, offset.try_into().expect("the structure is small"))
}

fn mask(bits: u32) -> sock_filter {
    statement(libc::BPF_ALU | libc::BPF_AND, bits)
}

#[allow(clippy::cast_possible_truncation, reason = "libc gives the 16-bit codes as u32")]
const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}
