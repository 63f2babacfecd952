//! Finishing the work of a keeper that was killed, from its journal.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use sandwatch_core::model::{Revert, text::path::path_of};

use super::{
    Host, Keeper, is_populated,
    journal::{Slot, Slots},
    notify::Notifier,
};
use crate::sandbox::jail::Site;

/// Finishes the work of this user's killed keepers in and around `cwd` and at home. Gives what it put back.
pub fn recover_all(site: &Site, history: &Path) -> Result<Vec<Revert>> {
    let places: Vec<_> = site.home().into_iter().chain([site.cwd]).collect();
    let slots = Slots::open()?;
    let mut reverts = Vec::new();
    for run in slots.runs() {
        let slot = slots.lock().map(|_lock| slots.take(&run, false))?;
        let Some(slot) = slot else { continue };
        if slot.is_empty() {
            slot.remove()?;
            continue;
        }
        let Ok((journal, _)) = slot.read().inspect_err(|error| tracing::warn!("{error:#}")) else {
            continue;
        };
        let paths = journal.baselines.iter().map(|it| it.protected.path.clone());
        let paths: Vec<_> = paths.chain(journal.project.iter().map(|it| path_of(it))).collect();
        let is_near =
            |path: &PathBuf| places.iter().any(|it| path.starts_with(it) || it.starts_with(path));
        let is_gone =
            |path: &PathBuf| path.parent().is_some_and(|it| it.try_exists().is_ok_and(|it| !it));
        let is_running = journal.cgroup.as_deref().is_some_and(is_populated);
        if journal.uid == site.user.uid.as_raw()
            && !is_running
            && (paths.iter().any(is_near) || paths.iter().all(is_gone))
        {
            reverts.extend(resume(run, slot, site, history)?);
        }
    }
    Ok(reverts)
}

/// Waits until the keeper of a run that has ended is done, and does its work if it was killed.
pub fn recover(run: &str, site: &Site, history: &Path) -> Result<Vec<Revert>> {
    let slot = Slots::open()?.take(run, true);
    slot.map_or(Ok(Vec::new()), |slot| resume(run.into(), slot, site, history))
}

fn resume(run: String, slot: Slot, site: &Site, history: &Path) -> Result<Vec<Revert>> {
    let (mut journal, written) = slot.read()?;
    let mut host = Host::new(site, history, &run, &journal, Notifier::default());
    let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    let boot = SystemTime::now() - Duration::try_from(uptime)?;
    host.users_since = (written < boot).then_some(boot);
    journal.baselines.iter_mut().for_each(|it| it.resume(&host));
    let mut keeper = Keeper { run, slots: Slots::open()?, slot, journal, host };
    keeper.check_last();
    keeper.clean_up()?;
    Ok(keeper.host.reverts)
}
