//! The daemon's configuration. No I/O.

mod calls;
mod hiding;
mod include;
mod parse;
mod pattern;
pub mod retention;
mod selection;
mod selector;
pub mod sink;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use calls::{CallsConfig, TlsFiles};
pub use include::Include;
pub use parse::{MAX_BYTES, decode, parse};
pub use pattern::Pattern;
pub use retention::Retention;
pub use selection::{Selection, select};
pub use selector::{Fit, Selector, executor};
pub use sink::SinkConfig;

use crate::model::FileSensor;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub state_dir: PathBuf,
    /// The address of the metrics server. None when it is turned off.
    pub listen: Option<String>,
    pub node: Option<String>,
    pub events: Option<PathBuf>,
    pub alerts: Option<PathBuf>,
    /// None picks the best sensor that the kernel supports.
    pub file_sensor: Option<FileSensor>,
    pub retention: Retention,
    pub calls: Option<CallsConfig>,
    /// Where its fragments are. [`Self::add_fragments`] takes them.
    pub includes: Vec<Include>,
    /// The first selector that matches wins.
    pub sandboxes: Vec<Selector>,
    pub sinks: Vec<SinkConfig>,
    /// For every sandbox, beside those of its policy.
    pub apis: Vec<crate::policy::apis::Api>,
}
