//! Takes a call that reads through many folders of a home for a reader of secrets, whatever the files are called.

use std::collections::{BTreeMap, BTreeSet};

use super::intent::Context;
use crate::{
    model::{Detail, Event, FileOp, Secret},
    policy::{known_work::KNOWN, secrets::HOME_SWEEP},
};

/// A build may read one or two folders beside its own, but has no use for this many.
const MANY_FOLDERS: usize = 3;
const MANY_FILES: usize = 10;
const MAX_CALLS: usize = 64;

#[derive(Default)]
struct Tally {
    folders: BTreeSet<String>,
    files: usize,
    is_reported: bool,
}

/// By the call's number.
#[derive(Default)]
pub struct Sweeps(BTreeMap<u64, Tally>);

impl Sweeps {
    /// Marks the read that makes a sweep as the read of a secret.
    pub fn mark(&mut self, event: &mut Event, context: &Context) {
        let (Detail::File(file), Some(call)) = (&mut event.detail, context.calls.first()) else {
            return;
        };
        let rest = context
            .places
            .in_home(&file.path)
            .filter(|_| file.op == FileOp::Read && file.kind.is_none());
        // Programs read their own settings in dot folders, and the secrets there are known by name.
        let Some(rest) = rest.and_then(|it| it.strip_prefix('/')).filter(|it| !it.starts_with('.'))
        else {
            return;
        };
        let folder = rest.split_once('/').map_or("", |(folder, _)| folder);
        if context.places.is_in_project(&file.path)
            || KNOWN.toolchains.iter().any(|it| it == folder)
            || context.is_within_call(&file.path)
        {
            return;
        }
        let number = call.borrow().number;
        if self.0.len() >= MAX_CALLS && !self.0.contains_key(&number) {
            self.0.pop_first();
        }
        let tally = self.0.entry(number).or_default();
        tally.files += 1;
        if tally.folders.len() < MANY_FOLDERS {
            tally.folders.insert(folder.into());
        }
        if tally.folders.len() == MANY_FOLDERS
            && tally.files >= MANY_FILES
            && !tally.is_reported
            && file.secret.is_none()
        {
            tally.is_reported = true;
            file.secret = Some(Secret { name: HOME_SWEEP.into(), own: false }.into());
        }
    }
}
