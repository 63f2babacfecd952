//! Updates and detaches pinned links. aya opens pins too, but does not give the descriptor out.

use std::{
    ffi::CString,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    path::Path,
};

use super::fd_info;

const BPF_OBJ_GET: libc::c_long = 7;
const BPF_LINK_UPDATE: libc::c_long = 29;
const BPF_LINK_DETACH: libc::c_long = 34;

pub struct Pinned(OwnedFd);

/// `attributes` is the command's part of `union bpf_attr`.
fn bpf<T>(command: libc::c_long, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads no more than the size given, and these commands write nothing.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>())
    };
    i32::try_from(result).ok().filter(|it| *it >= 0).ok_or_else(io::Error::last_os_error)
}

impl Pinned {
    pub fn open(pin: &Path) -> io::Result<Self> {
        let path = CString::new(pin.as_os_str().as_encoded_bytes())?;
        let link = bpf(BPF_OBJ_GET, &[path.as_ptr() as u64, 0])?;
        // SAFETY: the result is a new descriptor.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(link) }))
    }

    /// Swaps a cgroup link's program, with no moment in which both or neither run.
    pub fn update(&self, program: BorrowedFd) -> io::Result<()> {
        bpf(BPF_LINK_UPDATE, &[self.0.as_raw_fd(), program.as_raw_fd(), 0, 0]).map(drop)
    }

    /// Takes effect at once, which removing the pin does not.
    pub fn detach(&self) -> io::Result<()> {
        bpf(BPF_LINK_DETACH, &self.0.as_raw_fd()).map(drop)
    }

    /// Asks the kernel, since a cgroup that can't be seen from here may be in another cgroup namespace.
    pub fn has_lost_its_cgroup(&self) -> bool {
        fd_info(self.0.as_raw_fd(), "cgroup_id").is_some_and(|id| id == "0")
    }
}
