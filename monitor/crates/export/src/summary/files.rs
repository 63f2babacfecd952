//! The net change that a call made to files.

use std::{collections::BTreeMap, ops::Range};

use sandwatch_core::model::{FileAccess, FileOp, text::printable};

const MAX_FILES: usize = 1024;
const MAX_PATH_CHARS: usize = 256;
/// A folder with more changed files than this is shown in place of them.
const MAX_NAMED_IN_FOLDER: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Created,
    Modified,
    Deleted,
}

#[derive(Default)]
pub struct Files {
    changes: BTreeMap<String, Change>,
    pub overflowed: bool,
}

impl Files {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && !self.overflowed
    }

    pub fn add(&mut self, file: &FileAccess) {
        let path = printable(&file.path, MAX_PATH_CHARS);
        match (file.op, &file.from) {
            (FileOp::Delete, _) => drop(self.remove(path)),
            (FileOp::Rename, Some(from)) => self.rename(printable(from, MAX_PATH_CHARS), path),
            (FileOp::Link | FileOp::Symlink | FileOp::Mkdir | FileOp::Mknod, _) => {
                self.touch(path, true);
            }
            _ => self.touch(path, file.created),
        }
    }

    fn touch(&mut self, path: String, created: bool) {
        match self.changes.get(&path) {
            None if created => self.set(path, Change::Created),
            None | Some(Change::Deleted) => self.set(path, Change::Modified),
            Some(_) => {}
        }
    }

    /// Records a deletion, and returns whether this call had created the file.
    fn remove(&mut self, path: String) -> bool {
        let created = self.changes.remove(&path) == Some(Change::Created);
        if !created {
            self.set(path, Change::Deleted);
        }
        created
    }

    fn rename(&mut self, from: String, to: String) {
        let inside: Vec<_> = self.changes.extract_if(below(&from), |_, _| true).collect();
        for (path, change) in inside {
            self.set(printable(&format!("{to}{}", &path[from.len()..]), MAX_PATH_CHARS), change);
        }
        let created = self.remove(from);
        self.touch(to, created);
    }

    fn set(&mut self, path: String, change: Change) {
        if self.changes.len() < MAX_FILES || self.changes.contains_key(&path) {
            self.changes.insert(path, change);
        } else {
            self.overflowed = true;
        }
    }

    /// What was changed, and what was deleted.
    pub fn describe(&self, cwd: &str) -> (Vec<String>, Vec<String>) {
        let cwd = format!("{}/", printable(cwd, MAX_PATH_CHARS));
        let list = |deleted: bool| {
            let mut folders: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (path, change) in &self.changes {
                // A folder is not listed if a change inside it is.
                if (*change == Change::Deleted) == deleted
                    && self.changes.range(below(path)).next().is_none()
                {
                    let path = path.strip_prefix(&cwd).unwrap_or(path);
                    folders.entry((path.starts_with('/'), folder(path))).or_default().push(path);
                }
            }
            let at_least = if self.overflowed { "+" } else { "" };
            let mut shown = Vec::new();
            for ((_, folder), paths) in folders {
                if paths.len() > MAX_NAMED_IN_FOLDER && !folder.is_empty() {
                    let (folder, count) = (printable(deepest_folder(&paths), 100), paths.len());
                    shown.push(format!("{folder}/ ({count}{at_least} files)"));
                } else {
                    shown.extend(paths.iter().map(|path| printable(path, 100)));
                }
            }
            shown
        };
        (list(false), list(true))
    }
}

/// Every path under a folder: `0` is the character after `/`.
fn below(folder: &str) -> Range<String> {
    format!("{folder}/")..format!("{folder}0")
}

/// The deepest folder that holds all of these sorted paths.
fn deepest_folder<'a>(paths: &[&'a str]) -> &'a str {
    let (first, last) = (paths[0], paths[paths.len() - 1]);
    let mut ends = first.rmatch_indices('/').map(|(at, _)| at);
    &first[..ends.find(|end| last.starts_with(&first[..=*end])).unwrap_or(0)]
}

/// The top folder of a relative path, and the top three of an absolute one.
fn folder(path: &str) -> &str {
    let slashes = if path.starts_with('/') { 4 } else { 1 };
    path.match_indices('/').take(slashes).last().map_or("", |(at, _)| &path[..at])
}
