//! A thread that lives in one network namespace and serves it.

use std::{
    collections::HashSet,
    fs::{self, File},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::{runtime::Runtime, sync::oneshot};

use super::{Shared, config::Config, listen::Sockets, resolver::Resolver, upstream::Upstream};

/// A namespace's inode number, which is unique for as long as the namespace is held open.
pub type Id = u64;

pub struct Namespace {
    pub id: Id,
    pub fd: Arc<OwnedFd>,
    pub cookie: u64,
    /// Dropping the sender stops the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Namespace {
    /// Returns once the kernel redirects the namespace's queries. `is_first` says that it is the caller's.
    pub fn serve(file: File, is_first: bool, config: Config, shared: Arc<Shared>) -> Result<Self> {
        let id = file.metadata()?.ino();
        let is_trusted = is_first || is_run_by_the_host(&file);
        let fd = Arc::new(OwnedFd::from(file));
        let target = (!is_first).then(|| Arc::clone(&fd));
        let start = move || -> Result<(Runtime, u64)> {
            if let Some(target) = target {
                move_into_link_name_space(target.as_fd(), Some(LinkNameSpaceType::Network))
                    .context("can't enter the namespace")?;
            }
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let _context = runtime.enter();
            let sockets = Sockets::bind().context("can't listen on loopback")?;
            let netns = sockets.netns;
            shared.maps.set_proxy(netns, sockets.port)?;
            let upstream = Upstream::new(Arc::clone(&shared.exchanges));
            let connections = Arc::clone(&shared.connections);
            let resolver = Resolver { shared, netns, config, upstream, is_trusted };
            sockets.spawn(&Arc::new(resolver), &connections);
            Ok((runtime, netns))
        };
        let (tell, told) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("dns".into()).spawn(move || match start() {
            Ok((runtime, cookie)) => {
                let _ = tell.send(Ok(cookie));
                let _ = runtime.block_on(stopped);
            }
            Err(error) => drop(tell.send(Err(error))),
        })?;
        let cookie = told.recv().context("its thread has ended")??;
        Ok(Self { id, fd, cookie, thread: Some((stop, thread)) })
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Whether the namespace belongs to the monitor's user namespace, so that only root can configure it.
fn is_run_by_the_host(netns: &File) -> bool {
    // SAFETY: this request takes no argument.
    let owner = unsafe { libc::ioctl(netns.as_raw_fd(), libc::NS_GET_USERNS) };
    // SAFETY: on success it gives a new descriptor, which nothing else owns.
    let owner = (owner >= 0).then(|| unsafe { File::from_raw_fd(owner) });
    let owner = owner.and_then(|owner| owner.metadata().ok());
    let own = fs::metadata("/proc/self/ns/user").ok();
    owner.zip(own).is_some_and(|(owner, own)| owner.ino() == own.ino())
}

/// The network namespaces of a process's threads, which need not agree.
pub fn of_process(pid: u32) -> impl Iterator<Item = (Id, File)> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| {
        let netns = File::open(thread.path().join("ns/net")).ok()?;
        Some((netns.metadata().ok()?.ino(), netns))
    })
}

/// Those of `ids` that no thread of the cgroup tree is in.
pub fn deserted(mut ids: HashSet<Id>, cgroup: &Path) -> HashSet<Id> {
    let mut folders = vec![cgroup.to_owned()];
    while let Some(folder) = folders.pop().filter(|_| !ids.is_empty()) {
        let threads = fs::read_to_string(folder.join("cgroup.threads")).unwrap_or_default();
        for thread in threads.lines() {
            if let Ok(netns) = fs::metadata(format!("/proc/{thread}/ns/net")) {
                ids.remove(&netns.ino());
            }
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(below.map(|entry| entry.path()));
    }
    ids
}
