//! The file jail: what a policy's `[files]` come to on this host.
//!
//! [`Layout`] follows the entries' symlinks, `plan` turns it into mounts, and `build` makes them.

mod bare;
mod build;
mod plan;
mod walk;

use std::{
    fs::{DirBuilder, Metadata},
    os::unix::fs::{DirBuilderExt, FileTypeExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

pub use self::bare::bare_root;
use self::walk::{Link, Walk};
use super::account::Account;
use crate::{
    model::text::printable,
    policy::{FileEntry, Files, Mode, Policy, Right},
};

/// Links that programs count on, where the host has them.
const USUAL_LINKS: [&str; 7] = ["/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/var/run"];
const RESOLVERS: &str = "/etc/resolv.conf";

/// The run that a layout is for.
pub struct Site<'a> {
    pub user: &'a Account,
    pub cwd: &'a Path,
    pub home: Option<&'a Path>,
    pub program: &'a Path,
    /// What the sandbox must not change, with or without a jail.
    pub sealed: Vec<PathBuf>,
}

pub struct Layout {
    /// With the symlinks followed, and with what a jail has unasked.
    files: Files,
    /// To be there in a jail, so that paths are spelled as they are outside.
    links: Vec<Link>,
    /// Links on the way to what is read-only or hidden. They must stay as they are.
    fixed_links: Vec<PathBuf>,
    user: Account,
    cwd: PathBuf,
}

impl Layout {
    /// Under an enforcing policy, this makes the missing folders that the policy asks for.
    pub fn survey(policy: &Policy, site: &Site) -> Result<Self> {
        let (written, enforces) = (policy.files(), policy.mode() == Mode::Enforce);
        let is_root = site.user.uid.is_root();
        ensure!(
            !(enforces && is_root && written.confines()),
            "root can undo the mounts that [files] is enforced with: choose another user with `--user NAME`"
        );
        let mut layout = Self {
            files: Files { is_jail: written.is_jail, ..Files::default() },
            links: Vec::new(),
            fixed_links: Vec::new(),
            user: site.user.clone(),
            cwd: site.cwd.to_owned(),
        };
        let own = std::env::current_exe().ok().filter(|_| written.is_jail);
        // Those of /proc would lead into sandwatch's own process, and a jail has all of it anyway.
        let listed = written.entries.iter().filter(|it| !it.path.starts_with("/proc")).cloned();
        let unasked = unasked(policy, own.as_deref());
        layout.add(&listed.chain(unasked).collect::<Vec<_>>(), site, enforces)?;
        for path in
            site.sealed.iter().chain(&own).filter(|_| !is_root && (enforces || written.confines()))
        {
            let walk = Walk::of(&site.cwd.join(path), site.user)?;
            layout.fixed_links.extend(walk.links.into_iter().map(|link| link.path));
            layout.files.sealed.push(walk.end);
        }
        for path in USUAL_LINKS.iter().map(Path::new).chain(site.home) {
            layout.links.extend(Walk::of(path, site.user)?.links);
        }
        let program = Walk::of(&site.cwd.join(site.program), site.user)?;
        layout.links.extend(program.links);
        if enforces {
            layout.make_folders()?;
            layout.drop_absent()?;
            layout.check_start(&program.end)?;
        }
        Ok(layout)
    }

    fn add(&mut self, entries: &[FileEntry], site: &Site, enforces: bool) -> Result<()> {
        let walks = entries.iter().map(|entry| Walk::of(&entry.path, site.user));
        let walks = walks.collect::<Result<Vec<_>>>()?;
        let walked = || entries.iter().zip(&walks);
        let writable = walked().filter(|(entry, _)| entry.right == Right::Write);
        let mut exposed: Vec<_> = writable.map(|(_, walk)| walk.end.as_path()).collect();
        // A checkout brings its own links.
        exposed.extend(site.home.is_none_or(|it| !it.starts_with(site.cwd)).then_some(site.cwd));
        let may_be_planted =
            |link: &&Link| !link.is_roots && exposed.iter().any(|it| link.path.starts_with(it));

        let mut doubted = Vec::new();
        for (entry, walk) in walked() {
            let followed = FileEntry { path: walk.end.clone(), ..entry.clone() };
            self.links.extend(walk.links.iter().cloned());
            if entry.right != Right::Write {
                self.fixed_links.extend(walk.links.iter().map(|link| link.path.clone()));
            }
            match walk.links.iter().find(may_be_planted) {
                Some(link) if entry.right != Right::Deny => doubted.push((followed, link)),
                _ => self.files.entries.push(followed),
            }
        }
        // Such a link may lead where the sandbox could go anyway, and no further.
        let trusted = self.files.clone();
        for (entry, link) in doubted {
            if trusted.right(&entry.path) >= entry.right {
                self.files.entries.push(entry);
            } else if enforces && entry.line != 0 {
                let (link, target, key) =
                    (shown(&link.path), shown(&entry.path), entry.right.key());
                bail!(
                    "line {} of the policy leads to {target} through {link}, a link that a sandbox could have made: remove the link, or if it is meant, add {target} to [files] {key}",
                    entry.line
                );
            }
        }
        Ok(())
    }

    fn make_folders(&self) -> Result<()> {
        for entry in self.files.entries.iter().filter(|it| it.is_folder && !it.path.exists()) {
            let is_granted = self.files.right(&entry.path) == Right::Write;
            let is_taken = entry.path.parent().is_some_and(|it| self.files.right(it) > entry.right);
            if is_granted || is_taken {
                let mut folder = DirBuilder::new();
                folder.mode(0o700).recursive(is_granted);
                // Where the user can't make it, neither could the command.
                self.user.on_files(|| Ok(folder.create(&entry.path).is_ok()))?;
            }
        }
        Ok(())
    }

    /// Leaves out the grants that have nothing to give. The folders above a grant are open to all in a jail, so
    /// one that the user can't reach on the host is left out too.
    fn drop_absent(&mut self) -> Result<()> {
        let all = self.files.clone();
        let narrows = |entry: &FileEntry| {
            let mut above = entry.path.ancestors().skip(1);
            entry.right == Right::Deny || above.any(|it| all.right(it) > entry.right)
        };
        self.user.on_files(|| {
            self.files.entries.retain(|it| narrows(it) || it.path.symlink_metadata().is_ok());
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
            self.user.on_files(|| {
                self.cwd.metadata().with_context(|| {
                    format!(
                        "{} can't reach the working folder {}",
                        self.user.name,
                        shown(&self.cwd)
                    )
                })
            })?;
        }
        Ok(())
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// What the user would find at a path outside the sandbox.
    pub fn on_host(&self, path: &Path) -> Option<Metadata> {
        self.user.on_files(|| Ok(path.symlink_metadata()?)).ok()
    }

    /// Changes the calling thread's mount namespace, which must be its own, and its root and working folder.
    pub fn impose(&self) -> Result<()> {
        build::build(&plan::of(self)?, self)
    }
}

/// What a jail may read without an entry. These have no line.
fn unasked(policy: &Policy, own_program: Option<&Path>) -> Vec<FileEntry> {
    if !policy.files().is_jail {
        return Vec::new();
    }
    let mut paths = policy.unix_sockets();
    paths.retain(|path| !path.metadata().is_ok_and(|it| !it.file_type().is_socket()));
    // Hooks and the MCP proxy run it.
    paths.extend(own_program.map(Path::to_owned));
    // It is often a link into /run.
    paths.extend(policy.may_read(RESOLVERS).then(|| RESOLVERS.into()));
    paths.retain(|path| !policy.may_write(&path.to_string_lossy()));
    let entry = |path| FileEntry { path, right: Right::Read, is_folder: false, line: 0 };
    paths.into_iter().map(entry).collect()
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy(), 500)
}
