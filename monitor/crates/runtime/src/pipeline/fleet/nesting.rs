//! A node that is itself a container, as in kind or minikube, has only a part of the cgroup hierarchy. The kernel gives
//! and matches whole paths.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use sandwatch_core::model::Reading;
use sandwatch_linux::{
    files::{Budget, Root},
    sandbox::{hierarchy, random_hex},
    sensor,
};

use crate::pipeline::event_loop::EventLoop;

/// The whole path of the node's top cgroup, which is empty for the host's own. Nothing shows it from inside, so this
/// makes a cgroup and reads the kernel's record of that. All that it reads goes to the backlog.
pub fn prefix(events: &mut EventLoop, top: &Path) -> Result<String> {
    if hierarchy::is_whole(top) {
        return Ok(String::new());
    }
    let name = format!("/sandwatch-{}.mount", random_hex()?);
    let (root, mut found) = (Root::own(&Budget::default()), None);
    // A full ring has no room for the record until it has been read once.
    for _ in 0..2 {
        let folder = top.join(&name[1..]);
        fs::create_dir(&folder)
            .and_then(|()| fs::remove_dir(&folder))
            .context("can't make a cgroup")?;
        for record in events.ring.take_unread() {
            sensor::read(
                &record,
                |_| root.clone(),
                |_, reading| {
                    if let Reading::CgroupMade(path) = reading {
                        found = path.strip_suffix(&name).map(str::to_owned).or(found.take());
                    }
                },
            );
            events.backlog.push_back(record);
        }
    }
    found.context("the kernel has not told where this node's cgroups are")
}
