//! Loads the embedded programs and attaches them.

use std::{
    error::Error,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, VerifierLogLevel,
    programs::{
        BtfTracePoint, CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, Program, links::FdLink,
    },
};
use aya_log::EbpfLogger;

use super::{
    DnsMaps, EgressMaps, GrantMap, Kernel, Ring, SandboxMaps, StampMap, layout::Types, pins,
    syscalls,
};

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
const CGROUP_HOOKS: &[&str] = &[
    pins::WITNESS,
    "on_connect6",
    "on_send4",
    "on_send6",
    "on_receive4",
    "on_receive6",
    "on_peer_name4",
    "on_peer_name6",
    "on_create",
    "on_packet_out",
    INGRESS,
];
const INGRESS: &str = "on_packet_in";

pub struct Programs {
    object: Ebpf,
    sensors: Vec<&'static str>,
    links: Vec<FdLink>,
    pins: Option<PathBuf>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Kernel {
    /// Passes every program through the verifier. Nothing is attached yet.
    ///
    /// With `pin_for`, the id of the sandbox's cgroup, maps and links outlive this process, until [`pins::remove`].
    pub fn load(pin_for: Option<u64>) -> Result<Self> {
        let kernel = load(pin_for.map(pins::create).transpose()?).map_err(explain)?;
        release_heap();
        Ok(kernel)
    }
}

fn load(pins: Option<PathBuf>) -> Result<Kernel> {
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
    for name in CGROUP_HOOKS {
        let loaded = match program(&mut object, name)? {
            Program::CgroupSockAddr(hook) => hook.load(),
            Program::CgroupSock(hook) => hook.load(),
            other => <&mut CgroupSkb>::try_from(other)?.load(),
        };
        loaded.with_context(|| format!("the kernel refused the cgroup hook {name}"))?;
    }
    if let Some(folder) = &pins {
        for (name, map) in object.maps().filter(|(name, _)| !name.contains('.')) {
            map.pin(folder.join(name)).with_context(|| format!("can't pin the map {name}"))?;
        }
    }
    Ok(Kernel {
        ring: Ring::take(&mut object)?,
        sandbox: SandboxMaps::take(&mut object)?,
        egress: EgressMaps::take(&mut object)?,
        dns: DnsMaps::take(&mut object)?,
        grants: GrantMap::take(&mut object)?,
        stamps: StampMap::take(&mut object)?,
        programs: Programs { object, sensors, links: Vec::new(), pins, logger },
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
        for name in CGROUP_HOOKS.iter().chain(&self.sensors) {
            let link = link(program(&mut self.object, name)?, name, &folder).with_context(|| {
                format!("can't attach {name}: the kernel needs CONFIG_CGROUP_BPF=y and CONFIG_BPF_EVENTS=y")
            })?;
            // The sensors are pinned too, since the marks that keep tools from the harness's rights come from them.
            self.links.push(match &self.pins {
                Some(pins) => {
                    link.pin(pins.join(name)).with_context(|| format!("can't pin {name}"))?.into()
                }
                None => link,
            });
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

fn link(program: &mut Program, name: &str, cgroup: &File) -> Result<FdLink> {
    // The only mode that aya takes for a link. Links stack with other programs all the same.
    let mode = CgroupAttachMode::Single;
    macro_rules! owned {
        ($program:ident.attach($($argument:expr),*)) => {{
            let id = $program.attach($($argument),*)?;
            $program.take_link(id)?
        }};
    }
    Ok(match program {
        Program::CgroupSockAddr(hook) => owned!(hook.attach(cgroup, mode)).try_into()?,
        Program::CgroupSock(hook) => owned!(hook.attach(cgroup, mode)).try_into()?,
        Program::CgroupSkb(hook) => {
            let way = if name == INGRESS {
                CgroupSkbAttachType::Ingress
            } else {
                CgroupSkbAttachType::Egress
            };
            owned!(hook.attach(cgroup, way, mode)).try_into()?
        }
        other => {
            let sensor: &mut BtfTracePoint = other.try_into()?;
            owned!(sensor.attach()).into()
        }
    })
}
