//! Records that carry paths.

use std::{borrow::Cow, ffi::OsStr, os::unix::ffi::OsStrExt};

use monitor_common::{
    records::{File, Name, flag},
    syscalls::op,
};
use sandwatch_core::model::{
    Connect, Detail, FileAccess, FileId, FileKind, FileOp, Listen, Local, Proto, Verdict,
    file_view::{EntryKind, FileView},
    path::is_at,
    text,
};

use super::{Reading, bytes, fixed};
use crate::files::Root;

/// Gives the root of the sandbox that a record is about.
type Files<'a> = &'a dyn Fn() -> Root;

/// procfs, sysfs, cgroupfs and cgroup2.
const KERNEL_FILE_SYSTEMS: [u32; 4] = [0x9fa0, 0x6265_6572, 0x0027_e0eb, 0x6367_7270];

/// The kernel writes the root folder as the empty path.
pub fn absolute(path: &[u8]) -> String {
    if path.is_empty() { "/".into() } else { text::from_bytes(path) }
}

struct Parts<'a> {
    resolved: &'a [u8],
    rest: &'a [u8],
    stuck: bool,
}

impl<'a> Parts<'a> {
    fn take(record: &mut &'a [u8], name: Name) -> Option<Self> {
        let (resolved, rest) = (bytes(record, name.resolved_len)?, bytes(record, name.rest_len)?);
        Some(Self { resolved, rest, stuck: name.stuck != 0 })
    }

    /// The whole path, and whether it is still unresolved.
    fn join(&self, follows: bool, files: Files) -> (String, bool) {
        let mut path = Cow::Borrowed(self.resolved);
        for name in
            self.rest.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
        {
            path.to_mut().push(b'/');
            path.to_mut().extend_from_slice(name);
        }
        let path = absolute(&path);
        match self.stuck.then(|| resolve_late(&path, follows, &files())) {
            None => (path, false),
            Some(None) => (path, true),
            Some(Some(resolved)) => (resolved, false),
        }
    }
}

/// Follows what the kernel could not, such as a symlink whose text is kept on disk. Only reads links.
fn resolve_late(path: &str, follows: bool, files: &Root) -> Option<String> {
    // The links in there would be the monitor's own.
    if is_at(path, "/proc") || is_at(path, "/dev/fd") {
        return None;
    }
    let existing = |path| {
        Some(files.resolve(path))
            .filter(|it| files.stat(it).is_some_and(|it| it.kind != EntryKind::Symlink))
    };
    if follows {
        return existing(path);
    }
    let (folder, name) = path.split_at(path.rfind('/')? + 1);
    let folder = existing(folder).filter(|_| !matches!(name, "" | ".."))?;
    Some(format!("{}/{name}", folder.trim_end_matches('/')))
}

fn operation(file: &File) -> Option<(FileOp, Option<FileKind>)> {
    let has = |flag: u32| file.header.flags & flag != 0;
    let folder = Some(FileKind::Directory);
    Some(match u8::try_from(file.op).ok()? {
        op::OPEN..=op::CREATE if has(flag::WRITE | flag::CREATED) => {
            (FileOp::Write, kind_of_opened(file))
        }
        op::OPEN..=op::CREATE | op::LOOK => (FileOp::Read, kind_of_opened(file)),
        op::TRUNCATE => (FileOp::Truncate, None),
        op::UNLINK => (FileOp::Delete, folder.filter(|_| has(flag::DIRECTORY))),
        op::RMDIR => (FileOp::Delete, folder),
        op::RENAME => (FileOp::Rename, None),
        op::LINK => (FileOp::Link, None),
        op::SYMLINK => (FileOp::Symlink, None),
        op::MKDIR => (FileOp::Mkdir, folder),
        op::MKNOD => (FileOp::Mknod, None),
        op::CHMOD => (FileOp::Chmod, None),
        op::CHOWN => (FileOp::Chown, None),
        _ => return None,
    })
}

pub fn refusal(record: &mut &[u8], files: Files) -> Option<Reading> {
    let file: File = fixed(record)?;
    let (to, from) = (Parts::take(record, file.path)?, Parts::take(record, file.from)?);
    let (verdict, errno) = (Verdict::Denied, i32::try_from(file.size).ok()?);
    if file.op == u16::from(op::CONNECT) {
        let attempt = unix_connect(to.join(true, files).0, verdict, None);
        return Some(Reading::Failed { attempt, errno });
    }
    let (op, _) = operation(&file)?;
    let access = allowed(&file, op, to.join(false, files));
    let from = matches!(op, FileOp::Rename | FileOp::Link).then(|| from.join(false, files).0);
    let attempt = Detail::File(FileAccess { from, verdict, ..access });
    Some(Reading::Failed { attempt, errno })
}

/// An allowed access to one path, which comes from [`Parts::join`].
fn allowed(file: &File, op: FileOp, (path, unresolved): (String, bool)) -> FileAccess {
    let created = file.header.flags & flag::CREATED != 0;
    FileAccess { created, unresolved, ..FileAccess::plain(op, path) }
}

pub fn read(record: &mut &[u8], files: Files, mut found: impl FnMut(Reading)) -> Option<()> {
    let file: File = fixed(record)?;
    let (to, from) = (Parts::take(record, file.path)?, Parts::take(record, file.from)?);
    let has = |flag: u32| file.header.flags & flag != 0;
    let (op, kind) = operation(&file)?;
    let follows = matches!(op, FileOp::Truncate | FileOp::Chmod);
    let mut access = FileAccess { kind, ..allowed(&file, op, to.join(follows, files)) };
    match op {
        FileOp::Symlink => access.from = Some(text::from_bytes(from.rest)),
        FileOp::Rename | FileOp::Link => {
            let (path, unresolved) = from.join(false, files);
            access.from = Some(path);
            access.unresolved |= unresolved;
        }
        _ => {}
    }

    if has(flag::LOG) {
        found(Reading::Log {
            path: OsStr::from_bytes(to.resolved).into(),
            inode: file.inode,
            size: file.size,
        });
    }
    // `O_TRUNC` empties a file even when it is opened only to read.
    let also = if has(flag::EMPTIED) && !access.created && kind.is_none() {
        Some(FileAccess { op: FileOp::Truncate, ..access.clone() })
    } else {
        let other = access.from.clone().filter(|_| has(flag::EXCHANGE));
        other.map(|path| FileAccess { path, from: Some(access.path.clone()), ..access.clone() })
    };
    for access in [Some(access), also].into_iter().flatten() {
        found(if matches!(op, FileOp::Read | FileOp::Write) {
            let device = libc::makedev(file.device >> 20, file.device & 0xf_ffff);
            Reading::Opened { access, file: FileId { device, inode: file.inode }, size: file.size }
        } else {
            Reading::Act(Detail::File(access))
        });
    }
    Some(())
}

fn kind_of_opened(file: &File) -> Option<FileKind> {
    match u32::from(file.mode) & libc::S_IFMT {
        libc::S_IFREG if KERNEL_FILE_SYSTEMS.contains(&file.magic) => Some(FileKind::Kernel),
        libc::S_IFREG | libc::S_IFBLK => None,
        _ => Some(FileKind::Special),
    }
}

pub fn unix_socket(record: &mut &[u8], files: Files) -> Option<Detail> {
    let file: File = fixed(record)?;
    let parts = Parts::take(record, file.path)?;
    let addr = match parts.rest {
        [0, name @ ..] => format!("@{}", text::from_bytes(name)),
        // The name that it was bound by, as a C string.
        [name @ .., 0] => text::from_bytes(name),
        _ => parts.join(true, files).0,
    };
    Some(if file.op == u16::from(op::LISTEN) {
        Detail::Listen(Listen { proto: Proto::Unix, addr, port: None })
    } else {
        let is_own = file.header.flags & flag::OWN != 0;
        let is_refused = file.header.flags & flag::REFUSED != 0;
        let verdict = if is_refused { Verdict::Denied } else { Verdict::Allowed };
        unix_connect(addr, verdict, is_own.then_some(Local::Own))
    })
}

fn unix_connect(addr: String, verdict: Verdict, local: Option<Local>) -> Detail {
    Detail::Connect(Connect { local, ..Connect::plain(Proto::Unix, addr, None, verdict) })
}
