//! A private view of the machine's files for each test.

use std::{
    cell::{Cell, RefCell},
    ffi::{CStr, CString},
    fs::Permissions,
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
    ptr,
};

/// Gives a file other content, for this thread and all that it starts from now on.
///
/// What a run mounts from then on, such as its pins, only this thread and its children see.
pub fn replace(path: &str, content: &str) {
    isolate();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content.as_bytes()).unwrap();
    file.as_file().set_permissions(Permissions::from_mode(0o644)).unwrap();
    let source = c_path(file.path());
    let target = CString::new(path).unwrap();
    REPLACED.with_borrow_mut(|replaced| {
        // Nothing can be mounted on a deleted file, which an earlier replacement is.
        if replaced.contains(&target) {
            // SAFETY: the pointer is to a C string.
            unsafe { libc::umount2(target.as_ptr(), libc::MNT_DETACH) };
        } else {
            replaced.push(target.clone());
        }
    });
    mount(&source, &target, libc::MS_BIND);
}

/// Puts an empty folder in the place of one, for this thread and all that it starts from now on.
pub fn empty(folder: &str) {
    isolate();
    let (target, options) = (CString::new(folder).unwrap(), c"mode=755".as_ptr().cast());
    // SAFETY: all pointers are to C strings.
    let result =
        unsafe { libc::mount(c"none".as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), 0, options) };
    assert!(result == 0, "can't mount on {folder}: {}", io::Error::last_os_error());
}

/// Adds a file to `/etc`, with its folders, for this thread and all that it starts from now on. `scratch` is a folder
/// that can hold what is added.
pub fn add_to_etc(scratch: &Path, name: &str, content: &str) {
    isolate();
    let upper = scratch.join("etc");
    let file = upper.join(name);
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, content).unwrap();
    let options = CString::new(format!("lowerdir={}:/etc", upper.display())).unwrap();
    let (kind, options) = (c"overlay".as_ptr(), options.as_ptr().cast());
    // SAFETY: all pointers are to C strings.
    let result = unsafe { libc::mount(kind, c"/etc".as_ptr(), kind, libc::MS_RDONLY, options) };
    assert!(result == 0, "can't mount on /etc: {}", io::Error::last_os_error());
}

/// Shows `source` at `target`, for this thread and all that it starts from now on.
pub fn bind(source: &Path, target: &Path) {
    isolate();
    mount(&c_path(source), &c_path(target), libc::MS_BIND);
}

pub fn unbind(target: &Path) {
    // SAFETY: the pointer is to a C string.
    unsafe { libc::umount2(c_path(target).as_ptr(), libc::MNT_DETACH) };
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

thread_local!(static REPLACED: RefCell<Vec<CString>> = const { RefCell::new(Vec::new()) });

fn isolate() {
    thread_local!(static ISOLATED: Cell<bool> = const { Cell::new(false) });
    if ISOLATED.get() {
        return;
    }
    // SAFETY: unshare takes no pointer.
    let result = unsafe { libc::unshare(libc::CLONE_NEWNS) };
    assert!(result == 0, "can't make a mount namespace: {}", io::Error::last_os_error());
    // Nothing spreads to the machine, but when another test unmounts its pins, they go here too.
    mount(c"none", c"/", libc::MS_REC | libc::MS_SLAVE);
    ISOLATED.set(true);
}

fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong) {
    // SAFETY: both paths are C strings, and these flags need no type and no data.
    let result =
        unsafe { libc::mount(source.as_ptr(), target.as_ptr(), ptr::null(), flags, ptr::null()) };
    assert!(result == 0, "can't mount on {target:?}: {}", io::Error::last_os_error());
}
