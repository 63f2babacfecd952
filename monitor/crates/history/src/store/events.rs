//! Reads a session's events back, in order of time.

use std::{collections::BTreeMap, vec};

use anyhow::{Context, Result};
use rusqlite::{Connection, Row, named_params};
use sandwatch_core::model::{
    CallId, Detail, Event, FileAccess, FileOp, PolicyMatch, SCHEMA, Time, path::is_at,
};

use super::{
    Filter, Session,
    rows::{Actor, Rest, parsed},
    schema::{self, MIGRATIONS, WITH_SERIES},
    series::{self, MAX_SPAN, id_of, number_of},
};

/// About this many events are read at a time, so that a slow reader never keeps the WAL from starting over.
const PAGE: usize = 512;

/// An event's time, the number in its id, and the key of its row.
type Order = (i64, i64, i64);

pub struct Events<'a> {
    db: &'a Connection,
    session: &'a Session,
    filter: &'a Filter,
    /// The column with a row's followers, or NULL.
    packed: &'static str,
    /// The rows that are still to be read, by their first events.
    rows: vec::IntoIter<Order>,
    /// A series can overlap the rows after it, so its events wait here for their turn.
    waiting: BTreeMap<Order, Event>,
}

impl<'a> Events<'a> {
    pub fn select(db: &'a Connection, session: &'a Session, filter: &'a Filter) -> Result<Self> {
        let snapshot = db.unchecked_transaction()?;
        let has_series = schema::version(&snapshot, MIGRATIONS)? >= WITH_SERIES;
        let [digests, packed] = if has_series { ["digests", "packed"] } else { ["NULL"; 2] };
        // This only narrows the rows down. The filter decides.
        let sql = format!(
            "SELECT time, iif(typeof(id) = 'integer', id, :last), events.key,
                :one IS NULL OR path >= :one AND path < :one || '0' OR path >= :other AND path < :other || '0'
                    OR kind IN ('rename', 'link') AS may_match,
                iif(:one IS NULL, NULL, {digests})
             FROM actors CROSS JOIN events ON actor = actors.key
             WHERE session = :session AND time BETWEEN :since AND :until
             AND (:call IS NULL OR call = :call OR instr(actors.json, '\"candidates\"'))
             AND (NOT :calls OR kind IN ('call', 'result'))
             AND (NOT :host OR kind IN ('connect', 'dns'))
             AND (may_match OR typeof({digests}) = 'blob')"
        );
        let [one, other] =
            [filter.paths.first().filter(|_| filter.paths.len() <= 2), filter.paths.last()]
                .map(|path| path.map(|it| it.trim_end_matches('/')));
        let values = named_params! {
            ":last": i64::MAX,
            ":session": session.key,
            ":since": filter.since.map_or(i64::MIN, |time| (time - MAX_SPAN).0),
            ":until": filter.until.map_or(i64::MAX, |time| time.0),
            ":call": filter.call.as_ref().map(CallId::as_str),
            ":calls": filter.only_calls,
            ":host": filter.host.is_some(),
            ":one": one,
            ":other": other,
        };
        let wanted: Vec<_> = one.into_iter().chain(other).map(series::digest).collect();
        let (mut select, mut rows) = (snapshot.prepare_cached(&sql)?, Vec::new());
        let mut found = select.query(values)?;
        while let Some(row) = found.next()? {
            let digests = row.get_ref(4)?.as_blob_or_null()?.unwrap_or_default();
            if row.get::<_, Option<bool>>(3)? == Some(true)
                || wanted.iter().any(|it| memchr::memmem::find(digests, it).is_some())
            {
                rows.push((row.get(0)?, row.get(1)?, row.get(2)?));
            }
        }
        rows.sort_unstable();
        Ok(Self { db, session, filter, packed, rows: rows.into_iter(), waiting: BTreeMap::new() })
    }

    fn read_page(&mut self) -> Result<()> {
        let Self { db, session, filter, packed, rows, waiting } = self;
        let snapshot = db.unchecked_transaction()?;
        let mut select = snapshot.prepare_cached(&format!(
            "SELECT actor, actors.json, id, time, kind, path, events.json, {packed}
             FROM events JOIN actors ON actors.key = actor WHERE time = ? AND events.key = ? AND session = ?"
        ))?;
        let is_wanted =
            |path: &str| filter.paths.is_empty() || filter.paths.iter().any(|it| is_at(path, it));
        let (mut latest, mut count) = (None::<(i64, Actor)>, 0);
        while count < PAGE
            && let Some((time, _, key)) = rows.next()
        {
            let mut found = select.query([time, key, session.key])?;
            // Retention may have removed it meanwhile.
            let Some(row) = found.next()? else { continue };
            let actor_key = row.get(0)?;
            let actor = match latest.take().filter(|(latest, _)| *latest == actor_key) {
                Some((_, actor)) => actor,
                None => parsed(row, 1)?,
            };
            let (first, sandbox) = (event(session, actor.clone(), row)?, &session.sandbox.id);
            latest = Some((actor_key, actor));
            let packed = row.get_ref(7)?.as_blob_or_null()?;
            let followers = packed.map(|it| series::unpack(&first, sandbox, it, is_wanted));
            let followers = followers.transpose().context("a record is damaged")?;
            for event in [first].into_iter().chain(followers.into_iter().flatten()) {
                count += 1;
                if filter.admits(&event) {
                    let number = number_of(&event.id, sandbox).unwrap_or(i64::MAX);
                    waiting.insert((event.time.0, number, key), event);
                }
            }
        }
        Ok(())
    }
}

impl Iterator for Events<'_> {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        while let Some(row) = self.rows.as_slice().first()
            && self.waiting.first_key_value().is_none_or(|(event, _)| event > row)
        {
            if let Err(error) = self.read_page() {
                self.rows = vec::IntoIter::default();
                return Some(Err(error));
            }
        }
        self.waiting.pop_first().map(|(_, event)| Ok(event))
    }
}

fn event(session: &Session, actor: Actor, row: &Row) -> Result<Event> {
    let Rest { count, truncated, intent, policy_match, mut detail } =
        if row.get_ref(6)?.as_str().is_ok() {
            parsed(row, 6)?
        } else {
            let op = FileOp::from_name(row.get_ref(4)?.as_str()?).context("a record is damaged")?;
            let detail = Detail::File(FileAccess::plain(op, String::new()));
            Rest {
                count: None,
                truncated: false,
                intent: None,
                policy_match: PolicyMatch::default(),
                detail,
            }
        };
    if let Detail::File(file) = &mut detail {
        file.path = row.get(5)?;
    }
    let Actor { pid, process, exe, origin, call, candidates, plumbing } = actor;
    Ok(Event {
        schema: SCHEMA,
        id: match row.get_ref(2)?.as_i64() {
            Ok(number) => id_of(number, &session.sandbox.id),
            Err(_) => row.get(2)?,
        },
        time: Time(row.get(3)?),
        sandbox: session.sandbox.name.clone(),
        workload: session.sandbox.workload.clone(),
        session: session.id.clone(),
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
    })
}
