//! Keeps a process's file events that differ only in id, time and path as one: in the queue, and then in one row.
//!
//! The first event is kept whole. Each *follower* is a postcard tuple of its id's number and its time, both counted
//! from the event before it, and its path. A row holds its followers compressed with zstd, and beside them a digest of
//! each of their paths and folders, so that a search for a path unpacks few rows.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sandwatch_core::model::{Detail, Event, FileAccess, Time, path::is_below};

/// No follower is later than its first event by more than this, so a search by time knows how far back to look.
pub const MAX_SPAN: Duration = Duration::from_secs(10);
const MAX_FOLLOWERS: usize = 1023;
/// Of the followers, before compression.
const MAX_BYTES: usize = 128 << 10;
/// The most that a follower takes beside its path.
const NUMBERS_BYTES: usize = 24;
const ZSTD_LEVEL: i32 = 1;

type Follower<'a> = (i64, i64, &'a str);

pub struct Series {
    pub first: Event,
    /// The number in the last event's id.
    number: Option<i64>,
    /// The last event's time.
    pub end: Time,
    pub followers: usize,
    encoded: Vec<u8>,
}

/// The number that follows the sandbox's id in an event's id, if that is all there is.
pub fn number_of(id: &str, sandbox: &str) -> Option<i64> {
    let number = id.strip_prefix(sandbox)?.strip_prefix('-')?;
    number.parse().ok().filter(|_| !number.starts_with(['0', '+', '-']))
}

/// The inverse of [`number_of`].
pub fn id_of(number: i64, sandbox: &str) -> String {
    format!("{sandbox}-{number}")
}

/// The low three bytes of a CRC-32. Two paths with one digest only cost a search a little time.
pub fn digest(path: &str) -> [u8; 3] {
    let mut crc = flate2::Crc::new();
    crc.update(path.as_bytes());
    let [digest @ .., _] = crc.sum().to_le_bytes();
    digest
}

impl Series {
    pub fn new(first: Event, sandbox: &str) -> Self {
        let (number, end) = (number_of(&first.id, sandbox), first.time);
        Self { first, number, end, followers: 0, encoded: Vec::new() }
    }

    pub fn events(&self) -> u64 {
        1 + self.followers as u64
    }

    pub fn encoded_bytes(&self) -> usize {
        self.encoded.len()
    }

    /// Adds an event of the same sandbox if it fits, and gives the bytes that it takes.
    pub fn push(&mut self, event: &Event, sandbox: &str) -> Option<usize> {
        let path = path_if_alike(&self.first, event)?;
        let (last, number) = (self.number?, number_of(&event.id, sandbox)?);
        let before = self.encoded.len();
        let fits = self.followers < MAX_FOLLOWERS
            && before + NUMBERS_BYTES + path.len() <= MAX_BYTES
            && (self.end..=self.first.time + MAX_SPAN).contains(&event.time)
            && number > last;
        if !fits {
            return None;
        }
        let follower: Follower = (number - last, event.time.0 - self.end.0, path);
        postcard::to_io(&follower, &mut self.encoded).ok()?;
        (self.number, self.end) = (Some(number), event.time);
        self.followers += 1;
        Some(self.encoded.len() - before)
    }

    /// The followers' digests, and the followers themselves. None if there are none.
    pub fn pack(&self) -> Result<Option<[Vec<u8>; 2]>> {
        if self.followers == 0 {
            return Ok(None);
        }
        let (mut digests, mut latest) = (Vec::new(), None);
        for (.., path) in decode(&self.encoded)? {
            digests.extend(digest(path));
            let mut place = path;
            // The folders of the path before have their digests already.
            while let Some((folder, _)) = place.rsplit_once('/')
                && latest.is_none_or(|it| !is_below(it, folder))
            {
                digests.extend(digest(folder));
                place = folder;
            }
            latest = Some(path);
        }
        Ok(Some([digests, zstd::bulk::compress(&self.encoded, ZSTD_LEVEL)?]))
    }
}

fn decode(mut encoded: &[u8]) -> Result<Vec<Follower<'_>>> {
    let mut all = Vec::new();
    while !encoded.is_empty() {
        ensure!(all.len() < MAX_FOLLOWERS, "a row has too many events");
        let follower;
        (follower, encoded) = postcard::take_from_bytes(encoded)?;
        all.push(follower);
    }
    Ok(all)
}

/// The events that follow `first` in its row, of those whose path `is_wanted`.
pub fn unpack(
    first: &Event,
    sandbox: &str,
    packed: &[u8],
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Event>> {
    let (Some(mut number), Detail::File(file)) = (number_of(&first.id, sandbox), &first.detail)
    else {
        bail!("only a file event can have followers")
    };
    let (mut events, mut time) = (Vec::new(), first.time);
    for (step, delay, path) in decode(&zstd::bulk::decompress(packed, MAX_BYTES)?)? {
        (number, time) = (number.saturating_add(step), Time(time.0.saturating_add(delay)));
        if is_wanted(path) {
            let detail = Detail::File(FileAccess { path: path.into(), ..file.clone() });
            events.push(Event { id: id_of(number, sandbox), time, detail, ..first.clone() });
        }
    }
    Ok(events)
}

/// The path of `event`, if that and its id and time are all that it does not share with `first`.
fn path_if_alike<'a>(first: &Event, event: &'a Event) -> Option<&'a str> {
    // With no `..`, a new field can't be forgotten here.
    let Event {
        schema: _,
        id: _,
        time: _,
        sandbox: _,
        workload: _,
        session,
        pid,
        process,
        exe,
        origin,
        call,
        candidates,
        count,
        truncated,
        plumbing,
        intent,
        policy_match,
        detail,
    } = event;
    let (Detail::File(file), Detail::File(like)) = (detail, &first.detail) else { return None };
    let FileAccess { op, path, from, verdict, kind, created, unresolved, guarded, secret } = file;
    let is_alike = (process, op) == (&first.process, &like.op)
        && (from, &like.from) == (&None, &None)
        && (verdict, kind, created) == (&like.verdict, &like.kind, &like.created)
        && (unresolved, guarded, secret) == (&like.unresolved, &like.guarded, &like.secret)
        && (session, pid, exe, origin) == (&first.session, &first.pid, &first.exe, &first.origin)
        && (call, candidates, count) == (&first.call, &first.candidates, &first.count)
        && (truncated, plumbing) == (&first.truncated, &first.plumbing)
        && (intent, policy_match) == (&first.intent, &first.policy_match);
    is_alike.then_some(path)
}
