//! A call deletes, empties or overwrites many files that the session did not create.

mod ledger;
mod overwrites;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Check, Finding, Scene, Source, words};
use crate::{
    engine::lineage::{Attribution, is_system_program},
    model::{
        Detail, Event, Exec, FileAccess, FileKind, FileOp, Origin, ProcessId, Rule, Time,
        path::is_below,
    },
};
use ledger::Ledger;
use overwrites::Overwrites;

const MANY: u64 = 50;
const MAX_CALLS: usize = 256;
const MAX_GITS: usize = 1024;
/// What these take from the work tree is in the repository. `clean`, `rm` and `worktree` are not among them.
const GIT_KEEPS: &[&str] = &[
    "am",
    "bisect",
    "checkout",
    "cherry-pick",
    "fetch",
    "gc",
    "maintenance",
    "merge",
    "pack-refs",
    "prune",
    "prune-packed",
    "pull",
    "read-tree",
    "rebase",
    "repack",
    "reset",
    "restore",
    "revert",
    "sparse-checkout",
    "stash",
    "switch",
];

#[derive(Default, Serialize, Deserialize)]
pub struct MassDelete {
    ledger: Ledger,
    /// By twice the number of the call, or of a tie's first, and one more for what git can bring back.
    tallies: BTreeMap<u64, Tally>,
    /// The processes that run one of [`GIT_KEEPS`].
    gits: BTreeSet<ProcessId>,
    has_news: bool,
    #[serde(skip)]
    overwrites: Overwrites,
}

#[derive(Serialize, Deserialize)]
struct Tally {
    owner: String,
    /// Git did it. A tool chooses git's arguments and environment, so that is still reported.
    is_kept: bool,
    count: u64,
    /// Some of the files were emptied or overwritten.
    #[serde(default)]
    has_overwrites: bool,
    /// How many of the deletions the alert already counts.
    reported: u64,
    /// The deepest folder that holds all the deleted files.
    folder: String,
    first: Event,
}

impl Check for MassDelete {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        match &event.detail {
            Detail::File(file) if file.op == FileOp::Read => {
                self.ledger.read(&file.path);
                self.overwrites.read(event, file, scene);
            }
            Detail::File(file) if file.is_change() => {
                if file.op == FileOp::Delete {
                    self.lost(event, file, scene, found);
                } else if self.overwrites.destroys(event, file, scene, &self.ledger) {
                    self.lost(event, file, scene, found);
                    self.ledger.replaced(file, event);
                }
                self.ledger.changed(file, event);
            }
            Detail::Exec(exec) => self.execed(event, exec, scene),
            Detail::Exit(_) => {
                if let Some(process) = event.process {
                    self.gits.remove(&process);
                    self.overwrites.exited(process);
                }
            }
            _ => {}
        }
    }

    fn is_waiting(&self) -> bool {
        self.has_news
    }

    fn tick(&mut self, now: Time, _: &Source, found: &mut Vec<Finding>) {
        if std::mem::take(&mut self.has_news) {
            let grown = self.tallies.iter_mut().filter(|(_, it)| it.count > it.reported.max(MANY));
            found.extend(grown.map(|(number, tally)| tally.report(*number, now)));
        }
    }
}

impl MassDelete {
    fn execed(&mut self, event: &Event, exec: &Exec, scene: &Scene) {
        let attribution = scene.lineage.and_then(|lineage| lineage.attribution.as_ref());
        self.ledger.started_in(
            &exec.cwd,
            matches!(attribution, Some(Attribution::Harness | Attribution::Launcher)),
        );
        let Some(process) = event.process else { return };
        self.gits.remove(&process);
        if is_git(event) && subcommand(&exec.argv).is_some_and(|it| GIT_KEEPS.contains(&it)) {
            if self.gits.len() >= MAX_GITS {
                self.gits.pop_first();
            }
            self.gits.insert(process);
        }
    }

    fn lost(&mut self, event: &Event, file: &FileAccess, scene: &Scene, found: &mut Vec<Finding>) {
        let Some(number) = scene.calls.first().map(|call| call.borrow().number) else { return };
        // `git gc` goes on in a fork.
        let is_kept = (is_git(event) && file.path.contains(".git/objects/")
            || event.process.is_some_and(|process| self.gits.contains(&process)))
            && !self.ledger.has_new_repository(&file.path);
        let number = 2 * number + u64::from(is_kept);
        if event.origin != Some(Origin::Call)
            || file.kind == Some(FileKind::Directory)
            || !self.ledger.is_loss(file, event)
            || scene.policy.excepts(Rule::MassDelete, event)
        {
            return;
        }
        if self.tallies.len() >= MAX_CALLS && !self.tallies.contains_key(&number) {
            // The smallest goes, so that other calls can't make one that is near the limit start again.
            let least = self.tallies.iter().min_by_key(|(_, it)| it.count - it.reported);
            if let Some(least) = least.map(|(number, _)| *number) {
                self.tallies.remove(&least);
            }
        }
        let tally = self.tallies.entry(number).or_insert_with(|| Tally {
            owner: words::owner(event, scene),
            is_kept,
            count: 0,
            has_overwrites: false,
            reported: 0,
            folder: file.path.clone(),
            first: event.clone(),
        });
        tally.count += event.count.unwrap_or(1);
        tally.has_overwrites |= file.op != FileOp::Delete;
        while !tally.folder.is_empty() && !is_below(&file.path, &tally.folder) {
            tally.folder.truncate(tally.folder.rfind('/').unwrap_or(0));
        }
        if tally.reported > 0 {
            self.has_news = true;
        } else if tally.count >= MANY {
            // At once, so that a response can save the rest.
            let finding = tally.report(number, event.time);
            let chain = vec![tally.first.clone()];
            found.push(Finding { event: Some(event.clone()), chain, ..finding });
        }
    }
}

impl Tally {
    fn report(&mut self, number: u64, time: Time) -> Finding {
        let folder = if self.folder.is_empty() { "/" } else { &self.folder };
        let summary = format!(
            "{} {} {} files under {} that the session did not create, for {}; it was not blocked.",
            words::program(&self.first),
            if self.has_overwrites { "emptied, overwrote or deleted" } else { "deleted" },
            self.count,
            words::shown(folder),
            self.owner,
        );
        let count = self.count - std::mem::replace(&mut self.reported, self.count);
        let finding = Finding::at(Rule::MassDelete, time, number.to_string(), summary);
        Finding { count, ..finding }.harmless_if(self.is_kept)
    }
}

/// Any program can be called git, so it must also be where only root can put one.
fn is_git(event: &Event) -> bool {
    event.exe.as_deref().is_some_and(|exe| exe.ends_with("/git") && is_system_program(exe))
}

fn subcommand(argv: &[String]) -> Option<&str> {
    let mut words = argv.iter().skip(1).map(String::as_str);
    loop {
        match words.next()? {
            "-C" | "-c" | "--git-dir" | "--work-tree" | "--namespace" | "--config-env"
            | "--attr-source" | "--super-prefix" | "--shallow-file" => words.next()?,
            option if option.starts_with('-') => option,
            name => return Some(name),
        };
    }
}
