//! A process leaves its sandbox, or gets hold of something that can.

use std::path::PathBuf;

use super::{Check, Finding, Scene, words};
use crate::{
    engine::lineage::is_system_program,
    model::{
        Connect, Detail, Escape, Event, Origin, Proto, Rule, Severity, Verdict, Way,
        text::file_name,
    },
};

/// How the paths end of sockets whose service runs any program, with any rights, for whoever asks.
const RUNTIME_SOCKETS: &[&str] = &[
    "/docker.sock",
    "/docker.raw.sock",
    "/docker.proxy.sock",
    "/podman.sock",
    "/containerd.sock",
    "/containerd.sock.ttrpc",
    "/crio.sock",
    "/cri-dockerd.sock",
    "/dockershim.sock",
    "/buildkitd.sock",
    "/libvirt-sock",
    "/virtqemud-sock",
    "/lxd/unix.socket",
    "/incus/unix.socket",
];

/// Setuid programs that do one fixed job. Whatever `sudo` and its kind run as root is an event of its own.
const SETUID_HELPERS: &[&str] = &[
    "bwrap",
    "chrome-sandbox",
    "doas",
    "fusermount",
    "fusermount3",
    "mount",
    "newgidmap",
    "newuidmap",
    "ping",
    "pkexec",
    "ssh-keysign",
    "su",
    "sudo",
    "umount",
    "unix_chkpwd",
];

#[derive(serde::Serialize, serde::Deserialize)]
pub struct SandboxEscape;

impl Check for SandboxEscape {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let (severity, key, remark) = match &event.detail {
            Detail::Escape(escape) => {
                let Some(severity) = weigh(escape, event, scene) else { return };
                (severity, escape.what.name(), "")
            }
            Detail::Connect(connect) if is_runtime(connect) => {
                // Events have the resolved path, and /var/run is a link.
                let linked = format!("/var{}", connect.addr);
                let is_it = |path: &PathBuf| *path == *connect.addr || *path == *linked;
                let is_granted = scene.policy.unix_sockets().iter().any(is_it);
                let severity = if is_granted { Severity::Info } else { Severity::Critical };
                (severity, connect.addr.as_str(), " (a container runtime's socket)")
            }
            _ => return,
        };
        let (owner, action) = (words::owner(event, scene), words::action(event));
        let summary = format!("{action}{remark} for {owner}; {}.", words::outcome(event));
        let key = format!("{key} {}", scene.calls_key());
        found.push(Finding {
            severity,
            ..Finding::warning(Rule::SandboxEscape, event, key, summary)
        });
    }
}

/// One that was denied is `egress_denied`.
pub fn is_runtime(connect: &Connect) -> bool {
    connect.proto == Proto::Unix
        && connect.local.is_none()
        && connect.verdict != Verdict::Denied
        && RUNTIME_SOCKETS.iter().any(|end| connect.addr.ends_with(end))
}

fn weigh(escape: &Escape, event: &Event, scene: &Scene) -> Option<Severity> {
    let exe = event.exe.as_deref().unwrap_or("");

    let is_helper = escape.what == Way::Setuid
        && is_system_program(exe)
        && SETUID_HELPERS.contains(&file_name(exe));
    if scene.is_runtime || is_helper {
        return None;
    }
    let is_set_up = scene.source.setting.is_hosted && event.origin == Some(Origin::Infrastructure);
    Some(match escape.what {
        _ if escape.verdict == Verdict::Denied => Severity::Warning,
        // An entrypoint may use sudo, and a runtime's own sandbox hands its child on to the container's.
        Way::Root | Way::Setuid | Way::Cgroup if is_set_up => Severity::Info,
        _ => Severity::Critical,
    })
}
