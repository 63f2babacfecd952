//! The file tree that a sandbox sees.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, open},
    io::Errno,
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space},
};
use sandwatch_core::model::FileId;

use super::{
    Budget, Entry, Links, Reader,
    entry::id_of,
    is_lost,
    request::{self, Request},
};
use crate::sys::{on_temporary_thread, unshare};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// As many as the kernel follows.
pub(crate) const MAX_SYMLINKS: usize = 40;
/// How many of a folder's entries are searched for a renamed file.
const MAX_ENTRIES: usize = 20_000;

/// A mount namespace. Holding it keeps its mounts in place when its last process is gone.
#[derive(Clone)]
pub struct Namespace {
    file: Arc<File>,
    pub id: u64,
}

impl Namespace {
    pub fn of(pid: u32) -> Option<Self> {
        let file = File::open(format!("/proc/{pid}/ns/mnt")).ok()?;
        Some(Self { id: file.metadata().ok()?.ino(), file: Arc::new(file) })
    }

    /// Whether this is the monitor's or init's namespace, where a runtime starts before it enters a container.
    pub fn is_hosts(&self) -> bool {
        let is = |path| fs::metadata(path).is_ok_and(|found| found.ino() == self.id);
        is("/proc/self/ns/mnt") || is("/proc/1/ns/mnt")
    }

    /// Its root as it is now, which only a thread that has entered it can open.
    pub fn root(&self, budget: &Budget) -> Option<Root> {
        let folder = on_temporary_thread(|| {
            unshare(UnshareFlags::FS)?;
            move_into_link_name_space(self.file.as_fd(), Some(LinkNameSpaceType::Mount))?;
            Ok(open("/", FOLDER, Mode::empty())?)
        });
        Root::held(folder.ok()?, Some(self.clone()), false, budget).ok()
    }
}

/// Where a sandbox's absolute paths start, and the [`Budget`] that its lookups are charged to.
#[derive(Clone, Default)]
pub struct Root {
    tree: Tree,
    budget: Budget,
}

#[derive(Clone, Default)]
enum Tree {
    Own,
    Held(Arc<Held>),
    #[default]
    Unknown,
}

struct Held {
    folder: OwnedFd,
    id: FileId,
    namespace: Option<Namespace>,
    /// Only the host's root can have made its mounts. Anyone else's overlay may have FUSE beneath it.
    has_trusted_mounts: bool,
}

impl Root {
    /// For a sandbox that sees what the monitor does.
    pub fn own(budget: &Budget) -> Self {
        Self { tree: Tree::Own, budget: budget.clone() }
    }

    /// For a sandbox in which no process has been caught, so that nothing can be opened.
    pub fn unknown(budget: &Budget) -> Self {
        Self { tree: Tree::Unknown, budget: budget.clone() }
    }

    pub fn of(pid: u32, budget: &Budget) -> Option<Self> {
        let namespace = Namespace::of(pid)?;
        let folder = open(format!("/proc/{pid}/root"), FOLDER, Mode::empty()).ok()?;
        // Read last, since a process can leave the monitor's user namespace but can't come back.
        let users = |process: &str| fs::read_link(format!("/proc/{process}/ns/user")).ok();
        let is_trusted = users(&pid.to_string()).is_some_and(|it| Some(it) == users("self"));
        Self::held(folder, Some(namespace), is_trusted, budget).ok()
    }

    /// The tree below a folder that no sandbox controls.
    pub fn at(folder: &Path, budget: &Budget) -> io::Result<Self> {
        Self::held(open(folder, FOLDER, Mode::empty())?, None, true, budget)
    }

    fn held(
        folder: OwnedFd,
        namespace: Option<Namespace>,
        has_trusted_mounts: bool,
        budget: &Budget,
    ) -> io::Result<Self> {
        let held = Held { id: id_of(&folder)?, folder, namespace, has_trusted_mounts };
        Ok(Self { tree: Tree::Held(Arc::new(held)), budget: budget.clone() })
    }

    /// The same tree, with its lookups charged to another budget.
    #[must_use]
    pub(crate) fn charging(&self, budget: &Budget) -> Self {
        Self { tree: self.tree.clone(), budget: budget.clone() }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn namespace(&self) -> Option<&Namespace> {
        if let Tree::Held(held) = &self.tree { held.namespace.as_ref() } else { None }
    }

    /// Whether only the host's root can have mounted anything in it. In a user namespace of its own, any process can.
    pub(crate) fn has_trusted_mounts(&self) -> bool {
        if let Tree::Held(held) = &self.tree { held.has_trusted_mounts } else { true }
    }

    pub fn find(&self, path: &Path, links: Links) -> io::Result<Entry> {
        let (root, within) = match &self.tree {
            Tree::Own => (CWD, ResolveFlags::empty()),
            Tree::Held(held) => (held.folder.as_fd(), ResolveFlags::IN_ROOT),
            Tree::Unknown => {
                return Err(io::Error::other(
                    "the sandbox was gone before its root could be opened",
                ));
            }
        };
        let cached = |path| request::find(root, path, links, within | ResolveFlags::CACHED);
        let found = match cached(path) {
            Err(Errno::AGAIN) if matches!(self.tree, Tree::Own) => {
                return Self::at(Path::new("/"), &self.budget)?.find(path, links);
            }
            Err(Errno::AGAIN) => {
                // The lookup will wait, if at all, for the file system of the deepest folder that is in the cache.
                let above: Vec<_> = path.ancestors().skip(1).collect();
                let deepest = above.get(above.partition_point(|it| cached(it).is_err()));
                let id = deepest.and_then(|it| id_of(&cached(it).ok()?).ok());
                let request = Request::Find { path: path.into(), links };
                let reply = self.budget.run(id.map_or(0, |it| it.device), &request, &[root]);
                reply?.fd.ok_or(Errno::MFILE)?
            }
            found => found?,
        };
        Entry::new(found, &self.budget)
    }

    /// The inode of a regular file, through no symlink.
    pub fn inode(&self, path: &Path) -> io::Result<u64> {
        Ok(self.find_directly(path)?.regular()?.stat.id.inode)
    }

    /// Opens a regular file, through no symlink.
    pub fn open(&self, path: &Path) -> io::Result<Reader> {
        self.find_directly(path)?.open(self.has_trusted_mounts())
    }

    /// Opens the file with this inode: at `path`, or else under whatever name it now has in that folder.
    pub fn open_inode(&self, path: &Path, inode: u64) -> io::Result<(Reader, PathBuf)> {
        let checked = |path: PathBuf| match self.open(&path)? {
            file if file.found().id.inode == inode => Ok((file, path)),
            _ => Err(io::Error::other("another file has taken its place")),
        };
        checked(path.to_owned()).or_else(|error| {
            let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
            match self.find_directly(folder).and_then(|it| it.list(MAX_ENTRIES)) {
                Ok(all) => {
                    checked(folder.join(&all.iter().find(|it| it.0 == inode).ok_or(error)?.1))
                }
                Err(other) => Err(if is_lost(&other) { other } else { error }),
            }
        })
    }

    fn find_directly(&self, path: &Path) -> io::Result<Entry> {
        let explain =
            |it| if is_symlink(&it) { io::Error::other("its path has a symlink") } else { it };
        self.find(path, Links::Refuse).map_err(explain)
    }

    /// An absolute path with the symlinks that exist resolved. The rest of it need not exist.
    pub fn resolve_path(&self, path: &Path) -> PathBuf {
        let may_have_links = path.components().any(|part| part == Component::ParentDir)
            || self.find(path, Links::Refuse).is_err_and(|it| is_symlink(&it));
        let mut links_left = if may_have_links { MAX_SYMLINKS } else { 0 };
        follow_links(path, |path| {
            // Links in /proc would give the monitor's own view, not the sandbox's.
            let path = Some(path).filter(|it| links_left > 0 && !it.starts_with("/proc"))?;
            self.find(path, Links::FindLast).ok()?.target().inspect(|_| links_left -= 1)
        })
    }
}

/// Resolves a path from `/`, one name at a time. `target_of` gives the text of a symlink that is to be followed.
pub(crate) fn follow_links(
    path: &Path,
    mut target_of: impl FnMut(&Path) -> Option<PathBuf>,
) -> PathBuf {
    let mut resolved = PathBuf::from("/");
    let mut ahead: Vec<_> = path.iter().rev().map(OsString::from).collect();
    while let Some(part) = ahead.pop() {
        if part == ".." {
            resolved.pop();
        } else if part != "." {
            resolved.push(part);
            if let Some(target) = target_of(&resolved) {
                resolved.pop();
                ahead.extend(target.iter().rev().map(OsString::from));
            }
        }
    }
    resolved
}

fn is_symlink(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ELOOP)
}

/// Whether they are the same tree.
impl PartialEq for Root {
    fn eq(&self, other: &Self) -> bool {
        let identity = |held: &Held| (held.id, held.namespace.as_ref().map(|it| it.id));
        match (&self.tree, &other.tree) {
            (Tree::Own, Tree::Own) | (Tree::Unknown, Tree::Unknown) => true,
            (Tree::Held(one), Tree::Held(other)) => identity(one) == identity(other),
            _ => false,
        }
    }
}
