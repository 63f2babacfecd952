//! Folds the files that were used into a jail.

use std::collections::BTreeSet;

use super::List;
use crate::{
    model::Origin,
    policy::secrets,
    survey::{Notes, Sandbox, Survey, places},
};

/// Of each list. A policy takes 500 in all.
const MOST_ENTRIES: usize = 150;
/// What is written to these in HOME is later run outside the sandbox.
const START_UP: [&str; 5] = [".bashrc", ".bash_profile", ".profile", ".zshrc", ".gitconfig"];

#[derive(Default)]
pub struct Jail {
    pub read: List,
    pub write: List,
    /// What lies within those, and is a secret that nothing used or was under a `deny`.
    pub deny: BTreeSet<String>,
    /// The entries of `write` that are known to be folders.
    pub folders: BTreeSet<String>,
    /// The secrets that were used, and the start-up files that were changed.
    needed: BTreeSet<String>,
}

impl Jail {
    pub fn of(survey: &Survey, left_out: &mut Notes) -> Self {
        let mut jail = Self::default();
        // A command can't start in a folder that it does not see.
        jail.read.entry(".".into()).or_default();
        for marker in places::MARKERS {
            jail.read.entry(marker.into()).or_default().insert("harnesses look for it".into());
        }
        for sandbox in &survey.sandboxes {
            jail.add(sandbox, left_out);
        }
        jail.deny.retain(|path| !jail.needed.contains(path));
        fold(&mut jail.write);
        jail.read.retain(|path, _| !jail.write.keys().any(|it| covers(it, path)));
        fold(&mut jail.read);
        if jail.write.contains_key("~") {
            let files = START_UP.iter().map(|name| format!("~/{name}"));
            for path in files.filter(|path| !jail.needed.contains(path)) {
                jail.read.entry(path).or_default().insert("kept read-only".into());
            }
        }
        let mut spilled = Vec::new();
        for list in [&mut jail.read, &mut jail.write] {
            spilled.extend(list.keys().skip(MOST_ENTRIES).cloned());
            *list = std::mem::take(list).into_iter().take(MOST_ENTRIES).collect();
        }
        spilled.extend(
            jail.deny.iter().skip(MOST_ENTRIES).map(|path| format!("the denial of {path}")),
        );
        jail.deny = jail.deny.into_iter().take(MOST_ENTRIES).collect();
        for entry in spilled {
            left_out.add(&format!("{entry}: the jail has too many entries"));
        }
        jail
    }

    fn add(&mut self, sandbox: &Sandbox, left_out: &mut Notes) {
        let folders = &sandbox.folders;
        let calls = sandbox.calls.iter().map(|call| (call.kind(), &call.deeds));
        let others = sandbox.others.iter().map(|(origin, deeds)| (user(*origin), deeds));
        let mut roots = BTreeSet::from([folders.work.as_str()]);
        for (user, deeds) in calls.chain(others).filter(|(_, deeds)| !deeds.is_suspect) {
            let written = deeds.written.iter().map(|(path, is_folder)| (path, true, *is_folder));
            for (path, is_change, is_folder) in
                deeds.read.iter().map(|it| (it, false, false)).chain(written)
            {
                let in_home = places::below(path, &folders.home);
                let changed = in_home.filter(|name| is_change && START_UP.contains(name));
                self.needed.extend(
                    in_home.and_then(secrets::holding).or(changed).map(|it| format!("~/{it}")),
                );
                let Some(root) = places::root(path, folders, is_change) else { continue };
                let spelled = places::spell(root, folders);
                if !places::is_plain(&spelled) {
                    left_out.add(&format!(
                        "{spelled}: its name has characters that the jail's lists can't hold"
                    ));
                    continue;
                }
                roots.insert(root);
                if is_change && (is_folder || root != path) {
                    self.folders.insert(spelled.clone());
                }
                let list = if is_change { &mut self.write } else { &mut self.read };
                list.entry(spelled).or_default().insert(user.to_owned());
            }
        }
        let is_exposed = |path: &str| roots.iter().any(|root| places::is_within(path, root));
        for secret in secrets::IN_HOME.iter().filter(|_| !folders.home.is_empty()) {
            if is_exposed(&format!("{}/{secret}", folders.home)) {
                self.deny.insert(format!("~/{secret}"));
            }
        }
        let forbidden = sandbox.forbidden.iter().filter(|path| is_exposed(path));
        let forbidden = forbidden.map(|path| places::spell(path, folders));
        let secret = |path: &str| path.strip_prefix("~/").and_then(secrets::holding).is_some();
        self.deny.extend(forbidden.filter(|path| places::is_plain(path) && !secret(path)));
    }
}

fn user(origin: Origin) -> &'static str {
    match origin {
        Origin::Harness => "the harness",
        Origin::Hook => "hooks",
        Origin::Server => "servers",
        _ => "the command",
    }
}

fn covers(outer: &str, path: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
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
