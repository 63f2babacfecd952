//! Removes old snapshots. A vault that is in use is left for the next time.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use sandwatch_core::snapshot::{Digest, Entry, Record};

use super::vault::Vault;
use crate::store::{now, sql};

const MAX_AGE: Duration = Duration::from_hours(30 * 24);
/// So that the chunks are swept at most once a day.
const GRACE: Duration = Duration::from_hours(24);
const MAX_PROJECT_BYTES: u64 = 4 << 30;
const MAX_TOTAL_BYTES: u64 = 8 << 30;

/// When a vault was last written to, and its size.
fn usage(folder: &Path) -> (SystemTime, u64) {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().flat_map(|it| it.metadata());
    files.fold((SystemTime::UNIX_EPOCH, 0), |(latest, bytes), it| {
        (it.modified().map_or(latest, |time| latest.max(time)), bytes + it.len())
    })
}

/// For the end of a run, which is kept whatever its size.
pub fn apply(mut vault: Vault, state_dir: &Path) -> Result<()> {
    let cutoff = (now() - MAX_AGE).0;
    let oldest = sql::number(&vault.db, "SELECT min(started) FROM runs", [])?;
    let is_large = usage(&vault.folder).1 > MAX_PROJECT_BYTES;
    if (is_large || oldest < (now() - MAX_AGE - GRACE).0) && vault.lock.try_lock().is_ok() {
        let middle = "SELECT started FROM runs ORDER BY started LIMIT 1 OFFSET (SELECT count(*) / 2 FROM runs)";
        let cutoff =
            if is_large { sql::number(&vault.db, middle, [])?.max(cutoff) } else { cutoff };
        forget_before(&mut vault, cutoff)?;
    }
    let mut all: Vec<_> =
        Vault::folders(state_dir)?.into_iter().map(|it| (usage(&it), it)).collect();
    all.sort();
    let mut total: u64 = all.iter().map(|((_, bytes), _)| bytes).sum();
    for ((used, bytes), folder) in all.into_iter().filter(|(_, it)| *it != vault.folder) {
        if total > MAX_TOTAL_BYTES || used.elapsed().is_ok_and(|it| it > MAX_AGE) {
            let lock = File::open(&folder)?;
            if lock.try_lock().is_ok() {
                fs::remove_dir_all(&folder)?;
                total -= bytes;
            }
        }
    }
    Ok(())
}

fn forget_before(vault: &mut Vault, started: i64) -> Result<()> {
    let files = vault.files()?;
    let db = vault.db.transaction()?;
    sql::run(
        &db,
        "DELETE FROM runs WHERE started < ? AND key < (SELECT max(key) FROM runs)",
        [started],
    )?;
    sql::run(&db, "DELETE FROM records WHERE run NOT IN (SELECT key FROM runs)", [])?;
    sql::run(&db, "DELETE FROM counts WHERE run NOT IN (SELECT key FROM runs)", [])?;
    let mut needed = HashSet::<Digest>::new();
    let mut keep = |entry: &Entry| needed.extend(entry.chunks().unwrap_or_default());
    files.values().map(|it| &it.entry).for_each(&mut keep);
    sql::select(&db, "SELECT record FROM records", [], |row| {
        if let Record::Check { difference: Some(both), .. } =
            postcard::from_bytes(row.get_ref(0)?.as_blob()?)?
        {
            both.iter().flatten().for_each(&mut keep);
        }
        anyhow::Ok(())
    })?;
    for (digest,) in sql::tuples::<(Digest,)>(&db, "SELECT digest FROM chunks", [])? {
        if !needed.contains(&digest) {
            sql::run(&db, "DELETE FROM chunks WHERE digest = ?", [digest])?;
        }
    }
    db.commit()?;
    sql::select(&vault.db, "PRAGMA incremental_vacuum", [], |_| anyhow::Ok(()))?;
    vault.sync()
}

#[cfg(test)]
mod tests {
    use sandwatch_core::snapshot::Content;

    use super::*;

    #[test]
    fn old_runs_go_with_the_chunks_that_only_they_need_unless_the_vault_is_in_use() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Vault::of(dir.path(), Path::new("/project")).unwrap();
        let mut vault = open();
        let digests = ["old", "new"].map(|id| {
            let (run, digest) = (
                vault.add_run(id, Path::new("/project"), None).unwrap(),
                vault.put(id.as_bytes()).unwrap().unwrap(),
            );
            let entry = Entry { content: Content::File(vec![digest]), mode: 0, owner: (0, 0) };
            let record = Record::Check {
                time: now(),
                path: "f".into(),
                is_open: false,
                difference: Some([Some(entry), None].into()),
            };
            vault.add_record(run, &record).unwrap();
            digest
        });
        vault.db.execute("UPDATE runs SET started = 1 WHERE id = 'old'", []).unwrap();
        vault.commit().unwrap();
        apply(open(), dir.path()).unwrap();
        assert!(vault.run("old").unwrap().is_some());
        apply(vault, dir.path()).unwrap();
        assert_eq!(digests.map(|it| open().chunk(&it).is_ok()), [false, true]);
    }
}
