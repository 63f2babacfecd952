//! What a sandbox that holds still lets through, the drill, and the report.
#![cfg(test)]

mod deletes;
mod drill;
mod escapes;
mod hidden;
mod keys;
mod long_session;
mod ordinary;
mod report;
mod secrets;
mod shared;
