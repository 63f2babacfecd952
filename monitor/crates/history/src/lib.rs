//! The history of past sessions.
//!
//! [`store`] keeps it in SQLite, [`report`] makes a page of it, and [`survey`] drafts and audits a policy from it.
//! [`snapshots`] keeps the files that a run has changed.

pub mod describe;
pub mod report;
pub mod snapshots;
pub mod store;
pub mod survey;
pub mod target;
