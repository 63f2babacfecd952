//! Which files would be missed: those that are neither the session's own nor build output.
//!
//! A mark covers all that is below it, so a new folder takes one however much is put there. A moved file keeps
//! what it was. When room runs out, files come to count as missed, and never the other way.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, DefaultHasher, Hash, Hasher},
};

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};

use crate::model::{
    Event, FileAccess, FileOp, Origin, SessionId, build_output,
    path::{folders_of, is_at, names_of, rest_of},
    text,
};

/// Of marks that excuse. The rest of the room is for those that don't.
const MAX_EXCUSING_BYTES: usize = 256 << 10;
const MAX_BYTES: usize = 512 << 10;
const MARK_BYTES: usize = 64;
const MAX_SPILLED: usize = 200_000;
const MAX_WORK_FOLDERS: usize = 16;
const RECENT_READS: usize = 1024;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Mark {
    /// With no session, it is every session's.
    Made(Option<SessionId>),
    Output,
    Older,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    marks: BTreeMap<String, Mark>,
    bytes: usize,
    /// An older file was moved where no mark could follow it, so nothing is excused any more.
    is_overrun: bool,
    /// Where the sandbox and its harnesses started, without a final slash.
    work_folders: Vec<String>,
    /// Hashes of what was made when there was no room for a mark.
    #[serde(skip)]
    spilled: BTreeSet<u64>,
    /// Hashes of some paths that were read lately. They tell an edit by `sed -i` from a new file.
    #[serde(skip)]
    reads: Vec<u64>,
}

impl Ledger {
    pub fn started_in(&mut self, folder: &str, is_harness: bool) {
        let (folder, known) = (folder.trim_end_matches('/'), &mut self.work_folders);
        if (is_harness || known.is_empty())
            && known.len() < MAX_WORK_FOLDERS
            && !known.iter().any(|it| it == folder)
        {
            known.push(folder.into());
        }
    }

    pub fn read(&mut self, path: &str) {
        self.reads.resize(RECENT_READS, 0);
        let hash = hash_of_read(path);
        self.reads[slot(hash)] = hash;
    }

    pub fn was_read(&self, path: &str) -> bool {
        let read = hash_of_read(path);
        self.reads.get(slot(read)) == Some(&read)
    }

    /// The file's content is the session's own from now on, so it is lost only once.
    pub fn replaced(&mut self, file: &FileAccess, event: &Event) {
        self.mark(&file.path, Mark::Made(event.session.clone()), event.session.as_ref());
    }

    pub fn is_loss(&self, file: &FileAccess, event: &Event) -> bool {
        file.unresolved || self.class(&file.path, event.session.as_ref()) == Mark::Older
    }

    /// Whether a `.git` above it was made in the sandbox, and so can be deleted without a word.
    pub fn has_new_repository(&self, path: &str) -> bool {
        let mut repositories = folders_of(path).map(|folder| format!("{folder}/.git"));
        repositories.any(|it| matches!(self.marks.get(&it), Some(Mark::Made(_))))
    }

    pub fn changed(&mut self, file: &FileAccess, event: &Event) {
        let (path, session) = (file.path.as_str(), event.session.as_ref());
        match (file.op, &file.from) {
            (FileOp::Delete, _) => self.unmark(path, session),
            (FileOp::Rename, Some(from)) if from != path => self.moved(from, file, session),
            (FileOp::Write, _) if !file.created => {}
            (FileOp::Write | FileOp::Mkdir | FileOp::Link | FileOp::Symlink | FileOp::Mknod, _)
                // What a set-up script fetches is there before the session.
                if event.origin != Some(Origin::Infrastructure)
                    && !file.unresolved
                    && self.class(path, session) == Mark::Older =>
            {
                self.mark(path, Mark::Made(session.cloned()), session);
            }
            _ => {}
        }
    }

    fn moved(&mut self, from: &str, file: &FileAccess, session: Option<&SessionId>) {
        let to = file.path.as_str();
        let replaces_older = self.was_read(to) && self.class(to, session) == Mark::Older;
        let class =
            if file.unresolved || replaces_older { Mark::Older } else { self.class(from, session) };
        let below = self.take_below(from);
        self.unmark(from, session);
        self.unmark(to, session);
        // Two paths that are exchanged come as two renames, the second of which brings these back.
        let displaced = self.take_below(to);
        // It must not pass for a spilled file that was there before, or for output.
        let may_pass = !self.spilled.is_empty() || build_output::may_tell(text::file_name(to));
        if class != self.class(to, session) || class == Mark::Older && may_pass {
            self.mark(to, class, session);
        }
        let displaced = displaced.into_iter().filter(|(_, mark)| *mark == Mark::Older);
        for (rest, mark) in below.into_iter().chain(displaced) {
            self.mark(&format!("{to}{rest}"), mark, session);
        }
    }

    /// What `path` is to this session. The deepest mark or telling name decides.
    fn class(&self, path: &str, session: Option<&SessionId>) -> Mark {
        let (mut class, mut was_moved) = (Mark::Older, false);
        if self.is_overrun {
            return class;
        }
        let (mut names, mut end) = (names_of(path).skip(1).peekable(), 0);
        while let Some(name) = names.next() {
            let parent = &path[..end];
            end += 1 + name.len();
            let Some(here) = path.get(..end) else { break };
            match self.marks.get(here) {
                Some(Mark::Older) => (class, was_moved) = (Mark::Older, true),
                _ if self.is_output(parent, here, name, names.peek().copied()) => {
                    class = Mark::Output;
                }
                Some(Mark::Made(Some(maker))) if session.is_some_and(|it| it != maker) => {
                    class = Mark::Older;
                }
                Some(mark) => class = mark.clone(),
                None if !was_moved
                    && !self.spilled.is_empty()
                    && self.spilled.contains(&hash(here, session)) =>
                {
                    class = Mark::Made(session.cloned());
                }
                None => {}
            }
        }
        class
    }

    fn is_output(&self, parent: &str, path: &str, name: &str, next: Option<&str>) -> bool {
        let in_project = |work: &String| {
            rest_of(parent, work).is_some_and(|rest| build_output::is_in_project(rest, name))
                && !build_output::is_home(parent)
        };
        (build_output::is_anywhere(name, next) || self.work_folders.iter().any(in_project))
            && !self.work_folders.iter().any(|work| is_at(work, path))
    }

    fn mark(&mut self, path: &str, mark: Mark, session: Option<&SessionId>) {
        let mut path = path;
        if mark != Mark::Older && self.bytes >= MAX_EXCUSING_BYTES {
            if self.spilled.len() < MAX_SPILLED {
                self.spilled.insert(hash(path, session));
            }
            return;
        }
        if self.bytes >= MAX_BYTES {
            // One mark for the whole folder, in place of those in it.
            path = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            self.take_below(path);
            self.is_overrun |= path.is_empty() || self.bytes >= 2 * MAX_BYTES;
        }
        if !self.is_overrun && self.marks.insert(path.into(), mark).is_none() {
            self.bytes += MARK_BYTES + path.len();
        }
    }

    fn unmark(&mut self, path: &str, session: Option<&SessionId>) {
        if self.marks.remove(path).is_some() {
            self.bytes -= MARK_BYTES + path.len();
        }
        if !self.spilled.is_empty() {
            self.spilled.remove(&hash(path, session));
        }
    }

    /// Removes the marks below a folder, and gives each with the rest of its path.
    fn take_below(&mut self, folder: &str) -> Vec<(String, Mark)> {
        // `0` follows `/`.
        let below = self.marks.range(format!("{folder}/")..format!("{folder}0"));
        let below: Vec<_> = below.map(|(path, mark)| (path.clone(), mark.clone())).collect();
        let taken = below.into_iter().map(|(mut path, mark)| {
            self.unmark(&path, None);
            (path.split_off(folder.len()), mark)
        });
        taken.collect()
    }
}

fn hash(path: &str, session: Option<&SessionId>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (path, session).hash(&mut hasher);
    hasher.finish()
}

/// A collision gains a tool nothing that reading the file would not, so this need only be quick.
fn hash_of_read(path: &str) -> u64 {
    FixedState::default().hash_one(path)
}

fn slot(hash: u64) -> usize {
    usize::try_from(hash % RECENT_READS as u64).unwrap_or(0)
}
