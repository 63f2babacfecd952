//! Reads what a session, a call or an undo has changed.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rusqlite::OpenFlags;
use sandwatch_core::{
    model::{CallId, SandboxInfo, text::path::spell},
    redact::Redactor,
    snapshot::{Author, Change, Entry, ancestors, changes, within},
};

use super::{
    patch,
    project::{LINKED_WORKTREE, Project},
    undo,
    vault::Vault,
};
use crate::{
    store::{Archive, Session, folder::as_owner_of},
    target::{self, Target},
};

pub struct Changes {
    /// In the order of their paths.
    pub all: Vec<Change>,
    /// Why some may be missing.
    pub gaps: Vec<String>,
    pub(super) project: Project,
    pub(super) state_dir: PathBuf,
    pub(super) vault: Vault,
}

impl Changes {
    /// Those of what a word names in the sandboxes that `admits` takes, or else of the latest session.
    pub fn find(
        archive: &Archive,
        word: Option<&str>,
        admits: impl Fn(&SandboxInfo) -> bool,
    ) -> Result<Self> {
        if let Some(id) = word.filter(|it| it.starts_with(undo::ID_PREFIX))
            && let Some(found) = Self::of(archive.dir(), &[id], |_| true)?
        {
            return Ok(found);
        }
        let mut sessions = archive.sessions()?;
        sessions.retain(|it| admits(&it.sandbox));
        let call = match word.map(|it| target::find(archive, &sessions, it)).transpose()? {
            Some(Target::Call(id)) => Some(id),
            Some(Target::Alert(it)) => Some(
                it.alert.call.context("that alert is of no one call: name a call or a session")?.id,
            ),
            _ => None,
        };
        let sessions = target::choose_among(archive, sessions, word)?;
        if let Some(call) =
            call.as_ref().filter(|_| !sessions.iter().map(|it| &it.sandbox.id).all_equal())
        {
            let names =
                sessions.iter().rev().map(|it| &it.sandbox.name).unique().take(5).join(", ");
            bail!(
                "several runs have a call {call}; name one with --sandbox, of which the latest is first: {names}"
            );
        }
        Self::of_sessions(archive, &sessions, call.as_ref())?.context("there are no snapshots of that: only `sandwatch run` takes them, in a project, and they are kept for 30 days")
    }

    /// Those of these sessions, or of one call of theirs. None if they have no snapshots.
    pub fn of_sessions(
        archive: &Archive,
        sessions: &[Session],
        call: Option<&CallId>,
    ) -> Result<Option<Self>> {
        let runs = sessions.iter().map(|it| it.sandbox.id.as_str()).unique().collect_vec();
        let is_chosen = |it: &Author| {
            (call.is_none() || it.call.as_ref() == call)
                && sessions.iter().any(|session| session.id == it.session)
        };
        Self::of(archive.dir(), &runs, is_chosen)
    }

    fn of(
        state_dir: &Path,
        ids: &[&str],
        is_chosen: impl Fn(&Author) -> bool + Send,
    ) -> Result<Option<Self>> {
        as_owner_of(state_dir, || Self::read(state_dir, ids, is_chosen))
    }

    fn read(
        state_dir: &Path,
        ids: &[&str],
        is_chosen: impl Fn(&Author) -> bool,
    ) -> Result<Option<Self>> {
        let (mut found, mut failure) = (None, None);
        for folder in Vault::folders(state_dir)? {
            let look = || {
                let vault = Vault::open(&folder, OpenFlags::empty())?;
                anyhow::Ok((
                    ids.iter()
                        .filter_map(|it| vault.run(it).transpose())
                        .collect::<Result<Vec<_>>>()?,
                    vault,
                ))
            };
            match look() {
                Err(error) => {
                    failure = Some(error.context(format!("can't read {}", folder.display())));
                }
                Ok((runs, _)) if runs.is_empty() => {}
                Ok(own) => ensure!(
                    found.replace(own).is_none(),
                    "that ran in several projects: name one run with --sandbox"
                ),
            }
        }
        let Some((mut runs, vault)) = found else { return failure.map_or(Ok(None), Err) };
        runs.sort_by_key(|it| it.key);
        let timelines: Vec<_> = runs.iter().map(|it| vault.timeline(it.key)).try_collect()?;
        let unsaved = (runs.len() < ids.len()).then(|| "some of its runs have no snapshots".into());
        let project = Project(runs[0].project.clone());
        let worktree = project.is_linked_worktree().then(|| LINKED_WORKTREE.into());
        let gaps =
            runs.iter().filter_map(|it| it.gap.clone()).chain(unsaved).chain(worktree).collect();
        Ok(Some(Self {
            all: changes(&timelines, is_chosen),
            gaps,
            project,
            state_dir: state_dir.into(),
            vault,
        }))
    }

    pub fn project(&self) -> &Path {
        &self.project.0
    }

    /// Keeps the changes at or below these whole paths, and those of the lost folders that they need.
    pub fn keep_at(&mut self, paths: &[String]) -> Result<()> {
        let project = spell(self.project());
        let wanted = paths.iter().filter_map(|it| within(&project, it)).collect_vec();
        ensure!(!wanted.is_empty(), "that path is not in the project, {project}");
        self.all.retain(|change| {
            let is_lost_folder = change.before.as_ref().is_some_and(Entry::is_folder)
                && !change.after.as_ref().is_some_and(Entry::is_folder);
            wanted.iter().any(|it| {
                within(it, &change.path).is_some()
                    || is_lost_folder && ancestors(it).contains(&change.path.as_str())
            })
        });
        Ok(())
    }

    /// A saved change as a patch for a person: it has no keys, and only names a binary file.
    pub fn redacted_patch(&self, change: &Change, redactor: &Redactor) -> Result<String> {
        let (mut contents, mut text) = (self.contents(change)?, Vec::new());
        if patch::is_text([&contents[0], &contents[1]]) {
            contents = contents.map(|it| redactor.text(&String::from_utf8_lossy(&it)).into_bytes());
        }
        patch::write(&mut text, change, [&contents[0], &contents[1]], false)?;
        Ok(String::from_utf8_lossy(&text).into())
    }

    /// What was at a change's path before it and after it. All but a saved file or link is empty.
    pub fn contents(&self, change: &Change) -> Result<[Vec<u8>; 2]> {
        let read = |entry: &Option<Entry>| {
            self.vault.content(entry.as_ref()).with_context(|| change.path.clone())
        };
        Ok([read(&change.before)?, read(&change.after)?])
    }
}

/// How many files each session has changed, by its sandbox's id and its own.
pub struct Counts(HashMap<(String, String), u32>);

impl Counts {
    /// What can't be read is left out.
    pub fn of(archive: &Archive) -> Self {
        let dir = archive.dir();
        let read = || {
            Ok(Vault::folders(dir)?
                .iter()
                .flat_map(|it| Vault::open(it, OpenFlags::empty())?.counts())
                .flatten()
                .collect_vec())
        };
        Self(
            as_owner_of(dir, read)
                .unwrap_or_default()
                .into_iter()
                .map(|(run, session, files)| ((run, session), files))
                .collect(),
        )
    }

    /// None while it runs, and if it has no snapshots.
    pub fn get(&self, session: &Session) -> Option<u32> {
        let count =
            |name: &str| self.0.get(&(session.sandbox.id.clone(), name.to_owned())).copied();
        session.id.as_ref().and_then(|it| count(it.as_str())).or_else(|| count(""))
    }
}
