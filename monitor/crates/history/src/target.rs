//! Resolves a command-line argument to an alert, sandbox, session or call in the history.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use sandwatch_core::model::{CallId, SessionId};

use crate::store::{Archive, Filter, Session, StoredAlert};

pub enum Target {
    Alert(Box<StoredAlert>),
    /// One sandbox, by its id.
    Sandbox(String),
    /// All sandboxes that have had this name.
    Sandboxes(String),
    Session(SessionId),
    Call(CallId),
}

impl Target {
    fn name(&self) -> (&'static str, &str) {
        match self {
            Self::Alert(stored) => ("alert", &stored.alert.id),
            Self::Sandbox(name) | Self::Sandboxes(name) => ("sandbox", name),
            Self::Session(id) => ("session", id.as_str()),
            Self::Call(id) => ("call", id.as_str()),
        }
    }

    /// Whether the session is this target, is part of it, or raised it. Only a session's events can tell that of a call.
    pub fn names(&self, session: &Session) -> bool {
        match self {
            Self::Alert(it) => {
                session.sandbox.id == it.sandbox.id && session.id == it.alert.session
            }
            Self::Sandbox(id) => session.sandbox.id == *id,
            Self::Sandboxes(name) => *session.sandbox.name == **name,
            Self::Session(id) => session.id.as_ref() == Some(id),
            Self::Call(_) => false,
        }
    }
}

/// A whole name beats a prefix. The ids that sandwatch gives come first, so a sandbox can't shadow one.
pub fn find(archive: &Archive, sessions: &[Session], word: &str) -> Result<Target> {
    let sandboxes = || sessions.iter().map(|session| &session.sandbox);
    let mut found = Vec::new();
    // An alert's id starts with its sandbox's.
    if !sandboxes().any(|sandbox| sandbox.id.starts_with(word)) {
        found.extend(archive.alerts_named(word)?.into_iter().map(|it| Target::Alert(it.into())));
    }
    found.extend(sandboxes().map(|sandbox| Target::Sandbox(sandbox.id.clone())));
    let namesakes = sandboxes().filter(|sandbox| *sandbox.name == *word);
    found.extend(namesakes.map(|_| Target::Sandboxes(word.to_owned())));
    found.extend(sessions.iter().filter_map(|session| session.id.clone()).map(Target::Session));
    let exact = |found: &[Target]| found.iter().position(|target| target.name().1 == word);
    if exact(&found).is_none() {
        found.extend(archive.calls_named(word)?.into_iter().map(Target::Call));
    }
    if let Some(index) = exact(&found) {
        return Ok(found.swap_remove(index));
    }
    found.retain(|target| target.name().1.starts_with(word));
    found.sort_by(|one, other| one.name().cmp(&other.name()));
    found.dedup_by(|one, other| one.name() == other.name());
    if found.len() > 1 {
        let mut names =
            found.iter().take(5).map(Target::name).map(|(kind, name)| format!("{kind} {name}"));
        let more = if found.len() > 5 { ", and more" } else { "" };
        bail!("\"{word}\" is the start of {}{more}: give more of it", names.join(", "));
    }
    found.pop().with_context(|| {
        format!("no session, call, alert or sandbox starts with \"{word}\": see `sandwatch sessions`, or give another --state-dir")
    })
}

/// Keeps the chosen sessions, and after them what their sandboxes did outside any session.
pub fn keep(sessions: &mut Vec<Session>, is_chosen: impl Fn(&Session) -> bool) {
    let chosen = sessions.iter().filter(|session| is_chosen(session));
    let sandboxes: HashSet<_> = chosen.map(|session| session.sandbox.id.clone()).collect();
    sessions.retain(|it| is_chosen(it) || (it.id.is_none() && sandboxes.contains(&it.sandbox.id)));
    sessions.sort_by_key(|session| session.id.is_none());
}

pub fn keep_latest(sessions: &mut Vec<Session>) {
    let Some(sandbox) = sessions.last().map(|session| session.sandbox.id.clone()) else { return };
    sessions.retain(|session| session.sandbox.id == sandbox);
    let latest = sessions.iter().rev().find_map(|session| session.id.clone());
    keep(sessions, |session| session.id == latest);
}

/// The sessions that a word names, or else the latest.
pub fn choose(archive: &Archive, word: Option<&str>) -> Result<Vec<Session>> {
    choose_among(archive, archive.sessions()?, word)
}

pub fn choose_among(
    archive: &Archive,
    mut sessions: Vec<Session>,
    word: Option<&str>,
) -> Result<Vec<Session>> {
    match word.map(|word| find(archive, &sessions, word)).transpose()? {
        None => keep_latest(&mut sessions),
        Some(target @ (Target::Session(_) | Target::Alert(_))) => {
            keep(&mut sessions, |it| target.names(it));
        }
        Some(Target::Call(id)) => {
            let filter = Filter { call: Some(id), ..Filter::default() };
            let mut holders = Vec::new();
            for session in &sessions {
                if archive.events(session, &filter)?.next().transpose()?.is_some() {
                    holders.push((session.sandbox.id.clone(), session.id.clone()));
                }
            }
            keep(&mut sessions, |it| holders.contains(&(it.sandbox.id.clone(), it.id.clone())));
        }
        Some(sandboxes) => sessions.retain(|it| sandboxes.names(it)),
    }
    Ok(sessions)
}
