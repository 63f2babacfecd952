//! The `bpf` commands on links and programs that aya does not offer. It opens pins too, but does not give the
//! descriptor out.

use std::{
    ffi::{CStr, CString},
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    path::Path,
};

use aya_obj::generated::{bpf_attr, bpf_insn};

use super::fd_info;
use crate::sys::check;

const BPF_PROG_LOAD: libc::c_long = 5;
const BPF_OBJ_PIN: libc::c_long = 6;
const BPF_OBJ_GET: libc::c_long = 7;
const BPF_PROG_TEST_RUN: libc::c_long = 10;
const BPF_LINK_CREATE: libc::c_long = 28;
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

/// For a command whose result is a new descriptor.
fn bpf_fd<T>(command: libc::c_long, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: nothing else owns it.
    bpf(command, attributes).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn load_program(
    kind: u32,
    attach_type: u32,
    code: &[bpf_insn],
    license: &CStr,
) -> io::Result<OwnedFd> {
    // SAFETY: it is a union of numbers.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    // SAFETY: as above.
    let load = unsafe { &mut attributes.__bindgen_anon_3 };
    (load.prog_type, load.expected_attach_type) = (kind, attach_type);
    (load.insns, load.insn_cnt) =
        (code.as_ptr() as u64, code.len().try_into().map_err(io::Error::other)?);
    load.license = license.as_ptr() as u64;
    bpf_fd(BPF_PROG_LOAD, &attributes)
}

/// Runs a raw tracepoint's program in this thread, with one argument, and gives its result.
pub fn run_program(program: BorrowedFd, argument: u64) -> io::Result<u32> {
    // SAFETY: it is a union of numbers. The kernel reads the argument, and writes only within the attributes.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        attributes.test.prog_fd = program.as_raw_fd().cast_unsigned();
        (attributes.test.ctx_in, attributes.test.ctx_size_in) =
            (&raw const argument as u64, u64::BITS / 8);
        check(libc::syscall(
            libc::SYS_bpf,
            BPF_PROG_TEST_RUN,
            &raw mut attributes,
            size_of::<bpf_attr>(),
        ))?;
        Ok(attributes.test.retval)
    }
}

impl Pinned {
    /// Attaches a program to a cgroup.
    pub fn create(
        pin: &Path,
        program: BorrowedFd,
        cgroup: BorrowedFd,
        attach_type: u32,
    ) -> io::Result<()> {
        let ends = [program.as_raw_fd(), cgroup.as_raw_fd(), attach_type.cast_signed(), 0];
        let (link, path) =
            (bpf_fd(BPF_LINK_CREATE, &ends)?, CString::new(pin.as_os_str().as_encoded_bytes())?);
        bpf(BPF_OBJ_PIN, &[path.as_ptr() as u64, link.as_raw_fd().cast_unsigned().into()]).map(drop)
    }

    pub fn open(pin: &Path) -> io::Result<Self> {
        let path = CString::new(pin.as_os_str().as_encoded_bytes())?;
        bpf_fd(BPF_OBJ_GET, &[path.as_ptr() as u64, 0]).map(Self)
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
