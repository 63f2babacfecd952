//! Wires the kernel, the logs and the outputs to the core, the same way for `run`, the daemon and a recording.

mod allowing;
mod dataplane;
mod destinations;
mod event_loop;
mod fleet;
mod gateway;
mod health;
mod log_notifier;
mod posts;
mod replay;
mod requests;
mod resting;
mod sandbox;
mod sandboxes;
mod single;

use std::{fs::File, net::TcpListener};

pub use event_loop::Wake;
pub use fleet::{Daemon, Host, Plan, Stops, Succession};
pub use replay::replay;
pub use requests::OwnRequest;
pub use sandbox::JailLink;
use sandwatch_core::model::Severity;
use sandwatch_history::{
    snapshots::{self, Recorder},
    store::Store,
};
pub use single::{Setup, Single};

#[derive(Default)]
pub struct Outputs {
    pub events: Option<File>,
    pub alerts: Option<File>,
    pub record: Option<File>,
    /// For `/metrics`.
    pub listen: Option<TcpListener>,
    /// The history. The caller opens it, and finishes it afterwards.
    pub store: Option<Store>,
    pub snapshots: Option<Recorder>,
    /// The summary fits one screen, with one line for all `info` alerts.
    pub folds_info: bool,
}

pub struct Report {
    pub summary: String,
    pub worst: Option<Severity>,
    /// What went wrong along the way, such as an output that could not be written.
    pub failures: Vec<String>,
    pub snapshots: snapshots::Outcome,
}
