//! Every decision that sandwatch makes, with no I/O, clock or thread, so that a recording replays it.
//!
//! [`model`] has the plain types, [`policy`] and [`config`] what the user wrote, and [`redact`] takes secrets out of
//! text. [`state::SandboxState`] is the state machine of a live sandbox. It holds the [`approvals`] and the
//! [`engine::Engine`], which ties events to calls and raises alerts. [`secrets`], [`jail`] and [`shared_state`] judge
//! events on their way to it, and [`rejudge`] does that again for a replay under another policy. [`snapshot`] tells
//! who changed each file of a project.

#[cfg(test)]
extern crate self as sandwatch_core;

pub mod approvals;
pub mod config;
pub mod engine;
pub mod harness;
pub mod jail;
pub mod model;
pub mod policy;
pub mod redact;
pub mod rejudge;
pub mod secrets;
pub mod shared_state;
pub mod snapshot;
pub mod state;
pub mod sync;
