//! The supervisor, which is the process that the shell sees: it starts the command, relays signals, and ends as it did.

use std::{
    os::{fd::AsFd, unix::process::ExitStatusExt},
    process::ExitStatus,
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use sandwatch_linux::sandbox::{
    cgroup::Cgroup,
    launch::Launch,
    signals::{self, News, Parent},
};

use super::{
    RUN_FAILED, TIMED_OUT,
    jail::Jail,
    link::{Link, Message},
    report_refused_reload,
    timeout::Timeout,
};

/// Gives the status that the run is to end with.
pub fn main(
    launch: &Launch,
    jail: &Jail,
    link: &Link,
    monitor: Pid,
    has_policy: bool,
    timeout: &Timeout,
) -> anyhow::Result<ExitStatus> {
    let exit = |code: u8| Ok(ExitStatus::from_raw(i32::from(code) << 8));
    let reap_monitor = || {
        let _ = waitpid(Some(monitor), WaitOptions::empty());
    };
    let cgroup = match link.receive() {
        Some(Message::Ready(path)) => {
            Cgroup::open(&path).with_context(|| format!("can't open {}", path.display()))?
        }
        Some(_) => {
            reap_monitor();
            return exit(RUN_FAILED);
        }
        None => bail!("the monitor died before the command was started"),
    };
    jail.seal_history();
    let status = match run_command(launch, &cgroup, link, has_policy, timeout) {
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
        (Some(Message::Done(code)), Some(status)) if status.success() => exit(code),
        (Some(Message::Done(_)), Some(status)) => Ok(status),
        (Some(Message::TimedOut), _) => exit(TIMED_OUT),
        (Some(_), _) => exit(RUN_FAILED),
        (None, _) => {
            cgroup.kill().and_then(|()| cgroup.remove()).context("the monitor died")?;
            let rest =
                if jail.is_enforced() { "unwatched but under its policy" } else { "unwatched" };
            bail!(
                "the monitor died, so the output is incomplete: the command went on {rest}, and whatever it left was killed"
            )
        }
    }
}

/// Runs the command. Gives its status, or `None` if the monitor ended the run first.
fn run_command(
    launch: &Launch,
    cgroup: &Cgroup,
    link: &Link,
    has_policy: bool,
    timeout: &Timeout,
) -> anyhow::Result<Option<ExitStatus>> {
    let parent = Parent::of(launch.spawn(cgroup, signals::hold()?)?)?;
    timeout.start()?;
    let mut monitor = Some(link);
    let mut relay = launch.remote.map(|remote| &remote.relay);
    loop {
        let first = monitor.map_or(timeout.timer.as_fd(), AsFd::as_fd);
        let watched: Vec<_> = [first].into_iter().chain(relay.map(AsFd::as_fd)).collect();
        let news = match (parent.wait(&watched)?, relay) {
            (News::Readable(0), _) if monitor.is_some() => {
                if link.has_message() {
                    return Ok(None);
                }
                // The monitor died. Pins hold the policy, so the command can go on.
                monitor = None;
                continue;
            }
            (News::Readable(0), _) => {
                timeout.enforce(cgroup)?;
                continue;
            }
            (News::Readable(_), Some(pipe)) => pipe.read()?.unwrap_or_else(|| {
                relay = None;
                Vec::new()
            }),
            (news, _) => vec![news],
        };
        for news in news {
            match news {
                News::Ended(status) => return Ok(Some(status)),
                News::Signal(signal) => parent.pass_on(signal),
                News::Reload if !has_policy => parent.pass_on(Signal::HUP),
                News::Reload => {
                    if !link.send(&Message::Reload) {
                        report_refused_reload("the monitor has died");
                    }
                }
                News::Seal | News::Readable(_) => {}
            }
        }
    }
}
