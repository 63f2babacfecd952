//! Finds the work that a call has destroyed.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
};

use anyhow::Result;
use itertools::Itertools;
use sandwatch_core::{
    model::{Detail, Event, FileKind, FileOp},
    snapshot::{
        Author, Change, Digest, Entry, ancestors, git, join,
        lost_work::{self, LostWork},
        split, within,
    },
};

use super::{journal::Journal, repository::Repository, tracker::Tracker};

const MAX_REPOSITORIES: usize = 64;
const NAMED_PATHS: usize = 4;
/// For each call.
const MAX_EVENTS: usize = 256;
/// With more new files than this, none is taken for a deleted one that was moved and edited.
const MAX_SUCCESSORS: usize = 32;
const MAX_RENAMES: usize = 4096;

/// What a call has done that has not yet been judged.
#[derive(Default)]
struct Acts {
    paths: BTreeSet<String>,
    /// The `.git` folders that it has deleted.
    repositories: BTreeSet<String>,
    /// From and to, in order.
    renames: Vec<(String, String)>,
    /// The first for each of some paths outside git's folders, and for one inside.
    events: BTreeMap<String, Event>,
}

impl Acts {
    /// Where the renames have taken a path.
    fn destination(&self, path: &str) -> String {
        let follow = |path: String, (from, to): &(String, String)| {
            within(from, &path).map(|rest| join(to, rest)).unwrap_or(path)
        };
        self.renames.iter().fold(path.into(), follow)
    }
}

pub struct Losses {
    /// By the folder of each one's working tree.
    repositories: BTreeMap<String, Repository>,
    calls: BTreeMap<Author, Acts>,
    /// Each path, with the version that it lost.
    reported: BTreeSet<(String, Vec<Digest>)>,
    /// The user's version of each file that a call has moved, by its new path.
    moved: BTreeMap<String, Entry>,
    state_dir: Option<String>,
}

impl Losses {
    /// `state_dir` is for the command in the alert.
    pub fn new(tracker: &Tracker, state_dir: Option<String>) -> Self {
        let folders = tracker
            .entries()
            .map(|(path, _)| split(path))
            .filter(|(_, name)| *name == ".git")
            .map(|(folder, _)| folder);
        let repositories = folders
            .take(MAX_REPOSITORIES)
            .filter_map(|it| Some((it.into(), Repository::of(&tracker.project, it)?)))
            .collect();
        Self {
            repositories,
            calls: BTreeMap::new(),
            reported: BTreeSet::new(),
            moved: BTreeMap::new(),
            state_dir,
        }
    }

    /// `paths` are those of the event that are in the project: for a rename within it, from and to.
    pub fn note(&mut self, author: &Author, paths: &[String], event: &Event) {
        if author.call.is_none() || self.repositories.is_empty() {
            return;
        }
        let acts = self.calls.entry(author.clone()).or_default();
        for path in paths {
            acts.paths.insert(path.clone());
            let (folder, name) = split(path);
            if name == ".git"
                && self.repositories.contains_key(folder)
                && !lost_work::is_fetched_by_build(folder)
                && matches!(&event.detail, Detail::File(it) if it.op == FileOp::Delete && it.kind == Some(FileKind::Directory))
            {
                acts.repositories.insert(path.clone());
            }
            if acts.events.len() < MAX_EVENTS {
                acts.events
                    .entry(git::folder_of(path).unwrap_or(path).into())
                    .or_insert_with(|| event.clone());
            }
        }
        if let [from, to] = paths
            && acts.renames.len() < MAX_RENAMES
        {
            acts.renames.push((from.clone(), to.clone()));
        }
    }

    pub fn refresh(&mut self) {
        for repository in self.repositories.values_mut() {
            repository.refresh();
        }
    }

    /// In the order of their first acts.
    pub fn unjudged(&self) -> Vec<Author> {
        let began = |acts: &Acts| acts.events.values().map(|it| it.time).min();
        self.calls.iter().sorted_by_key(|(_, it)| began(it)).map(|(it, _)| it.clone()).collect()
    }

    /// For a call that has ended. The journal must have caught up.
    pub fn judge(&mut self, author: &Author, journal: &Journal) -> Result<Option<LostWork>> {
        let Some(mut acts) = self.calls.remove(author) else { return Ok(None) };
        self.refresh();
        let touched: BTreeSet<_> =
            acts.paths.iter().flat_map(|it| journal.timeline.paths_at(it)).collect();
        let change =
            |path: &&str| Change::of(path, &journal.timeline.steps(path), |it| it == author);
        let changes: Vec<_> = touched.iter().filter_map(change).collect();
        // Later calls may have changed the files again by now.
        let afters: BTreeMap<_, _> =
            changes.iter().filter_map(|it| Some((it.path.as_str(), it.after.as_ref()?))).collect();
        let copies: BTreeSet<_> = afters.values().filter_map(|it| it.chunks()).collect();
        let new = changes.iter().filter(|it| it.before.is_none() && it.is_of_file());
        let successors: Vec<_> = new.filter_map(|it| it.after.as_ref()).collect();
        let successors = if successors.len() <= MAX_SUCCESSORS { &successors[..] } else { &[] };
        let mut paths: Vec<_> = take(&mut acts.repositories).into_iter().collect();
        for change in changes.iter().filter(|it| it.is_of_file()) {
            let (path, steps) = (&change.path, journal.timeline.steps(&change.path));
            let Some(users) = lost_work::users_version(&steps).or(self.moved.get(path)).cloned()
            else {
                continue;
            };
            let (destination, version) = (
                acts.destination(path),
                (path.clone(), users.chunks().unwrap_or_default().to_vec()),
            );
            let is_copied =
                change.before.as_ref().and_then(Entry::chunks).is_none_or(|it| copies.contains(it));
            let now = afters.get(&*destination).copied().or(change.after.as_ref());
            if !is_copied
                && !self.reported.contains(&version)
                && self.is_lost(change, &users, now, &journal.tracker)?
                && !has_successor(change, successors, &journal.tracker)?
            {
                self.reported.insert(version);
                paths.push(path.clone());
            } else if destination != *path {
                self.moved.insert(destination, users);
            }
        }
        let own = paths.iter().find_map(|it| acts.events.remove(it));
        let Some(event) = own.or(acts.events.into_values().next()).filter(|_| !paths.is_empty())
        else {
            return Ok(None);
        };
        let count = paths.len() as u64;
        paths.truncate(NAMED_PATHS);
        Ok(Some(LostWork { event, paths, count, state_dir: self.state_dir.clone() }))
    }

    /// `users` is the file's last version that the sandbox did not write, and `now` what has become of it.
    fn is_lost(
        &self,
        Change { path, before, .. }: &Change,
        users: &Entry,
        now: Option<&Entry>,
        tracker: &Tracker,
    ) -> Result<bool> {
        let Some(repository) = ancestors(path).rev().find_map(|it| self.repositories.get(it))
        else {
            return Ok(false);
        };
        let is_saved = users.chunks().is_some() && now.and_then(Entry::omission).is_none();
        if !is_saved || !lost_work::may_be_work(path, tracker.coverage.is_ignored(path, false)) {
            return Ok(false);
        }
        let [users, before, now] =
            [Some(users), before.as_ref(), now].map(|it| tracker.vault.content(it));
        let (users, before, now) = (users?, before?, now?);
        let is_reverted = || !now.is_empty() && now != before && repository.had_at_first(&now);
        Ok(!repository.has(&users)
            && (lost_work::wipes(&before, &now) || is_reverted())
            && !repository.has(&before))
    }
}

fn has_successor(change: &Change, new: &[&Entry], tracker: &Tracker) -> Result<bool> {
    let before = tracker.vault.content(change.before.as_ref())?;
    let succeeds = |it: &&Entry| {
        tracker.vault.content(Some(it)).is_ok_and(|it| lost_work::succeeds(&before, &it))
    };
    Ok(change.after.is_none() && new.iter().any(succeeds))
}
