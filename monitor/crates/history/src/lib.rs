//! The history of past sessions.
//!
//! [`store`] keeps it in SQLite, [`report`] makes a page of it, and [`survey`] drafts and audits a policy from it.

pub mod describe;
pub mod report;
pub mod store;
pub mod survey;
pub mod target;
