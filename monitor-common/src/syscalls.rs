//! The table that tells the syscall sensor what each syscall number means on this architecture.

use bytemuck::{Pod, Zeroable};

pub const NUMBERS: usize = 512;

/// By syscall number: its native and its 32-bit meaning.
pub type Table = [[Syscall; 2]; NUMBERS];

/// In place of an argument's index: the syscall has no such argument.
pub const NONE: u8 = 0xff;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Syscall {
    /// One of [`op`]; 0 for a syscall that is not watched.
    pub op: u8,
    /// Whether a symlink at the end of `path` is followed.
    pub follows: u8,
    /// The argument with `O_*` flags for an open, and `AT_*` or `RENAME_*` flags otherwise.
    pub flags: u8,
    /// The argument with the folder that `path` starts from; with no `path`, the file itself.
    pub dir: u8,
    pub path: u8,
    pub from_dir: u8,
    pub from_path: u8,
    /// The [`op`] to report if the syscall fails in a jail; 0 if its failures are not watched.
    pub refused: u8,
}

impl Syscall {
    pub const IGNORED: Self = Self {
        op: 0,
        follows: 0,
        flags: NONE,
        dir: NONE,
        path: NONE,
        from_dir: NONE,
        from_path: NONE,
        refused: 0,
    };
}

pub mod op {
    pub const OPEN: u8 = 1;
    /// `openat2`, whose flags are behind a pointer.
    pub const OPEN_HOW: u8 = 2;
    /// `creat`, which always truncates.
    pub const CREATE: u8 = 3;

    pub const TRUNCATE: u8 = 10;
    pub const UNLINK: u8 = 11;
    pub const RMDIR: u8 = 12;
    pub const RENAME: u8 = 13;
    pub const LINK: u8 = 14;
    pub const SYMLINK: u8 = 15;
    pub const MKDIR: u8 = 16;
    pub const MKNOD: u8 = 17;
    pub const CHMOD: u8 = 18;
    pub const CHOWN: u8 = 19;
    /// `stat` and the like, which matter only when they fail.
    pub const LOOK: u8 = 20;

    pub const CONNECT: u8 = 30;
    pub const BIND: u8 = 31;
    pub const LISTEN: u8 = 32;
    pub const ACCEPT: u8 = 33;
    pub const SEND_TO: u8 = 34;
    /// `sendmsg` and `sendmmsg`, whose arguments start alike.
    pub const SEND_MESSAGE: u8 = 35;
    /// 32-bit x86's `socketcall`, which stands for all of the above.
    pub const SOCKET_CALL: u8 = 36;

    pub const SETNS: u8 = 40;
    pub const UNSHARE: u8 = 41;
    pub const PTRACE: u8 = 42;
    /// `process_vm_readv` and `process_vm_writev`.
    pub const PEEK: u8 = 43;
    /// `pidfd_getfd`.
    pub const TAKE_FILE: u8 = 44;
    pub const LOAD_MODULE: u8 = 45;
    pub const LOAD_KERNEL: u8 = 46;
    pub const BPF: u8 = 47;
}
