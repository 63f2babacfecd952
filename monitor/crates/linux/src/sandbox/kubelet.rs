//! Finding the kubelet, whose probes must reach every pod.

use std::{fs, path::Path};

/// Its program's name, and those of the distributions that build it into another.
const PROGRAMS: [(&str, &str); 4] =
    [("kubelet", "kubelet"), ("k3s", "k3s-server"), ("k3s", "k3s-agent"), ("kubelite", "kubelite")];

/// Only root on the node can start such a process: it has the node's pids, and no other user's id.
pub fn processes() -> impl Iterator<Item = u32> {
    let all = fs::read_dir("/proc").into_iter().flatten().flatten();
    all.filter_map(|it| it.file_name().to_str()?.parse().ok())
        .filter(|pid| is_kubelet(*pid) == Some(true))
}

fn is_kubelet(pid: u32) -> Option<bool> {
    let folder = Path::new("/proc").join(pid.to_string());
    let name = fs::read_to_string(folder.join("comm")).ok()?;
    let (program, _) = PROGRAMS.iter().find(|(_, it)| *it == name.trim_end())?;
    let (exe, status) =
        (fs::read_link(folder.join("exe")).ok()?, fs::read_to_string(folder.join("status")).ok()?);
    Some(
        exe.file_name()?.to_str()?.trim_end_matches(" (deleted)") == *program
            && status.contains("\nUid:\t0\t0\t0\t0\n")
            && status.contains(&format!("\nNSpid:\t{pid}\n")),
    )
}
