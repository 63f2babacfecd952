//! Syscalls that a sandbox's mounts may have made fail. Userspace decides whether they were the cause.

use monitor_common::{
    maps::sandbox_flag,
    records::{flag, kind},
    syscalls::{NONE, op},
};

use crate::{
    kernel::read_user,
    process::Process,
    resolve::{self, AT_FDCWD, AT_SYMLINK_NOFOLLOW, PathArgument},
    ring::Rank,
    sandbox,
    scratch::{Outgoing, Scratch},
    socket::{AF_UNIX, SUN_PATH},
    syscall::Finished,
};

pub const ENOENT: u32 = 2;
const EACCES: u32 = 13;
const EBUSY: u32 = 16;
/// What a rename into or out of a read-only mount gives.
const EXDEV: u32 = 18;
const EROFS: u32 = 30;
/// What a socket with a file mounted on it gives.
const ECONNREFUSED: u32 = 111;

const O_CREAT: u64 = 0o100;
/// `O_WRONLY`, `O_RDWR` and `O_TRUNC`.
const WRITING: u64 = 0o1003;

#[inline(always)]
pub fn may_be_refusal(errno: u32) -> bool {
    matches!(errno, ENOENT | EACCES | EBUSY | EXDEV | EROFS | ECONNREFUSED)
}

/// With no jail, only refused changes and connects matter: the history is read-only, and sockets may be hidden.
#[inline(always)]
pub fn is_wanted(call: &Finished, process: &Process) -> bool {
    (call.result != ENOENT && call.meaning.refused != op::LOOK) || is_jailed(process)
}

#[inline(always)]
fn is_jailed(process: &Process) -> bool {
    sandbox::settings(process.sandbox).is_some_and(|it| it.flags & sandbox_flag::JAILED != 0)
}

#[inline(always)]
pub fn report(call: &Finished, process: &Process, scratch: &mut Scratch, out: &mut Outgoing) {
    let meaning = call.meaning;
    out.begin(process.header(kind::REFUSAL), meaning.refused);
    out.file.size = call.result.into();
    let mut spelled = PathArgument {
        dir: call.argument_or(meaning.dir, AT_FDCWD.into()) as u32,
        follows: meaning.follows != 0,
        address: call.argument_or(meaning.path, 0),
    };
    let flags = call.argument_or(meaning.flags, O_CREAT * u64::from(meaning.op == op::CREATE));
    match meaning.refused {
        op::OPEN..=op::CREATE => {
            let asked = if meaning.op == op::OPEN_HOW { read_user(flags) } else { flags };
            out.file.header.flags = (u32::from(asked & WRITING != 0) * flag::WRITE)
                | (u32::from(asked & O_CREAT != 0) * flag::CREATED);
            if asked & WRITING == 0 && !is_jailed(process) {
                return;
            }
        }
        op::CONNECT => {
            let address = call.argument(1);
            if read_user::<u16>(address) != AF_UNIX || read_user::<u8>(address + SUN_PATH) == 0 {
                return;
            }
            (spelled.follows, spelled.address) = (true, address + SUN_PATH);
        }
        _ => spelled.follows &= flags & AT_SYMLINK_NOFOLLOW == 0,
    }
    out.file.path = resolve::append(scratch, out, &spelled);
    let mut is_beyond = scratch.lookup.may_be_hidden();
    if meaning.refused != op::SYMLINK && meaning.from_path != NONE {
        spelled.dir = call.argument_or(meaning.from_dir, AT_FDCWD.into()) as u32;
        spelled.address = call.argument(meaning.from_path);
        out.file.from = resolve::append(scratch, out, &spelled);
        is_beyond |= scratch.lookup.may_be_hidden();
    }
    if scratch.path.pathless == 0 && (is_beyond || call.result != ENOENT) {
        // Most failed lookups come from path searches, so they count as reads.
        out.send(if meaning.refused == op::LOOK { Rank::Read } else { Rank::Change });
    }
}
