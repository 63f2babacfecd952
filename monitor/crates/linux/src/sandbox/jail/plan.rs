//! From a layout to the mounts that give it.

use std::{
    collections::BTreeMap,
    fs,
    io::IsTerminal,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use rustix::{
    fs::{Access, AtFlags, CWD, accessat},
    stdio::{stderr, stdin, stdout},
};
use sandwatch_core::policy::{DEVICES, Right};

use super::{History, Layout, walk::Walk};
use crate::kernel::fd_path;

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// What the host has at this path, with the mounts below it.
    Host(Right),
    /// This other file or link of the host's, read-only.
    StandIn(PathBuf),
    /// The history's folder, with the folders above it that the user could rename, outermost first.
    History {
        right: Right,
        above: Vec<PathBuf>,
    },
    /// The host's sysfs alone, and so without cgroupfs.
    Sys,
    /// A read-only tmpfs that holds the way to other parts.
    Frame,
    /// A tmpfs for all to write in.
    Scratch,
    /// A devpts of its own, which leaves out the user's other terminals.
    Terminals,
    /// The terminal that the command is started on.
    Console(PathBuf),
    /// Links and folders are made only where the host's own are not visible.
    Link(PathBuf),
    Folder,
}

impl Part {
    pub fn is_mount(&self) -> bool {
        !matches!(self, Self::Link(_) | Self::Folder)
    }

    /// Whether names can be made in it without touching the host.
    pub fn is_own(&self) -> bool {
        matches!(self, Self::Frame | Self::Scratch)
    }
}

/// A folder comes before what is in it.
#[derive(Default)]
pub struct Plan(pub BTreeMap<PathBuf, Part>);

impl Plan {
    /// The mount that holds a path's name.
    pub fn above(&self, path: &Path) -> Option<&Part> {
        path.ancestors().skip(1).filter_map(|it| self.0.get(it)).find(|part| part.is_mount())
    }

    pub fn offer(&mut self, path: impl Into<PathBuf>, part: Part) {
        self.0.entry(path.into()).or_insert(part);
    }
}

pub fn of(layout: &Layout) -> Result<Plan> {
    let Layout { files, user, .. } = layout;
    let mut plan = Plan::default();
    let history = layout.history.as_ref().map(History::paths).unwrap_or_default();
    let sealed = files.sealed.iter().filter(|it| !history.contains(it));
    // The folders that hold a missing path must stay, or a link could take the place of one.
    let mut ways: Vec<_> =
        layout.protected.iter().filter(|it| it.mount.is_some()).map(|it| it.path.clone()).collect();
    for path in files.entries.iter().map(|entry| &entry.path).chain(sealed) {
        if Walk::of(path, user)?.exists {
            let stand_in = layout.stand_in(path).map(|it| Part::StandIn(it.into()));
            plan.offer(path, stand_in.unwrap_or(Part::Host(files.right(path))));
        }
    }
    if files.is_jail {
        add_defaults(&mut plan, layout);
    } else {
        plan.offer("/", Part::Host(Right::Write));
    }
    let mut plan = without_needless(plan);

    // A mount moves with a folder above it that is renamed, and a mount point can't be renamed.
    let is_narrowed = |part: &Part| matches!(part, Part::Host(Right::Read | Right::Deny));
    let narrowed = plan.0.iter().filter(|(_, part)| is_narrowed(part)).map(|(path, _)| path);
    ways.extend(narrowed.chain(&layout.fixed_links).cloned());
    for path in ways.iter().flat_map(|path| path.ancestors()) {
        if can_be_renamed(path, &plan, layout)? && layout.on_host(path).is_some() {
            plan.offer(path, Part::Host(Right::Write));
        }
    }
    if let Some(history) = &layout.history {
        seal(&mut plan, history, layout)?;
    }
    Ok(plan)
}

fn seal(plan: &mut Plan, history: &History, layout: &Layout) -> Result<()> {
    let folder = &history.folder;
    let holder = plan.0.get(folder).or_else(|| plan.above(folder));
    if holder == Some(&Part::Host(Right::Write)) && folder.parent().is_some() {
        let mut above = Vec::new();
        for path in folder.ancestors().skip(1) {
            if can_be_renamed(path, plan, layout)? {
                above.insert(0, path.to_owned());
            }
        }
        let right = if history.is_shared { Right::Write } else { Right::Read };
        plan.0.insert(folder.clone(), Part::History { right, above });
    }
    Ok(())
}

/// Adds what every jail has, where the policy has put nothing.
fn add_defaults(plan: &mut Plan, layout: &Layout) {
    plan.offer("/", Part::Frame);
    plan.offer("/proc", Part::Host(Right::Write));
    plan.offer("/sys", Part::Sys);
    if !plan.0.contains_key(Path::new("/dev")) {
        plan.offer("/dev", Part::Frame);
        for device in DEVICES.into_iter().filter(|it| Path::new(it).exists()) {
            plan.offer(device, Part::Host(Right::Write));
        }
        for (path, text) in DEVICE_LINKS {
            plan.offer(path, Part::Link(text.into()));
        }
        plan.offer("/dev/pts", Part::Terminals);
        if let Some(terminal) = terminal() {
            plan.offer("/dev/console", Part::Console(terminal));
        }
    }
    plan.offer("/dev/shm", Part::Scratch);
    for link in &layout.links {
        plan.offer(&link.path, Part::Link(link.text.clone()));
    }
    // Bubblewrap mounts on it, and a harness's own sandbox writes in it whatever TMPDIR is.
    if layout.files.right("/tmp".as_ref()) == Right::Deny {
        plan.offer("/tmp", Part::Scratch);
    }
    plan.offer(&layout.cwd, Part::Folder);
}

/// Drops the mounts that change nothing, since no file can be renamed from one mount to another.
fn without_needless(all: Plan) -> Plan {
    let mut plan = Plan::default();
    for (path, part) in all.0 {
        let is_needed = match (plan.above(&path), &part) {
            (None, _) => true,
            (Some(Part::Host(Right::Deny)), _) => false,
            (Some(above), Part::Host(Right::Deny)) => !above.is_own(),
            (Some(above), Part::Host(_)) => *above != part,
            (Some(above), Part::Link(_) | Part::Folder) => above.is_own(),
            (Some(above), _) => above.is_own() || path.exists(),
        };
        if is_needed {
            plan.0.insert(path, part);
        }
    }
    plan
}

fn can_be_renamed(path: &Path, plan: &Plan, layout: &Layout) -> Result<bool> {
    let is_writable = plan.above(path) == Some(&Part::Host(Right::Write));
    let Some(parent) = path.parent().filter(|_| is_writable) else { return Ok(false) };
    let uid = layout.user.uid.as_raw();
    layout.user.on_files(|| {
        // The user may be able to make an unreadable folder readable later.
        let (Ok(folder), Ok(own)) = (parent.metadata(), path.symlink_metadata()) else {
            return Ok(true);
        };
        let is_sticky = folder.mode() & libc::S_ISVTX != 0;
        let is_open = accessat(CWD, parent, Access::WRITE_OK, AtFlags::EACCESS).is_ok();
        Ok(folder.uid() == uid || (is_open && (!is_sticky || own.uid() == uid)))
    })
}

fn terminal() -> Option<PathBuf> {
    let stream = [stdin(), stdout(), stderr()].into_iter().find(IsTerminal::is_terminal)?;
    let name = fs::read_link(fd_path(&stream)).ok()?;
    let (named, held) = (name.metadata().ok()?, rustix::fs::fstat(stream).ok()?);
    ((named.dev(), named.ino()) == (held.st_dev, held.st_ino)).then_some(name)
}
