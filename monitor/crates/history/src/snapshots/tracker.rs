//! Keeps the project's present state in the vault, and tells how it differs from the last.

use std::{
    collections::{BTreeMap, HashSet},
    fs::Metadata,
    path::Path,
};

use anyhow::{Result, ensure};
use sandwatch_core::{
    model::{build_output, text::path::spell},
    snapshot::{Content, Entry, Omission, Record, ancestors, below, git, is_same, split},
};
use walkdir::WalkDir;

use super::{
    coverage::Coverage,
    project::Project,
    saving::{Saved, stamp},
    vault::{Known, Vault},
    watches::Watches,
};
use crate::store::now;

const MAX_ENTRIES: usize = 200_000;
/// How much is saved of the working tree, and of git's folders, at the start; and as much again during the run.
const BUDGET_BYTES: u64 = 1 << 30;

struct Found {
    path: String,
    metadata: Metadata,
    omission: Option<Omission>,
}

#[derive(Default)]
struct Walk {
    found: Vec<Found>,
    /// The folders that could not be listed, whose contents are therefore not known to have gone.
    closed: HashSet<String>,
    new_entries: usize,
}

pub struct Tracker {
    pub project: Project,
    pub coverage: Coverage,
    pub vault: Vault,
    pub watches: Watches,
    /// Some change has not been saved, for lack of room.
    pub has_overflowed: bool,
    known: BTreeMap<String, Known>,
    /// What is left of the budgets of the working tree and of git's folders.
    budgets: [u64; 2],
}

impl Tracker {
    /// Saves the project as it is. `progress` gets how many entries are done, and of how many.
    pub fn start(
        project: Project,
        state_dir: &Path,
        progress: impl Fn(usize, usize),
    ) -> Result<Self> {
        let vault = Vault::of(state_dir, &project.0)?;
        let (coverage, known) = (Coverage::new(&project, state_dir)?, BTreeMap::new());
        let mut tracker = Self {
            project,
            coverage,
            vault,
            watches: Watches::new(),
            has_overflowed: false,
            known,
            budgets: [BUDGET_BYTES; 2],
        };
        let found = tracker.walk("").found;
        ensure!(
            !tracker.has_overflowed,
            "the project has over {MAX_ENTRIES} files and folders: have git ignore those that are generated"
        );
        let (mut cached, mut known) = (tracker.vault.files()?, Vec::with_capacity(found.len()));
        let total = found.len();
        for (done, found) in found.into_iter().enumerate() {
            progress(done, total);
            let earlier = cached.remove(&found.path);
            let Some(saved) = tracker.save(&found, earlier.as_ref())? else { continue };
            let cacheable = Some(&saved.known).filter(|it| it.entry.chunks().is_some());
            if cacheable != earlier.as_ref() {
                tracker.vault.set_file(&found.path, cacheable)?;
            }
            known.push((found.path, saved.known));
        }
        cached.keys().try_for_each(|it| tracker.vault.set_file(it, None))?;
        // The next run would else begin by reading a long WAL.
        if tracker.vault.added_bytes > 1 << 20 {
            tracker.vault.sync()?;
        }
        tracker.coverage.has_started = true;
        Ok(Self {
            known: known.into_iter().collect(),
            budgets: [BUDGET_BYTES; 2],
            has_overflowed: false,
            ..tracker
        })
    }

    pub fn entry(&self, path: &str) -> Option<&Entry> {
        self.known.get(path).map(|it| &it.entry)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.known.iter().map(|(path, it)| (path.as_str(), &it.entry))
    }

    fn is_covered_folder(&self, path: &str) -> bool {
        path.is_empty() || self.entry(path).is_some_and(|it| it.content == Content::Folder)
    }

    /// Whether a change of this path can matter.
    pub fn follows(&self, path: &str) -> bool {
        let is_left_out = |folder| match self.entry(folder) {
            Some(it) => it.is_folder() && it.omission().is_some(),
            None => {
                build_output::is_always(split(folder).1)
                    && git::folder_of(folder).is_none()
                    && !self.coverage.partial.contains_key(folder)
            }
        };
        !self.coverage.passes_over(path) && !ancestors(path).any(is_left_out)
    }

    /// Lists a path and all below it, and watches each folder before it is read.
    fn walk(&mut self, top: &str) -> Walk {
        let mut walk = Walk::default();
        match self.project.metadata(top) {
            Ok(Some(metadata)) => {
                if !self.visit(top.into(), metadata, &mut walk) {
                    return walk;
                }
            }
            Ok(None) => return walk,
            Err(_) => return Walk { closed: [split(top).0.into()].into(), ..walk },
        }
        let root = self.project.0.clone();
        let relative = |whole: &Path| spell(whole.strip_prefix(&root).unwrap_or(whole));
        let mut entries =
            WalkDir::new(self.project.whole(top)).follow_root_links(false).min_depth(1).into_iter();
        while let Some(entry) = entries.next() {
            let is_folder = entry.as_ref().is_ok_and(|it| it.file_type().is_dir());
            let enters = match entry.map(|it| (relative(it.path()), it.metadata())) {
                Ok((path, Ok(metadata))) => self.visit(path, metadata, &mut walk),
                Ok((path, Err(error))) => {
                    walk.closed.extend(is_refusal(&error).then(|| split(&path).0.into()));
                    false
                }
                Err(error) => {
                    walk.closed.extend(error.path().filter(|_| is_refusal(&error)).map(relative));
                    false
                }
            };
            if is_folder && !enters {
                entries.skip_current_dir();
            }
        }
        for found in walk
            .found
            .iter_mut()
            .filter(|it| walk.closed.contains(&it.path) && !self.is_covered_folder(&it.path))
        {
            found.omission = Some(Omission::Unreadable);
        }
        walk
    }

    /// Gives whether it is a folder whose contents are covered.
    fn visit(&mut self, path: String, metadata: Metadata, walk: &mut Walk) -> bool {
        if self.coverage.passes_over(&path) {
            return false;
        }
        if !self.known.contains_key(&path) {
            if self.known.len() + walk.new_entries >= MAX_ENTRIES {
                self.has_overflowed = true;
                return false;
            }
            walk.new_entries += 1;
        }
        let omission = match (metadata.is_dir(), self.is_covered_folder(&path)) {
            (true, true) => None,
            (true, false) => self
                .entry(&path)
                .filter(|it| it.is_folder())
                .and_then(Entry::omission)
                .or_else(|| self.coverage.of_folder(&path, &metadata)),
            (false, _) => self.coverage.of_file(&path, metadata.len()),
        };
        let enters = metadata.is_dir() && omission.is_none();
        if enters {
            self.coverage.enter(&path);
            self.watches.add(&path, &self.project.whole(&path));
        }
        if !path.is_empty() {
            walk.found.push(Found { path, metadata, omission });
        }
        enters
    }

    fn save(
        &mut self,
        Found { path, metadata, omission }: &Found,
        earlier: Option<&Known>,
    ) -> Result<Option<Saved>> {
        let (has_started, size) =
            (self.coverage.has_started, if metadata.is_file() { metadata.len() } else { 0 });
        let added_before = self.vault.added_bytes;
        let budget = &mut self.budgets[usize::from(git::folder_of(path).is_some())];
        let saved = match (omission, earlier.filter(|it| it.stamp == stamp(metadata))) {
            (Some(why), _) => Some(Saved::left_out(*why, metadata)),
            (_, Some(known)) if has_started || size <= *budget => {
                let is_open = has_started
                    && self
                        .project
                        .file(path)
                        .is_ok_and(|(it, _)| super::project::is_being_written(&it));
                Some(Saved { known: known.clone(), is_open })
            }
            _ if size > *budget => Some(Saved::left_out(Omission::NoRoom, metadata)),
            _ => Saved::read(
                &self.project,
                &mut self.vault,
                (path, metadata),
                earlier.map(|it| &it.entry),
                has_started,
            )?,
        };
        if let Some(entry) = saved.as_ref().map(|it| &it.known.entry) {
            let is_new = earlier.is_none_or(|it| it.entry.content != entry.content);
            let is_covered = !has_started && entry.chunks().is_some();
            *budget = budget.saturating_sub(if is_covered {
                size
            } else {
                self.vault.added_bytes - added_before
            });
            self.has_overflowed |= is_new && entry.omission() == Some(Omission::NoRoom);
        }
        Ok(saved)
    }

    /// Looks at a path and all below it. Gives a record for the path, and one for each difference.
    pub fn check(&mut self, path: &str) -> Result<Vec<Record>> {
        if !self.follows(path) {
            return Ok(Vec::new());
        }
        let top = ancestors(path).find(|it| !self.is_covered_folder(it)).unwrap_or(path);
        let Walk { found, closed, .. } = self.walk(top);
        let (mut checked, mut present) = (Vec::new(), HashSet::new());
        for found in &found {
            let earlier = self.known.get(&found.path).cloned();
            let Some(Saved { known, is_open }) = self.save(found, earlier.as_ref())? else {
                continue;
            };
            let before = earlier.map(|it| it.entry);
            let difference = (!is_same(before.as_ref(), Some(&known.entry)))
                .then(|| Box::new([before, Some(known.entry.clone())]));
            if difference.is_some() || found.path == path {
                // A folder counts as checked only once all in it has been.
                checked.push((
                    found.path.clone(),
                    (!found.metadata.is_dir()).then(now),
                    is_open,
                    difference,
                ));
            }
            self.known.insert(found.path.clone(), known);
            present.insert(found.path.as_str());
        }
        let listed = self.known.get_key_value(top).into_iter().chain(self.known.range(below(top)));
        let is_gone = |it: &&String| {
            !present.contains(it.as_str()) && !ancestors(it).any(|above| closed.contains(above))
        };
        for gone in listed.map(|(it, _)| it).filter(is_gone).cloned().collect::<Vec<_>>() {
            let before = self.known.remove(&gone).map(|it| it.entry);
            checked.push((gone, None, false, Some(Box::new([before, None]))));
        }
        if !checked.iter().any(|(it, ..)| it == path) {
            checked.push((path.into(), None, false, None));
        }
        let end = now();
        Ok(checked
            .into_iter()
            .map(|(path, time, is_open, difference)| Record::Check {
                time: time.unwrap_or(end),
                path,
                is_open,
                difference,
            })
            .collect())
    }
}

/// Any other error means that the entry has just gone.
fn is_refusal(error: &walkdir::Error) -> bool {
    error
        .io_error()
        .is_none_or(|it| !matches!(it.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR)))
}
