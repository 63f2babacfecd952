//! The kernel's own numbers for processes, by which its maps go. In a nested pid namespace, as in kind or WSL 2, they
//! are not the pids.

use std::{
    fs,
    os::{fd::AsFd, unix::fs::MetadataExt},
};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    programs::{ProgramFd, RawTracePoint},
};

use super::{links, programs::program};

/// `PROC_PID_INIT_INO`.
const HOST_NAMESPACE: u64 = 0xEFFF_FFFC;

pub fn are_pids_nested() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() != HOST_NAMESPACE)
}

/// The default takes each pid for the kernel's own.
#[derive(Default)]
pub(super) struct Pids(Option<ProgramFd>);

impl Pids {
    pub fn load(object: &mut Ebpf) -> Result<Self> {
        if !are_pids_nested() {
            return Ok(Self::default());
        }
        let lookup: &mut RawTracePoint = program(object, "tgid_of_pid")?.try_into()?;
        lookup.load().context("the kernel refused the program that translates pids")?;
        let pids = Self(Some(lookup.fd()?.try_clone()?));
        ensure!(
            pids.tgid(std::process::id()).is_some(),
            "on this kernel, the daemon needs the host's pid namespace"
        );
        Ok(pids)
    }

    /// None if there is no such process.
    pub fn tgid(&self, pid: u32) -> Option<u32> {
        let Some(lookup) = &self.0 else { return Some(pid) };
        links::run_program(lookup.as_fd(), pid.into()).ok().filter(|it| *it != 0)
    }
}
