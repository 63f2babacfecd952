//! The copy of the plugin that the daemon starts on the node. It leaves the daemon's pod, and so outlives it.

use std::{
    fs::{self, File},
    os::{fd::AsFd, unix::process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::{
    process::{Pid, PidfdFlags, pidfd_open, setsid},
    thread::{ThreadNameSpaceType, move_into_thread_name_spaces},
};

use super::{
    CGROUP, Installation, SOCKET,
    installation::{NODE, under},
};
use crate::{sandbox::hierarchy, sys::signal::SigSet};

const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Resident {
    installation: Installation,
    is_written: bool,
    child: Option<Child>,
    next_try: Instant,
    problem: Option<String>,
}

impl Resident {
    pub fn new(installation: Installation) -> Self {
        Self {
            installation,
            is_written: false,
            child: None,
            next_try: Instant::now(),
            problem: None,
        }
    }

    /// Installs the plugin, and starts it whenever it is not running. Gives why that fails, once for each cause.
    pub fn tend(&mut self) -> Option<&str> {
        if Instant::now() < self.next_try {
            return None;
        }
        let problem = self.keep_running().err().map(|it| format!("{it:#}"));
        if problem.is_some() {
            self.next_try = Instant::now() + RETRY_INTERVAL;
        }
        let is_new = std::mem::replace(&mut self.problem, problem) != self.problem;
        self.problem.as_deref().filter(|_| is_new)
    }

    fn keep_running(&mut self) -> Result<()> {
        let on_node = |path: &Path| under(NODE.as_ref(), path);
        if !self.is_written {
            ensure!(
                on_node(SOCKET.as_ref()).exists(),
                "the node has no {SOCKET}: turn NRI on in its container runtime, or add the OCI hook by hand"
            );
            self.installation.write(NODE.as_ref(), "/proc/self/exe".as_ref())?;
            self.is_written = true;
        }
        if let Some(mut child) = self.child.take_if(|it| !matches!(it.try_wait(), Ok(None))) {
            // One that has been killed is replaced at once.
            let code = child.wait()?.code().unwrap_or(0);
            ensure!(code == 0, "the NRI plugin has ended with the status {code}");
        }
        if self.child.is_none()
            && File::open(on_node(&self.installation.folder()))?.try_lock().is_ok()
        {
            let launcher = self.installation.launcher();
            let started = start_on_node(&launcher)
                .with_context(|| format!("can't run the node's {}", launcher.display()));
            if started.is_err() {
                // A runtime may not start with a plugin that it can't run.
                let _ = fs::remove_file(on_node(&launcher));
                self.is_written = false;
            }
            self.child = Some(started?);
        }
        Ok(())
    }
}

fn start_on_node(launcher: &Path) -> Result<Child> {
    let init = pidfd_open(Pid::INIT, PidfdFlags::empty())?;
    let namespaces = ThreadNameSpaceType::MOUNT
        | ThreadNameSpaceType::NETWORK
        | ThreadNameSpaceType::CONTROL_GROUP
        | ThreadNameSpaceType::HOST_NAME_AND_NIS_DOMAIN_NAME
        | ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION;
    let mut command = Command::new(launcher);
    command.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let enter = move || {
        move_into_thread_name_spaces(init.as_fd(), namespaces)?;
        setsid()?;
        Ok(SigSet::of([]).set_mask()?)
    };
    // SAFETY: it only makes system calls.
    Ok(unsafe { command.pre_exec(enter) }.spawn()?)
}

/// Moves this process out of the daemon's cgroup. The lock that it gives tells the daemon that the plugin runs.
pub(super) fn settle(installation: &Installation) -> Result<File> {
    let cgroup = hierarchy::find()?.join(CGROUP);
    fs::create_dir_all(&cgroup)?;
    fs::write(cgroup.join("cgroup.procs"), "0")?;
    let lock = File::open(installation.folder())?;
    lock.lock()?;
    Ok(lock)
}
