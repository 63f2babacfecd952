//! What the argument of `show` names.

use anyhow::{Result, bail};

use crate::{
    model::{CallId, SessionId},
    store::{Archive, Session, StoredAlert},
};

pub enum Target {
    Alert(Box<StoredAlert>),
    /// By its id.
    Sandbox(String),
    /// All that have had this name.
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
        let names = found.iter().take(5).map(Target::name);
        let names: Vec<_> = names.map(|(kind, name)| format!("{kind} {name}")).collect();
        let more = if found.len() > names.len() { ", and more" } else { "" };
        bail!("\"{word}\" is the start of {}{more}: give more of it", names.join(", "));
    }
    match found.pop() {
        Some(target) => Ok(target),
        None => bail!(
            "no session, call, alert or sandbox starts with \"{word}\": see `sandwatch sessions`, or give another --state-dir"
        ),
    }
}
