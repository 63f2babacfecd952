//! Tests of the opener on real files. Those on a file system that hangs are among the daemon's integration tests.

use std::{
    fs,
    mem::MaybeUninit,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
};

use rustix::fs::inotify;
use sandwatch_core::model::file_view::{EntryKind, FileView};
use tempfile::TempDir;

use super::{Budget, Links, Root};

fn root() -> (TempDir, Root) {
    let folder = TempDir::new().unwrap();
    let root = Root::at(folder.path(), &Budget::default()).unwrap();
    (folder, root)
}

#[test]
fn a_name_that_is_swapped_after_the_check_does_not_get_a_special_file_opened() {
    let (folder, root) = root();
    let [log, special] = ["log", "special"].map(|name| folder.path().join(name));
    fs::write(&log, "checked").unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &special, rustix::fs::Mode::RWXU).unwrap();
    let opens =
        inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    let checked = root.find(Path::new("/log"), Links::Refuse).unwrap();
    fs::rename(&special, &log).unwrap();
    // Some kernels count an `O_PATH` lookup as an open, so this one comes before the watch.
    let swapped = root.find(Path::new("/log"), Links::Refuse).unwrap();
    inotify::add_watch(&opens, &log, inotify::WatchFlags::OPEN).unwrap();

    assert_eq!(checked.read(100).unwrap(), b"checked");
    assert_eq!(checked.open(true).unwrap().read_at(0, 100).unwrap(), b"checked");
    assert!(swapped.read(100).is_err() && swapped.list(1).is_err() && swapped.open(true).is_err());
    let was_opened =
        || inotify::Reader::new(&opens, &mut [MaybeUninit::uninit(); 512]).next().is_ok();
    assert!(!was_opened());
    fs::File::options().read(true).write(true).open(&log).unwrap();
    assert!(was_opened());
}

#[test]
fn a_device_is_not_opened() {
    let error = Root::own(&Budget::default()).open(Path::new("/dev/null")).err().unwrap();
    assert_eq!(error.to_string(), "it is not a regular file");
}

#[test]
fn no_link_leads_out_of_the_root() {
    let (folder, root) = root();
    fs::create_dir(folder.path().join("etc")).unwrap();
    fs::write(folder.path().join("etc/passwd"), "inside").unwrap();
    let inode = fs::metadata(folder.path().join("etc/passwd")).unwrap().ino();
    for (link, target) in [("/absolute", "/etc"), ("/relative", "../../../../etc")] {
        symlink(target, folder.path().join(&link[1..])).unwrap();
        let path = format!("{link}/passwd");
        assert_eq!(root.resolve(&path), "/etc/passwd");
        assert_eq!(root.read(&path, None, 100).unwrap(), b"inside");
        assert_eq!(root.find(path.as_ref(), Links::Follow).unwrap().stat.id.inode, inode);
        assert_eq!(root.stat(link).unwrap().kind, EntryKind::Symlink);
        assert!(root.stat(&path).is_none() && root.read(&path, Some(inode), 100).is_none());
    }
}

#[test]
fn a_worker_gives_long_files_and_listings_whole_and_up_to_the_limit() {
    let (folder, root) = root();
    let content = b"0123456789".repeat(100_000);
    for name in ["a", "b", "c"] {
        fs::write(folder.path().join(name), &content).unwrap();
    }
    assert!(root.read("/a", None, u64::MAX).unwrap() == content);
    assert_eq!(root.read("/a", None, 3).unwrap(), b"012");
    let mut names = root.names("/", 10);
    names.sort();
    assert_eq!(names, ["a", "b", "c"]);
    assert_eq!(root.names("/", 2).len(), 2);
    assert!(root.stat("/missing").is_none());
    assert_eq!(root.budget().lost(), 0);
}

#[test]
fn a_file_that_is_not_local_is_read_through_a_worker() {
    let file = Root::own(&Budget::default()).open(Path::new("/proc/version")).unwrap();
    assert_eq!(file.stat().unwrap().kind, EntryKind::File);
    assert_eq!(file.read_at(6, 7).unwrap(), b"version");
}
