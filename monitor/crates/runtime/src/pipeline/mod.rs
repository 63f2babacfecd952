//! Wires the edges to the engine, the same way for `run`, the daemon and a recording.

mod backstop;
mod destinations;
mod facts;
mod fleet;
mod flow;
mod health;
mod holds;
mod intake;
mod leases;
mod log_bell;
mod outside;
mod permits;
mod replay;
mod resting;
mod roll;
mod sandboxes;
mod secrets;
mod shared;
mod single;
mod stopping;
mod told;
mod walls;
mod watch;
mod watched;

use std::{fs::File, net::TcpListener};

pub use fleet::{Daemon, Plan};
pub use replay::replay;
pub use single::{Setup, Single};
pub use walls::Walls;

use sandwatch_core::model::Severity;
use sandwatch_history::store::Store;

#[derive(Default)]
pub struct Outputs {
    pub events: Option<File>,
    pub alerts: Option<File>,
    pub record: Option<File>,
    /// For `/metrics`.
    pub listen: Option<TcpListener>,
    /// Whoever opened it finishes it.
    pub store: Option<Store>,
}

pub struct Report {
    pub summary: String,
    pub worst: Option<Severity>,
    /// What went wrong along the way, such as an output that could not be written.
    pub failures: Vec<String>,
}
