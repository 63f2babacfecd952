//! The package and the chart on a real node, which is a guest under QEMU. `cargo xtask test --cluster` runs these.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod chart;
mod claude;
mod control_plane;
mod kubernetes;
mod node;
mod rollouts;
mod systemd;

use node::HOST;
use sandwatch_tests::TcpServer;

/// A server that the policy allows, one that it does not, and that policy.
fn servers() -> (TcpServer, TcpServer, String) {
    let [allowed, denied] = ["127.0.0.1"; 2].map(TcpServer::new);
    let policy = format!("[egress]\nallow = ['{HOST}:{}']\n", allowed.port());
    (allowed, denied, policy)
}

/// A shell command that connects to a server from the guest, and succeeds if it could.
fn connect(server: &TcpServer) -> String {
    format!("busybox nc -w 5 {HOST} {} -e true", server.port())
}
