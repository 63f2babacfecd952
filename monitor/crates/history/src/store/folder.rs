//! Creates the store's folder, and checks the owners and modes of its files.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Gid, Uid, geteuid};
use sandwatch_core::model::history_files::{DATABASE, FILES, SNAPSHOTS, WAL};
use sandwatch_nss::set_file_ids;

/// Permanently switches this thread's file system uid and groups to the owner's.
pub fn act_as(owner: Option<(Uid, Gid)>) -> Result<()> {
    let Some((uid, gid)) = owner.filter(|(uid, _)| *uid != geteuid()) else { return Ok(()) };
    let groups = match sandwatch_nss::by_uid(uid) {
        Some(user) => sandwatch_nss::groups(&sandwatch_nss::Entry { gid, ..user })?,
        None => vec![gid],
    };
    rustix::thread::set_thread_groups(&groups)
        .with_context(|| format!("can't act as uid {uid}"))?;
    set_file_ids((uid, gid));
    ensure!(set_file_ids((uid, gid)) == (uid, gid), "can't act as uid {uid}");
    Ok(())
}

/// Makes the folder and an empty database if need be, and refuses what another user could have planted.
pub fn prepare(dir: &Path, uid: Uid) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).context("can't make the folder")?;
    let folder = dir.metadata()?;
    ensure!(
        [0, uid.as_raw()].contains(&folder.uid()),
        "the folder belongs to uid {}: choose one of your own",
        folder.uid()
    );
    // A folder that serves other purposes too, such as /tmp, keeps its mode.
    let is_shared = folder.mode() & libc::S_ISVTX != 0;
    let is_new = || anyhow::Ok(fs::read_dir(dir)?.flatten().all(|it| it.file_name() == SNAPSHOTS));
    if folder.uid() == uid.as_raw() && !is_shared && is_new()? {
        fs::set_permissions(dir, Permissions::from_mode(0o700))?;
    }
    for name in FILES {
        let Ok(file) = dir.join(name).symlink_metadata() else { continue };
        ensure!(
            file.is_file() && file.uid() == uid.as_raw(),
            "{name} is not a regular file of uid {uid}: remove it, or choose another folder"
        );
    }
    // Never opens an existing database: closing it would drop this process's POSIX locks on it.
    match File::options().write(true).create_new(true).mode(0o600).open(dir.join(DATABASE)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("can't make {DATABASE}"))
        }
        _ => Ok(()),
    }
}

/// A store that was restored from a copy may have any mode.
pub fn make_private(dir: &Path) -> Result<()> {
    for path in FILES.map(|name| dir.join(name)).iter().filter(|path| path.exists()) {
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
    }
    Ok(())
}

/// A file's device and inode.
pub type FileId = (u64, u64);

/// Identifies the file that is the database now.
pub fn database_id(dir: &Path) -> Option<FileId> {
    dir.join(DATABASE).symlink_metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// The room that the database and its WAL take on disk.
pub fn bytes(dir: &Path) -> u64 {
    [DATABASE, WAL].iter().flat_map(|name| dir.join(name).metadata()).map(|file| file.len()).sum()
}

/// Does `work` with the rights of whoever owns the snapshots in a history's folder. What another user can write must not steer root.
pub fn as_owner_of<T: Send>(dir: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let folder = dir.join(SNAPSHOTS).symlink_metadata().or_else(|_| dir.metadata())?;
    let owner =
        geteuid().is_root().then(|| (Uid::from_raw(folder.uid()), Gid::from_raw(folder.gid())));
    let outcome =
        std::thread::scope(|scope| scope.spawn(|| act_as(owner).and_then(|()| work())).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
