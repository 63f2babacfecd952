//! Runs statements through the connection's cache.

use rusqlite::{Connection, Error, Params, Result, Row};

pub fn run(db: &Connection, sql: &str, values: impl Params) -> Result<()> {
    db.prepare_cached(sql)?.execute(values).map(drop)
}

pub fn number(db: &Connection, sql: &str, values: impl Params) -> Result<i64> {
    db.prepare_cached(sql)?.query_row(values, |row| row.get(0))
}

/// Each row, as `read` makes it.
pub fn select<T, E: From<Error>>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnMut(&Row) -> Result<T, E>,
) -> Result<Vec<T>, E> {
    db.prepare_cached(sql)?.query_and_then(values, read)?.collect()
}

/// Each row, as a tuple of its columns.
pub fn tuples<T>(db: &Connection, sql: &str, values: impl Params) -> Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a Row<'a>, Error = Error>,
{
    select(db, sql, values, |row| row.try_into())
}
