//! Whether the other end of a connection to the monitor is a sandbox's.

use std::{collections::HashMap, fs::File, net::SocketAddr, os::fd::AsFd, path::Path};

use super::{diag::Diag, tree};
use crate::egress::netns;

/// False where the kernel can't tell, as when an address was translated on the way.
pub fn comes_from(cgroups: &[&Path], local: SocketAddr, peer: SocketAddr) -> bool {
    let look = |namespace: &File| Diag::open(namespace.as_fd()).ok()?.find(peer, local);
    let in_theirs = || {
        let all: HashMap<_, _> = cgroups.iter().flat_map(|it| netns::of_cgroup(it)).collect();
        all.values().find_map(look)
    };
    let found = netns::own().ok().and_then(|(_, own)| look(&own)).or_else(in_theirs);
    // A sender that has closed its socket already has shed its cgroup too, and wants no answer.
    found.is_some_and(|socket| {
        socket.cgroup.is_none_or(|id| cgroups.iter().any(|it| tree(it).contains(&id)))
    })
}
