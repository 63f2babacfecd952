//! The plugin for NRI, the Node Resource Interface of containerd and CRI-O. It gives each new container the OCI hook.
//!
//! A runtime goes on without a plugin that is away or slow. So this one decides nothing, and lives on the node, apart
//! from the daemon's pod: the runtime starts it from its folder of plugins before any container, and the daemon starts
//! another copy for a runtime that is running already.

mod installation;
mod plugin;
mod resident;
mod ttrpc;

pub use installation::Installation;
pub use plugin::run;
pub use resident::Resident;

/// The hidden command that runs the plugin.
pub const COMMAND: &str = "nri-plugin";
const SOCKET: &str = "/run/nri/nri.sock";
/// Plugins are asked in the order of these two digits.
const INDEX: &str = "10";
/// The resident's cgroup. The daemon never selects anything below `/sandwatch`.
const CGROUP: &str = "sandwatch/nri";
