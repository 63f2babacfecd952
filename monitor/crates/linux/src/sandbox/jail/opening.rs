//! Shows one more of the host's paths in a jail that is running.

use std::{
    fs::DirBuilder,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::DirBuilderExt,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, StatxFlags, mkdirat, mknodat, statx, symlinkat},
    io::Errno,
    mount::{MountPropagationFlags, OpenTreeFlags, mount_change},
    process::umask,
    thread::UnshareFlags,
};
use sandwatch_core::{
    jail::{GIT_COMMON, GIT_CONFIGS, GIT_HOOKS},
    policy::{FileEntry, Right},
};

use super::{
    Layout, Walk,
    build::{STAGE, attach, change_mount, copy, is_folder, open, tree},
    plan::{self, Part},
    shown,
    walk::Link,
};
use crate::{
    sandbox::{account::Account, scan},
    sys::{on_temporary_thread, unshare},
};

/// A jail has its own of these, or hides sockets in them.
const OWN_FOLDERS: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];

/// The mounts for a new entry, not yet attached to the jail.
pub struct Opening {
    path: PathBuf,
    tree: OwnedFd,
    /// The links by which the entry was spelled.
    links: Vec<Link>,
    /// The jail's mounts below the path, outermost first.
    inner: Vec<PathBuf>,
}

impl Layout {
    /// Adds an entry, with its symlinks followed, and gives that path. Makes a missing folder that is to be written.
    pub fn add_entry(&mut self, entry: &FileEntry) -> Result<PathBuf> {
        let walk = Walk::of(&entry.path, &self.user)?;
        let (path, name) = (walk.end.clone(), shown(&entry.path));
        if let Some(link) = walk.links.iter().find(|it| self.may_be_planted_link(it)) {
            bail!(
                "{name} leads through {}, a link that the sandbox could have made: if it is meant, allow {}",
                shown(&link.path),
                shown(&path)
            );
        }
        let is_own = OWN_FOLDERS.iter().any(|it| path.starts_with(it))
            || Path::new("/tmp").starts_with(&path);
        ensure!(!is_own, "the jail has its own {name}: add it to [files], and start a new run");
        ensure!(
            self.files.entry_for(&path).is_none_or(|it| it.right != Right::Deny),
            "[files] deny covers {name}"
        );
        let is_sealed = self.files.sealed.iter().any(|it| path.starts_with(it))
            || self.history.as_ref().is_some_and(|it| it.folder.starts_with(&path));
        let is_protected = self.files.right(&path) < entry.right
            && path.ancestors().skip(1).any(|it| self.files.right(it) == Right::Write);
        ensure!(
            entry.right == Right::Read || !is_sealed && !is_protected,
            "{name} is, or holds, what the sandbox must not change: change it yourself, or edit the policy and start a new run"
        );
        if let Some(inner) = self.unmountable_in(&path).filter(|_| entry.right == Right::Write) {
            bail!(
                "the sandbox could then make {}, which the policy protects: allow a folder further in, or add {name} to [files] write and start a new run",
                shown(inner)
            );
        }
        if !walk.exists && entry.is_folder && entry.right == Right::Write {
            let make = || Ok(DirBuilder::new().mode(0o700).recursive(true).create(&path)?);
            self.user.on_files(make).with_context(|| format!("can't make {name}"))?;
        }
        ensure!(
            self.on_host(&path).is_some(),
            "{name} is missing, or closed to {}: make it first, or for a folder to write in, end it with /",
            self.user.name
        );
        self.links.extend(walk.links);
        self.files.entries.push(FileEntry { path: path.clone(), ..entry.clone() });
        if entry.right == Right::Write {
            self.exposed.push(path.clone());
            self.protect_repositories(&path)?;
        }
        Ok(path)
    }

    /// A missing path in a new folder that must not be written. Only a keeper that knows it from the start can see to that.
    fn unmountable_in(&self, folder: &Path) -> Option<&Path> {
        let listed =
            self.files.entries.iter().filter(|it| it.right != Right::Write).map(|it| &it.path);
        let is_guarded = |path: &Path| {
            path.ancestors().any(|it| self.protected.iter().any(|known| known.path == it))
        };
        let is_open = |it: &&PathBuf| it.starts_with(folder) && *it != folder && !is_guarded(it);
        let missing = listed.filter(is_open).filter(|it| self.on_host(it).is_none());
        missing.chain(self.absent.iter().filter(is_open)).map(PathBuf::as_path).next()
    }

    /// Makes what git outside would run read-only, in the repositories that a new folder brings.
    fn protect_repositories(&mut self, folder: &Path) -> Result<()> {
        let found = scan::below(&[folder.into()], &self.user)?;
        let names = || GIT_CONFIGS.into_iter().chain([GIT_HOOKS, GIT_COMMON]);
        let settings = found.git_folders.iter().flat_map(|it| names().map(|name| it.join(name)));
        for path in settings.chain(found.git_pointers.iter().cloned()) {
            if !self.project.iter().any(|it| path.starts_with(it)) && self.on_host(&path).is_some()
            {
                self.narrow(&path);
            }
        }
        Ok(())
    }
}

impl Opening {
    /// Adds the entry to `layout`. `hide` gets the path, and the place at which it must hide what the jail may not use.
    pub fn prepare(
        layout: &mut Layout,
        entry: &FileEntry,
        hide: impl FnOnce(&Path, &Path) -> Result<()> + Send,
    ) -> Result<Self> {
        let (before, links) = (plan::of(layout)?, layout.links.len());
        let path = layout.add_entry(entry)?;
        let is_below = |(inner, part): &(&PathBuf, &Part)| {
            part.is_mount() && inner.starts_with(&path) && **inner != path
        };
        let inner = before.0.iter().filter(is_below).map(|(it, _)| it.clone()).collect();
        let (plan, user) = (plan::of(layout)?, &layout.user);
        let top = Part::Host(layout.files.right(&path));
        let tree = on_temporary_thread(|| {
            // Put together where the sandbox can't see it, so that what stays hidden never shows.
            unshare(UnshareFlags::NEWNS)?;
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            let below =
                plan.0.iter().filter(is_below).map(|(it, part)| Ok((it, tree(it, part, user)?)));
            let below = below.collect::<Result<Vec<_>>>()?;
            let whole = tree(&path, &top, user)?.context("it has no mount")?;
            if !is_folder(&whole)? {
                return Ok(whole);
            }
            attach(&whole, &open(CWD, STAGE.as_ref(), user)?)?;
            for (inner, tree) in below.iter().filter_map(|(it, tree)| Some((it, tree.as_ref()?))) {
                attach(tree, &open(whole.as_fd(), inner.strip_prefix(&path)?, user)?)?;
            }
            hide(&path, STAGE.as_ref())?;
            copy(STAGE.as_ref(), OpenTreeFlags::AT_RECURSIVE, user)
        })?;
        Ok(Self { path, tree, links: layout.links[links..].to_vec(), inner })
    }

    /// The calling thread must be in the jail's view.
    pub fn attach(&self, user: &Account) -> Result<()> {
        umask(Mode::empty());
        // The mounts themselves move on top, since processes work in them and the keeper has added to them.
        let is_outermost = |it: &&PathBuf| {
            !it.ancestors().skip(1).any(|above| self.inner.iter().any(|other| other == above))
        };
        let held = self
            .inner
            .iter()
            .filter(is_outermost)
            .filter_map(|it| Some((it, open(CWD, it, user).ok()?)));
        let held: Vec<_> = held.collect();
        let make = |folder: &OwnedFd, name: &Path| match is_folder(&self.tree) {
            Ok(false) => mknodat(folder, name, FileType::RegularFile, Mode::empty(), 0),
            _ => mkdirat(folder, name, Mode::from_raw_mode(0o755)),
        };
        attach(&self.tree, &make_way(&self.path, user, &make)?)?;
        for (path, mount) in held {
            // If it has gone from the host meanwhile, there is nothing to show.
            let _ = open(CWD, path, user).and_then(|place| attach(&mount, &place));
        }
        for link in &self.links {
            make_way(&link.path, user, &|folder, name| symlinkat(&link.text, folder, name))?;
        }
        Ok(())
    }
}

/// Opens a path through no link. What is missing of it is made in the jail's own tmpfs, the last name by `make`.
fn make_way(
    path: &Path,
    user: &Account,
    make: &dyn Fn(&OwnedFd, &Path) -> rustix::io::Result<()>,
) -> Result<OwnedFd> {
    let (Err(_), Some(parent), Some(name)) =
        (open(CWD, path, user), path.parent(), path.file_name())
    else {
        return open(CWD, path, user);
    };
    let folder =
        make_way(parent, user, &|folder, name| mkdirat(folder, name, Mode::from_raw_mode(0o755)))?;
    let device = |file: &OwnedFd| {
        statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty())
            .map(|it| (it.stx_dev_major, it.stx_dev_minor))
    };
    let own: Vec<_> = ["/", "/tmp"]
        .iter()
        .flat_map(|it| open(CWD, it.as_ref(), user))
        .flat_map(|it| device(&it))
        .collect();
    ensure!(own.contains(&device(&folder)?), "{} is gone from the host", shown(path));
    match make(&folder, name.as_ref()) {
        // The sandbox's own mount of that tmpfs must stay read-only.
        Err(Errno::ROFS) => {
            let writable = copy(parent, OpenTreeFlags::empty(), user)?;
            change_mount(&writable, (0, libc::MOUNT_ATTR_RDONLY), 0)?;
            make(&writable, name.as_ref())?;
        }
        result => result?,
    }
    open(folder.as_fd(), name.as_ref(), user)
}
