//! The monitor's event loop, for `run` and the daemon.
//!
//! [`pipeline`] feeds the core and carries out what it decides. [`control`] has the control socket and the ingest endpoint.

pub mod control;
pub mod pipeline;
pub mod policy_file;
