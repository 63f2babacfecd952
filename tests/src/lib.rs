//! Support for the tests of the built binary.
//!
//! ```no_run
//! use sandwatch_tests::{Scene, json};
//!
//! let scene = Scene::new().policy("version = 1");
//! let run = scene.sh("echo hi > note").succeeded();
//! run.events.one(json!({"kind": "file", "op": "write", "path": scene.path("note")}));
//! ```
#![allow(clippy::unwrap_used, reason = "a panic is how test support fails its test")]
#![allow(clippy::needless_pass_by_value, reason = "patterns are written in place with json!")]
#![allow(clippy::return_self_not_must_use, reason = "assertions return their subject for chaining")]

pub mod accuracy;
mod alertmanager;
mod api_server;
pub mod cgroups;
mod container;
mod daemon;
mod dns;
pub mod dns_wire;
mod engine;
pub mod fixtures;
mod guest;
pub mod harness;
mod http;
pub mod mounts;
pub mod net;
mod network;
mod outside;
mod pins;
mod podman;
mod process;
mod records;
mod run;
mod scene;
mod screen;
mod soak;
mod squid;
mod tail;
pub mod terminal;
mod text;
pub mod tls;
pub mod toolchains;
mod usage;
mod wait;

pub use alertmanager::alertmanager;
pub use api_server::ApiServer;
pub use container::Container;
pub use daemon::Daemon;
pub use dns::{Dnsmasq, Zone, resolv_conf};
pub use engine::Engine;
pub use guest::{doctors_file_sensor, fewer_in_a_guest, file_sensor};
pub use http::HttpServer;
pub use net::{TcpServer, UdpServer};
pub use network::Network;
pub use outside::Outside;
pub use pins::{Pinned, pinned, pins};
pub use podman::Podman;
pub use process::Process;
pub use records::Records;
pub use run::{Finished, Running, signal};
pub use scene::{Scene, UID, USER, built, last_release, sandwatch};
pub use serde_json::{Value, json};
pub use soak::more_in_a_soak;
pub use squid::Squid;
pub use tail::Tail;
pub use terminal::Terminal;
pub use text::assert_has;
pub use usage::{Usage, fdinfo};
pub use wait::{wait_for, wait_until};
