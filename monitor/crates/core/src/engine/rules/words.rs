//! Parts of alert summaries. All of a sandbox's text goes through [`shown`].

use super::Scene;
use crate::model::{Detail, Event, FileOp, Origin, Verdict, text::printable};

pub fn shown(text: &str) -> String {
    printable(text, 200)
}

pub fn program(event: &Event) -> String {
    match (&event.exe, event.pid) {
        (Some(exe), _) => shown(exe),
        (None, Some(pid)) => format!("pid {pid}"),
        (None, None) => "a socket of the sandbox".into(),
    }
}

/// Whom the event's process works for: ``call c1 (Bash `make`)``, `the harness`.
pub fn owner(event: &Event, scene: &Scene) -> String {
    let calls: Vec<String> =
        scene.calls.iter().take(3).map(|call| call.borrow().describe()).collect();
    match event.origin {
        Some(Origin::Call) => calls.join(" or "),
        Some(Origin::Harness) => "the harness".into(),
        Some(Origin::Hook) => "a hook".into(),
        Some(Origin::Server) => "a tool server".into(),
        Some(Origin::Infrastructure) => "the sandbox's own command".into(),
        Some(Origin::Unexplained) => "no known call".into(),
        Some(Origin::Pending) | None => "a call not yet known".into(),
    }
}

/// The event as a clause: `/usr/bin/touch wrote /work/a`.
pub fn action(event: &Event) -> String {
    let what = match &event.detail {
        Detail::Exec(_) => "started".into(),
        Detail::File(file) => {
            let verb = match file.op {
                FileOp::Read => "read",
                FileOp::Write => "wrote",
                FileOp::Truncate => "truncated",
                FileOp::Delete => "deleted",
                FileOp::Rename => "renamed a file to",
                FileOp::Link | FileOp::Symlink => "made the link",
                FileOp::Mkdir | FileOp::Mknod => "made",
                FileOp::Chmod => "changed the mode of",
                FileOp::Chown => "changed the owner of",
            };
            format!("{verb} {}", shown(&file.path))
        }
        Detail::Connect(connect) if connect.inbound && !is_blocked(event) => {
            format!("took a connection from {}", shown(&connect.addr))
        }
        Detail::Connect(connect) if is_blocked(event) => {
            format!("tried to reach {}", shown(&connect.peer()))
        }
        Detail::Connect(connect) => format!("connected to {}", shown(&connect.peer())),
        Detail::Listen(listen) => format!(
            "listened on {}",
            listen.port.map_or(shown(&listen.addr), |p| format!("port {p}"))
        ),
        Detail::Dns(dns) => format!("looked up {}", shown(&dns.domain)),
        Detail::BlindSpot { what, .. } => format!("used {what}"),
        Detail::Escape(escape) => shown(&escape.action()),
        other => format!("caused a {} event", other.kind()),
    };
    format!("{} {what}", program(event))
}

fn is_blocked(event: &Event) -> bool {
    event.detail.verdict() == Some(Verdict::Denied)
}

pub fn outcome(event: &Event) -> &'static str {
    if is_blocked(event) { "it was blocked" } else { "it was not blocked" }
}
