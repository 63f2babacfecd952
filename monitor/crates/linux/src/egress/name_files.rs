//! Follows a sandbox's `/etc/resolv.conf` and `/etc/hosts`, for as long as only others change them.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use sandwatch_core::{
    model::{FileAccess, FileId, FileOp, Time},
    policy::files::paths_of,
};

use super::{Gate, names::Hosts, warn};
use crate::files::{Budget, Links, Root};

const RESOLVERS: &str = "/etc/resolv.conf";
const HOSTS: &str = "/etc/hosts";
const MAX_BYTES: u64 = 4 << 20;
const MAX_HOSTS: usize = 4096;
const MAX_NAMES_PER_ADDRESS: usize = 256;
/// How often the files are looked at: for the one sandbox of a run, and for each of a daemon's many.
const OWN_INTERVAL: Duration = Duration::from_millis(50);
const HOSTED_INTERVAL: Duration = Duration::from_secs(1);

struct Followed {
    path: &'static str,
    /// Where its symlinks led at the start.
    target: PathBuf,
    version: Option<(FileId, u64, Time)>,
    /// New content, and when it was read.
    unconfirmed: Option<(Time, Vec<u8>)>,
}

#[derive(Default)]
pub struct NameFiles {
    root: Root,
    files: Vec<Followed>,
    is_hosted: bool,
    next_look: Time,
    /// The sandbox has changed one of the files, or may have. With them it could open any address to itself.
    pub is_tainted: bool,
}

impl NameFiles {
    /// For a sandbox that sees the monitor's own files.
    pub fn follow_own(&mut self, gate: &Gate) {
        self.follow(Root::own(&Budget::default()), gate);
    }

    /// For a hosted sandbox. Unless its process `is_fresh` from the runtime, it may have mounted files of its own.
    pub fn follow_those_of(&mut self, pid: u32, is_fresh: bool, gate: &Gate) {
        self.is_hosted = true;
        if let Some(root) =
            Root::of(pid, &Budget::default()).filter(|it| is_fresh || it.has_trusted_mounts())
        {
            self.follow(root, gate);
        }
    }

    fn follow(&mut self, root: Root, gate: &Gate) {
        let followed = |path: &'static str| Followed {
            path,
            target: root.resolve_path(path.as_ref()),
            version: None,
            unconfirmed: None,
        };
        (self.files, self.root) = ([RESOLVERS, HOSTS].map(followed).into(), root);
        // A hosted sandbox is running by now, so its files wait for the proof that it has not written them.
        if !self.is_hosted {
            self.look(Time::default());
            self.confirm(Time(1), gate, || false);
        }
    }

    /// Takes note of a change that the sandbox has made to a file.
    pub fn changed(&mut self, file: &FileAccess) {
        let may_matter = |path: &String| {
            self.files.iter().any(|it| {
                it.path.starts_with(path.as_str())
                    || it.target.as_os_str().as_encoded_bytes().starts_with(path.as_bytes())
            })
        };
        if file.op != FileOp::Mkdir && [&file.path].into_iter().chain(&file.from).any(may_matter) {
            let holds = |path: PathBuf| {
                self.files
                    .iter()
                    .any(|it| Path::new(it.path).starts_with(&path) || it.target.starts_with(&path))
            };
            self.is_tainted |= paths_of(file).any(holds);
        }
    }

    /// Some of the sandbox's changes have gone unseen. The files of a run's sandbox are not its user's to change.
    pub fn missed_changes(&mut self) {
        self.is_tainted |= self.is_hosted;
    }

    pub fn is_settled(&self) -> bool {
        self.is_tainted || self.files.iter().all(|it| it.unconfirmed.is_none())
    }

    pub fn look(&mut self, now: Time) {
        if now < self.next_look || self.is_tainted {
            return;
        }
        self.next_look = now + if self.is_hosted { HOSTED_INTERVAL } else { OWN_INTERVAL };
        for file in &mut self.files {
            let Ok(entry) = self.root.find(file.path.as_ref(), Links::Follow) else { continue };
            let version = Some((entry.stat.id, entry.stat.size, entry.stat.changed));
            // A hosted sandbox's root could have changed a link on the way.
            let is_in_place =
                || !self.is_hosted || self.root.resolve_path(file.path.as_ref()) == file.target;
            if std::mem::replace(&mut file.version, version) != version && is_in_place() {
                file.unconfirmed =
                    entry.read(MAX_BYTES.min(entry.stat.size)).ok().map(|it| (now, it));
            }
        }
    }

    /// Puts in force what was read before `reached`, the time up to which the sandbox's changes have been noted.
    pub fn confirm(&mut self, reached: Time, gate: &Gate, has_lost_events: impl Fn() -> bool) {
        for index in 0..self.files.len() {
            let Some((_, bytes)) = self.files[index].unconfirmed.take_if(|it| it.0 < reached)
            else {
                continue;
            };
            if has_lost_events() {
                self.missed_changes();
            }
            match self.files[index].path {
                _ if self.is_tainted => {}
                HOSTS => warn(gate.tenant.names().set_hosts(hosts_in(&bytes))),
                _ => gate.tenant.set_resolvers(&bytes),
            }
        }
    }
}

fn hosts_in(bytes: &[u8]) -> Hosts {
    let mut hosts = Hosts::new();
    for line in String::from_utf8_lossy(bytes).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let addr =
            words.next().and_then(|it| it.parse::<IpAddr>().ok()).map(|it| it.to_canonical());
        if let Some(addr) = addr.filter(|it| !it.is_unspecified() && hosts.len() < MAX_HOSTS) {
            let names = hosts.entry(addr).or_default();
            names.extend(words.map(|it| it.trim_end_matches('.').to_ascii_lowercase()));
            names.truncate(MAX_NAMES_PER_ADDRESS);
        }
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_file_gives_each_address_its_names() {
        let hosts = hosts_in(b"# 192.0.2.9 no\r\n192.0.2.1\tA.example. a # b\r\n0.0.0.0 ads\nbad x\n::ffff:192.0.2.1 c");
        let expected = ["a.example", "a", "c"].map(String::from).into();
        assert_eq!(hosts, [([192, 0, 2, 1].into(), expected)].into());
    }
}
