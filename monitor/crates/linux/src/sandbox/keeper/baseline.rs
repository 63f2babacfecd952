//! What one protected path held when it was last known to be good, and the check of the path against that.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::{File, Metadata},
    io::ErrorKind,
    ops::Bound,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use sandwatch_core::{
    jail::GIT_COMMON,
    model::{
        Revert,
        text::path::{path_of, spell},
    },
};
use serde::{Deserialize, Serialize};

use super::{
    Host,
    git_config::WorkingCopy,
    judge::{Judgement, judge},
    quarantine::{SUFFIX, short_name},
    snapshot::{CLOCK_STEP, Content, FileVersion, Listing, Snapshot, change_time},
};
use crate::sandbox::{
    git, ignoring, nofollow,
    protected::{Allows, GIT_COMMON_PLACEHOLDER, Mount, Protected},
    random_hex, scan,
};

/// A mounted folder with more files than this is not checked. Only its mount is renewed.
const MAX_MOUNTED_FILES: usize = 200;
/// How long a file may be half written, or missing while a program replaces it, before it is judged as it is.
const SETTLE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Baseline {
    pub protected: Protected,
    /// The deepest part of the path that existed at the start.
    #[serde(with = "sandwatch_core::model::text::path")]
    top: PathBuf,
    /// The known-good files, by their paths as events spell them.
    files: BTreeMap<String, Snapshot>,
    /// For a git config: the content that the user last gave it.
    pub original: String,
    copy: Option<WorkingCopy>,
    /// What is at the path was made as its placeholder, by this run or by another.
    pub is_placeholder: bool,
    is_mounted: bool,
    /// The path is in a repository that was not in the project at the start.
    pub is_found_later: bool,
    /// For a `.git` or `commondir` file: the folder of the project that it led to at the start.
    first_target: Option<String>,
    /// When the last conclusive check began, and the inodes that it found.
    #[serde(skip)]
    last_check: Option<(Instant, BTreeMap<PathBuf, u64>)>,
    /// The file that the sandbox's mount rests on. While it is held, no other file gets its inode number.
    #[serde(skip)]
    mount_point: Option<File>,
    /// The mount predates the sandbox, so any change below it was made from outside.
    #[serde(skip)]
    has_first_mount: bool,
    /// Since when a check has been waiting for a write to end.
    #[serde(skip)]
    pub unsettled_since: Option<Instant>,
}

impl Baseline {
    /// For a path that the sandbox has made. All that is there is judged.
    pub fn empty(protected: Protected) -> Self {
        let mut present = protected.path.ancestors().filter(|it| nofollow::metadata(it).is_ok());
        Self { top: present.next().unwrap_or(&protected.path).into(), protected, ..Self::default() }
    }

    /// Records what is at the path as known-good. The sandbox has not begun, and the jail is about to mount over it.
    pub fn begin(&mut self, host: &mut Host) {
        self.mount_point = self.protected.mount.as_ref().and_then(|_| self.hold(host));
        self.is_mounted = self.mount_point.is_some();
        self.has_first_mount = self.is_mounted;
        let listing = self.list(host, if self.is_mounted { MAX_MOUNTED_FILES } else { usize::MAX });
        if self.is_mounted && listing.files.len() > MAX_MOUNTED_FILES {
            self.protected.allows = Allows::Anything;
            return;
        }
        self.last_check = Some((Instant::now(), listing.inodes()));
        for (path, found) in listing.files {
            if let Ok(snapshot) = host.as_user(|| Snapshot::take(&path, &found)) {
                self.remember(&path, &found, &snapshot, host);
                self.accept(&path, snapshot, true);
            }
        }
        if let Some(target) = self.target(host).filter(|it| host.is_in_project(it)) {
            self.first_target = Some(spell(&target));
            // It may not exist yet, and then no search has found it.
            host.pointed_to.push(target);
        }
        if let Some(path) = self.protected.working_copy() {
            self.copy = WorkingCopy::make(path, &self.original, host);
        }
    }

    /// What a file held when it was last good.
    pub fn known(&self, path: &Path) -> Option<&Snapshot> {
        self.files.get(&spell(path))
    }

    /// Where the path leads now, if it is a `.git` or `commondir` file.
    fn target(&self, host: &Host) -> Option<PathBuf> {
        let is_pointer = self.protected.allows == Allows::PointerIntoProject;
        Some(is_pointer.then(|| scan::target_of(&self.protected.path, &host.user))??.end)
    }

    /// Has a pointer judged anew if its text is the same, but a link on its way now leads it elsewhere.
    fn notice_detour(&mut self, host: &Host) {
        let Some(first) = &self.first_target else { return };
        let path = &self.protected.path;
        let now = || host.as_user(|| Snapshot::take(path, &nofollow::metadata(path)?));
        if let Some(known) = self.known(path)
            && let Some(target) = self.target(host).map(|it| spell(&it)).filter(|it| it != first)
            && now().is_ok_and(|it| it.content == known.content)
        {
            self.first_target = Some(target);
            self.files.clear();
            // As for a file that is moved here, the link is the user's if the sandbox has named no file meanwhile.
            self.last_check.iter_mut().for_each(|(_, inodes)| inodes.clear());
        }
    }

    /// A copy that checks nothing, and serves only to remove the placeholder.
    pub fn for_cleanup(&self) -> Self {
        let protected = Protected { allows: Allows::Anything, ..self.protected.clone() };
        Self { is_placeholder: self.is_placeholder, ..Self::empty(protected) }
    }

    /// Whether a change to one of these paths affects this baseline.
    pub fn is_touched_by(&self, changed: &BTreeSet<PathBuf>) -> bool {
        let touches = |path: &Path| {
            let next = changed.range::<Path, _>((Bound::Included(path), Bound::Unbounded)).next();
            next.is_some_and(|it| it.starts_with(path))
                || path.ancestors().any(|it| changed.contains(it))
        };
        touches(&self.protected.path)
            || self.protected.working_copy().is_some_and(|it| touches(&it))
    }

    /// For a baseline from the journal of a killed run. What a mount covered then was changed from outside, if at all.
    pub fn resume(&mut self, host: &Host) {
        self.mount_point = self.hold(host).filter(|_| self.is_mounted);
        self.has_first_mount = self.mount_point.is_some();
    }

    /// Puts back what the sandbox has planted, and renews the mount. Gives whether the baseline has changed.
    pub fn check(&mut self, host: &mut Host) -> bool {
        let is_overdue =
            host.is_over || self.unsettled_since.is_some_and(|it| it.elapsed() > SETTLE_TIMEOUT);
        let was_mounted = self.is_mounted;
        self.renew_mount(host, was_mounted || self.protected.allows == Allows::Anything);
        self.notice_detour(host);
        let (began, mut has_changed, mut is_settled) = (Instant::now(), false, true);
        let listing = self.list(host, usize::MAX);
        let present: BTreeMap<_, _> = listing.files.iter().map(|it| (spell(&it.0), it)).collect();
        for (name, (path, found)) in &present {
            let known =
                self.files.get(name).filter(|it| !host.is_over || it.content == Content::Other);
            if known.is_none_or(|it| it.version != Some(FileVersion::of(found))) {
                let checked = self.check_file(path, found, host, is_overdue);
                has_changed |= checked == Some(true);
                is_settled &= checked.is_some();
            }
        }
        if is_settled {
            self.last_check = Some((began, listing.inodes()));
        }
        // Nothing is planted by a removal, and the user's own can't be told from the sandbox's.
        let count = self.files.len();
        is_settled &= self.files.keys().all(|it| present.contains_key(it));
        self.files.retain(|name, _| !is_overdue || present.contains_key(name));
        if self.protected.placeholder.is_some() && !host.is_over && self.hold(host).is_none() {
            is_settled &= !was_mounted && self.unsettled_since.is_none();
            if is_overdue && host.as_user(|| self.protected.make_placeholder()).is_ok() {
                self.is_placeholder = true;
                self.renew_mount(host, true);
            }
        }
        if let (Some(copy), Some(saved)) = (&mut self.copy, self.files.values_mut().next()) {
            let synced = copy.sync(&self.protected.path, saved, &self.original, host);
            has_changed |= synced == Some(true);
            is_settled &= synced.is_some();
        }
        self.renew_mount(host, !self.files.is_empty());
        self.unsettled_since =
            (!is_settled && !is_overdue).then(|| self.unsettled_since.unwrap_or_else(Instant::now));
        has_changed || self.files.len() != count || self.is_mounted != was_mounted
    }

    /// Gives whether the baseline has changed, or None if the file must be looked at again soon.
    fn check_file(
        &mut self,
        path: &Path,
        found: &Metadata,
        host: &mut Host,
        is_overdue: bool,
    ) -> Option<bool> {
        let snapshot = host.as_user(|| Snapshot::take(path, found)).ok()?;
        let known = self.files.get_mut(&spell(path));
        if let Some(known) =
            known.filter(|it| it.content == snapshot.content && it.content != Content::Other)
        {
            known.clone_from(&snapshot);
            self.remember(path, found, &snapshot, host);
            return Some(false);
        }
        let has_moved = |(name, content): &(OsString, Content)| {
            path.ends_with(name) && *content == snapshot.content
        };
        let is_users = self.has_first_mount
            || self.is_found_later
                && host.git_files.get(&(found.dev(), found.ino())).is_some_and(has_moved)
            || host.users_since.is_some_and(|it| change_time(found) > it)
            || host.notifier.is_from_outside(found, snapshot.bytes().as_deref());
        // A write that ended during the read has left a notice of another content.
        let is_steady = host
            .as_user(|| nofollow::metadata(path))
            .is_ok_and(|it| FileVersion::of(&it) == FileVersion::of(found));
        if (snapshot.is_being_written || !is_steady) && !is_overdue {
            return None;
        }
        let judgement = if is_users { Judgement::Good } else { judge(self, path, &snapshot, host) };
        let is_planted = matches!(judgement, Judgement::Planted | Judgement::PartlyPlanted(..));
        let is_users =
            is_users || is_planted && self.is_named_outside(path, found, host, is_overdue)?;
        let (keys, replacement) = match if is_users { Judgement::Good } else { judgement } {
            Judgement::Good => {
                self.remember(path, found, &snapshot, host);
                self.accept(path, snapshot, is_users);
                return Some(true);
            }
            Judgement::Tolerated => return Some(false),
            Judgement::Planted => (None, self.known(path).cloned()),
            Judgement::PartlyPlanted(keys, content) => {
                let mode = if found.is_file() { snapshot.mode } else { 0o644 };
                (Some(keys), Some(Snapshot::of_text(content, mode)))
            }
        };
        let outcome = put_back(path, &snapshot, replacement.as_ref(), host);
        if outcome.is_err() || keys.as_ref().is_none_or(|it| !it.is_empty()) {
            host.report(Revert { keys: keys.unwrap_or_default(), ..Revert::of(path) }, outcome);
        }
        if let Some(replacement) = replacement {
            self.accept(path, replacement, false);
        }
        Some(true)
    }

    /// Whether the user has moved or linked this file here. None if that can't be told yet.
    fn is_named_outside(
        &self,
        path: &Path,
        found: &Metadata,
        host: &mut Host,
        is_overdue: bool,
    ) -> Option<bool> {
        let last = self
            .last_check
            .as_ref()
            .filter(|(_, inodes)| !is_overdue && inodes.get(path) != Some(&found.ino()));
        let Some((checked, _)) = last else { return Some(false) };
        if host.notifier.was_written_inside(found, *checked) {
            return Some(false);
        }
        // The answer must reach to when the file got its name, which has set its change time.
        let age = change_time(found).elapsed().unwrap_or_default().saturating_sub(CLOCK_STEP);
        let seen = self.unsettled_since.unwrap_or_else(Instant::now);
        host.quiet.between(*checked, seen.max(Instant::now().checked_sub(age)?))
    }

    fn remember(&self, path: &Path, found: &Metadata, good: &Snapshot, host: &mut Host) {
        if matches!(self.protected.allows, Allows::Samples | Allows::InertKeys)
            && !self.is_found_later
        {
            let name = path.file_name().unwrap_or_default().into();
            host.git_files.insert((found.dev(), found.ino()), (name, good.content.clone()));
        }
    }

    /// `moved` gives each path's new place.
    pub fn relocate(&mut self, moved: &dyn Fn(&Path) -> PathBuf) {
        let respelled = |name: &str| spell(&moved(&path_of(name)));
        (self.protected.path, self.top) = (moved(&self.protected.path), moved(&self.top));
        let files = std::mem::take(&mut self.files).into_iter();
        self.files = files.map(|(name, it)| (respelled(&name), it)).collect();
        self.first_target = self.first_target.as_deref().map(respelled);
        if let Allows::Checkouts(blobs) = &mut self.protected.allows {
            *blobs = blobs.iter().map(|(name, id)| (respelled(name), id.clone())).collect();
        }
        if let Some(Mount::StandIn(source)) = &mut self.protected.mount {
            *source = moved(source);
        }
        self.copy.iter_mut().for_each(|it| it.path = moved(&it.path));
    }

    fn accept(&mut self, path: &Path, snapshot: Snapshot, is_users: bool) {
        match (&mut self.protected.allows, &snapshot.content) {
            // `git stash pop` brings back what the file held before.
            (Allows::Checkouts(blobs), _) => {
                blobs.extend(
                    snapshot.bytes().map(|it| (spell(path), git::blob_ids(&it)[0].clone())),
                );
            }
            (Allows::InertKeys, Content::File(text)) if is_users => {
                self.original.clone_from(text);
                self.copy.iter_mut().for_each(|it| it.is_outdated = true);
            }
            _ => {}
        }
        self.files.insert(spell(path), snapshot);
    }

    /// Lists the files at the protected path, and watches the folders that it finds.
    fn list(&self, host: &mut Host, limit: usize) -> Listing {
        let Protected { path, allows, .. } = &self.protected;
        // Between the top and the path, a link would bypass the protection.
        let mut way: Vec<_> =
            path.ancestors().skip(1).take_while(|it| it.starts_with(&self.top)).collect();
        way.reverse();
        let is_link =
            |it: &&Path| host.as_user(|| nofollow::metadata(it)).is_ok_and(|it| it.is_symlink());
        let start = way.iter().copied().skip(1).find(is_link).unwrap_or(path);
        way.iter().copied().chain(path.parent()).for_each(|it| host.watch(it));
        let is_one_file = matches!(allows, Allows::InertKeys | Allows::PointerIntoProject);
        let skips = |it: &Path| {
            is_one_file || host.protected.contains(it) || host.harnesses.holds_worktrees(it)
        };
        if *allows == Allows::Anything {
            return Listing::default();
        }
        let listing = host.as_user(|| Ok(Listing::of(start, limit, &skips))).unwrap_or_default();
        if listing.files.len() <= limit {
            listing.folders.iter().for_each(|it| host.watch(it));
        }
        listing
    }

    fn hold(&self, host: &Host) -> Option<File> {
        host.as_user(|| nofollow::hold(&self.protected.path)).ok()
    }

    /// Mounts again if needed: the kernel drops a mount when its file is removed or replaced from outside.
    fn renew_mount(&mut self, host: &Host, may_mount: bool) {
        let Some(mount) = &self.protected.mount else { return };
        let identity =
            |file: &File| host.as_user(|| file.metadata()).ok().map(|it| (it.dev(), it.ino()));
        let present = self.hold(host);
        if present.is_some()
            && present.as_ref().and_then(identity) == self.mount_point.as_ref().and_then(identity)
        {
            return;
        }
        self.has_first_mount = false;
        self.mount_point = present.filter(|_| may_mount && host.mount(&self.protected.path, mount));
        self.is_mounted = self.mount_point.is_some();
    }

    /// Removes the empty files and folders that the sandbox has left at a path which was missing.
    pub fn sweep(&self, host: &mut Host) {
        let path = &self.protected.path;
        // A repository that was copied or moved has brought this run's own files.
        if self.is_found_later
            && path.ends_with(GIT_COMMON)
            && host.as_user(|| nofollow::remove_all(&path.with_file_name(&host.private))).is_ok()
        {
            let _ = host.as_user(|| nofollow::remove_unchanged(path, GIT_COMMON_PLACEHOLDER));
            let config = path.with_file_name("config.worktree");
            let _ = host.as_user(|| nofollow::remove_unchanged(&config, ""));
        }
        if matches!(self.protected.allows, Allows::Samples | Allows::InertKeys) {
            return;
        }
        let listing = self.list(host, usize::MAX);
        let is_stray = |(path, found): &&(PathBuf, Metadata)| {
            found.is_file() && found.len() == 0 && !self.files.contains_key(&spell(path))
        };
        let was_missing = self.top != self.protected.path && !self.is_placeholder;
        let folders = listing.folders.iter().rev().filter(|_| was_missing);
        for path in listing.files.iter().filter(is_stray).map(|it| &it.0).chain(folders) {
            // A folder that is not empty stays.
            let _ = host.as_user(|| nofollow::remove(path));
        }
    }
}

/// Quarantines a planted file and restores the good one. Gives where the planted file is kept.
fn put_back(
    path: &Path,
    planted: &Snapshot,
    good: Option<&Snapshot>,
    host: &mut Host,
) -> Result<PathBuf> {
    let copy = planted.bytes().and_then(|bytes| host.quarantine.keep(path, &bytes).ok());
    let kept = if let Some(copy) = copy {
        host.as_user(|| {
            ignoring(ErrorKind::NotFound, nofollow::with_access(path, nofollow::remove))
        })?;
        copy
    } else {
        let name = format!("{}.{}.{SUFFIX}", short_name(path), random_hex()?);
        host.as_user(|| nofollow::with_access(path, |it| nofollow::rename(it, name.as_ref())))?;
        path.with_file_name(name)
    };
    // If the sandbox has made the file again meanwhile, the next check finds that.
    host.as_user(|| ignoring(ErrorKind::AlreadyExists, good.map_or(Ok(()), |it| it.write(path))))?;
    Ok(kept)
}
