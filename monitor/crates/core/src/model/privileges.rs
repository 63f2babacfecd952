//! What a hosted sandbox was started with that lets it get round the daemon.

const CAP_NET_ADMIN: u64 = 1 << 12;
const CAP_NET_RAW: u64 = 1 << 13;
/// `CAP_SYS_MODULE`, `CAP_SYS_RAWIO` and `CAP_SYS_ADMIN`. Each amounts to root on the node.
const CAPS_OF_ROOT: u64 = 1 << 16 | 1 << 17 | 1 << 21;

/// Those of a sandbox's first program.
#[derive(Clone, Debug, Default)]
pub struct Privileges {
    /// Its capability sets, as masks.
    pub permitted: u64,
    pub bounding: u64,
    pub no_new_privs: bool,
    /// Its capabilities count in the host's user namespace.
    pub is_in_host_users: bool,
    /// It is root, and has the whole cgroup hierarchy mounted for writing.
    pub can_change_cgroups: bool,
    /// The container runtimes' sockets that its mounts expose.
    pub runtime_sockets: Vec<String>,
}

impl Privileges {
    pub fn amount_to_root(&self) -> bool {
        self.is_in_host_users && self.permitted & CAPS_OF_ROOT != 0
    }

    /// What is wrong and what to change, in words that complete "because". None if nothing is.
    pub fn weakness(&self, is_container: bool, has_policy: bool) -> Option<String> {
        // A container's image chooses its own setuid programs. A service has the host's, and its mounts too.
        let may_gain = is_container && !self.no_new_privs;
        let has = |mask| (self.permitted | if may_gain { self.bounding } else { 0 }) & mask != 0;
        let mut found = Vec::new();
        if self.is_in_host_users && has(CAPS_OF_ROOT) {
            found.push(if is_container {
                "it is privileged, and can leave its cgroup (start it without --privileged, SYS_ADMIN, SYS_MODULE and SYS_RAWIO)".into()
            } else {
                "it runs as root, and can leave its cgroup (start it as another user)".into()
            });
        } else if is_container && self.is_in_host_users && self.can_change_cgroups {
            found.push(
                "it mounts the host's cgroups, and can leave its own (remove that mount)".into(),
            );
        } else if has_policy {
            let held = [(CAP_NET_RAW, "NET_RAW"), (CAP_NET_ADMIN, "NET_ADMIN")].into_iter();
            found.extend(held.filter(|(mask, _)| has(*mask)).map(|(_, name)| {
                format!("it has {name}, and can send packets that no hook judges (drop {name})")
            }));
        }
        found.extend(self.runtime_sockets.first().filter(|_| is_container).map(|socket| {
            format!("it mounts {socket}, and can start containers of its own (remove that mount)")
        }));
        (!found.is_empty()).then(|| found.join(", and "))
    }
}

/// What a container of this name does to an enforced sandbox in its pod, in words that complete "because".
pub fn sidecar_weakness(container: &str) -> Option<String> {
    ["istio-proxy", "linkerd-proxy"].contains(&container).then(|| {
        format!(
            "its pod has {container}, a mesh's sidecar that connects on its behalf (keep the pod out of the mesh; or limit \
             the mesh's egress, and don't select that container, or names are denied and lookups may loop)"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Docker's default capabilities.
    const DOCKER: u64 = 0xa804_25fb;

    #[test]
    fn only_what_a_sandbox_has_or_can_gain_is_a_weakness() {
        let user = Privileges { bounding: DOCKER, is_in_host_users: true, ..Privileges::default() };
        let root = Privileges { permitted: u64::MAX, ..user.clone() };
        for (privileges, is_container, has_policy, expected) in [
            (user.clone(), true, true, "drop NET_RAW"),
            (user.clone(), true, false, ""),
            (Privileges { no_new_privs: true, ..user.clone() }, true, true, ""),
            (Privileges { bounding: u64::MAX, ..user.clone() }, false, true, ""),
            (root.clone(), true, false, "--privileged"),
            (root.clone(), false, false, "another user"),
            (Privileges { is_in_host_users: false, ..root }, true, true, "drop NET_ADMIN"),
            (
                Privileges { runtime_sockets: vec!["/a.sock".into()], ..user },
                true,
                false,
                "/a.sock",
            ),
        ] {
            let found = privileges.weakness(is_container, has_policy).unwrap_or_default();
            assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{found}");
        }
    }
}
