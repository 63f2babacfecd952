//! Snapshots of the project that a `run` works in, so that its changes can be shown and taken back.
//!
//! A [`Recorder`] saves the project's state before the command starts, and each change after. [`Changes`] reads those of
//! a session or a call, for a [`patch`] or an [`undo`]. The decisions are in [`sandwatch_core::snapshot`].

mod changes;
mod coverage;
mod journal;
mod losses;
pub mod patch;
mod project;
mod recorder;
mod repository;
mod retention;
mod saving;
mod tracker;
pub mod undo;
mod vault;
mod watches;

pub use changes::{Changes, Counts};
pub use project::find as find_project;
pub use recorder::{Outcome, Recorder, Site};
