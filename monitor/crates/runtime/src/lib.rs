//! The monitor's event loop, for `run` and the daemon.
//!
//! [`pipeline`] feeds the core and carries out what it decides. [`control`] has the control socket and the ingest
//! endpoint. [`gateway`] relays requests to APIs. [`logs`] follows the harnesses' logs.

pub mod control;
pub mod gateway;
pub mod handover;
pub mod kubernetes;
pub mod logs;
pub mod pipeline;
pub mod policy_file;
pub mod state_file;
