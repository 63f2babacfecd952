//! Drafts the `[files]` table from the paths that were used.

use std::collections::BTreeSet;

use sandwatch_core::{
    harness::Specs,
    model::{
        Folders, Origin,
        path::{is_at, is_below},
    },
    policy::secrets,
};

use super::{List, starter::Starter};
use crate::survey::{Actions, Call, Notes, Sandbox, Survey, places};

/// The most entries in each list. A policy takes 500 in all.
const MAX_ENTRIES: usize = 140;
const TEMP: &str = "$TMPDIR";

#[derive(Default)]
pub struct Jail {
    pub read: List,
    pub write: List,
    /// The starter's entries that take the right to write away again, within `write`.
    pub read_only: BTreeSet<String>,
    /// What the starter or the sessions' own policy denies, and the secrets in reach that nothing used.
    pub deny: BTreeSet<String>,
    /// The entries of `write` that are known to be folders.
    pub folders: BTreeSet<String>,
    /// The secrets that were used, each with whether that was by more than the harness.
    needed: BTreeSet<(String, bool)>,
}

/// One use of a path.
#[derive(Clone, Copy)]
struct Use<'a> {
    path: &'a str,
    is_change: bool,
    is_folder: bool,
    by_harness: bool,
}

/// One sandbox, and what decides on the entries for its paths.
struct Site<'a> {
    sandbox: &'a Sandbox,
    starter: &'a Starter,
    harnesses: Specs,
    /// The sandbox's folders. `work` is empty if it is too wide to open.
    folders: Folders,
    from_hosts_tmp: BTreeSet<&'a str>,
}

impl Jail {
    pub fn of(survey: &Survey, starter: &Starter, left_out: &mut Notes) -> Self {
        let mut jail = Self::default();
        for marker in places::MARKERS {
            jail.read.entry(marker.into()).or_default().insert("harnesses look for it".into());
        }
        for sandbox in &survey.sandboxes {
            let mut folders = sandbox.folders.clone();
            if !folders.work.is_empty() && places::is_wide(&folders.work, &folders) {
                let work = std::mem::take(&mut folders.work);
                left_out
                    .add(&format!("the starting folder {work}: it holds far more than a project"));
            } else {
                // A command can't start in a folder that it does not see.
                jail.read.entry(".".into()).or_default();
            }
            let from_hosts_tmp = from_hosts_tmp(sandbox, &folders);
            jail.add(
                &Site { sandbox, starter, harnesses: survey.harnesses, folders, from_hosts_tmp },
                left_out,
            );
        }
        if survey.sandboxes.iter().all(|it| it.folders.temp != "/tmp") {
            jail.write.entry(TEMP.into()).or_default();
        }
        jail.protect(survey, starter);
        let mut spill =
            |entry: String| left_out.add(&format!("{entry}: the jail has too many entries"));
        for list in [&mut jail.read, &mut jail.write] {
            if let Some(first) = list.keys().nth(MAX_ENTRIES).cloned() {
                list.split_off(&first).into_keys().for_each(&mut spill);
            }
        }
        if let Some(first) = jail.deny.iter().nth(MAX_ENTRIES).cloned() {
            jail.deny.split_off(&first).iter().for_each(|it| spill(format!("the denial of {it}")));
        }
        jail
    }

    /// Adds the denials and the read-only entries, and drops what they or a wider entry make needless.
    fn protect(&mut self, survey: &Survey, starter: &Starter) {
        self.deny.retain(|path| self.needed.iter().all(|(secret, _)| secret != path));
        let is_needed = |path: &&String| {
            self.needed.iter().any(|(secret, by_tool)| *by_tool && is_at(secret, path))
        };
        let denials = starter.restrictions.files.deny.iter().filter(|path| !is_needed(path));
        self.deny.extend(denials.chain(&survey.restrictions.files.deny).cloned());
        let all = self.deny.clone();
        self.deny.retain(|path| !all.iter().any(|it| it != path && is_below(path, it)));
        for list in [&mut self.read, &mut self.write] {
            list.retain(|path, _| !all.iter().any(|it| is_at(path, it)));
            fold(list);
        }
        let is_writable = |path: &str| self.write.keys().any(|it| is_at(path, it));
        self.read.retain(|path, _| !is_writable(path));
        self.read_only = starter.read_only.iter().filter(|it| is_writable(it)).cloned().collect();
    }

    fn add(&mut self, site: &Site, left_out: &mut Notes) {
        let (sandbox, folders) = (site.sandbox, &site.folders);
        let mut roots = BTreeSet::from([folders.work.as_str()]);
        for (owner, actions) in sandbox.owned().filter(|(_, it)| !it.is_suspect) {
            let by_harness = matches!(owner, Err(Origin::Harness));
            for used in uses(actions, by_harness) {
                let Some((root, is_change)) = site.entry_for(used, left_out) else { continue };
                let spelled = site.spell(root);
                if spelled != TEMP && !places::is_plain(&spelled) {
                    left_out.add(&format!(
                        "{spelled}: its name has characters that the jail's lists can't hold"
                    ));
                    continue;
                }
                let secret = places::below(used.path, &folders.home)
                    .and_then(|it| secrets::holding(it, site.harnesses));
                self.needed.extend(secret.map(|it| (format!("~/{it}"), !by_harness)));
                roots.insert(root);
                if is_change && (used.is_folder || root != used.path) {
                    self.folders.insert(spelled.clone());
                }
                let list = if is_change { &mut self.write } else { &mut self.read };
                list.entry(spelled)
                    .or_default()
                    .insert(owner.map_or_else(user, Call::kind).to_owned());
            }
            for path in actions.changed.iter().filter(|_| !by_harness) {
                if let Some(entry) = site.protecting(&places::spell(path, folders)) {
                    left_out.add(&format!(
                        "changes to {entry}: what is in it would run later, outside the sandbox"
                    ));
                }
            }
        }
        let is_exposed = |path: &str| roots.iter().any(|root| places::is_within(path, root));
        for secret in secrets::usual_places(site.harnesses).filter(|_| !folders.home.is_empty()) {
            if is_exposed(&format!("{}/{secret}", folders.home)) {
                self.deny.insert(format!("~/{secret}"));
            }
        }
        let forbidden = sandbox.forbidden.iter().filter(|path| is_exposed(path));
        let forbidden = forbidden.map(|path| places::spell(path, folders));
        self.deny.extend(forbidden.filter(|path| places::is_plain(path) && !site.is_secret(path)));
    }
}

fn uses(actions: &Actions, by_harness: bool) -> impl Iterator<Item = Use<'_>> {
    let used = move |path, is_change, is_folder| Use { path, is_change, is_folder, by_harness };
    let written = actions.written.iter().map(move |(path, is_folder)| used(path, true, *is_folder));
    actions.read.iter().map(move |path| used(path, false, false)).chain(written)
}

impl Site<'_> {
    fn spell(&self, root: &str) -> String {
        if root == self.folders.temp && root != self.folders.work {
            TEMP.into()
        } else {
            places::spell(root, &self.folders)
        }
    }

    fn is_secret(&self, spelled: &str) -> bool {
        spelled.strip_prefix("~/").is_some_and(|it| secrets::holding(it, self.harnesses).is_some())
    }

    /// The entry of the starter that keeps a path read-only, or hides a file that is no secret, such as `~/.bashrc`.
    fn protecting(&self, spelled: &str) -> Option<&str> {
        let mut denials = self.starter.restrictions.files.deny.iter().map(String::as_str);
        self.starter
            .protecting(spelled)
            .or_else(|| denials.find(|it| !self.is_secret(spelled) && is_at(spelled, it)))
    }

    /// The path to list for a use, and whether it is to be writable. None if it needs no entry, or is to get none.
    fn entry_for<'a>(&self, used: Use<'a>, left_out: &mut Notes) -> Option<(&'a str, bool)> {
        let (Use { path, is_change, .. }, folders) = (used, &self.folders);
        let is_own = |folder: &str| places::below(path, folder).is_some();
        if is_own(&folders.temp)
            && !places::is_wide(&folders.temp, folders)
            && !is_own(&folders.work)
        {
            return Some((&path[..folders.temp.len()], is_change));
        }
        let root = places::narrow(path, places::root(path, folders, is_change)?, folders)?;
        let is_in_tmp = is_own("/tmp") && !is_own(&folders.work) && !is_own(&folders.home);
        if is_in_tmp && !self.from_hosts_tmp.contains(root) {
            return None;
        }
        let spelled = places::spell(root, folders);
        let is_replaced = self.sandbox.replaced.contains(root) && root == path;
        if is_replaced && is_change && !used.by_harness {
            let folder = places::spell(places::parent(root), folders);
            left_out.add(&format!(
                "removing or replacing files directly in {folder}: only all of that folder would allow it"
            ));
        }
        if is_replaced && is_change && self.sandbox.made.contains(root) {
            return None;
        }
        let is_loose_file = root == path && !used.is_folder && places::parent(root) == folders.home;
        // The harness is known to work under its starter policy, which does not let it write these.
        let is_needless = used.by_harness
            && self.starter.is_specific
            && (is_loose_file || places::is_shared_in_home(root, folders));
        let is_protected = self.protecting(&spelled).is_some();
        if is_change && is_needless {
            return None;
        }
        Some((root, is_change && !is_protected))
    }
}

/// The parts of the host's `/tmp` that a job read and did not make. It can recreate the rest in the jail's `/tmp`.
fn from_hosts_tmp<'a>(sandbox: &'a Sandbox, folders: &Folders) -> BTreeSet<&'a str> {
    let part =
        |path: &'a String| places::below(path, "/tmp").and(places::narrow(path, "/tmp", folders));
    let harness = sandbox.others.get(&Origin::Harness).into_iter();
    let of_harness: BTreeSet<_> =
        harness.flat_map(|it| it.written.keys()).filter_map(part).collect();
    let read = sandbox.actions().flat_map(|actions| &actions.read).filter_map(part);
    read.filter(|it| {
        !(sandbox.made.contains(*it) || of_harness.contains(it) || it.contains("cache"))
    })
    .collect()
}

fn user<'a>(origin: Origin) -> &'a str {
    match origin {
        Origin::Harness => "the harness",
        Origin::Hook => "hooks",
        Origin::Server => "servers",
        _ => "the command",
    }
}

/// Merges each entry into the outermost one that holds it.
fn fold(list: &mut List) {
    // A folder sorts before all that is in it.
    for (path, mut users) in std::mem::take(list) {
        let outer =
            path.match_indices('/').map(|(at, _)| &path[..at]).find(|it| list.contains_key(*it));
        list.entry(outer.unwrap_or(&path).to_owned()).or_default().append(&mut users);
    }
}
