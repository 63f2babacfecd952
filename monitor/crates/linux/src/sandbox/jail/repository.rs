//! The git repository that the starting folder is in.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::Result;
use sandwatch_core::policy::Right;

use super::{Layout, Site, shown, walk::Walk};
use crate::sandbox::{
    account::Account,
    git::{self, Git},
    nofollow,
};

/// How far back the history is searched for what a checkout may write.
const MAX_COMMITS: &str = "--max-count=10000";
/// How many of the latest branches are compared with `HEAD`.
const MAX_BRANCHES: &str = "--count=10";

pub struct Repository {
    pub work_tree: PathBuf,
    /// Holds the work tree's `HEAD` and index.
    pub folder: PathBuf,
    /// Holds the objects, refs and config. It differs from `folder` in a linked worktree.
    pub common: PathBuf,
    /// None if git is not installed.
    pub git: Option<Git>,
}

/// A file's path, and the id of a content that git has for it.
pub type Blobs = BTreeSet<(PathBuf, String)>;

impl Repository {
    /// Finds the repository and shows it. Its git folder is as writable as the starting folder.
    pub fn show(layout: &mut Layout, site: &Site, git: Option<Git>) -> Result<Option<Self>> {
        let has_git = |top: &&Path| top.join(".git").is_file() || top.join(".git/HEAD").is_file();
        let top = site.user.on_files(|| Ok(site.cwd.ancestors().find(has_git)))?;
        let right = layout.files.right(site.cwd);
        let Some(top) = top.filter(|_| right != Right::Deny) else { return Ok(None) };
        let is_shared = top.metadata().is_ok_and(|it| it.mode() & libc::S_IWOTH != 0);
        if layout.files.right(top) == Right::Deny && (site.holds_home(top) || is_shared) {
            layout.notes.push(format!(
                "git will find no repository, since the one at {} holds far more than this project: to use it, add it to [files]",
                shown(top)
            ));
            return Ok(None);
        }
        let dot_git = Walk::of(&top.join(".git"), site.user)?;
        let folder = follow(&dot_git.end, site.user)?.unwrap_or(dot_git.end);
        let common = record_owner(&folder).unwrap_or(&folder).to_owned();
        let found = Self { work_tree: top.into(), folder, common, git };
        let is_own = found.folder == top.join(".git") || found.points_back(site)?;
        if !is_own && layout.files.right(&found.common) == Right::Deny {
            layout.notes.push(format!(
                "git will find no repository: {} leads to {}, which does not lead back, so a sandbox could have written that; if it is meant, add that folder to [files] write",
                shown(&top.join(".git")),
                shown(&found.common)
            ));
            return Ok(None);
        }
        layout.exposed.push(top.into());
        layout.grant(top, Right::Read);
        // An entry that names the repository or its git folder takes precedence.
        let named = [&top.join(".git"), &found.common].map(|path| {
            let is_its = |entry: &Path| entry.starts_with(top) || entry.starts_with(&found.common);
            let entry = layout.files.entry_for(path).filter(|it| it.line != 0 && is_its(&it.path));
            entry.map_or(right, |entry| entry.right)
        });
        if is_own {
            layout.grant(&found.common, named.into_iter().fold(right, Right::min));
        }
        Ok(Some(found))
    }

    /// Whether the git folder names this work tree. A sandbox can write a `.git` file, but not the other end.
    fn points_back(&self, site: &Site) -> Result<bool> {
        if self.folder != self.common {
            let named = follow(&self.folder.join("gitdir"), site.user)?;
            return Ok(named == Some(self.work_tree.join(".git")));
        }
        let config = site.read(&self.folder.join("config"))?;
        let config = self.git.as_ref().and_then(|git| git.parse_config(&config).ok());
        let Some(named) = config.and_then(|mut it| it.remove("core.worktree")?.pop()) else {
            return Ok(false);
        };
        Ok(Walk::of(&self.folder.join(named), site.user)?.end == self.work_tree)
    }

    /// The files at or below `paths` that are in the index.
    pub fn tracked(&self, paths: &[&Path]) -> Blobs {
        let listing = self.ask_about("ls-files --stage -z", paths, &[]);
        let entry = |line: &[u8]| {
            let (facts, name) = line.split_at(memchr::memchr(b'\t', line)?);
            Some((self.path(&name[1..]), str::from_utf8(facts).ok()?.split(' ').nth(1)?.into()))
        };
        fields(&listing).filter_map(entry).collect()
    }

    /// Those of `paths` that `git add -A` would take for new files.
    pub fn untracked(&self, paths: &[&Path]) -> Vec<PathBuf> {
        let listing = self.ask_about("ls-files --others --exclude-standard -z", paths, &[]);
        let files: Vec<_> = fields(&listing).map(|name| self.path(name)).collect();
        let untracked = paths.iter().filter(|path| files.iter().any(|it| it.starts_with(path)));
        untracked.map(|path| path.to_path_buf()).collect()
    }

    /// Every content that the files at or below `paths` have had in the latest commits of all refs.
    pub fn committed(&self, paths: &[&Path]) -> Blobs {
        let commits = self.ask(&["rev-list", "--all", MAX_COMMITS], &[]);
        let command = "diff-tree --stdin -r -m --root --raw -z --no-renames --no-commit-id";
        let listing = self.ask_about(command, paths, &commits);
        let mut blobs = Blobs::new();
        for [facts, name] in fields(&listing).collect::<Vec<_>>().as_chunks().0 {
            let ids = str::from_utf8(facts).unwrap_or_default().split(' ').skip(2).take(2);
            blobs.extend(ids.map(|id| (self.path(name), id.into())));
        }
        blobs
    }

    /// The files in which the latest branches differ from `HEAD`.
    pub fn differing(&self) -> BTreeSet<PathBuf> {
        let head = String::from_utf8_lossy(&self.ask(&["rev-parse", "HEAD"], &[])).into_owned();
        let pair = format!("--format=%(objectname) {}", head.trim());
        let latest = ["for-each-ref", "--sort=-committerdate", MAX_BRANCHES, &pair];
        let pairs = self.ask(&[&latest[..], &["refs/heads", "refs/remotes"]].concat(), &[]);
        let command =
            "diff-tree --stdin -r --ignore-submodules --name-only -z --no-renames --no-commit-id";
        let listing = self.ask_about(command, &[&self.work_tree], &pairs);
        fields(&listing).map(|name| self.path(name)).collect()
    }

    fn ask_about(&self, command: &str, paths: &[&Path], input: &[u8]) -> Vec<u8> {
        let paths: Vec<_> = paths.iter().filter(|it| it.starts_with(&self.work_tree)).collect();
        if paths.is_empty() {
            return Vec::new();
        }
        let words = command.split(' ').chain(["--"]).map(OsStr::new);
        let args: Vec<_> = words.chain(paths.iter().map(|it| it.as_os_str())).collect();
        self.ask(&args, input)
    }

    /// Where git fails, as in a repository of another user's, the answer is empty.
    fn ask(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Vec<u8> {
        let answer =
            self.git.as_ref().map_or(Ok(Vec::new()), |git| git.ask(&self.work_tree, args, input));
        answer.inspect_err(|error| tracing::debug!("{error:#}")).unwrap_or_default()
    }

    fn path(&self, name: &[u8]) -> PathBuf {
        self.work_tree.join(OsStr::from_bytes(name))
    }
}

fn fields(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

/// Where a `.git` file, or a worktree record's `gitdir` file, leads.
pub fn follow(file: &Path, user: &Account) -> Result<Option<PathBuf>> {
    user.on_files(|| {
        let Ok(content) = nofollow::read(file) else { return Ok(None) };
        Ok(Walk::named_in(file, git::pointer(&content), user).ok().map(|it| it.end))
    })
}

/// The git folder that a linked worktree's record belongs to. This goes by the path, which no sandbox can forge.
pub fn record_owner(record: &Path) -> Option<&Path> {
    let owner = record.parent().filter(|it| it.ends_with("worktrees"))?.parent()?;
    git::is_git_folder(owner, |name| owner.join(name).exists()).then_some(owner)
}
