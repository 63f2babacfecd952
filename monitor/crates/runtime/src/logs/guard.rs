//! Detects changes to the logs, the policy and the hook settings, and drops log records that a tool may have forged.

use std::{
    collections::VecDeque,
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use sandwatch_core::model::{FileAccess, FileOp, Guarded, Input, Time, file_view::FileStatus};
use sandwatch_harness::paths;
use sandwatch_linux::files::{Budget, Links, Reader, Root, is_lost};
use serde::{Deserialize, Serialize};

use super::{Calls, log};

/// The limit on cuts, past which no log is believed, and on planted files, past which the oldest is forgotten.
const MAX_DISTRUSTED: usize = 4096;

/// A change to a file.
pub struct Touch<'a> {
    pub file: &'a FileAccess,
    pub opened: Option<Opened>,
    pub time: Time,
    pub pid: u32,
    /// The process descends from a harness.
    pub is_marked: bool,
}

/// A file at the moment of an open.
#[derive(Clone, Copy)]
pub struct Opened {
    pub inode: u64,
    pub size: u64,
}

/// Where in a log some of a poll's inputs were read.
pub struct Place {
    pub inputs: Range<usize>,
    pub path: PathBuf,
    pub inode: u64,
    /// The offset of the line's end.
    pub end: u64,
}

/// What a poll gave. It may be forged, until the kernel's records up to `time` have been gone through.
pub struct Unproven {
    pub time: Time,
    inputs: Vec<Input>,
    places: Vec<Place>,
}

impl Unproven {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }
}

/// From `time` on, a log is believed only up to `size`, and no other file of its name is.
#[derive(Clone, Serialize, Deserialize)]
struct Cut {
    path: String,
    inode: u64,
    size: u64,
    time: Time,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Distrust {
    cuts: Vec<Cut>,
    /// When there were too many cuts to keep.
    all_from: Option<Time>,
    /// Files in the places of logs that a tool has had open for writing, and no harness yet.
    planted: VecDeque<(String, u64)>,
}

impl Distrust {
    fn cut(&mut self, path: &Path, inode: u64, size: u64, time: Time) {
        let path = paths::text(path);
        let is_full = self.cuts.len() >= MAX_DISTRUSTED;
        match self.cuts.iter_mut().find(|cut| cut.inode == inode && cut.path == path) {
            Some(cut) => cut.size = cut.size.min(size),
            None if is_full => self.all_from = self.all_from.or(Some(time)),
            None => self.cuts.push(Cut { path, inode, size, time }),
        }
    }

    fn believes(&self, place: &Place, read: Time) -> bool {
        let path = paths::text(&place.path);
        let spoils = |cut: &Cut| {
            let is_same =
                log::is_same((cut.path.as_ref(), cut.inode), (path.as_ref(), place.inode));
            cut.time <= read && if is_same { place.end > cut.size } else { cut.path == path }
        };
        self.all_from.is_none_or(|from| read < from) && !self.cuts.iter().any(spoils)
    }
}

#[derive(Default)]
pub struct Guard {
    pub distrust: Distrust,
    /// Where the inputs of the last poll came from.
    pub places: Vec<Place>,
    /// Held open, so that its inode does not pass to another file.
    policy: Vec<(PathBuf, Reader)>,
}

impl Touch<'_> {
    /// Whether it changes what `path` names, or gives that file another name.
    fn reaches(&self, path: &Path) -> bool {
        let is = |name: &str| path == paths::path(name);
        let holds = |name: &str| path.starts_with(paths::path(name));
        let FileAccess { op, path: to, from, .. } = self.file;
        match op {
            FileOp::Write | FileOp::Truncate | FileOp::Delete | FileOp::Mknod => is(to),
            FileOp::Link => is(to) || from.as_deref().is_some_and(is),
            FileOp::Rename => holds(to) || from.as_deref().is_some_and(holds),
            FileOp::Symlink => holds(to),
            FileOp::Read | FileOp::Mkdir | FileOp::Chmod | FileOp::Chown => false,
        }
    }

    /// Whether this change opened the file, by whatever name. If the lookup times out, it is assumed to have.
    fn opens(
        &self,
        inode: u64,
        file: impl FnOnce() -> io::Result<FileStatus>,
        budget: &Budget,
    ) -> bool {
        if self.file.created || self.opened.is_none_or(|opened| opened.inode != inode) {
            return false;
        }
        let known = match file() {
            Ok(known) => known.id,
            Err(error) => return is_lost(&error),
        };
        // The record has no device, so the name is looked up. If that is gone already, the inode alone decides.
        let root = Root::of(self.pid, budget).unwrap_or_else(|| Root::own(budget));
        let named = root.find(&paths::path(&self.file.path), Links::Refuse).map(|it| it.stat.id);
        !named.is_ok_and(|it| it.inode == inode && it.device != known.device)
    }
}

impl Calls {
    pub(crate) fn guard_policy(&mut self, files: impl Iterator<Item = PathBuf>) {
        let root = Root::own(&self.budget);
        let open = |path: PathBuf| root.open(&path).ok().map(|file| (path, file));
        self.guard.policy = files.map(|it| root.resolve_path(&it)).filter_map(open).collect();
    }

    /// Tells which guarded file a change is to, and stops believing a log that a tool has touched.
    pub fn touched(&mut self, touch: &Touch) -> Option<Guarded> {
        if let Some(guarded) = self.touched_log(touch) {
            return Some(guarded);
        }
        let is_policy = self.guard.policy.iter().any(|(path, file)| {
            touch.reaches(path)
                || touch.opens(file.found().id.inode, || Ok(file.found()), &self.budget)
        });
        let mut hooks = self.seen().flat_map(|it| &it.hook_files);
        (is_policy.then_some(Guarded::Policy))
            .or_else(|| hooks.any(|path| touch.reaches(path)).then_some(Guarded::Hooks))
    }

    fn touched_log(&mut self, touch: &Touch) -> Option<Guarded> {
        let Touch { file, opened, time, is_marked, .. } = *touch;
        let distrust = &mut self.guard.distrust;
        let mut is_log = false;
        for log in &self.follower.logs {
            let (path, inode) = (&log.path, log.inode);
            if touch.reaches(path) || (is_marked && touch.opens(inode, || log.stat(), &self.budget))
            {
                is_log = true;
                if is_marked {
                    let size = match opened {
                        Some(opened) if opened.inode == inode => opened.size,
                        _ => log.stat().map_or(0, |it| it.size),
                    };
                    distrust.cut(path, inode, size, time);
                }
            }
        }
        if !is_log {
            for path in self.follower.watched().filter(|path| touch.reaches(path)) {
                is_log = true;
                if is_marked {
                    distrust.cut(path, 0, 0, time);
                }
            }
        }

        for database in self.databases.iter().map(|it| &it.path).filter(|_| is_marked) {
            let named = |end: &str| paths::path(&(paths::text(database) + end));
            if ["", "-wal", "-shm"].into_iter().any(|it| touch.reaches(&named(it))) {
                is_log = true;
                distrust.cut(database, 0, 0, time);
            }
        }

        // A tool may run an agent of its own, with a log of its own. That matters only if a harness takes it up.
        if let Some(Opened { inode, .. }) = opened {
            let path = paths::path(&file.path);
            let mut planted = distrust.planted.iter();
            let known = planted.position(|it| it.1 == inode && it.0 == file.path);
            if let (Some(index), false) = (known, is_marked) {
                distrust.planted.remove(index);
                if is_log && !file.created {
                    distrust.cut(&path, inode, 0, time);
                    return Some(Guarded::PlantedLog);
                }
            } else if is_marked
                && !is_log
                && known.is_none()
                && self.places.iter().any(|place| place.holds(&path))
            {
                if distrust.planted.len() >= MAX_DISTRUSTED {
                    distrust.planted.pop_front();
                }
                distrust.planted.push_back((file.path.clone(), inode));
            }
        }
        is_log.then_some(Guarded::Log)
    }

    /// Wraps the `inputs` that the last `poll` or `finish` put into an empty list. `time` is no earlier than that
    /// call's end.
    pub(crate) fn unproven(&mut self, inputs: Vec<Input>, time: Time) -> Unproven {
        Unproven { time, inputs, places: std::mem::take(&mut self.guard.places) }
    }

    /// Leaves out what a tool may have written, and gives each call to the harness that wrote it.
    pub(crate) fn believed(&self, read: Unproven) -> Vec<Input> {
        let mut inputs: Vec<_> = read.inputs.into_iter().map(Some).collect();
        for place in read.places {
            let line = inputs.get_mut(place.inputs.clone()).unwrap_or_default();
            if !self.guard.distrust.believes(&place, read.time) {
                line.fill(None);
            }
            for input in line {
                if let Some(Input::Call(call)) = input {
                    call.harness = self.handovers.writer(&place, read.time).or(call.harness);
                }
            }
        }
        inputs.into_iter().flatten().collect()
    }
}
