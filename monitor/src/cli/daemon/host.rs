//! What the daemon needs of the host, and tells its service manager.

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            fs::DirBuilderExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
    path::{Path, PathBuf},
    process, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use sandwatch_linux::{
    kernel::{are_pids_nested, cgroups},
    sandbox::{hierarchy, identity},
};
use sandwatch_runtime::control;

const LOCKS: &str = "/run/sandwatch/locks";

/// Allows one daemon for each `state_dir`. The lock is held for as long as the file is open.
pub struct Lock(#[expect(dead_code, reason = "only held")] File, PathBuf);

impl Lock {
    /// Waits at most `patience` for a running daemon to let go.
    pub fn take(state_dir: &Path, patience: Duration) -> Result<Self> {
        let deadline = Instant::now() + patience;
        loop {
            if let Some(lock) = Self::take_if_free(state_dir)? {
                return Ok(lock);
            }
            ensure!(
                Instant::now() < deadline,
                "a daemon is already running with the state_dir {}: stop it first",
                state_dir.display()
            );
            thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn take_if_free(state_dir: &Path) -> Result<Option<Self>> {
        let path = Path::new(LOCKS).join(control::daemon_name(state_dir));
        let failed = || format!("can't lock {}", path.display());
        fs::create_dir_all("/run/sandwatch").with_context(failed)?;
        DirBuilder::new().recursive(true).mode(0o700).create(LOCKS).with_context(failed)?;
        let file = File::create(&path).with_context(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file, path))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(failed),
        }
    }

    pub fn remove(self) {
        let _ = fs::remove_file(self.1);
    }
}

/// The top of the node's cgroup hierarchy, and this process's cgroup in it. With less than the whole node in view, the
/// daemon would look healthy and be blind.
pub fn cgroups() -> Result<(PathBuf, String)> {
    const BLIND: &str = "the daemon needs the node's pid namespace and its /proc: in Kubernetes set hostPID, and in Docker --pid=host";
    let pid = process::id();
    ensure!(fs::read_link("/proc/self").is_ok_and(|it| it == Path::new(&pid.to_string())), BLIND);
    let root = hierarchy::root()?;
    // /proc would give it only within this cgroup namespace.
    let cgroup_of = |pid: u32| {
        let has_it = |cgroup: &PathBuf| {
            let pids = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
            pids.lines().any(|it| it.parse() == Ok(pid))
        };
        let found = cgroups::tree(&root).into_iter().find(has_it).unwrap_or_default();
        format!("/{}", found.strip_prefix(&root).unwrap_or(&found).display())
    };
    let own = cgroup_of(pid);
    if are_pids_nested() {
        // The first process is then the node's init, and not that of the daemon's container or pod.
        let unit = identity::pod_cgroup(&own).unwrap_or(&own);
        ensure!(pid != 1 && (unit == "/" || !Path::new(&cgroup_of(1)).starts_with(unit)), BLIND);
    }
    Ok((root, own))
}

pub fn notify(state: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return };
    let address = name
        .as_bytes()
        .strip_prefix(b"@")
        .map_or_else(|| SocketAddr::from_pathname(&name), SocketAddr::from_abstract_name);
    if let Err(error) =
        address.and_then(|it| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &it))
    {
        tracing::warn!("can't reach the service manager: {error}");
    }
}
