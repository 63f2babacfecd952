//! Finding the Unix sockets that have a process behind them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::FileTypeExt},
    path::{Path, PathBuf},
};

use rustix::{
    io::Errno,
    net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with},
};
use sandwatch_core::policy::Right;

use super::pattern::resolve;
use crate::{
    kernel::{cgroups, fd_path},
    sandbox::{entries, jail::Layout, nofollow},
};

/// The names that sockets were bound to, by the inodes of the sockets. A name may be relative, or out of date.
type Table = BTreeMap<u64, PathBuf>;

/// One scan in this many covers every network namespace. The others cover only ours.
const SCANS_PER_FULL_SCAN: u32 = 10;

/// Finds the sockets that outside processes bind, as they come.
pub struct NewSockets {
    allowed: BTreeSet<PathBuf>,
    seen: BTreeSet<u64>,
    scans: u32,
}

impl NewSockets {
    /// Also gives the paths of the sockets that are bound now, but for the `allowed` ones.
    pub fn start(allowed: BTreeSet<PathBuf>, layout: &Layout) -> (Self, BTreeSet<PathBuf>) {
        let table = read_tables(true);
        let sockets = Self { allowed, seen: table.keys().copied().collect(), scans: 0 };
        let mut paths = paths_of(table.values(), layout);
        paths.extend(layout.found.sockets.iter().cloned());
        paths.retain(|it| sockets.must_hide(it, layout));
        (sockets, paths)
    }

    /// The sockets that were bound since the last scan by a process that is not in `cgroup`, and that it can reach.
    pub(crate) fn of_others(&mut self, cgroup: &Path, layout: &Layout) -> BTreeSet<PathBuf> {
        self.scans += 1;
        let is_full = self.scans.is_multiple_of(SCANS_PER_FULL_SCAN);
        let mut new = read_tables(is_full);
        self.seen.retain(|inode| !is_full || new.contains_key(inode));
        new.retain(|inode, _| self.seen.insert(*inode));
        let mut paths = paths_of(new.values(), layout);
        paths.retain(|it| self.must_hide(it, layout));
        if paths.is_empty() {
            return paths;
        }
        // Twice, since a daemon hands its socket to a child and exits.
        let own = &held_in(cgroup) | &held_in(cgroup);
        let names = |is_own: bool, table: &Table| -> Vec<PathBuf> {
            table.iter().filter(|it| own.contains(it.0) == is_own).map(|it| it.1.clone()).collect()
        };
        let (own_names, others) = (names(true, &read_tables(is_full)), names(false, &new));
        let mut paths = paths_of(others.iter(), layout);
        let is_own = |path: &Path| {
            own_names.iter().any(|name| {
                !others.contains(name)
                    && (resolve(name) == path
                        || name.is_relative()
                            && path.ends_with(name.file_name().unwrap_or_default()))
            })
        };
        paths.retain(|it| !is_own(it) && self.must_hide(it, layout));
        paths
    }

    /// The sockets that are bound now and not allowed, whether or not the sandbox can see them.
    pub(super) fn live(&self, layout: &Layout) -> BTreeSet<PathBuf> {
        &paths_of(read_tables(true).values(), layout) - &self.allowed
    }

    fn must_hide(&self, path: &Path, layout: &Layout) -> bool {
        // Root can't look into a home folder on NFS or FUSE.
        let is_live =
            || is_bound(path) || layout.user.on_files(|| Ok(is_bound(path))).unwrap_or(false);
        !self.allowed.contains(path) && layout.files.right(path) != Right::Deny && is_live()
    }
}

/// Whether a process is behind a socket file. A stale one leads nowhere, and its owner may want to replace it.
pub fn is_bound(path: &Path) -> bool {
    // A datagram socket's connect sends nothing, and no listener notices it.
    let probe = || {
        let held = nofollow::hold(path).map_err(|_| Errno::CONNREFUSED)?;
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        connect(socket, &SocketAddrUnix::new(fd_path(&held))?)
    };
    nofollow::metadata(path).is_ok_and(|it| it.file_type().is_socket())
        && probe() != Err(Errno::CONNREFUSED)
}

fn processes() -> impl Iterator<Item = PathBuf> {
    let is_pid = |name: &OsStr| name.as_bytes().iter().all(u8::is_ascii_digit);
    entries("/proc".as_ref()).filter(move |it| is_pid(&it.file_name())).map(|it| it.path())
}

/// Each network namespace has a table of its own.
fn read_tables(of_all_namespaces: bool) -> Table {
    let others = of_all_namespaces.then(processes).into_iter().flatten();
    let all = others.chain(["/proc/thread-self".into()]);
    let namespaces: BTreeMap<_, _> =
        all.filter_map(|it| Some((fs::read_link(it.join("ns/net")).ok()?, it))).collect();
    let tables = namespaces.values().flat_map(|it| fs::read(it.join("net/unix")));
    tables.flat_map(|it| parse(&it)).collect()
}

fn parse(table: &[u8]) -> Table {
    let socket = |line: &[u8]| {
        // Its address, references, protocol, flags, type, state and inode, which is padded, and then its name.
        let mut rest = line;
        let mut fields = [&[][..]; 7];
        for field in &mut fields {
            rest = rest.trim_ascii_start();
            (*field, rest) = rest.split_at(memchr::memchr(b' ', rest)?);
        }
        let is_accepted = fields[4] != b"0002" && fields[5] != b"01";
        let name = rest.get(1..).filter(|it| !it.starts_with(b"@") && !is_accepted)?;
        Some((str::from_utf8(fields[6]).ok()?.parse().ok()?, OsStr::from_bytes(name).into()))
    };
    table.split(|byte| *byte == b'\n').filter_map(socket).collect()
}

/// Where sockets of these names may be. A relative name is tried in each process's working folder. Where a name is
/// gone, its folder's other sockets count, since ssh and others bind one name and then rename it.
fn paths_of<'a>(names: impl Iterator<Item = &'a PathBuf>, layout: &Layout) -> BTreeSet<PathBuf> {
    let (mut paths, relative): (BTreeSet<_>, BTreeSet<_>) =
        names.cloned().partition(|it| it.is_absolute());
    let gone = paths.iter().filter(|it| layout.on_host(it).is_none());
    let folders: BTreeSet<_> = gone.filter_map(|it| it.parent()).map(Path::to_owned).collect();
    let beside = folders.iter().flat_map(|it| entries(it));
    let sockets = beside.filter(|it| it.file_type().is_ok_and(|it| it.is_socket()));
    paths.extend(sockets.map(|it| it.path()));
    if !relative.is_empty() {
        let cwds: BTreeSet<_> = processes().flat_map(|it| fs::read_link(it.join("cwd"))).collect();
        paths.extend(cwds.iter().flat_map(|cwd| relative.iter().map(|name| cwd.join(name))));
    }
    paths.iter().map(|it| resolve(it)).collect()
}

/// The inodes of the sockets that a cgroup's processes hold.
fn held_in(cgroup: &Path) -> BTreeSet<u64> {
    let fds = |pid| entries(format!("/proc/{pid}/fd").as_ref());
    let inode =
        |link: PathBuf| link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    let fds = cgroups::processes(cgroup).into_iter().flat_map(fds);
    fds.flat_map(|it| fs::read_link(it.path())).filter_map(inode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_gives_the_names_that_can_be_connected_to() {
        let table = b"Num       RefCount Protocol Flags    Type St Inode Path\n\
            0000000000000000: 00000002 00000000 00010000 0001 01   812 /tmp/a b\n\
            0000000000000000: 00000003 00000000 00000000 0001 03 90813 /tmp/a b\n\
            0000000000000000: 00000003 00000000 00000000 0002 03 90814 log\n\
            0000000000000000: 00000002 00000000 00010000 0001 01 90815 @abstract\n\
            0000000000000000: 00000002 00000000 00000000 0001 01 90816\n";
        assert_eq!(parse(table), Table::from([(812, "/tmp/a b".into()), (90814, "log".into())]));
    }
}
