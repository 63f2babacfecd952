//! Where the engine's output goes: one file for each destination.

mod delivery;
mod json_lines;
mod metrics;
mod recent;
pub mod recording;
#[cfg(test)]
mod samples;
mod summary;

use std::io;

pub use delivery::{
    Deliveries, LastEvents,
    client::{proxy, roots},
};
pub use json_lines::{JsonLines, Lines};
pub use metrics::{Health, MapUse, Metrics, SandboxHealth};
pub use summary::Summary;

use sandwatch_core::model::{Output, SandboxInfo};

/// A destination for the engine's output. It is given everything, and ignores what it has no use for.
pub trait Sink: Send {
    fn write(&mut self, sandbox: &SandboxInfo, output: &Output) -> io::Result<()>;

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
