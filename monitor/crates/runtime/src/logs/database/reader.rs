//! The process that reads a harness's database for the monitor. It ends when its standard input does.

use std::{
    collections::BTreeMap,
    env,
    io::{self, Write},
    os::unix::fs::chroot,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, OpenFlags, config::DbConfig};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Gid, Resource, Rlimit, Uid, setrlimit},
    thread::{self, CapabilitySet, CapabilitySets, UnshareFlags},
};
use sandwatch_harness::HARNESSES;

use crate::{control::status_field, logs::tail::MAX_LINE};

const INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// How long the database may be busy, or lack its tables.
const PATIENCE: Duration = Duration::from_mins(1);
const MAX_OPEN_ROWS: usize = 1024;
/// Deleting rows frees their numbers, so this many of the last are looked at again.
const LOOK_BACK: i64 = 256;
const MAX_MEMORY: u64 = 1 << 30;
/// The reader's real user, which no process of a sandbox has, so that none can signal it.
const NO_USER: u32 = 65533;

/// Leaves this process the database's folder, the rights of the harness's user there, and nothing else.
fn confine(pid: u32, folder: &Path) -> Result<()> {
    let id = |field| status_field(pid, field)?.split_whitespace().nth(3)?.parse::<u32>().ok();
    let (uid, gid) = id("Uid:").zip(id("Gid:")).context("the harness has gone")?;
    // In two steps, so that a link in the path leads nowhere outside the sandbox.
    chroot(format!("/proc/{pid}/root"))?;
    env::set_current_dir("/")?;
    chroot(folder)?;
    env::set_current_dir("/")?;
    // SAFETY: a network namespace changes nothing about descriptors.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
    setrlimit(Resource::As, Rlimit { current: Some(MAX_MEMORY), maximum: Some(MAX_MEMORY) })?;
    let (gid, nobody) = (Gid::from_raw(gid), Uid::from_raw(NO_USER));
    thread::set_thread_groups(&[]).context("sandwatch lacks CAP_SETGID")?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(nobody, Uid::from_raw(uid), nobody)
        .context("sandwatch lacks CAP_SETUID")?;
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    Ok(thread::set_no_new_privs(true)?)
}

struct Rows<'a> {
    query: &'a str,
    /// In Unix milliseconds.
    since: i64,
    /// When the latest rows and the open ones were made, their stages, and whether they are open. By number.
    known: BTreeMap<i64, (i64, String, bool)>,
    version: Option<i64>,
}

impl Rows<'_> {
    /// The number of a row from before `since`, or 0. It is found by halving, as a database may hold years.
    fn last_old(&self, database: &Connection) -> Result<i64> {
        let mut query = database.prepare_cached(self.query)?;
        let (mut old, mut step) = (0, 1_i64 << 40);
        while step > 0 {
            let next = query
                .query((old + step - 1, "[]"))?
                .next()?
                .map(|it| it.get::<_, i64>(1))
                .transpose()?;
            old += if next.is_some_and(|made| made < self.since) { step } else { 0 };
            step /= 2;
        }
        Ok(old)
    }

    fn give_news(&mut self, database: &Connection, out: &mut impl Write) -> Result<()> {
        let version = Some(database.pragma_query_value(None, "data_version", |it| it.get(0))?);
        if version == self.version {
            return Ok(());
        }
        let last =
            self.known.keys().next_back().map_or_else(|| self.last_old(database), |it| Ok(*it))?;
        self.known.retain(|number, (.., is_open)| *is_open || *number > last - LOOK_BACK);
        let open =
            self.known.iter().filter(|(_, (.., is_open))| *is_open).map(|(number, _)| *number);
        let open = serde_json::to_string(&open.rev().take(MAX_OPEN_ROWS).collect::<Vec<_>>())?;
        let mut query = database.prepare_cached(self.query)?;
        let is_there = query.query((last - 1, "[]"))?.next()?.is_some_and(|it| {
            self.known.get(&last).is_none_or(|(made, ..)| {
                (it.get(0).ok(), it.get(1).ok()) == (Some(last), Some(*made))
            })
        });
        let mut rows = query.query((if is_there { last } else { last - LOOK_BACK }, open))?;
        while let Some(row) = rows.next()? {
            let state = (
                row.get(1)?,
                format!("{:?}", row.get_ref(2)?),
                row.get::<_, Option<bool>>(3)?.unwrap_or(false),
            );
            let record = row.get_ref(4)?.as_bytes()?;
            let is_new = state.0 >= self.since;
            if self.known.insert(row.get(0)?, state.clone()) != Some(state)
                && is_new
                && record.len() < MAX_LINE
            {
                out.write_all(&[record, b"\n"].concat())?;
            }
        }
        self.version = version;
        Ok(out.flush()?)
    }
}

/// `pid` is the process of the harness called `name`, in whose files `path` is.
pub fn main(name: &str, pid: u32, since: i64, path: &Path) -> Result<()> {
    let query = HARNESSES.iter().find(|it| it.spec.name == name).and_then(|it| it.database_query);
    let query = query.context("that harness has no database")?;
    let (folder, file) = path.parent().zip(path.file_name()).context("that is no file's path")?;
    confine(pid, folder)?;
    let database =
        Connection::open_with_flags(Path::new("/").join(file), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    database.pragma_update(None, "temp_store", "memory")?;
    database.busy_timeout(Duration::ZERO)?;
    let (mut rows, mut worked) =
        (Rows { query, since, known: BTreeMap::new(), version: None }, Instant::now());
    loop {
        let stdin = io::stdin();
        let is_last =
            poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&INTERVAL)).is_ok_and(|it| it > 0);
        match rows.give_news(&database, &mut io::stdout().lock()) {
            Ok(()) => worked = Instant::now(),
            // SQLite's own words may hold text from the file.
            Err(_) if worked.elapsed() > PATIENCE || is_last && rows.version.is_none() => {
                bail!("it is damaged, or its tables are of a format that sandwatch does not know")
            }
            Err(_) => {}
        }
        if is_last {
            return Ok(());
        }
    }
}
