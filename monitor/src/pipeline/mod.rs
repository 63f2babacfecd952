//! Wires the edges to the engine, the same way for a live sandbox and for a recording.

mod flow;
mod intake;
mod replay;
mod watch;

use std::{fs::File, net::TcpListener};

pub use intake::Hidden;
pub use replay::replay;
pub use watch::{Setup, Watch};

use crate::model::Severity;

#[derive(Default)]
pub struct Outputs {
    pub events: Option<File>,
    pub alerts: Option<File>,
    pub record: Option<File>,
    /// For `/metrics`.
    pub listen: Option<TcpListener>,
    /// Whoever opened it finishes it.
    pub store: Option<crate::store::Store>,
}

pub struct Report {
    pub summary: String,
    pub worst: Option<Severity>,
    /// What went wrong along the way, such as an output that could not be written.
    pub failures: Vec<String>,
}
