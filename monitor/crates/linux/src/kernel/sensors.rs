//! Which tracing programs there are, and where in the kernel each goes.

use anyhow::{Context, Result, ensure};
use sandwatch_core::model::FileSensor;

use super::{
    Pinning,
    layout::Types,
    settings::{self, Modules},
};

/// Which sensors to load.
#[derive(Clone, Copy, Default)]
pub struct LoadOptions {
    /// If none is given, the best that the kernel allows.
    pub files: Option<FileSensor>,
    /// Whether a sandbox has a file jail, whose refusals only the `sys_exit` tracepoint sees.
    pub reports_refusals: bool,
}

/// A program at a tracepoint, a security hook or a function. One program may be loaded for several places.
pub(super) struct Sensor {
    pub program: String,
    /// The place's names in different kernel versions.
    pub names: Vec<String>,
    pub is_optional: bool,
}

const TRACEPOINTS: &[(&str, &str)] = &[
    ("on_exit", "sched_process_exit"),
    ("on_fork", "sched_process_fork"),
    ("on_exec", "sched_process_exec"),
    ("on_move", "cgroup_attach_task"),
];
const DAEMON_TRACEPOINTS: &[(&str, &str)] =
    &[("on_cgroup_made", "cgroup_mkdir"), ("on_cgroup_removed", "cgroup_rmdir")];
const URING_SUBMIT: &[&str] = &["io_uring_submit_req", "io_uring_submit_sqe"];

/// The end of each program's name, with its hook.
const SECURITY_HOOKS: &[(&str, &str)] = &[
    ("open", "file_open"),
    ("unlink", "path_unlink"),
    ("rmdir", "path_rmdir"),
    ("mkdir", "path_mkdir"),
    ("mknod", "path_mknod"),
    ("symlink", "path_symlink"),
    ("link", "path_link"),
    ("rename", "path_rename"),
    ("chmod", "path_chmod"),
    ("chown", "path_chown"),
    ("truncate", "path_truncate"),
    ("ftruncate", FILE_TRUNCATE),
    ("attributes", "inode_setattr"),
    ("unix_connect", "unix_stream_connect"),
    ("unix_send", "unix_may_send"),
    ("accept", "sock_graft"),
];
/// Before 6.2, `path_truncate` did its work too.
const FILE_TRUNCATE: &str = "file_truncate";
/// Each is a function with `do_` in front or, since 7.0, `filename_`.
const NAME_CHANGES: &[&str] =
    &["unlinkat", "rmdir", "mkdirat", "mknodat", "symlinkat", "linkat", "renameat2"];
const ONE_SYSCALL: &str = "on_one_syscall";
/// The syscalls that no security hook tells the outcome of.
const UNHOOKED: &[&str] = &[
    "bind",
    "listen",
    "setns",
    "unshare",
    "ptrace",
    "process_vm_readv",
    "process_vm_writev",
    "pidfd_getfd",
    "init_module",
    "finit_module",
    "kexec_load",
    "kexec_file_load",
    "bpf",
];

/// The programs that report an operation's result. If the kernel skips one, the record is sent later and not lost.
pub(super) const RESULT_SENSORS: [&str; 3] =
    ["on_name_changed", "on_attributes_changed", "on_open_ended"];

impl Sensor {
    fn at(program: &str, names: &[&str]) -> Self {
        let names = names.iter().map(ToString::to_string).collect();
        Self { program: program.into(), names, is_optional: false }
    }
}

/// The sensors that every load has.
pub(super) fn common(pinning: &Pinning) -> Vec<Sensor> {
    let daemons = if matches!(pinning, Pinning::Daemon(_)) { DAEMON_TRACEPOINTS } else { &[] };
    TRACEPOINTS.iter().chain(daemons).map(|(program, name)| Sensor::at(program, &[name])).collect()
}

/// The sensors for files, sockets and escapes. If the kernel accepts the first, it is likely to accept the rest.
///
/// A kernel function takes at most 38 programs, so later runs fall back to tracepoints.
pub(super) fn of(kind: FileSensor, reports_refusals: bool, types: &Types) -> Result<Vec<Sensor>> {
    let has_uring = types.has_tracepoint("io_uring_create");
    if kind == FileSensor::Tracepoints {
        let mut sensors = vec![Sensor::at("on_syscall", &["sys_exit"])];
        if has_uring {
            sensors.push(Sensor::at("on_uring_setup", &["io_uring_create"]));
            sensors.push(Sensor::at("on_uring_submit", URING_SUBMIT));
        }
        return Ok(sensors);
    }
    // Without ftrace, or without the `bpf` security module, the programs would attach all the same, and never run.
    ensure!(!settings::is_ftrace_off(), "the sysctl `kernel.ftrace_enabled` is 0");
    if kind == FileSensor::Lsm {
        let active = Modules::active().context("can't tell which security modules are active")?;
        ensure!(
            active.has_bpf(),
            "`bpf` is not among the active security modules, which the boot option `lsm=` lists"
        );
    } else {
        ensure!(
            settings::never_preempts(),
            "it would miss events, since this kernel preempts its own code or does not say; before Linux 7.0, boot with `preempt=voluntary`"
        );
    }
    let mut sensors: Vec<_> =
        SECURITY_HOOKS.iter().map(|(program, hook)| security_hook(kind, program, hook)).collect();
    for name in NAME_CHANGES {
        let (old, new) = (format!("do_{name}"), format!("filename_{name}"));
        sensors.push(Sensor::at("on_name_changed", &[&old, &new]));
    }
    sensors.extend([
        Sensor::at("on_attributes_changed", &["notify_change"]),
        Sensor::at("on_open_ended", &["do_filp_open", "do_file_open"]),
        Sensor::at("on_memory_open", &["mem_open"]),
    ]);
    sensors.extend(
        (kind == FileSensor::Lsm).then(|| Sensor::at("lsm_link_socket", &["socket_create"])),
    );
    sensors.extend(unhooked_syscalls(types));
    sensors.extend(has_uring.then(|| Sensor::at("on_uring_listen", URING_SUBMIT)));
    sensors.extend(reports_refusals.then(|| Sensor::at("on_refusal", &["sys_exit"])));
    Ok(sensors)
}

fn security_hook(kind: FileSensor, program: &str, hook: &str) -> Sensor {
    let (prefix, name) = match (kind, program) {
        (FileSensor::Lsm, _) => ("lsm", hook.to_owned()),
        (_, "accept") => ("fentry", format!("security_{hook}")),
        _ => ("fexit", format!("security_{hook}")),
    };
    let sensor = Sensor::at(&format!("{prefix}_{program}"), &[&name]);
    Sensor { is_optional: hook == FILE_TRUNCATE, ..sensor }
}

fn unhooked_syscalls(types: &Types) -> Vec<Sensor> {
    let at = |name: &str, is_optional| Sensor { is_optional, ..Sensor::at(ONE_SYSCALL, &[name]) };
    let prefix = if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" };
    let mut sensors: Vec<_> =
        UNHOOKED.iter().map(|name| at(&format!("__{prefix}_sys_{name}"), false)).collect();
    if cfg!(target_arch = "x86_64") {
        // A kernel that takes 32-bit syscalls and lacks this function would hide them.
        sensors.push(at("ia32_sys_call", !types.has_type("sigframe_ia32")));
    } else {
        // The other 32-bit syscalls share the functions above.
        let own = ["__arm64_compat_sys_ptrace", "__arm64_compat_sys_kexec_load"];
        sensors.extend(own.map(|name| at(name, true)));
    }
    sensors
}
