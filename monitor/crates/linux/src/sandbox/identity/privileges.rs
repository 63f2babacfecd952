//! Reads from /proc what a sandbox's process may do. None of the sandbox's own files is touched.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use rustix::fs::{major, minor};
use sandwatch_core::model::{Privileges, text};

/// Where the runtimes listen, unless they are told otherwise.
const SOCKETS: &[&str] = &[
    "/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/podman/podman.sock",
];

/// None if the process has gone.
pub fn privileges_of(pid: u32) -> Option<Privileges> {
    let read = |name| fs::read(format!("/proc/{pid}/{name}")).ok().map(|it| text::from_bytes(&it));
    let status = read("status")?;
    let number = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))?;
        u64::from_str_radix(value, 16).ok()
    };
    let mounts = read("mountinfo")?;
    let is_hierarchy = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        line.contains(" - cgroup2 ")
            && matches!(fields[..], [_, _, _, root, _, options, ..] if is_top(root) && options.starts_with("rw"))
    };
    Some(Privileges {
        can_change_cgroups: status.contains("\nUid:\t0\t") && mounts.lines().any(is_hierarchy),
        permitted: number("CapPrm")?,
        bounding: number("CapBnd")?,
        no_new_privs: number("NoNewPrivs")? != 0,
        is_in_host_users: read("uid_map")?.split_whitespace().eq(["0", "0", "4294967295"]),
        runtime_sockets: sockets_in(&mounts, &hosts_sockets()),
    })
}

/// mountinfo gives a cgroup's path from the reader's cgroup namespace, whose root may be further down.
fn is_top(cgroup: &str) -> bool {
    cgroup.split('/').all(|part| matches!(part, "" | ".."))
}

/// The sockets that exist, each with its file system's device as mountinfo writes it.
fn hosts_sockets() -> Vec<(String, &'static Path)> {
    let find = |socket: &&'static str| {
        let found = super::files::on_host(Path::new(socket)).and_then(|it| fs::metadata(it).ok());
        found.map(|it| (format!("{}:{}", major(it.dev()), minor(it.dev())), Path::new(*socket)))
    };
    SOCKETS.iter().filter_map(find).collect()
}

/// A socket that is mounted by itself is known by its name, wherever it is. One in a mounted folder is known by its
/// usual place.
fn sockets_in(mountinfo: &str, hosts: &[(String, &Path)]) -> Vec<String> {
    let exposed = |line: &str| {
        let [_, _, device, root, target, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let source = Path::new(root.trim_start_matches('/'));
        if SOCKETS.iter().any(|it| Path::new(it).file_name() == source.file_name()) {
            return Some(target.to_owned());
        }
        let holds = |socket: &Path| socket.ancestors().any(|folder| folder.ends_with(source));
        let (_, socket) = hosts.iter().find(|(its, socket)| its == device && holds(socket))?;
        Some(format!("the host's {} under {target}", socket.display()))
    };
    mountinfo.lines().filter_map(exposed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_found_under_any_name_and_in_any_folder_above_it() {
        let hosts = [("0:25".to_owned(), Path::new("/run/containerd/containerd.sock"))];
        for (mount, is_exposed) in [
            ("8:1 /home/u/docker.sock /innocent", true),
            ("0:25 / /host/run", true),
            ("0:25 /containerd /c", true),
            ("0:25 /containerd/io.containerd.grpc.v1.cri/sandboxes/a/shm /dev/shm", false),
            ("0:26 / /run", false),
        ] {
            let found = sockets_in(&format!("1 2 {mount} rw - tmpfs tmpfs rw\n"), &hosts);
            assert_eq!(!found.is_empty(), is_exposed, "{mount}");
        }
    }
}
