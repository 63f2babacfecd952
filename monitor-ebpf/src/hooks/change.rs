//! Changes to files. A security hook knows the paths, but runs before the checks that may still refuse the change.
//! So its record is held until the function that makes the change has returned.

use aya_ebpf::{macros::fexit, programs::FExitContext};
use monitor_common::{
    records::{flag, kind},
    syscalls::op,
};

use super::{arguments, has_succeeded, security_hook};
use crate::{
    file::RENAME_EXCHANGE,
    held,
    kernel::{Source, at, get},
    path::Place,
    process::Process,
    ring::Rank,
    scratch::{self, Outgoing, Scratch},
    syscall,
};

/// In the kinds of a change: it is the `O_TRUNC` of an open, whose own record says so.
const ATTR_OPEN: u32 = 1 << 15;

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

// If a later security module denies one of the four above, no function follows whose end would tell. Linux 6.9 put an
// argument before the dentry.
security_hook!(lsm_attributes, fexit_attributes, |_process, [first, second]| {
    if let Some(held) = held::current()
        && (held.target == first || held.target == second)
    {
        held.has_begun = 1;
    }
});

/// The end of a function that makes, moves or removes a name.
#[fexit]
fn on_name_changed(context: FExitContext) {
    if let Some(held) = held::current() {
        held.end(false, context.ret::<u32>().unwrap_or(0).wrapping_neg());
    }
}

/// The end of `notify_change`, which an overlay also calls for the files below.
#[fexit]
fn on_attributes_changed(context: FExitContext) {
    if let Some(held) = held::current()
        && let [_, dentry, change] = arguments(&context)
        && held.target == dentry
    {
        held.has_begun = 1;
        held.finish(has_succeeded(&context) && get!(change, change_kinds as u32) & ATTR_OPEN == 0);
    }
}

#[inline(always)]
fn named(folder: u64, dentry: u64) -> Place {
    Place { dentry, ..Place::from_path(folder) }
}

#[inline(always)]
fn hold(process: &Process, op: u8, flags: u32, place: Place, from: From) {
    scratch::borrow(process.sandbox, |scratch, out| {
        out.begin(process.header(kind::FILE), op);
        out.file.header.flags = flags;
        if describe(scratch, out, place, from) {
            let is_of_attributes = matches!(op, op::CHMOD | op::CHOWN | op::TRUNCATE);
            held::keep(out, Rank::Change, if is_of_attributes { place.dentry } else { 0 });
        }
    });
}

/// False if the file is in no folder.
#[inline(always)]
fn describe(scratch: &mut Scratch, out: &mut Outgoing, place: Place, from: From) -> bool {
    scratch.path.build(place);
    if scratch.path.pathless != 0 {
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
