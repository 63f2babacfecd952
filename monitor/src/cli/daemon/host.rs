//! What the daemon needs of the host, and tells its service manager.

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            fs::{DirBuilderExt, MetadataExt},
            net::{SocketAddr, UnixDatagram},
        },
    },
    path::{Path, PathBuf},
    process, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use sandwatch_linux::{kernel::cgroups, sandbox::hierarchy};
use sandwatch_runtime::control;

const LOCKS: &str = "/run/sandwatch/locks";
/// `PROC_PID_INIT_INO`.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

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

/// The root of the cgroup hierarchy, and this process's cgroup in it. With less than the whole host in view, the
/// daemon would look healthy and be blind.
pub fn cgroups() -> Result<(PathBuf, String)> {
    let is_hosts = fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == HOST_PID_NAMESPACE);
    ensure!(
        is_hosts,
        "the daemon needs the host's pid namespace and its /proc: in Kubernetes set hostPID, and in Docker --pid=host"
    );
    let root = hierarchy::root()?;
    let is_own = |cgroup: &PathBuf| {
        let pids = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        pids.lines().any(|pid| pid.parse() == Ok(process::id()))
    };
    // /proc/self/cgroup would give it only within this cgroup namespace.
    let own = cgroups::tree(&root).into_iter().find(is_own).unwrap_or_default();
    let own = format!("/{}", own.strip_prefix(&root).unwrap_or(&own).display());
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
