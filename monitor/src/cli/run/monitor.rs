//! The process that watches: it owns the cgroup, the kernel programs and the output.

use std::{
    ffi::OsString,
    io::{self, Write},
    net::TcpListener,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use rustix::process::setsid;
use sandwatch_core::{
    model::{FileSensor, Folders, PolicySource, SandboxInfo, Severity, text},
    policy::Limits,
};
use sandwatch_history::store::Store;
use sandwatch_linux::{
    sandbox::{cgroup::Cgroup, limits, random_hex, signals},
    sys::host_name,
};
use sandwatch_runtime::pipeline::{JailLink, Report, Setup, Single};

use super::{
    ALERTED, RUN_FAILED,
    announcing::Unannounced,
    complain,
    files::{Opened, PolicyFile},
    history::HistoryFolder,
    link::{Link, Message},
    monitor_loop::MonitorLoop,
    timeout::Timeout,
};

pub struct Job {
    pub hierarchy: PathBuf,
    /// The text of the caller's /proc/PID/cgroup.
    pub caller_cgroups: String,
    pub limits: Limits,
    pub policy: Option<PolicySource>,
    pub policy_file: Option<PolicyFile>,
    pub unannounced: Unannounced,
    pub tool_logs: Vec<PathBuf>,
    pub executors: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub files: Opened,
    pub listen: Option<TcpListener>,
    pub fail_on: Option<Severity>,
    pub jail: JailLink,
    pub file_sensor: Option<FileSensor>,
}

pub fn main(job: Job, history: HistoryFolder, link: &Link, timeout: &Timeout) -> ExitCode {
    let fail_on = job.fail_on;
    let message = match with_history(job, history, link, timeout) {
        Ok(report) => {
            let status = report.map_or(RUN_FAILED, |report| conclude(&report, fail_on));
            timeout.expired().map_or(Message::Done(status), |after| {
                let after = jiff::SignedDuration::try_from(after).unwrap_or_default();
                complain(format_args!(
                    "the sandbox was ended, because --timeout {after:#} ran out"
                ));
                Message::TimedOut
            })
        }
        Err(error) => {
            complain(format_args!("{error:#}"));
            Message::Failed
        }
    };
    link.send(&message);
    ExitCode::SUCCESS
}

/// There is no report if the command never started.
fn with_history(
    job: Job,
    history: HistoryFolder,
    link: &Link,
    timeout: &Timeout,
) -> anyhow::Result<Option<Report>> {
    // A service manager's SIGTERM comes to every process, but the watch must outlast the command.
    signals::hold()?;
    setsid()?;
    // Only now, so that its thread holds the same signals.
    let store = history.open()?;
    let result = Cgroup::create(&job.hierarchy).and_then(|cgroup| {
        let mut result = watch(job, store.clone(), &cgroup, link, timeout);
        if let (Err(error), Ok(Some(report))) = (cgroup.remove(), &mut result) {
            report.failures.push(format!("{error:#}"));
        }
        result
    });
    // A hole in the history does not change the command's exit status.
    if let Some(Err(error)) = store.map(|store| store.finish()) {
        complain(format_args!("warning: {error:#}"));
    }
    result
}

fn watch(
    job: Job,
    store: Option<Store>,
    cgroup: &Cgroup,
    link: &Link,
    timeout: &Timeout,
) -> anyhow::Result<Option<Report>> {
    let limits = limits::apply(cgroup, &job.hierarchy, &job.caller_cgroups, &job.limits)?;
    for warning in &limits.warnings {
        complain(format_args!("warning: {warning}"));
    }
    let node = host_name().into();
    let mut watch = Single::start(Setup {
        sandbox: SandboxInfo {
            id: random_hex()?,
            name: cgroup.name().into(),
            node,
            cgroup: format!("/{}", cgroup.path().strip_prefix(&job.hierarchy)?.display()),
            folders: Some(folders(&job)),
            executors: job.executors,
            ..SandboxInfo::default()
        },
        cgroup: cgroup.path().to_owned(),
        policy: job.policy,
        tool_logs: job.tool_logs,
        env: job.env,
        cwd: job.cwd,
        outputs: job.files.into_outputs(job.listen, store)?,
        jail: job.jail,
        file_sensor: job.file_sensor,
    })?;
    let policy = job.policy_file.as_ref().map(|file| (file, &job.unannounced));
    let ran = MonitorLoop::new(&mut watch, policy, cgroup, limits.meters, timeout)
        .and_then(|mut it| it.follow(link));
    watch.closing();
    let killed = cgroup.kill();
    let mut report = watch.finish();
    report.failures.extend(killed.err().map(|error| format!("{error:#}")));
    Ok(ran.context("the watch failed, so the sandbox was killed")?.then_some(report))
}

fn folders(job: &Job) -> Folders {
    let spelled = |path: &std::path::Path| {
        let resolved = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        text::path::spell(&resolved)
    };
    let named = |wanted: &str| {
        let (_, value) = job.env.iter().find(|(name, _)| name == wanted)?;
        Some(std::path::Path::new(value)).filter(|path| path.is_absolute()).map(spelled)
    };
    let [home, temp] = ["HOME", "TMPDIR"].map(|name| named(name).unwrap_or_default());
    Folders { work: spelled(&job.cwd), home, temp }
}

/// Prints the report, and gives the exit status for a command that succeeded.
fn conclude(report: &Report, fail_on: Option<Severity>) -> u8 {
    let _ = io::stderr().write_all(report.summary.as_bytes());
    report.failures.iter().for_each(complain);
    if !report.failures.is_empty() {
        RUN_FAILED
    } else if fail_on.is_some() && report.worst >= fail_on {
        ALERTED
    } else {
        0
    }
}
