//! Opens, and the syscalls that change files.
//!
//! Repeated events are not folded here: only 1 to 2% of a build's or an install's events repeat, so a lookup for each
//! event would cost more than it saved.

use aya_ebpf::{bindings::BPF_F_NO_PREALLOC, macros::map, maps::LpmTrie};
use monitor_common::{
    maps::{LOG_PATH_BYTES, LogKey, log},
    records::{File, flag, kind},
    syscalls::{NONE, op},
};

use crate::{
    escape, held,
    kernel::{LAYOUT, Source, copy, loaded, open_file, read_user},
    path::Place,
    process::Process,
    resolve::{self, AT_FDCWD, AT_SYMLINK_NOFOLLOW, PathArgument, S_IFMT},
    ring::{self, Rank},
    sandbox,
    scratch::{Outgoing, Scratch},
    snapshot::members,
    syscall::Finished,
};

const FMODE_READ: u32 = 1;
const FMODE_WRITE: u32 = 2;
const FMODE_CREATED: u32 = 1 << 20;
const O_TRUNC: u64 = 0o1000;
const S_IFDIR: u16 = 0o040_000;
const S_IFREG: u16 = 0o100_000;
const AT_REMOVEDIR: u64 = 0x200;
const AT_SYMLINK_FOLLOW: u64 = 0x400;
pub const RENAME_EXCHANGE: u64 = 2;
const PROC_MAGIC: u32 = 0x9fa0;
/// These make no check of their own at an open: ext4, XFS, Btrfs, tmpfs and overlayfs.
const PLAIN_FILE_SYSTEMS: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630];

#[map]
static LOGS: LpmTrie<LogKey, u32> = LpmTrie::with_max_entries(1 << 17, BPF_F_NO_PREALLOC);

/// How far an open has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The file's own driver has still to run, and `O_TRUNC` to take effect.
    Permitted,
    Open,
}

/// Reports the file that the new descriptor is for, whatever name it was asked for by.
#[inline(always)]
pub fn opened_by(
    call: &Finished,
    process: &mut Process,
    scratch: &mut Scratch,
    out: &mut Outgoing,
) {
    let file = open_file(call.result);
    if file == 0 {
        // Another thread has closed it already.
        return ring::lose(process.sandbox);
    }
    let asked = match call.meaning.op {
        op::CREATE => O_TRUNC,
        op::OPEN_HOW => read_user(call.argument(call.meaning.flags)),
        _ => call.argument(call.meaning.flags),
    };
    opened(file, asked, Stage::Open, process, scratch, out);
}

/// `asked` is the flags of the open.
#[inline(always)]
pub fn opened(
    file: u64,
    asked: u64,
    stage: Stage,
    process: &mut Process,
    scratch: &mut Scratch,
    out: &mut Outgoing,
) {
    out.begin(process.header(kind::FILE), op::OPEN);
    let (access, inode, path) = members!(
        scratch.path.snapshot,
        file,
        file_mode as u32,
        file_inode as u64,
        file_path as [u64; 2]
    );
    out.file.header.flags = (u32::from(access & FMODE_WRITE != 0) * flag::WRITE)
        | (u32::from(access & FMODE_CREATED != 0) * flag::CREATED)
        | (u32::from(asked & O_TRUNC != 0) * flag::EMPTIED);
    let system;
    (out.file.mode, out.file.inode, out.file.size, system) = members!(
        scratch.path.snapshot,
        inode,
        inode_mode as u16,
        inode_number as u64,
        inode_size as u64,
        inode_super as u64
    );
    // `O_PATH` and folders give no access to any content.
    let is_path_only =
        access & (FMODE_READ | FMODE_WRITE) == 0 && out.file.header.flags & flag::CREATED == 0;
    if is_path_only || out.file.mode & S_IFMT == S_IFDIR {
        return;
    }

    (out.file.magic, out.file.device) =
        members!(scratch.path.snapshot, system, super_magic as u32, super_device as u32);
    if out.file.magic == PROC_MAGIC && escape::is_memory(file) {
        if stage == Stage::Permitted {
            return;
        }
        escape::opened_memory(process, file);
    }
    if stage == Stage::Permitted && asked & O_TRUNC != 0 {
        out.file.size = 0;
    }
    scratch.path.build(Place::of(path));
    if scratch.path.pathless != 0 {
        return;
    }
    out.file.path.resolved_len = out.append_path(&scratch.path);

    let is_doubtful = stage == Stage::Permitted && may_still_fail(&out.file);
    let deliver = |out: &mut Outgoing, rank| {
        if is_doubtful { held::keep(out, rank, 0) } else { out.send(rank) }
    };
    if out.file.header.flags & (flag::WRITE | flag::CREATED | flag::EMPTIED) == 0 {
        return deliver(out, Rank::Read);
    }
    let may_be_log = out.file.header.flags & flag::WRITE != 0 && out.file.mode & S_IFMT == S_IFREG;
    let is_unmarked = may_be_log && process.is_unmarked();
    // `is_unmarked` may have just set the lineage.
    out.file.header.lineage = process.lineage;
    if !is_unmarked && !is_doubtful && out.offer(Rank::Change) {
        return;
    }
    // A flood must not hide a tool's open of a log either.
    let is_log = may_be_log && is_log(process.sandbox, scratch);
    if is_log && is_unmarked {
        process.become_harness();
        out.file.header.flags |= flag::LOG;
        return out.send(Rank::Other);
    }
    deliver(out, if is_log { Rank::Other } else { Rank::Change });
}

/// Whether an open that the security hook has passed can be refused by more than a fault.
#[inline(always)]
fn may_still_fail(file: &File) -> bool {
    loaded(&LAYOUT.has_later_module) != 0
        || file.mode & S_IFMT != S_IFREG
        || !PLAIN_FILE_SYSTEMS.contains(&file.magic)
}

#[inline(always)]
fn is_log(sandbox: u32, scratch: &mut Scratch) -> bool {
    scratch.log.prefix_len = 8 * size_of::<LogKey>() as u32;
    scratch.log.data.owner = sandbox;
    let path = scratch.path.source();
    copy::<0, LOG_PATH_BYTES, _>(&mut scratch.log.data.path, 0, LOG_PATH_BYTES, path);
    let log_place = |scratch: &Scratch| LOGS.get(&scratch.log).copied().unwrap_or(0);
    let mut place = log_place(scratch);
    if place == 0
        && let Some(settings) = sandbox::settings(sandbox)
    {
        scratch.log.data.owner = settings.logs;
        place = log_place(scratch);
    }
    place == log::FILE || (place == log::FOLDER && scratch.path.ends_with(*b".jsonl"))
}

/// Reports a syscall that changes a file by name or by descriptor.
#[inline(always)]
pub fn changed(call: &Finished, process: &Process, scratch: &mut Scratch, out: &mut Outgoing) {
    let meaning = call.meaning;
    out.begin(process.header(kind::FILE), meaning.op);
    let flags = call.argument_or(meaning.flags, 0);
    out.file.header.flags = (u32::from(meaning.op == op::UNLINK && flags & AT_REMOVEDIR != 0)
        * flag::DIRECTORY)
        | (u32::from(meaning.op == op::RENAME && flags & RENAME_EXCHANGE != 0) * flag::EXCHANGE);

    let mut spelled = PathArgument {
        dir: call.argument_or(meaning.dir, AT_FDCWD.into()) as u32,
        follows: meaning.follows != 0 && flags & AT_SYMLINK_NOFOLLOW == 0,
        address: call.argument_or(meaning.path, 0),
    };
    out.file.path = resolve::append(scratch, out, &spelled);
    if scratch.path.pathless != 0 {
        return;
    }

    if meaning.op == op::SYMLINK {
        out.file.from.rest_len =
            out.append_text(scratch, Source::User(call.argument(meaning.from_path)));
    } else if meaning.from_path != NONE {
        spelled.dir = call.argument_or(meaning.from_dir, AT_FDCWD.into()) as u32;
        spelled.follows =
            meaning.op == op::LINK && call.argument_or(meaning.flags, 0) & AT_SYMLINK_FOLLOW != 0;
        spelled.address = call.argument(meaning.from_path);
        out.file.from = resolve::append(scratch, out, &spelled);
    }
    out.send(Rank::Change);
}
