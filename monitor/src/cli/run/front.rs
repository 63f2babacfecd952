//! The process that the shell sees: it starts the command, stands in for it, and ends as it did.

use std::{
    os::fd::AsFd,
    process::{ExitCode, ExitStatus},
};

use anyhow::{Context, bail};
use nix::{sys::wait::waitpid, unistd::Pid};

use super::{
    RUN_FAILED,
    link::{Link, Message},
};
use crate::sandbox::{
    cgroup::Cgroup,
    launch::Launch,
    signals::{self, News, Parent},
};

pub fn main(launch: &Launch, link: &Link, monitor: Pid) -> anyhow::Result<ExitCode> {
    let reap_monitor = || {
        let _ = waitpid(monitor, None);
    };
    let cgroup = match link.receive() {
        Some(Message::Ready(path)) => {
            Cgroup::open(&path).with_context(|| format!("can't open {}", path.display()))?
        }
        Some(_) => {
            reap_monitor();
            return Ok(RUN_FAILED.into());
        }
        None => bail!("the monitor died before the command was started"),
    };
    let status = match attend(launch, &cgroup, link) {
        Ok(status) => status,
        Err(error) => {
            link.send(&Message::Cancelled);
            reap_monitor();
            return Err(error);
        }
    };
    if status.is_some() {
        link.send(&Message::Exited);
    }
    let answer = link.receive();
    reap_monitor();
    match (answer, status) {
        (Some(Message::Done(code)), Some(status)) if status.success() => Ok(code.into()),
        (Some(Message::Done(_)), Some(status)) => Ok(signals::end_like(status)),
        (Some(_), _) => Ok(RUN_FAILED.into()),
        (None, _) => {
            // The policy went with the monitor, so nothing may go on running.
            cgroup.kill().and_then(|()| cgroup.remove()).context("the monitor died")?;
            bail!("the monitor died, so the sandbox was killed; the output may be incomplete")
        }
    }
}

/// Runs the command. Gives its status, or `None` if the monitor ended first.
fn attend(launch: &Launch, cgroup: &Cgroup, link: &Link) -> anyhow::Result<Option<ExitStatus>> {
    let parent = Parent::of(launch.spawn(cgroup, signals::hold()?)?)?;
    let mut relay = launch.remote.map(|remote| &remote.relay);
    loop {
        let watched: Vec<_> = [link.as_fd()].into_iter().chain(relay.map(AsFd::as_fd)).collect();
        let signals = match (parent.wait(&watched)?, relay) {
            (News::Ended(status), _) => return Ok(Some(status)),
            (News::Signal(signal), _) => vec![signal],
            (News::Readable(1), Some(pipe)) => pipe.read()?.unwrap_or_else(|| {
                relay = None;
                Vec::new()
            }),
            (News::Readable(_), _) => return Ok(None),
        };
        for signal in signals {
            parent.pass_on(signal);
        }
    }
}
