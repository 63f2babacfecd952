//! File opens, as seen by a security hook.

use aya_ebpf::{macros::fexit, programs::FExitContext};

use super::{arguments, has_succeeded, security_hook};
use crate::{
    file::{self, Stage},
    held,
    kernel::{at, get},
    path::Place,
    process::{self, Process},
    sandbox, scratch,
};

/// In a file's flags: the kernel opens it for an exec. No caller can set this.
const FOR_EXEC: u32 = 0x20;
/// In place of a namespace: only the kernel uses this mount.
const INTERNAL: u64 = -22i64 as u64;
const FIRST_ERROR: u64 = -4095i64 as u64;

security_hook!(lsm_open, fexit_open, |process, [file]| opened(process, file, Stage::Permitted));

/// The end of the function that opens a path, which gives a file or an errno.
#[fexit]
fn on_open_ended(context: FExitContext) {
    if let Some(held) = held::current() {
        let file = context.ret::<u64>().unwrap_or(0);
        held.end(true, if file < FIRST_ERROR { 0 } else { file.wrapping_neg() as u32 });
    }
}

/// An open of `/proc/PID/mem` is an escape too, and is reported only here, after its own check.
#[fexit]
fn on_memory_open(context: FExitContext) {
    if let Some(process) = process::current()
        && has_succeeded(&context)
        && sandbox::is_active()
    {
        let [_, file] = arguments(&context);
        opened(process, file, Stage::Open);
    }
}

#[inline(always)]
fn opened(process: &mut Process, file: u64, stage: Stage) {
    let asked = get!(file, file_flags as u32);
    if asked & FOR_EXEC == 0 && !is_backing(file) {
        scratch::borrow(process.sandbox, |scratch, out| {
            file::opened(file, asked.into(), stage, process, scratch, out);
        });
    }
}

/// Whether overlayfs opens the file for its own use: through a mount of its own or, before 6.7, under the name of the
/// file above.
#[inline(always)]
fn is_backing(file: u64) -> bool {
    let place = Place::from_path(at!(file, file_path));
    get!(place.mount, mount_namespace) == INTERNAL
        || get!(place.dentry, dentry_inode) != get!(file, file_inode)
}
