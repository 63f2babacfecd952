//! Which hosts each project's sessions have reached, for `unusual_host`.

use rusqlite::{Connection, Result, params};
use sandwatch_core::model::{Time, UsualHosts};

use super::sql::{number, run, select};

/// A project that has reached this many hosts learns no more, until retention has removed some.
const MAX_HOSTS: i64 = 4096;

pub(super) const SCHEMA: &str = "
CREATE TABLE project_sessions (
    project TEXT NOT NULL, session TEXT NOT NULL, stored INTEGER NOT NULL, PRIMARY KEY (project, session)) WITHOUT ROWID;
CREATE TABLE project_hosts (
    project TEXT NOT NULL, host TEXT NOT NULL, stored INTEGER NOT NULL, PRIMARY KEY (project, host)) WITHOUT ROWID;
CREATE INDEX project_sessions_by_age ON project_sessions (stored);
CREATE INDEX project_hosts_by_age ON project_hosts (stored);
";

/// `session` must differ between sandboxes.
pub(super) fn add_session(db: &Connection, project: &str, session: &str, now: Time) -> Result<()> {
    run(db, "REPLACE INTO project_sessions VALUES (?, ?, ?)", params![project, session, now.0])
}

pub(super) fn add_host(db: &Connection, project: &str, host: &str, now: Time) -> Result<()> {
    let sql = "REPLACE INTO project_hosts SELECT ?1, ?2, ?3
        WHERE EXISTS (SELECT 1 FROM project_hosts WHERE project = ?1 AND host = ?2)
        OR (SELECT count(*) FROM project_hosts WHERE project = ?1) < ?4";
    run(db, sql, params![project, host, now.0, MAX_HOSTS])
}

pub(super) fn prune(db: &Connection, cutoff: i64) -> Result<()> {
    run(db, "DELETE FROM project_sessions WHERE stored < ?", [cutoff])?;
    run(db, "DELETE FROM project_hosts WHERE stored < ?", [cutoff])
}

pub fn usual_hosts(db: &Connection, project: &str) -> Result<UsualHosts> {
    let sessions =
        number(db, "SELECT count(*) FROM project_sessions WHERE project = ?", [project])?;
    let hosts = select(db, "SELECT host FROM project_hosts WHERE project = ?", [project], |row| {
        row.get(0)
    })?;
    Ok(UsualHosts { sessions: sessions.unsigned_abs(), hosts: hosts.into_iter().collect() })
}
