//! Starts a run's snapshots, and tells the user of them. A failure costs the snapshots, and never the run.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use sandwatch_core::model::text::printable;
use sandwatch_history::{
    describe::{counted, some_of},
    snapshots::{Outcome, Recorder, Site, find_project},
};
use sandwatch_linux::sandbox::account::Account;

use super::{Args, complain, warn};
use crate::cli::undo::state_dir_option;

fn give_up(reason: &anyhow::Error) {
    warn(&format_args!("this run can't be undone: {}", printable(&format!("{reason:#}"), 500)));
}

/// The folder to take snapshots of. None, with a note, if the command does not start in a project.
pub fn project(
    args: &Args,
    start: &Path,
    accounts: [&Account; 2],
    env: &[(OsString, OsString)],
) -> Option<PathBuf> {
    if args.no_snapshots {
        return None;
    }
    let named = env.iter().filter(|(name, _)| name == "HOME").map(|(_, it)| PathBuf::from(it));
    let homes: Vec<_> = accounts.iter().filter_map(|it| it.home.clone()).chain(named).collect();
    let found = find_project(start, &homes);
    found
        .inspect_err(|it| {
            complain(format_args!(
                "no snapshots are taken: {}",
                printable(&format!("{it:#}"), 500)
            ));
        })
        .ok()
}

pub fn start(site: Site) -> Option<Recorder> {
    Recorder::start(site).map_err(anyhow::Error::from).inspect_err(give_up).ok()
}

/// Waits until the project's first state is saved, and gives whether it is.
pub fn wait(recorder: &Recorder) -> bool {
    let (is_terminal, mut has_shown) = (io::stderr().is_terminal(), false);
    let outcome = recorder.wait(|done, total| {
        let was_shown = std::mem::replace(&mut has_shown, true);
        if is_terminal {
            let _ = write!(
                io::stderr(),
                "\r\x1b[Ksandwatch: saving the project's state: {done} of {total} files"
            );
        } else if !was_shown && total > 1000 {
            complain(format_args!("saving the project's state: {total} files"));
        }
    });
    if is_terminal && has_shown {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
    outcome.inspect_err(give_up).inspect(|notes| notes.iter().for_each(complain)).is_ok()
}

/// The last lines of the run's summary.
pub fn summary(
    Outcome { changes, gap, .. }: &Outcome,
    sandbox: &str,
    state_dir: Option<&Path>,
) -> String {
    let changed = (!changes.is_empty()).then(|| {
        let (count, option) = (counted(changes.len() as u64, "file"), state_dir_option(state_dir));
        let names = some_of(changes.iter().map(|it| printable(&it.path, 60)), 5);
        format!("Changed {count} of the project: {names}\n  see them with `sandwatch diff {sandbox}{option}`; `undo` puts them back\n")
    });
    changed
        .into_iter()
        .chain(gap.iter().map(|it| format!("Not all can be undone: {}\n", printable(it, 500))))
        .collect()
}
