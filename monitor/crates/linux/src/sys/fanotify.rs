//! fanotify events, each with the file and the process that used it.

use std::{
    fs::File,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use rustix::io::{Result, read, write};

use super::check;

/// The size of a `struct fanotify_event_metadata`, which is all that a notice has with these flags.
const NOTICE_WORDS: usize = 6;

pub struct Fanotify(OwnedFd);

impl Fanotify {
    pub fn new() -> Result<Self> {
        Self::of_class(libc::FAN_CLASS_NOTIF)
    }

    /// Each of its events holds a process until it gets an [`Self::answer`]. A full queue would let opens through.
    pub fn for_permissions() -> Result<Self> {
        Self::of_class(libc::FAN_CLASS_CONTENT | libc::FAN_UNLIMITED_QUEUE)
    }

    fn of_class(class: libc::c_uint) -> Result<Self> {
        let flags = class | libc::FAN_NONBLOCK | libc::FAN_CLOEXEC;
        let opened = libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CLOEXEC | libc::O_LARGEFILE;
        // SAFETY: it takes numbers.
        let fd = check(unsafe { libc::fanotify_init(flags, opened.cast_unsigned()) })?;
        // SAFETY: the descriptor is new.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// `scope` is `FAN_MARK_INODE` for the folder, or `FAN_MARK_MOUNT` for its whole mount.
    pub fn mark(&self, folder: BorrowedFd, scope: libc::c_uint, events: u64) -> Result<()> {
        let (own, flags) = (self.0.as_raw_fd(), libc::FAN_MARK_ADD | scope);
        // SAFETY: the only pointer is to a C string.
        check(unsafe { libc::fanotify_mark(own, flags, events, folder.as_raw_fd(), c".".as_ptr()) })
            .map(drop)
    }

    fn change_mark(&self, flags: libc::c_uint, file: BorrowedFd, events: u64) -> Result<()> {
        // A descriptor that is open as a path alone can't be given as it is.
        let path = format!("/proc/self/fd/{}\0", file.as_raw_fd());
        // SAFETY: the only pointer is to a string that ends in NUL.
        check(unsafe {
            libc::fanotify_mark(
                self.0.as_raw_fd(),
                flags,
                events,
                libc::AT_FDCWD,
                path.as_ptr().cast(),
            )
        })
        .map(drop)
    }

    pub fn mark_file(&self, file: BorrowedFd, events: u64) -> Result<()> {
        self.change_mark(libc::FAN_MARK_ADD, file, events)
    }

    /// Whether the file has a mark of its own. Taking an event that it never had from a mark changes nothing.
    pub fn has_mark(&self, file: BorrowedFd) -> bool {
        self.change_mark(libc::FAN_MARK_REMOVE, file, libc::FAN_CLOSE_NOWRITE).is_ok()
    }

    pub fn answer(&self, file: &File, is_allowed: bool) -> Result<()> {
        let response = if is_allowed { libc::FAN_ALLOW } else { libc::FAN_DENY };
        write(&self.0, bytemuck::cast_slice(&[file.as_raw_fd().cast_unsigned(), response]))
            .map(drop)
    }

    /// A batch of files, each with its user's pid. A notice of overflow has no file, and is left out.
    pub fn read(&self) -> Result<Vec<(File, i32)>> {
        let mut notices = [[0_i32; NOTICE_WORDS]; 170];
        let length = read(&self.0, bytemuck::cast_slice_mut::<_, u8>(&mut notices))?;
        let notices = notices[..length / size_of_val(&notices[0])].iter();
        let opened = notices.filter(|[.., fd, _]| *fd >= 0);
        // SAFETY: the kernel has opened each descriptor for this read.
        Ok(opened.map(|&[.., fd, pid]| (unsafe { File::from_raw_fd(fd) }, pid)).collect())
    }
}

impl AsFd for Fanotify {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
