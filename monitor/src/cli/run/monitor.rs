//! The process that watches: it owns the cgroup, the kernel programs and the output.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Write},
    net::TcpListener,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use rustix::process::{Gid, Uid, setsid};
use sandwatch_core::{
    model::{Folders, PolicySource, SandboxInfo, Severity, text},
    policy::Limits,
};
use sandwatch_history::{snapshots::Site, store::Store};
use sandwatch_linux::{
    sandbox::{cgroup::Cgroup, limits, random_hex, signals},
    sys::host_name,
};
use sandwatch_runtime::pipeline::{JailLink, Outputs, Report, Setup, Single};

use super::{
    ALERTED, Args, RUN_FAILED,
    apis::Apis,
    complain,
    files::{Opened, PolicyFile},
    history::HistoryFolder,
    link::{Link, Message},
    monitor_loop::MonitorLoop,
    snapshots,
    timeout::Timeout,
    warn,
};

pub struct Job<'a> {
    pub args: Args,
    pub link: &'a Link,
    pub timeout: &'a Timeout,
    pub hierarchy: PathBuf,
    /// The text of the caller's /proc/PID/cgroup.
    pub caller_cgroups: String,
    pub limits: Limits,
    pub policy: Option<PolicySource>,
    pub policy_file: Option<PolicyFile>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub files: Opened,
    pub listen: Option<TcpListener>,
    pub jail: JailLink,
    pub apis: Apis,
    /// The harness that is known to run the hook.
    pub hooked: Option<&'static str>,
    /// The folder to take snapshots of.
    pub project: Option<PathBuf>,
}

pub fn main(job: Job, history: HistoryFolder) -> ExitCode {
    let (link, timeout, fail_on) = (job.link, job.timeout, job.args.fail_on);
    let message = match with_history(job, history) {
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
fn with_history(job: Job, history: HistoryFolder) -> anyhow::Result<Option<Report>> {
    // A service manager's SIGTERM comes to every process, but the watch must outlast the command.
    signals::hold()?;
    setsid()?;
    // Only now, so that its thread holds the same signals.
    let (owner, store) = (history.owner, history.open()?);
    let result = Cgroup::create(&job.hierarchy).and_then(|cgroup| {
        let mut result = watch(job, store.clone(), owner, &cgroup);
        if let (Err(error), Ok(Some(report))) = (cgroup.remove(), &mut result) {
            report.failures.push(format!("{error:#}"));
        }
        result
    });
    // A hole in the history does not change the command's exit status.
    if let Some(Err(error)) = store.map(|store| store.finish()) {
        warn(&error);
    }
    result
}

fn watch(
    job: Job,
    store: Option<Store>,
    owner: (Uid, Gid),
    cgroup: &Cgroup,
) -> anyhow::Result<Option<Report>> {
    let id = random_hex()?;
    let chosen_dir =
        store.as_ref().filter(|_| job.args.state_dir.is_some()).map(|it| it.dir().to_owned());
    // The project is saved while the kernel's programs are loaded.
    let recorder = store.as_ref().zip(job.project.clone()).and_then(|(store, project)| {
        snapshots::start(Site {
            state_dir: store.dir().into(),
            is_state_dir_chosen: chosen_dir.is_some(),
            owner: Some(owner),
            project,
            sandbox_id: id.clone(),
        })
    });
    let limits = limits::apply(cgroup, &job.hierarchy, &job.caller_cgroups, &job.limits)?;
    limits.warnings.iter().for_each(|it| warn(it));
    let mut watch = Single::start(Setup {
        sandbox: SandboxInfo {
            id,
            name: cgroup.name().into(),
            node: host_name().into(),
            cgroup: format!("/{}", cgroup.path().strip_prefix(&job.hierarchy)?.display()),
            folders: Some(folders(&job)),
            has_harness_api: job.apis.serves_harness(),
            executors: job.args.executor,
            ..SandboxInfo::default()
        },
        cgroup: cgroup.path().to_owned(),
        policy: job.policy,
        tool_logs: job.args.tool_log,
        logins: job.apis.logins(&job.env),
        gateway: job.apis.into_settings()?,
        hooked: job.hooked,
        env: job.env,
        cwd: job.cwd,
        outputs: Outputs {
            listen: job.listen,
            store,
            snapshots: recorder,
            folds_info: !job.args.show_info && io::stderr().is_terminal(),
            ..job.files.into_outputs()?
        },
        jail: job.jail,
        file_sensor: job.args.file_sensor,
    })?;
    watch.await_snapshots(snapshots::wait);
    let ran = MonitorLoop::new(&mut watch, job.policy_file, cgroup, limits.meters, job.timeout)
        .and_then(|mut it| it.follow(job.link));
    watch.closing();
    let killed = cgroup.kill();
    let mut report = watch.finish();
    report.summary += &snapshots::summary(&report.snapshots, &cgroup.name(), chosen_dir.as_deref());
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
