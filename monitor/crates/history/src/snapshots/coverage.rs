//! What a snapshot leaves out. It goes by the ignore rules of the run's start, so the sandbox can hide nothing with them.

use std::{collections::HashMap, fs::Metadata, os::unix::fs::MetadataExt, path::Path};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sandwatch_core::{
    model::{build_output, history_files, text::path},
    snapshot::{Omission, ancestors, git, join, split, within},
};
use walkdir::WalkDir;

use super::project::Project;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_IGNORED_FILE_BYTES: u64 = 1 << 20;
const MAX_IGNORED_FOLDER_ENTRIES: usize = 1000;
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
    }

    /// Whether a path is not even named in a snapshot.
    pub fn passes_over(&self, path: &str) -> bool {
        git::is_transient(path) || self.own.iter().any(|it| within(it, path).is_some())
    }

    /// For a folder that is not yet covered.
    pub fn of_folder(&self, path: &str, metadata: &Metadata) -> Option<Omission> {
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
