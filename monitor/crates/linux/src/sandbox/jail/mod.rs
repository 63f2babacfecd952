//! The file jail: resolves a policy's `[files]` on this host.
//!
//! [`Layout`] follows the entries' symlinks and what the project points to, `plan` turns it into mounts, and `build`
//! makes them.

mod bare;
mod build;
mod git_files;
mod git_folders;
mod git_view;
mod opening;
mod plan;
mod programs;
mod project;
mod repository;
mod settings;
mod walk;

use std::{
    ffi::{OsStr, OsString},
    fs::{DirBuilder, Metadata},
    os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::{
    fs::{Access, AtFlags, CWD, accessat},
    io::Errno,
};
use sandwatch_core::{
    harness::Specs,
    jail::Host,
    model::history_files,
    policy::{FileEntry, Files, Lines, Mode, Policy, Right},
};

use self::walk::Link;
pub use self::{
    bare::bare_root,
    build::mount_over,
    git_view::{EXTRA_CONFIG, PrivateFile},
    opening::Opening,
    repository::{follow, record_owner},
    walk::Walk,
};
use super::{
    account::Account,
    nofollow,
    protected::{Allows, Mount, Protected, private_name},
    random_hex,
    scan::Found,
    shown,
};

/// Links that programs count on, where the host has them.
const USUAL_LINKS: [&str; 7] = ["/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/var/run"];
const RESOLVERS: &str = "/etc/resolv.conf";

/// The run that a layout and a keeper are for.
pub struct Site<'a> {
    /// The command runs as this user.
    pub user: &'a Account,
    /// The history, and so the quarantine, is this user's.
    pub caller: &'a Account,
    pub cwd: &'a Path,
    pub env: &'a [(OsString, OsString)],
    pub program: &'a Path,
    pub harnesses: Specs,
    /// What the sandbox must not change under a policy, with or without a jail.
    pub sealed: Vec<PathBuf>,
    /// The folder of the history.
    pub history: Option<&'a Path>,
}

impl Site<'_> {
    fn variable(&self, wanted: &str) -> Option<&OsStr> {
        let found = self.env.iter().find(|(name, value)| name == wanted && !value.is_empty());
        found.map(|(_, value)| value.as_os_str())
    }

    pub fn home(&self) -> Option<&Path> {
        self.variable("HOME").map(Path::new).filter(|home| home.is_absolute())
    }

    /// A file's content, read as the user through no symlink. It is empty if the file can't be read.
    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        self.user.on_files(|| Ok(nofollow::read(path).unwrap_or_default()))
    }

    /// Whether a folder is the home folder, or above it.
    fn holds_home(&self, folder: &Path) -> bool {
        let homes = self.home().into_iter().chain(self.user.home.as_deref());
        let mut homes = homes.flat_map(|it| Walk::of(it, self.user)).filter(|it| it.exists);
        homes.any(|home| home.end.starts_with(folder))
    }
}

/// Where a run's history is, with the symlinks followed.
#[derive(Clone)]
pub struct History {
    pub folder: PathBuf,
    /// The folder serves others too, as the project or /tmp does, so only the history's files are read-only.
    pub is_shared: bool,
}

impl History {
    /// What the sandbox must not change.
    pub fn paths(&self) -> Vec<PathBuf> {
        let files = history_files::all().map(|name| self.folder.join(name));
        if self.is_shared { files.collect() } else { vec![self.folder.clone()] }
    }
}

#[derive(Clone)]
pub struct Layout {
    /// The policy's entries with their symlinks followed, plus a jail's implicit entries.
    pub files: Files,
    /// Symlinks to recreate in a jail, so that paths are spelled as they are outside.
    links: Vec<Link>,
    /// Links on the way to what is read-only or hidden. They must stay as they are.
    fixed_links: Vec<PathBuf>,
    /// Folders in which an earlier sandbox, or a checkout, could have put a link.
    exposed: Vec<PathBuf>,
    /// The paths of the `read` entries that were dropped, as the host lacks them.
    absent: Vec<PathBuf>,
    pub user: Account,
    pub cwd: PathBuf,
    /// Tells this run's files from those of another in the same project.
    pub id: String,
    pub history: Option<History>,
    /// The writable folders that are searched for repositories.
    pub project: Vec<PathBuf>,
    pub found: Found,
    pub protected: Vec<Protected>,
    pub private_files: Vec<PrivateFile>,
    /// Where git will not work as it does outside, and what to do about it.
    pub notes: Vec<String>,
    lines: Lines,
}

impl Layout {
    fn empty(user: &Account, cwd: &Path, is_jail: bool) -> Self {
        Self {
            files: Files { is_jail, ..Files::default() },
            links: Vec::new(),
            fixed_links: Vec::new(),
            exposed: Vec::new(),
            absent: Vec::new(),
            user: user.clone(),
            cwd: cwd.to_owned(),
            id: String::new(),
            history: None,
            project: Vec::new(),
            found: Found::default(),
            protected: Vec::new(),
            private_files: Vec::new(),
            notes: Vec::new(),
            lines: Lines::default(),
        }
    }

    /// The layout of a run with no jail: the host's files, with only the history read-only.
    pub fn open(site: &Site) -> Result<Self> {
        let mut layout = Self::empty(site.user, site.cwd, false);
        layout.seal_history(site)?;
        Ok(layout)
    }

    /// Resolves a policy's `[files]`. If the policy enforces, this also makes its missing writable folders.
    pub fn survey(policy: &Policy, site: &Site) -> Result<Self> {
        let (written, enforces) = (policy.files(), policy.mode() == Mode::Enforce);
        let is_root = site.user.uid.is_root();
        ensure!(
            !(enforces && is_root && written.confines()),
            "root can undo the mounts that [files] is enforced with: choose another user with `--user NAME`"
        );
        let mut layout = Self {
            id: random_hex()?,
            lines: policy.lines.clone(),
            ..Self::empty(site.user, site.cwd, written.is_jail)
        };
        let own = std::env::current_exe().ok().filter(|_| written.is_jail);
        // Entries under /proc would lead into sandwatch's own process, and a jail has all of it anyway.
        let listed = written.entries.iter().filter(|it| !it.path.starts_with("/proc"));
        let listed = listed.filter(|it| !git_folders::supersedes(it)).cloned();
        let implicit = implicit_entries(policy, own.as_deref());
        layout.add(&listed.chain(implicit).collect::<Vec<_>>(), site, enforces)?;
        let seals = !is_root && (enforces || written.confines());
        for path in site.sealed.iter().chain(&own).filter(|_| seals) {
            let Walk { end, exists, .. } = layout.fix_links(&site.cwd.join(path))?;
            if exists && Some(path) != own.as_ref() && layout.files.right(&end) == Right::Write {
                layout.protected.push(Protected::read_only(end.clone(), Allows::Nothing));
            }
            layout.files.sealed.push(end);
        }
        layout.seal_history(site)?;
        for path in USUAL_LINKS.iter().map(Path::new).chain(site.home()) {
            layout.links.extend(Walk::of(path, site.user)?.links);
        }
        let program = Walk::of(&site.cwd.join(site.program), site.user)?;
        layout.links.extend(program.links);
        if enforces {
            layout.check_home(site)?;
        }
        project::follow(&mut layout, site, enforces)?;
        if enforces {
            layout.check_start(&program.end)?;
            layout.make_folders()?;
            layout.drop_absent()?;
        }
        Ok(layout)
    }

    fn seal_history(&mut self, site: &Site) -> Result<()> {
        let Some(folder) = site.history else { return Ok(()) };
        let walk = self.fix_links(&site.cwd.join(folder))?;
        let is_sticky = walk.end.metadata().is_ok_and(|it| it.mode() & libc::S_ISVTX != 0);
        let is_shared = is_sticky || site.cwd.starts_with(&walk.end) || site.holds_home(&walk.end);
        let history = History { folder: walk.end, is_shared };
        self.files.sealed.extend(history.paths());
        self.history = Some(history);
        Ok(())
    }

    /// Resolves a path, and has the links on its way stay as they are.
    fn fix_links(&mut self, path: &Path) -> Result<Walk> {
        let walk = Walk::of(path, &self.user)?;
        self.fixed_links.extend(walk.links.iter().map(|link| link.path.clone()));
        Ok(walk)
    }

    fn is_exposed(&self, path: &Path) -> bool {
        self.exposed.iter().any(|it| path.starts_with(it))
    }

    /// Whether a sandbox could have chosen where this path leads.
    fn may_be_planted(&self, walk: &Walk) -> bool {
        walk.links.iter().any(|link| self.may_be_planted_link(link))
    }

    fn may_be_planted_link(&self, link: &Link) -> bool {
        !link.is_root_owned && self.is_exposed(&link.path)
    }

    /// Whether the host has this path, and the sandbox can't change it.
    pub(crate) fn is_beyond_reach(&self, path: &Path) -> bool {
        self.files.right(path) != Right::Write && self.on_host(path).is_some()
    }

    /// Gives at least this right, unless `deny` covers the path. The path has no symlink in it.
    fn grant(&mut self, path: &Path, right: Right) {
        if self.files.right(path) < right {
            self.files.entries.push(FileEntry::unwritten(path.into(), right));
        }
    }

    /// Takes back the right to write that [`Self::grant`] or a wider entry gave.
    fn narrow(&mut self, path: &Path) {
        if self.files.right(path) == Right::Write {
            self.files.entries.retain(|it| it.line != 0 || it.path != path);
            self.files.entries.push(FileEntry::unwritten(path.into(), Right::Read));
        }
    }

    /// Shows a path read-only, unless a sandbox could have redirected it. Gives the result of [`Self::keep_links`].
    fn show(&mut self, path: &Path, site: &Site) -> Result<bool> {
        let walk = Walk::of(path, site.user)?;
        if walk.exists && !self.may_be_planted(&walk) && !site.holds_home(&walk.end) {
            self.grant(&walk.end, Right::Read);
        }
        Ok(self.keep_links(walk))
    }

    /// Keeps the links on the way to a visible path. Gives whether the sandbox sees what the host has there.
    fn keep_links(&mut self, walk: Walk) -> bool {
        let is_visible = self.files.right(&walk.end) != Right::Deny;
        self.links.extend(walk.links.into_iter().filter(|_| is_visible));
        is_visible || !walk.exists
    }

    /// Adds a protected path, unless it is not writable anyway, or the policy names it in `write`.
    fn protect(&mut self, protected: Protected) {
        let path = &protected.path;
        let is_opened = self.files.entries.iter().any(|it| it.line != 0 && it.path == *path);
        if is_opened || self.files.right(path) != Right::Write {
            return;
        }
        if protected.mount.is_some() {
            self.files.entries.push(FileEntry::unwritten(path.clone(), Right::Read));
        }
        self.protected.push(protected);
    }

    /// Where the files that exist for this run alone are kept, in a git folder.
    pub(crate) fn private_folder(&self, git_folder: &Path) -> PathBuf {
        git_folder.join(private_name(&self.id))
    }

    /// The file that is seen in the place of a path.
    fn stand_in(&self, path: &Path) -> Option<&Path> {
        match &self.protected.iter().find(|it| it.path == path)?.mount {
            Some(Mount::StandIn(source)) if self.on_host(source).is_some() => Some(source),
            _ => None,
        }
    }

    fn check_home(&self, site: &Site) -> Result<()> {
        let opened = self.files.entries.iter().filter(|it| it.right == Right::Write);
        let (by_chance, meant): (Vec<_>, Vec<_>) =
            opened.filter(|it| site.holds_home(&it.path)).partition(|it| it.is_variable);
        if let (Some(entry), []) = (by_chance.first(), meant.as_slice()) {
            bail!(
                "{} would let the command write {}, and so all of the home folder: start in a project's folder, with TMPDIR elsewhere, or if it is meant, add \"~\" to [files] write",
                self.lines.in_policy(entry.line),
                shown(&entry.path)
            );
        }
        Ok(())
    }

    fn add(&mut self, entries: &[FileEntry], site: &Site, enforces: bool) -> Result<()> {
        let walks = entries.iter().map(|entry| Walk::of(&entry.path, site.user));
        let walks = walks.collect::<Result<Vec<_>>>()?;
        let walked = || entries.iter().zip(&walks);
        let writable = walked().filter(|(entry, _)| entry.right == Right::Write);
        self.exposed.extend(writable.map(|(_, walk)| walk.end.clone()));
        // A checkout brings its own links.
        let is_project = site.home().is_none_or(|it| !it.starts_with(site.cwd));
        self.exposed.extend(is_project.then(|| site.cwd.to_owned()));
        let mut doubted = Vec::new();
        for (entry, walk) in walked() {
            let followed = FileEntry { path: walk.end.clone(), ..entry.clone() };
            self.links.extend(walk.links.iter().cloned());
            if entry.right != Right::Write {
                self.fixed_links.extend(walk.links.iter().map(|link| link.path.clone()));
            }
            match walk.links.iter().find(|link| self.may_be_planted_link(link)) {
                Some(link) if entry.right != Right::Deny => doubted.push((followed, link)),
                _ => self.files.entries.push(followed),
            }
        }
        // A link that a sandbox could have planted may lead where the sandbox could go anyway, and no further.
        let trusted = self.files.clone();
        for (entry, link) in doubted {
            if trusted.right(&entry.path) >= entry.right {
                self.files.entries.push(entry);
            } else if enforces && entry.line != 0 {
                let (link, target, key) =
                    (shown(&link.path), shown(&entry.path), entry.right.key());
                bail!(
                    "{} leads to {target} through {link}, a link that a sandbox could have made: remove the link, or if it is meant, add {target} to [files] {key}",
                    self.lines.in_policy(entry.line)
                );
            }
        }
        Ok(())
    }

    fn make_folders(&self) -> Result<()> {
        for entry in self.files.entries.iter().filter(|it| it.is_folder && !it.path.exists()) {
            if self.files.right(&entry.path) == Right::Write {
                let mut folder = DirBuilder::new();
                folder.mode(0o700).recursive(true);
                // Where the user can't make it, neither could the command.
                self.user.on_files(|| Ok(folder.create(&entry.path).is_ok()))?;
            }
        }
        Ok(())
    }

    /// Drops the entries whose paths are missing. The folders above an entry are open to all in a jail, so
    /// an entry that the user can't reach on the host is dropped too.
    fn drop_absent(&mut self) -> Result<()> {
        let all = self.files.clone();
        let narrows = |entry: &FileEntry| {
            let mut above = entry.path.ancestors().skip(1);
            entry.right == Right::Deny || above.any(|it| all.right(it) > entry.right)
        };
        self.user.on_files(|| {
            let absent = self
                .files
                .entries
                .extract_if(.., |it| !narrows(it) && it.path.symlink_metadata().is_err());
            self.absent = absent.filter(|it| it.right == Right::Read).map(|it| it.path).collect();
            Ok(())
        })
    }

    fn check_start(&self, program: &Path) -> Result<()> {
        ensure!(
            self.files.entry_for(&self.cwd).is_none_or(|entry| entry.right != Right::Deny),
            "[files] deny hides the working folder {}: start in another",
            shown(&self.cwd)
        );
        ensure!(
            self.files.right(program) >= Right::Read,
            "the policy hides the command, {}: add its folder to [files] read, and keep it out of `deny`",
            shown(program)
        );
        if self.files.is_jail {
            let (name, cwd) = (&self.user.name, shown(&self.cwd));
            let failed = || format!("{name} can't reach the working folder {cwd}");
            self.user.on_files(|| self.cwd.metadata().with_context(failed))?;
        }
        Ok(())
    }

    /// What the user would find at a path outside the sandbox.
    pub fn on_host(&self, path: &Path) -> Option<Metadata> {
        self.user.on_files(|| Ok(path.symlink_metadata()?)).ok()
    }

    /// Changes the calling thread's mount namespace, which must be its own, and its root and working folder.
    pub(crate) fn impose(&self) -> Result<()> {
        build::build(&plan::of(self)?, self)
    }
}

impl Host for Layout {
    fn has(&self, path: &Path) -> bool {
        self.on_host(path).is_some()
    }

    fn is_full_folder(&self, path: &Path) -> bool {
        let has_entry = || Ok(path.read_dir()?.next().is_some_and(|it| it.is_ok()));
        self.on_host(path).is_some_and(|it| it.is_dir())
            && self.user.on_files(has_entry).unwrap_or(false)
    }

    fn forbids_writing(&self, path: &Path) -> bool {
        let is_closed =
            || Ok(accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS) == Err(Errno::ACCESS));
        self.on_host(path).is_some_and(|it| it.uid() != self.user.uid.as_raw())
            && self.user.on_files(is_closed).unwrap_or(false)
    }
}

/// The paths that a jail may read though the policy does not list them. Their line number is 0.
fn implicit_entries(policy: &Policy, own_program: Option<&Path>) -> Vec<FileEntry> {
    if !policy.files().is_jail {
        return Vec::new();
    }
    let mut paths = policy.unix_sockets();
    paths.retain(|path| !path.metadata().is_ok_and(|it| !it.file_type().is_socket()));
    // Hooks and the MCP proxy run sandwatch's own program.
    paths.extend(own_program.map(Path::to_owned));
    // resolv.conf is often a link into /run.
    paths.extend(policy.may_read(RESOLVERS).then(|| RESOLVERS.into()));
    paths.retain(|path| !policy.may_write(&path.to_string_lossy()));
    paths.into_iter().map(|path| FileEntry::unwritten(path, Right::Read)).collect()
}
