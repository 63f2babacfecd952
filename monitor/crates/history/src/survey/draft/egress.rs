//! Drafts the egress entries. Each peer is opened as narrowly as it can be: to a command, the harness or all.

use std::{
    collections::{BTreeSet, HashMap},
    ptr,
};

use itertools::Itertools;
use sandwatch_core::{
    model::{Intent, Origin},
    policy::Policy,
};

use super::{List, starter::Starter};
use crate::survey::{
    Call, Notes, Owner, Reach, Sandbox, Survey,
    commands::{self, Head, Heads},
    peers::Peer,
};

/// Fewer than the kernel has room for, so that the user can add some.
const MAX_RULES: usize = 40;
/// The port that is assumed for a name that was only looked up.
const HTTPS: u16 = 443;

/// A tool, and for the shell, the pattern of a command.
pub type Subject = (String, Option<String>);

/// An egress entry that one call needs.
struct Grant<'a> {
    entry: String,
    subjects: Vec<Subject>,
    /// The patterns of the call's other commands, which rules must also match for it to get egress.
    companions: Vec<String>,
    call: &'a Call,
    user: String,
}

#[derive(Default)]
pub struct Egress<'a> {
    pub everyone: List,
    pub harness: List,
    grants: Vec<Grant<'a>>,
    /// Names that were looked up and never reached.
    pub guessed: BTreeSet<String>,
    /// A tool's peer is open to every process because its call was not announced.
    pub lacks_source: bool,
}

/// The ports that were reached under each name.
fn ports(survey: &Survey) -> HashMap<&str, BTreeSet<Option<u16>>> {
    let trusted = survey.sandboxes.iter().flat_map(Sandbox::actions).filter(|it| !it.is_suspect);
    let named = trusted.flat_map(|it| it.peers.keys()).filter_map(|peer| match peer {
        Peer::Net { name: Some(name), port, .. } => Some((name.as_str(), *port)),
        _ => None,
    });
    named.into_grouping_map().collect()
}

impl<'a> Egress<'a> {
    pub fn of(survey: &'a Survey, starter: &Starter, left_out: &mut Notes) -> Self {
        let known = ports(survey);
        let ports_of =
            |name: &str| known.get(name).cloned().unwrap_or_else(|| [Some(HTTPS)].into());
        let (mut egress, mut refused) = (Self::default(), Vec::new());
        for sandbox in &survey.sandboxes {
            for (owner, actions) in sandbox.owned().filter(|(_, it)| !it.peers.is_empty()) {
                let heads = owner.ok().and_then(|call| commands::heads(call, &sandbox.folders));
                for (peer, reach) in &actions.peers {
                    if let Peer::Lookup(name) | Peer::Net { name: Some(name), .. } = peer
                        && matches!(owner, Err(Origin::Harness))
                        && starter.does_without(name)
                    {
                        left_out.add(&format!("{name}: the harness can do without it"));
                        continue;
                    }
                    let user = user(owner, heads.as_ref(), reach);
                    let entries = match peer.entries(&sandbox.folders, ports_of) {
                        Ok(entries) if actions.is_suspect => {
                            refused.extend(entries.into_iter().map(|it| (it, user.clone())));
                            continue;
                        }
                        Ok(entries) => entries,
                        Err(why) => {
                            left_out.add(&format!("{peer}: {why}"));
                            continue;
                        }
                    };
                    if matches!(peer, Peer::Lookup(name) if !known.contains_key(name.as_str())) {
                        egress.guessed.extend(entries.iter().cloned());
                    }
                    for entry in entries {
                        egress.place(entry, reach, owner.ok(), heads.as_ref(), &user);
                    }
                }
            }
        }
        egress.settle();
        for (entry, user) in refused.into_iter().filter(|(entry, _)| !egress.holds(entry)) {
            left_out.add(&format!("{entry}, reached only by what is in doubt: {user}"));
        }
        egress
    }

    fn holds(&self, entry: &str) -> bool {
        self.everyone.contains_key(entry)
            || self.harness.contains_key(entry)
            || self.grants.iter().any(|grant| grant.entry == entry)
    }

    fn place(
        &mut self,
        entry: String,
        reach: &Reach,
        call: Option<&'a Call>,
        heads: Option<&Heads>,
        user: &str,
    ) {
        let is_socket = entry.starts_with("unix:");
        if reach.by_harness && !is_socket {
            self.harness.entry(entry.clone()).or_default().insert(user.to_owned());
            if !reach.by_others {
                return;
            }
        }
        if let Some(call) = call.filter(|_| !is_socket) {
            self.lacks_source |= reach.is_loose;
            if let Some((subjects, companions)) = subjects(call, heads, reach) {
                let user = user.into();
                return self.grants.push(Grant { entry, subjects, companions, call, user });
            }
        }
        self.everyone.entry(entry).or_default().insert(user.to_owned());
    }

    /// Drops the grants that an entry for everyone covers. Rules past `MAX_RULES` become entries for everyone.
    fn settle(&mut self) {
        let kept: BTreeSet<_> = self.subjects().into_iter().take(MAX_RULES).cloned().collect();
        for grant in self.grants.iter().filter(|it| !it.subjects.iter().all(|it| kept.contains(it)))
        {
            self.everyone.entry(grant.entry.clone()).or_default();
        }
        self.grants.retain(|grant| {
            self.everyone
                .get_mut(&grant.entry)
                .map(|users| users.insert(grant.user.clone()))
                .is_none()
        });
        self.harness.retain(|entry, users| {
            self.everyone.get_mut(entry).map(|all| all.append(users)).is_none()
        });
    }

    /// Opens to everyone what `draft` would not give to the call that needs it. Returns whether it did.
    pub fn widen_what_fails(&mut self, draft: &Policy) -> bool {
        let before = self.everyone.len();
        for Grant { entry, call, .. } in &self.grants {
            if !draft.judge(&call.tool, &call.intent, &call.input).egress.contains(entry) {
                self.everyone.entry(entry.clone()).or_default();
            }
        }
        self.settle();
        self.everyone.len() > before
    }

    fn subjects(&self) -> BTreeSet<&Subject> {
        self.grants.iter().flat_map(|grant| &grant.subjects).collect()
    }

    /// Each subject's entries, and how many calls needed any.
    pub fn rules(&self) -> impl Iterator<Item = (&Subject, BTreeSet<&String>, usize)> {
        self.subjects().into_iter().map(|subject| {
            let grants = self.grants.iter().filter(|grant| grant.subjects.contains(subject));
            let calls = grants.clone().unique_by(|grant| ptr::from_ref(grant.call)).count();
            (subject, grants.map(|grant| &grant.entry).collect(), calls)
        })
    }

    /// The commands that ran in one call with a command that has a rule, and have none themselves.
    pub fn companions(&self) -> BTreeSet<&str> {
        let covered: Vec<_> = self.subjects().iter().filter_map(|it| it.1.as_deref()).collect();
        let all = self.grants.iter().flat_map(|grant| &grant.companions).map(String::as_str);
        all.filter(|pattern| !covered.contains(pattern)).collect()
    }
}

/// The rules that could give a call this peer, and its other commands.
fn subjects(
    call: &Call,
    heads: Option<&Heads>,
    reach: &Reach,
) -> Option<(Vec<Subject>, Vec<String>)> {
    if reach.is_loose || call.ended.is_some_and(|ended| ended < reach.last) {
        return None;
    }
    let tool = call.kind().to_owned();
    if !matches!(call.intent, Intent::Run(_)) {
        return commands::is_plain(&tool).then(|| (vec![(tool, None)], Vec::new()));
    }
    let behind = commands::behind(heads?, &reach.runners);
    let subjects: Vec<_> = behind.iter().map(|head| (tool.clone(), Some(head.pattern()))).collect();
    (!subjects.is_empty()).then_some((subjects, heads?.iter().map(Head::pattern).collect()))
}

/// Who reached a peer, for a comment.
fn user(owner: Owner, heads: Option<&Heads>, reach: &Reach) -> String {
    match owner {
        Ok(call) => match heads.and_then(|heads| commands::behind(heads, &reach.runners).pop()) {
            Some(head) => format!("`{}`", head.pattern().trim_end_matches(" *")),
            None => call.kind().to_owned(),
        },
        Err(Origin::Harness) if reach.by_others => "the harness's helpers".into(),
        Err(Origin::Harness) => "the harness".into(),
        Err(Origin::Hook) => "a hook".into(),
        Err(Origin::Server) => "a server, between calls".into(),
        Err(Origin::Infrastructure) => "the sandbox's own command".into(),
        Err(_) => "a process with no known call".into(),
    }
}
