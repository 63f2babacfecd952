//! Changes to files. A security hook knows the paths, but runs before the checks that may still refuse the change.
//! So its record is held until the function that makes the change has returned.

use core::ptr;

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::bpf_get_current_pid_tgid,
    macros::{fexit, map},
    maps::HashMap,
    programs::FExitContext,
};
use monitor_common::{
    records::{File, PATH_BYTES, flag, kind},
    syscalls::op,
};

use super::{arguments, has_succeeded, security_hook};
use crate::{
    file::RENAME_EXCHANGE,
    kernel::{Source, at, entry, get, masked, now},
    path::Place,
    process::Process,
    ring::{self, Rank},
    scratch::{self, Outgoing, Scratch},
    syscall,
};

/// In the kinds of a change: it is the `O_TRUNC` of an open, whose own record says so.
const ATTR_OPEN: u32 = 1 << 15;

/// The start of an [`Outgoing`]. While it is held, `inode` is the dentry whose attributes are to change, or 0.
#[repr(C)]
struct Held {
    file: File,
    bytes: [u8; 2 * PATH_BYTES],
}

/// By thread id.
#[map]
static HELD: HashMap<u32, Held> = HashMap::with_max_entries(128, 0);

#[derive(Clone, Copy)]
enum From {
    Nothing,
    Place(Place),
    /// The address of a symlink's text.
    Text(u64),
}

security_hook!(lsm_unlink, fexit_unlink, |process, [folder, dentry]| {
    hold(process, op::UNLINK, 0, named(folder, dentry), From::Nothing);
});
security_hook!(lsm_rmdir, fexit_rmdir, |process, [folder, dentry]| {
    hold(process, op::RMDIR, 0, named(folder, dentry), From::Nothing);
});
security_hook!(lsm_mkdir, fexit_mkdir, |process, [folder, dentry]| {
    hold(process, op::MKDIR, 0, named(folder, dentry), From::Nothing);
});
security_hook!(lsm_mknod, fexit_mknod, |process, [folder, dentry]| {
    // An open that creates a file passes this hook too, and so does the bind of a Unix socket.
    if syscall::current_op() == op::MKNOD {
        hold(process, op::MKNOD, 0, named(folder, dentry), From::Nothing);
    }
});
security_hook!(lsm_symlink, fexit_symlink, |process, [folder, dentry, text]| {
    hold(process, op::SYMLINK, 0, named(folder, dentry), From::Text(text));
});
security_hook!(lsm_link, fexit_link, |process, [old, folder, dentry]| {
    // No link crosses a mount.
    hold(process, op::LINK, 0, named(folder, dentry), From::Place(named(folder, old)));
});
security_hook!(lsm_rename, fexit_rename, |process, [old_folder, old, folder, dentry, flags]| {
    let flags = u32::from(flags & RENAME_EXCHANGE != 0) * flag::EXCHANGE;
    hold(process, op::RENAME, flags, named(folder, dentry), From::Place(named(old_folder, old)));
});
security_hook!(lsm_chmod, fexit_chmod, |process, [path]| {
    hold(process, op::CHMOD, 0, Place::from_path(path), From::Nothing);
});
security_hook!(lsm_chown, fexit_chown, |process, [path]| {
    hold(process, op::CHOWN, 0, Place::from_path(path), From::Nothing);
});
security_hook!(lsm_truncate, fexit_truncate, |process, [path]| {
    hold(process, op::TRUNCATE, 0, Place::from_path(path), From::Nothing);
});
security_hook!(lsm_ftruncate, fexit_ftruncate, |process, [file]| {
    hold(process, op::TRUNCATE, 0, Place::from_path(at!(file, file_path)), From::Nothing);
});

/// The end of a function that makes, moves or removes a name.
#[fexit]
fn on_name_changed(context: FExitContext) -> u32 {
    if let Some(held) = held() {
        release(held, has_succeeded(&context));
    }
    0
}

/// The end of `notify_change`, which an overlay also calls for the files below.
#[fexit]
fn on_attributes_changed(context: FExitContext) -> u32 {
    if let Some(held) = held()
        && let [_, dentry, change] = arguments(&context)
        && held.file.inode == dentry
    {
        release(
            held,
            has_succeeded(&context) && get!(change, change_kinds as u32) & ATTR_OPEN == 0,
        );
    }
    0
}

/// Sends a record whose result never came. The kernel skips the end of a call during which a program was attached to
/// its function, and a change that may have failed is better reported than one that was made is hidden.
#[unsafe(export_name = "held_flush")]
#[inline(never)]
pub extern "C" fn flush() -> u32 {
    if let Some(held) = held() {
        release(held, true);
    }
    0
}

#[inline(always)]
fn named(folder: u64, dentry: u64) -> Place {
    Place { dentry, ..Place::from_path(folder) }
}

#[inline(always)]
fn thread() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

#[inline(always)]
fn held() -> Option<&'static mut Held> {
    entry(HELD.get_ptr_mut(thread()))
}

#[inline(always)]
fn hold(process: &Process, op: u8, flags: u32, place: Place, from: From) {
    flush();
    scratch::borrow(process.sandbox, |scratch, out| {
        out.begin(process.header(kind::FILE), op);
        out.file.header.flags = flags;
        if !describe(scratch, out, place, from) {
            return;
        }
        if matches!(op, op::CHMOD | op::CHOWN | op::TRUNCATE) {
            out.file.inode = place.dentry;
        }
        // SAFETY: both are `repr(C)`, and start with a `File` that bytes follow.
        let held = unsafe { &*ptr::from_ref(out).cast::<Held>() };
        if HELD.insert(thread(), held, BPF_NOEXIST.into()).is_err() {
            // Threads that wait in a change must not be a way to hide others.
            out.file.inode = 0;
            out.send(Rank::Change);
        }
    });
}

/// False if the file is in no folder.
#[inline(always)]
fn describe(scratch: &mut Scratch, out: &mut Outgoing, place: Place, from: From) -> bool {
    scratch.path.build(place);
    if scratch.path.homeless != 0 {
        return false;
    }
    out.file.path.resolved_len = out.append_path(&scratch.path);
    match from {
        From::Nothing => {}
        From::Place(place) => {
            scratch.path.build(place);
            out.file.from.resolved_len = out.append_path(&scratch.path);
        }
        From::Text(text) => out.file.from.rest_len = out.append_text(scratch, Source::Kernel(text)),
    }
    true
}

#[inline(always)]
fn release(held: &mut Held, is_done: bool) {
    if is_done {
        let file = &mut held.file;
        (file.inode, file.header.time) = (0, now());
        let names = file.path.resolved_len + file.from.resolved_len + file.from.rest_len;
        let len = || size_of::<File>() + masked::<{ 2 * PATH_BYTES - 1 }>(names.into());
        let sandbox = file.header.sandbox;
        let is_sent = ring::admits(sandbox, Rank::Change, len()) && ring::output(held, len());
        ring::count_record(sandbox, is_sent.into());
    }
    let _ = HELD.remove(thread());
}
