//! The matrix: each kernel, booted so that sandwatch's own probing ends at each file sensor.

use anyhow::{Context, Result};

use crate::setup::kernel::Arch::{self, Amd64, Arm64};

pub struct Guest {
    pub name: &'static str,
    pub series: &'static str,
    pub arch: Arch,
    /// The file sensor that the tests must find in use.
    pub sensor: &'static str,
    pub boot_options: &'static str,
    /// It runs the test binaries whose names start with one of these.
    pub tests: &'static [&'static str],
}

/// As on Ubuntu.
const NO_LSM: &str = "lsm=landlock,yama";
/// As on a Fedora desktop: Landlock is asked after `bpf`, and the kernel preempts its own code.
const LATE_LANDLOCK: &str = "lsm=yama,bpf,landlock preempt=full";
const NO_LSM_PREEMPTING: &str = "lsm=landlock,yama preempt=full";
/// A program on a function then attaches, and never runs.
const NO_FTRACE: &str = "sysctl.kernel.ftrace_enabled=0";

const ALL: &[&str] = &["sensors", "egress"];
/// The daemon's test has it take over from one that was killed.
const SENSORS: &[&str] = &["sensors", "egress_daemon"];
/// Only an LSM program refuses a connect to a Unix socket. Cgroup limits need one guest of each series.
const LSM: &[&str] = &["sensors", "egress_daemon", "egress_doors", "limits"];
/// The seccomp filter of the doors differs by architecture.
const ARM: &[&str] = &["sensors", "egress_daemon", "egress_doors"];

const fn guest(
    name: &'static str,
    (series, arch): (&'static str, Arch),
    (sensor, boot_options): (&'static str, &'static str),
    tests: &'static [&'static str],
) -> Guest {
    Guest { name, series, arch, sensor, boot_options, tests }
}

/// The longest come first.
const GUESTS: &[Guest] = &[
    guest("6.1-tracepoints", ("6.1", Amd64), ("tracepoints", NO_FTRACE), ALL),
    guest("6.12-tracepoints", ("6.12", Amd64), ("tracepoints", NO_FTRACE), ALL),
    guest("6.12-arm64", ("6.12", Arm64), ("lsm", ""), ARM),
    // It has the BTF and the security module, but can't attach to a function.
    guest("6.1-arm64", ("6.1", Arm64), ("tracepoints", ""), ARM),
    guest("6.1-lsm", ("6.1", Amd64), ("lsm", ""), LSM),
    guest("6.1-fentry", ("6.1", Amd64), ("fentry", NO_LSM), SENSORS),
    guest("6.12-lsm", ("6.12", Amd64), ("lsm", ""), LSM),
    guest("6.12-fentry", ("6.12", Amd64), ("fentry", NO_LSM), SENSORS),
    guest("6.12-lsm-preempting", ("6.12", Amd64), ("lsm", LATE_LANDLOCK), SENSORS),
    guest("6.1-preempting", ("6.1", Amd64), ("tracepoints", NO_LSM_PREEMPTING), &["sensors_kinds"]),
];

/// With no names, all of them.
pub fn named(names: &[String]) -> Result<Vec<&'static Guest>> {
    let find = |name: &String| {
        GUESTS.iter().find(|guest| guest.name == name).with_context(|| {
            let known: Vec<_> = GUESTS.iter().map(|guest| guest.name).collect();
            format!("there is no guest {name:?}; choose from {}", known.join(", "))
        })
    };
    if names.is_empty() { Ok(GUESTS.iter().collect()) } else { names.iter().map(find).collect() }
}

impl Guest {
    pub fn runs(&self, test: &str) -> bool {
        self.tests.iter().any(|start| test.starts_with(start))
    }
}
