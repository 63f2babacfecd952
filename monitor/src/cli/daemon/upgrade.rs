//! `sandwatch daemon --upgrade`: the running daemon starts its program anew, and hands over to that. As its child, the
//! new one stays in the service manager's care.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use sandwatch_runtime::{
    control::{self, Request, client::Monitor},
    pipeline::OwnRequest,
};

const TIMEOUT: Duration = Duration::from_secs(90);
const TAKE_OVER: &str = "--take-over";

/// Returns when the new daemon is ready.
pub fn ask(state_dir: &Path) -> Result<()> {
    let daemon = Monitor::named(&control::daemon_name(state_dir));
    let absent = || format!("no daemon is running with the state_dir {}", state_dir.display());
    ensure!(daemon.is_running(TIMEOUT), absent());
    daemon.change(&Request::Upgrade, TIMEOUT).context("the daemon is not upgraded")?;
    let deadline = Instant::now() + TIMEOUT;
    while !daemon.is_running(TIMEOUT) {
        ensure!(Instant::now() < deadline, "the new daemon has not become ready: see its log");
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

pub struct Upgrade {
    /// Found at the start, since /proc names a program that has been replaced as deleted.
    program: PathBuf,
    /// The new daemon, and the request that waits for it.
    started: Option<(Child, OwnRequest)>,
}

impl Upgrade {
    pub fn new() -> Result<Self> {
        Ok(Self { program: env::current_exe().context("can't find this program")?, started: None })
    }

    pub fn begin(&mut self, request: OwnRequest) {
        let start = || {
            ensure!(self.started.is_none(), "an upgrade is under way");
            let arguments = env::args_os().skip(1).filter(|it| it != TAKE_OVER);
            let child = Command::new(&self.program).args(arguments).arg(TAKE_OVER).spawn();
            child.with_context(|| format!("can't run {}", self.program.display()))
        };
        match start() {
            Ok(child) => self.started = Some((child, request)),
            Err(error) => request.answer(Err(error)),
        }
    }

    /// Notices a new daemon that has failed.
    pub fn tend(&mut self) {
        if let Some((mut child, request)) =
            self.started.take_if(|(child, _)| !matches!(child.try_wait(), Ok(None)))
        {
            let status = child.wait().map_or_else(|it| it.to_string(), |it| it.to_string());
            let error = anyhow!("the new one has ended ({status}), and the old one goes on");
            tracing::error!("the daemon is not upgraded: {error}");
            request.answer(Err(error));
        }
    }

    /// The request that has started this process, if one has.
    pub fn of(self, pid: u32) -> Option<OwnRequest> {
        self.started.filter(|(child, _)| child.id() == pid).map(|(_, request)| request)
    }
}
