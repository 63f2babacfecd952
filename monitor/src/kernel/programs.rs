//! Loads the embedded programs and attaches them.

use std::{error::Error, fs::File, io, path::Path};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, VerifierLogLevel,
    programs::{BtfTracePoint, CgroupAttachMode, CgroupSockAddr, Program},
};
use aya_log::EbpfLogger;

use super::{EgressMaps, Kernel, Ring, SandboxMaps, layout::Types, syscalls};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/sandwatch.o");

/// Each tracing program with the names that its tracepoint has had.
const SENSORS: &[(&str, &[&str])] = &[
    ("on_exit", &["sched_process_exit"]),
    ("on_fork", &["sched_process_fork"]),
    ("on_exec", &["sched_process_exec"]),
    ("on_syscall", &["sys_exit"]),
];
const URING_SENSORS: &[(&str, &[&str])] = &[
    ("on_uring_setup", &["io_uring_create"]),
    ("on_uring_submit", &["io_uring_submit_req", "io_uring_submit_sqe"]),
];
const EGRESS_HOOKS: &[&str] = &["on_connect4", "on_connect6", "on_send4", "on_send6"];

pub struct Programs {
    object: Ebpf,
    sensors: Vec<&'static str>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Kernel {
    /// Passes every program through the verifier. Nothing is attached yet.
    pub fn load() -> Result<Self> {
        let kernel = load().map_err(explain)?;
        release_heap();
        Ok(kernel)
    }
}

fn load() -> Result<Kernel> {
    let types = Types::of_running_kernel()?;
    let (layout, syscalls) = (types.layout()?, syscalls::table());
    let btf = Btf::from_sys_fs()?;
    let debugging = tracing::enabled!(tracing::Level::DEBUG);
    let log_level = if debugging { u8::MAX } else { 0 };
    let mut object = EbpfLoader::new()
        // A refusal then gives its reason, and not megabytes of every step before it.
        .verifier_log_level(VerifierLogLevel::STATS)
        .override_global("LAYOUT", bytemuck::bytes_of(&layout), true)
        .override_global("SYSCALLS", bytemuck::bytes_of(&syscalls), true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .load(OBJECT)
        .context("can't create the kernel maps")?;
    let logger = debugging.then(|| EbpfLogger::init(&mut object)).transpose()?;

    let has_uring = types.has_tracepoint("io_uring_create");
    let mut sensors = Vec::new();
    for (name, tracepoints) in SENSORS.iter().chain(URING_SENSORS.iter().filter(|_| has_uring)) {
        let tracepoint =
            tracepoints.iter().find(|name| types.has_tracepoint(name)).with_context(|| {
                format!(
                    "this kernel has no `{}` tracepoint: it needs CONFIG_BPF_EVENTS=y",
                    tracepoints[0]
                )
            })?;
        let sensor: &mut BtfTracePoint = program(&mut object, name)?.try_into()?;
        sensor
            .load(tracepoint, &btf)
            .with_context(|| format!("the kernel refused the sensor on {tracepoint}"))?;
        tracing::debug!(
            "loaded {name}, verifying {:?} instructions",
            sensor.info()?.verified_instruction_count()
        );
        sensors.push(*name);
    }
    for name in EGRESS_HOOKS {
        let hook: &mut CgroupSockAddr = program(&mut object, name)?.try_into()?;
        hook.load().with_context(|| format!("the kernel refused the egress hook {name}"))?;
    }
    Ok(Kernel {
        ring: Ring::take(&mut object)?,
        sandbox: SandboxMaps::take(&mut object)?,
        egress: EgressMaps::take(&mut object)?,
        programs: Programs { object, sensors, logger },
    })
}

fn program<'a>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    object.program_mut(name).with_context(|| format!("the embedded object has no program {name}"))
}

/// Adds the remedy to a refusal that is about privileges.
fn explain(error: anyhow::Error) -> anyhow::Error {
    let is_eperm = |cause: &(dyn Error + 'static)| {
        cause
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.raw_os_error() == Some(libc::EPERM))
    };
    if error.chain().any(is_eperm) {
        error.context(
            "not allowed to use eBPF: sandwatch needs root in the host's user namespace, with CAP_BPF, CAP_PERFMON \
             and CAP_NET_ADMIN (a container needs --privileged)",
        )
    } else {
        error
    }
}

/// The parsed BTF took tens of megabytes, which glibc would keep.
fn release_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: takes a number, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

impl Programs {
    /// Attaches the sensors, and the egress hooks to `cgroup`.
    pub fn attach(&mut self, cgroup: &Path) -> Result<()> {
        self.try_attach(cgroup).map_err(explain)
    }

    fn try_attach(&mut self, cgroup: &Path) -> Result<()> {
        let folder =
            File::open(cgroup).with_context(|| format!("can't open {}", cgroup.display()))?;
        for name in EGRESS_HOOKS {
            let hook: &mut CgroupSockAddr = program(&mut self.object, name)?.try_into()?;
            // The only mode that aya takes for a link. Links stack with other programs all the same.
            hook.attach(&folder, CgroupAttachMode::Single).with_context(|| {
                format!(
                    "can't attach {name} to {}: the kernel needs CONFIG_CGROUP_BPF=y",
                    cgroup.display()
                )
            })?;
        }
        for name in &self.sensors {
            let sensor: &mut BtfTracePoint = program(&mut self.object, name)?.try_into()?;
            sensor.attach().with_context(|| format!("can't attach the sensor {name}"))?;
        }
        Ok(())
    }

    /// Passes on what the programs have logged.
    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}
