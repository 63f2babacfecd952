//! Network namespaces: finding them, and making sockets in them.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::fs::MetadataExt,
    },
    path::Path,
    sync::Arc,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// A namespace's inode number, which is unique for as long as the namespace is held open.
pub type Id = u64;

/// A network namespace, with the monitor's own to return to. The default is the monitor's own alone.
#[derive(Clone, Default)]
pub struct Net(Option<Arc<(File, Arc<File>)>>);

impl Net {
    pub fn new(there: File, home: Arc<File>) -> Self {
        Self(Some(Arc::new((there, home))))
    }

    pub fn is_own(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the namespace belongs to the monitor's user namespace, so that only root can configure it.
    pub fn is_owned_by_host(&self) -> bool {
        let Some((netns, _)) = self.0.as_deref() else { return true };
        // SAFETY: this request takes no argument.
        let owner = unsafe { libc::ioctl(netns.as_raw_fd(), libc::NS_GET_USERNS) };
        // SAFETY: on success it gives a new descriptor, which nothing else owns.
        let owner = (owner >= 0).then(|| unsafe { File::from_raw_fd(owner) });
        let owner = owner.and_then(|owner| owner.metadata().ok());
        let own = fs::metadata("/proc/self/ns/user").ok();
        owner.zip(own).is_some_and(|(owner, own)| owner.ino() == own.ino())
    }

    /// A socket stays in the namespace that it was made in, so the thread need only visit.
    pub fn within<T>(&self, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Some((there, home)) = self.0.as_deref() else { return make() };
        let enter =
            |file: &File| move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network));
        enter(there)?;
        let socket = make();
        if let Err(error) = enter(home) {
            // Every later socket of this thread would be in a sandbox's network. Pins hold the policy.
            tracing::error!("can't return from a sandbox's network namespace: {error}");
            std::process::abort();
        }
        socket
    }
}

fn open(path: impl AsRef<Path>) -> io::Result<(Id, File)> {
    let netns = File::open(path)?;
    Ok((netns.metadata()?.ino(), netns))
}

pub fn own() -> io::Result<(Id, File)> {
    open("/proc/thread-self/ns/net")
}

pub fn id_of_thread(thread: u32) -> Option<Id> {
    fs::metadata(format!("/proc/{thread}/ns/net")).ok().map(|netns| netns.ino())
}

/// The network namespaces of a process's threads, which need not agree.
pub fn of_process(pid: u32) -> impl Iterator<Item = (Id, File)> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| open(thread.path().join("ns/net")).ok())
}

pub fn of_cgroup(cgroup: &Path) -> HashMap<Id, File> {
    threads(cgroup).into_iter().filter_map(|it| open(format!("/proc/{it}/ns/net")).ok()).collect()
}

/// The threads of a cgroup and of all below it.
pub fn threads(cgroup: &Path) -> Vec<u32> {
    crate::kernel::cgroups::members(cgroup, "cgroup.threads")
}
