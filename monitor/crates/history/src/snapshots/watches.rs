//! Tells of every change in the project as it happens, whoever makes it. Without this, an edit that the user makes during
//! a run would count as part of the next call's.

use std::{collections::HashMap, mem::MaybeUninit, os::fd::OwnedFd, path::Path};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags},
    io::Errno,
};
use sandwatch_core::{model::text, snapshot::join};

const WANTED: WatchFlags = WatchFlags::CLOSE_WRITE
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW);
/// A flood must not keep the checks waiting for ever.
const MAX_EVENTS_AT_ONCE: usize = 16_384;

pub struct Watches {
    pub inotify: Option<OwnedFd>,
    /// By their watch descriptors.
    folders: HashMap<i32, String>,
    /// The kernel has refused some.
    pub has_gaps: bool,
}

impl Watches {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { has_gaps: inotify.is_none(), inotify, folders: HashMap::new() }
    }

    /// A folder that has been moved keeps its descriptor, and gets its new path here.
    pub fn add(&mut self, folder: &str, whole: &Path) {
        match self.inotify.as_ref().map(|it| inotify::add_watch(it, whole, WANTED)) {
            Some(Ok(descriptor)) => drop(self.folders.insert(descriptor, folder.into())),
            Some(Err(Errno::NOSPC | Errno::NOMEM)) => self.has_gaps = true,
            _ => {}
        }
    }

    /// The paths that may have changed, each with whether its writer is still at work. After an overflow, that is the
    /// project itself.
    pub fn take(&mut self) -> Vec<(String, bool)> {
        let Some(inotify) = &self.inotify else { return Vec::new() };
        let (mut buffer, mut paths) = ([MaybeUninit::uninit(); 16 << 10], Vec::new());
        let mut reader = Reader::new(inotify, &mut buffer);
        while (paths.len() < MAX_EVENTS_AT_ONCE || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                paths.push((String::new(), false));
            } else if event.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            } else if let Some((folder, name)) =
                self.folders.get(&event.wd()).zip(event.file_name())
            {
                paths.push((
                    join(folder, &text::from_bytes(name.to_bytes())),
                    event.events() == ReadFlags::MODIFY,
                ));
            }
        }
        paths
    }
}
