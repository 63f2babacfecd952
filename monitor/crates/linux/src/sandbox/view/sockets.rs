//! Which Unix sockets are hidden: all that an outside process has bound, but for those that the policy allows.
//!
//! Well-known services are also hidden by name, so that they are out of reach from the moment that they start.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{
    NewSockets,
    pattern::{Pattern, resolve},
};
use crate::sandbox::{account::Account, jail::Layout, shown, unescape};

/// The second is nearly always a link to the first.
const RUNTIME_FOLDERS: [&str; 2] = ["/run", "/var/run"];

/// A relative name is in the runtime folders, and only there may it be a whole folder.
/// One that starts with an unset variable is left out.
const SERVICES: &[&str] = &[
    // Buses, and the managers that start a program outside the sandbox without one.
    "dbus",
    "systemd/private",
    "systemd/io.systemd.*",
    "user/*/bus",
    "user/*/at-spi",
    "user/*/systemd",
    "$XDG_RUNTIME_DIR/bus",
    "snapd*",
    // Container runtimes.
    "docker*",
    "podman",
    "containerd",
    "crio",
    "cri-dockerd.sock",
    "buildkit",
    "k3s",
    "k0s",
    "libvirt",
    "user/*/docker*",
    "user/*/podman",
    "user/*/containerd*",
    "user/*/buildkit*",
    "user/*/libvirt",
    "$XDG_RUNTIME_DIR/docker.sock",
    "$XDG_RUNTIME_DIR/podman/podman.sock",
    "$HOME/.docker/desktop/*",
    "$HOME/.docker/run/*",
    "/var/lib/incus/unix.socket*",
    "/var/lib/lxd/unix.socket*",
    "/var/snap/lxd/common/lxd/unix.socket*",
    // Resolvers. systemd keeps resolv.conf beside its sockets.
    "systemd/resolve/io.systemd.*",
    "nscd",
    "avahi-daemon",
    // Copies of other sandboxes' pins would only clutter the mount table.
    "sandwatch/pins",
];
const SERVICE_VARIABLES: &[&str] = &[
    "DBUS_SESSION_BUS_ADDRESS",
    "DBUS_SYSTEM_BUS_ADDRESS",
    "DOCKER_HOST",
    "CONTAINER_HOST",
    "CONTAINERD_ADDRESS",
    "CONTAINER_RUNTIME_ENDPOINT",
    "BUILDKIT_HOST",
];

const AGENTS: &[&str] = &[
    "/tmp/ssh-*/agent.*",
    "$TMPDIR/ssh-*/agent.*",
    "$HOME/.ssh/agent/*",
    "$HOME/.gnupg/S.gpg-agent.ssh",
    "$HOME/.1password/agent.sock",
    "user/*/openssh_agent",
    "user/*/ssh-agent*",
    "user/*/keyring/ssh",
    "user/*/keyring/.ssh",
    "user/*/gcr",
    "user/*/gnupg/S.gpg-agent.ssh",
];
const AGENT_VARIABLES: &[&str] = &["SSH_AUTH_SOCK"];

/// Which sockets a policy keeps from the sandbox.
pub struct Sockets {
    pub(super) runtime_folders: BTreeSet<PathBuf>,
    hidden: Vec<Pattern>,
    /// With their links followed.
    pub allowed: BTreeSet<PathBuf>,
    /// The sockets that are hidden one by one: those that were there at the start, or that the keeper has hidden since.
    pub present: BTreeSet<PathBuf>,
}

impl Sockets {
    pub fn survey(
        entries: &[PathBuf],
        user: &Account,
        env: &[(OsString, OsString)],
    ) -> Result<Self> {
        let runtime_folders: BTreeSet<_> =
            RUNTIME_FOLDERS.iter().flat_map(|folder| Path::new(folder).canonicalize()).collect();
        let list = |names, variables| -> Result<Vec<Pattern>> {
            let written = patterns(names, variables, &runtime_folders, env);
            let targets = || -> BTreeSet<_> {
                written.iter().flat_map(Pattern::expand).map(|path| resolve(&path)).collect()
            };
            // Each of root and the user can look where the other can't.
            let targets = &targets() | &user.on_files(|| Ok(targets()))?;
            // Only a link that leads to a socket counts, or a planted one could hide any folder.
            let targets = targets.into_iter().filter(|path| !path.is_dir()).map(Pattern);
            Ok(written.into_iter().chain(targets).collect())
        };
        let mut hidden = list(SERVICES, SERVICE_VARIABLES)?;
        let allowed = user.on_files(|| entries.iter().map(|it| follow(it, &hidden)).collect())?;
        hidden.extend(list(AGENTS, AGENT_VARIABLES)?);
        Ok(Self { runtime_folders, hidden, allowed, present: BTreeSet::new() })
    }

    /// Adds the sockets that are bound now. Gives the scanner for those that are bound later.
    pub fn add_bound(&mut self, layout: &Layout) -> NewSockets {
        let (later, bound) = NewSockets::start(self.allowed.clone(), layout);
        self.present = bound;
        later
    }

    /// Whether a connect to this path fails for being hidden.
    pub fn contains(&self, path: &Path) -> bool {
        self.present.contains(path)
            || self.hides(path) && self.runtime_folders.iter().any(|it| path.starts_with(it))
    }

    pub(super) fn hides(&self, path: &Path) -> bool {
        !self.allowed.contains(path) && self.hidden.iter().any(|pattern| pattern.covers(path))
    }

    /// What is hidden in a view that is built now.
    #[must_use]
    pub fn forecast(self) -> Self {
        let present = self.candidates().filter(|path| path.exists()).collect();
        Self { present, ..self }
    }

    /// Whether something in this folder is hidden, or would be if it were made.
    pub(super) fn hides_within(&self, folder: &Path) -> bool {
        self.hidden.iter().any(|pattern| pattern.agrees(folder))
    }

    pub(super) fn allows_within(&self, folder: &Path) -> bool {
        self.allowed.iter().any(|path| path.starts_with(folder))
    }

    /// The paths that are to be hidden, whether or not a socket is there.
    pub(super) fn candidates(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self.hidden.iter().flat_map(Pattern::expand).map(|path| resolve(&path));
        paths.filter(|path| !self.allowed.contains(path)).chain(self.present.iter().cloned())
    }
}

/// Resolves an allowed socket. An earlier sandbox could have replaced it with a link to a service such as Docker.
fn follow(entry: &Path, services: &[Pattern]) -> Result<PathBuf> {
    let target = resolve(entry);
    let is_users_link =
        |path: &Path| path.symlink_metadata().is_ok_and(|it| it.is_symlink() && it.uid() != 0);
    let (from, to) = (shown(entry), shown(&target));
    ensure!(
        !(entry.ancestors().any(is_users_link) && services.iter().any(|it| it.covers(&target))),
        "the policy allows unix:{from}, which leads to {to} through a link that a sandbox could have made: if that is meant, allow unix:{to} instead"
    );
    Ok(target)
}

fn patterns(
    names: &[&str],
    variables: &[&str],
    runtime_folders: &BTreeSet<PathBuf>,
    env: &[(OsString, OsString)],
) -> Vec<Pattern> {
    let value = |name: &str| env.iter().find(|(other, _)| other == name).map(|(_, value)| value);
    let mut paths: Vec<_> =
        variables.iter().filter_map(|name| value(name)).flat_map(|it| paths_in(it)).collect();
    for name in names {
        match name.strip_prefix('$').and_then(|name| name.split_once('/')) {
            Some((variable, rest)) => {
                paths.extend(value(variable).map(|it| Path::new(it).join(rest)));
            }
            None if name.starts_with('/') => paths.push(name.into()),
            None => paths.extend(runtime_folders.iter().map(|folder| folder.join(name))),
        }
    }
    // With no file name it would be `/`, as `unix:///` gives.
    paths.retain(|path| path.is_absolute() && path.file_name().is_some());
    paths.into_iter().map(Pattern).collect()
}

/// The sockets that a plain path, a `unix://` URL or a list of D-Bus addresses names.
fn paths_in(address: &OsStr) -> Vec<PathBuf> {
    let address = address.as_bytes();
    let plain = address.strip_prefix(b"unix://").unwrap_or(address);
    if plain.starts_with(b"/") {
        return vec![OsStr::from_bytes(plain).into()];
    }
    let buses = address.split(|byte| *byte == b';').filter_map(|bus| bus.strip_prefix(b"unix:"));
    let keys = buses.flat_map(|bus| bus.split(|byte| *byte == b','));
    keys.filter_map(|key| key.strip_prefix(b"path=")).map(|it| unescape(it, b'%', 2, 16)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_address_gives_its_paths() {
        for (address, paths) in [
            ("/a/b,c", &["/a/b,c"][..]),
            ("unix:///a/b", &["/a/b"]),
            ("unix:guid=1,path=/a%20b;unix:abstract=/x;unix:path=/c%", &["/a b", "/c%"]),
            ("tcp://192.0.2.1:2375", &[]),
        ] {
            let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
            assert_eq!(paths_in(address.as_ref()), paths);
        }
    }
}
