//! `sandwatch doctor`: whether `run` can work on this host, and what to change if not.

use std::{
    fmt::Write as _,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    process::ExitCode,
};

use anyhow::Context;
use rustix::system::uname;
use sandwatch_core::model::FileSensor;
use sandwatch_linux::{
    egress,
    kernel::{self, Choice, Kernel, LoadOptions, Pinning},
    sandbox::{cgroup::Cgroup, confinement, hierarchy, landlock::Scope, privileges, sudo},
};

const OLDEST_KERNEL: (u32, u32) = (6, 1);
const BTF: &str = "/sys/kernel/btf/vmlinux";
/// The kernel gives the host's pid namespace this inode on every boot.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";
const NOT_LOADED: &str = "the programs must load first";
const CONTAINERS: &str = "in one that `run` did not start, cgroup hooks can't close packet, XDP and vsock sockets, \
    sockets passed in, or mounted Unix sockets: drop CAP_NET_RAW, keep a seccomp profile that refuses vsock and \
    io_uring, and mount no runtime or bus socket";

enum Finding {
    Good(String),
    /// Worth knowing, but no obstacle.
    Note(String),
    /// Stops an enforcing policy, and nothing else.
    NoEnforcing(anyhow::Error),
    Untried(&'static str),
    /// Stops `run`. The error says how to fix it.
    Bad(anyhow::Error),
}

impl From<anyhow::Result<String>> for Finding {
    fn from(result: anyhow::Result<String>) -> Self {
        result.map_or_else(Self::Bad, Self::Good)
    }
}

pub fn main() -> anyhow::Result<ExitCode> {
    let hierarchy = hierarchy::find();
    let (btf, privileges) = (btf(), rights());
    let mut file_sensor = Finding::Untried(NOT_LOADED);
    let programs = match &hierarchy {
        Ok(_) if !privileges::is_root() => {
            Finding::Untried("loading them takes root: run `sudo sandwatch doctor`")
        }
        Ok(hierarchy) if btf.is_ok() && privileges.is_ok() => {
            let loaded = in_cgroup(hierarchy, kernel::probe).map(|it| file_sensor = chosen(&it));
            loaded.map(|()| "all load and attach".into()).into()
        }
        _ => Finding::Untried("fix the above first"),
    };
    let if_loaded = |check: &dyn Fn(&Path) -> Finding| match (&programs, &hierarchy) {
        (Finding::Good(_), Ok(hierarchy)) => check(hierarchy),
        _ => Finding::Untried(NOT_LOADED),
    };
    let (pinning, ending) = (if_loaded(&pinning), if_loaded(&|_| ending_flows()));
    let findings = [
        ("kernel", release()),
        ("BTF", btf.into()),
        ("cgroup v2", hierarchy.map(|path| path.display().to_string()).into()),
        ("privileges", privileges.into()),
        ("pid namespace", pid_namespace()),
        ("eBPF programs", programs),
        ("file sensor", file_sensor),
        ("pinning", pinning),
        ("seccomp", seccomp()),
        ("ending flows", ending),
        ("Landlock", landlock()),
        ("file jail", jail()),
        ("containers", Finding::Note(CONTAINERS.into())),
    ];

    let mut out = io::stdout().lock();
    let (mut bad, mut limited, mut untried) = (false, false, false);
    for (subject, finding) in findings {
        bad |= matches!(finding, Finding::Bad(_));
        limited |= matches!(finding, Finding::NoEnforcing(_));
        untried |= matches!(finding, Finding::Untried(_));
        let (mark, text) = match finding {
            Finding::Good(text) => ("ok", text),
            Finding::Note(text) => ("note", text),
            Finding::Untried(text) => ("untried", text.into()),
            Finding::Bad(error) | Finding::NoEnforcing(error) => ("FAILED", format!("{error:#}")),
        };
        writeln!(out, "{mark:<8} {subject:<14} {text}")?;
    }
    let verdict = match (bad, untried) {
        (true, _) => "`sandwatch run` can't work here until that is fixed.",
        _ if limited => {
            "`sandwatch run` can watch here, but can't enforce a policy until that is fixed."
        }
        (false, true) => "Nothing that can be checked without root is missing.",
        (false, false) => "`sandwatch run` can work here.",
    };
    writeln!(out, "\n{verdict}")?;
    Ok(if bad || limited { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Only a note, since vendors backport: whether the programs load is what counts.
fn release() -> Finding {
    let system = uname();
    let release = system.release().to_string_lossy();
    let text = format!("Linux {release} on {}", system.machine().to_string_lossy());
    if version(&release).is_some_and(|version| version >= OLDEST_KERNEL) {
        return Finding::Good(text);
    }
    let (major, minor) = OLDEST_KERNEL;
    Finding::Note(format!("{text}: upgrade to {major}.{minor} or later if the programs don't load"))
}

fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

fn btf() -> anyhow::Result<String> {
    File::open(BTF).map(|_| BTF.into()).with_context(|| {
        format!("can't read {BTF}: mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF=y")
    })
}

fn rights() -> anyhow::Result<String> {
    if privileges::is_root() {
        return privileges::check().map(|()| "root, with the capabilities that it needs".into());
    }
    privileges::check_attainable()?;
    Ok(format!("not root: `run` will ask {}", sudo::find()?.display()))
}

fn pid_namespace() -> Finding {
    match fs::read_link("/proc/self/ns/pid") {
        Ok(namespace) if namespace != Path::new(HOST_PID_NAMESPACE) => {
            Finding::Good("nested: events carry the pids that are seen from here".into())
        }
        Err(error) if !Path::new("/proc/self").exists() => {
            Finding::Bad(anyhow::Error::new(error).context("can't read /proc/self: mount /proc"))
        }
        _ => Finding::Good("the host's".into()),
    }
}

/// Tries something on a cgroup that is made for it, and then removed.
fn in_cgroup<T>(hierarchy: &Path, probe: fn(&Path) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let cgroup = Cgroup::create(hierarchy)?;
    let (probed, removed) = (probe(cgroup.path()), cgroup.remove());
    probed.and_then(|found| removed.map(|()| found))
}

fn chosen(Choice { files, passed_over }: &Choice) -> Finding {
    let mut text = match files {
        FileSensor::Tracepoints => format!(
            "{files}, which don't see into io_uring, and add a little to every syscall of the host"
        ),
        _ => format!("{files}, which sees into io_uring too"),
    };
    for (better, why) in passed_over {
        let _ = write!(text, "; no {better}: {why}");
    }
    if *files == FileSensor::Tracepoints { Finding::Note(text) } else { Finding::Good(text) }
}

fn pinning(hierarchy: &Path) -> Finding {
    let pin = |cgroup: &Path| {
        let quickest =
            LoadOptions { files: Some(FileSensor::Tracepoints), reports_refusals: false };
        Kernel::load(Pinning::Sandbox(cgroup.metadata()?.ino()), quickest)?.programs.hook(cgroup)
    };
    let pinned = privileges::check_enforcing().and_then(|()| in_cgroup(hierarchy, pin));
    pinned.map_or_else(Finding::NoEnforcing, |()| {
        Finding::Good("a policy stays in force if sandwatch is killed".into())
    })
}

fn seccomp() -> Finding {
    confinement::probe_filter().map_or_else(Finding::NoEnforcing, |()| {
        Finding::Good("packet and vsock sockets and io_uring can be refused".into())
    })
}

fn ending_flows() -> Finding {
    match egress::probe_ending() {
        Ok(()) => Finding::Good("a reload ends the flows that it no longer allows".into()),
        Err(error) => Finding::Note(format!(
            "after a reload, denied outbound flows stall and inbound ones go on: {error:#}"
        )),
    }
}

fn landlock() -> Finding {
    match Scope::create() {
        Ok(Some(_)) => Finding::Good("outside processes and their abstract sockets are out of reach".into()),
        Ok(None) => Finding::Note(
            "no scopes, so a sandbox can reach abstract sockets, and hidden ones through /proc/PID/root of its \
             user's other processes: use Linux 6.12 with Landlock on, or a --user that runs nothing else"
                .into(),
        ),
        Err(error) => Finding::NoEnforcing(anyhow::Error::new(error).context("can't make a ruleset")),
    }
}

fn jail() -> Finding {
    match Scope::create() {
        Ok(Some(_)) => Finding::Good("[files] and [env] can be enforced".into()),
        _ if !privileges::is_root() => Finding::Untried("without Landlock scopes, that takes root"),
        _ => match confinement::fallback_namespace() {
            Ok(_) => Finding::Good("[files] and [env] can be enforced, in a user namespace".into()),
            Err(error) => Finding::Note(format!("{error:#}")),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert!(version("6.12.9+deb12-cloud-amd64") > version("6.2-rc1"));
        assert!(version("5.15.167.4-microsoft-standard-WSL2").unwrap() < OLDEST_KERNEL);
    }
}
