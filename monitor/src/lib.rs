//! The inside of the `sandwatch` binary. Nothing here is a public interface: the commands, files and
//! metrics described in `docs/` are.

pub mod calls;
pub mod cli;
pub mod config;
pub mod control;
pub mod egress;
pub mod engine;
#[cfg(test)]
mod fuzz;
pub mod kernel;
pub mod model;
pub mod nss;
pub mod output;
pub mod pipeline;
pub mod policy;
pub mod redact;
pub mod sandbox;
pub mod sensor;
pub mod store;
pub mod survey;
mod sync;
