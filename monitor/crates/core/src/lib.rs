//! Every decision that sandwatch makes, with no I/O, clock or thread, so that a recording replays it.
//!
//! [`model`] has the plain types, [`policy`] and [`config`] what the user wrote, and [`redact`] takes secrets out of text.
//! [`engine::Engine`] takes a sandbox's inputs, and gives its events and alerts.

#[cfg(test)]
extern crate self as sandwatch_core;

pub mod config;
pub mod engine;
pub mod harness;
pub mod model;
pub mod policy;
pub mod redact;
pub mod sync;
