//! What a snapshot leaves out. It goes by the ignore rules of the run's start, so the sandbox can hide nothing with them.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::Path,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sandwatch_core::{
    model::{build_output, history_files, text::path},
    snapshot::{Omission, ancestors, below, git, join, split, within},
};
use walkdir::WalkDir;

use super::{project::Project, repository::git_folder};

pub const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_IGNORED_FILE_BYTES: u64 = 1 << 20;
const MAX_IGNORED_FOLDER_ENTRIES: usize = 1000;
const MAX_TRACKED: usize = 1_000_000;
const MAX_RULES_BYTES: u64 = 1 << 20;
/// Build tools put one of these in the folders that they make.
const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

pub struct Coverage {
    project: Project,
    device: u64,
    /// By the folder that they are for.
    rules: HashMap<String, Gitignore>,
    /// The history's files, if they are in the project.
    own: Vec<String>,
    /// What git had staged at the start. It is read only if something is about to be left out.
    tracked: OnceCell<BTreeSet<String>>,
    /// The folders of which only the tracked files are covered, and why.
    pub partial: BTreeMap<String, Omission>,
    pub has_started: bool,
}

impl Coverage {
    pub fn new(project: &Project, state_dir: &Path) -> std::io::Result<Self> {
        let state_dir = state_dir.canonicalize()?;
        let own = history_files::all()
            .flat_map(|it| state_dir.join(it).strip_prefix(&project.0).map(path::spell))
            .collect();
        Ok(Self {
            project: project.clone(),
            device: project.0.metadata()?.dev(),
            rules: HashMap::new(),
            own,
            tracked: OnceCell::new(),
            partial: BTreeMap::new(),
            has_started: false,
        })
    }

    /// Reads the rules of a folder that is covered.
    pub fn enter(&mut self, folder: &str) {
        if self.has_started || git::folder_of(folder).is_some() {
            return;
        }
        let names = if folder.is_empty() {
            &[".git/info/exclude", ".gitignore"][..]
        } else {
            &[".gitignore"]
        };
        let texts: Vec<_> = names
            .iter()
            .flat_map(|it| self.project.read(&join(folder, it), MAX_RULES_BYTES))
            .collect();
        if texts.is_empty() {
            return;
        }
        let mut builder = GitignoreBuilder::new("");
        for line in String::from_utf8_lossy(&texts.join(&b'\n')).lines() {
            // Git passes over a bad pattern too.
            let _ = builder.add_line(None, line.trim_start_matches('\u{feff}'));
        }
        self.rules.extend(builder.build().map(|it| (folder.into(), it)));
    }

    pub fn is_ignored(&self, path: &str, is_folder: bool) -> bool {
        let verdict = |folder| {
            let found = self
                .rules
                .get(folder)?
                .matched_path_or_any_parents(path::path_of(within(folder, path)?), is_folder);
            (!found.is_none()).then(|| found.is_ignore())
        };
        ancestors(path).rev().find_map(verdict).unwrap_or(false)
            && (is_folder || !self.has_tracked(path))
    }

    /// Whether git tracks this file, or one in this folder.
    fn has_tracked(&self, path: &str) -> bool {
        let tracked = self.tracked.get_or_init(|| {
            let index =
                git_folder(&self.project, "").read("index", MAX_FILE_BYTES).unwrap_or_default();
            git::Index::parse(&index).iter().flat_map(git::Index::paths).take(MAX_TRACKED).collect()
        });
        tracked.contains(path) || tracked.range(below(path)).next().is_some()
    }

    /// Whether a path is not even named in a snapshot.
    pub fn passes_over(&self, path: &str) -> bool {
        git::is_transient(path)
            || self.own.iter().any(|it| within(it, path).is_some())
            || !self.partial.is_empty()
                && ancestors(path).any(|it| self.partial.contains_key(it))
                && !self.has_tracked(path)
    }

    /// For a folder that is not yet covered.
    pub fn of_folder(&mut self, path: &str, metadata: &Metadata) -> Option<Omission> {
        let why = self.reason_against(path, metadata)?;
        if why == Omission::Mounted || !self.has_tracked(path) {
            return Some(why);
        }
        self.partial.insert(path.into(), why);
        None
    }

    fn reason_against(&self, path: &str, metadata: &Metadata) -> Option<Omission> {
        let (parent, name) = split(path);
        let is_large = || {
            WalkDir::new(self.project.whole(path))
                .follow_root_links(false)
                .into_iter()
                .nth(MAX_IGNORED_FOLDER_ENTRIES)
                .is_some()
        };
        if metadata.dev() != self.device {
            Some(Omission::Mounted)
        } else if git::folder_of(path).is_some() {
            None
        } else if build_output::is_always(name)
            || MARKERS.iter().any(|it| self.project.has(&join(path, it)))
        {
            Some(Omission::Generated)
        } else if !self.is_ignored(path, true) || self.is_ignored(parent, true) {
            None
        } else if build_output::is_in_project(parent, name) {
            Some(Omission::Generated)
        } else {
            (self.has_started || is_large()).then_some(Omission::Ignored)
        }
    }

    pub fn of_file(&self, path: &str, size: u64) -> Option<Omission> {
        if size <= MAX_IGNORED_FILE_BYTES || git::folder_of(path).is_some() {
            None
        } else if self.is_ignored(path, false) {
            Some(Omission::Ignored)
        } else {
            (size > MAX_FILE_BYTES).then_some(Omission::Large)
        }
    }
}
