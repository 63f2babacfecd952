//! Loads the embedded programs.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, Endianness, VerifierLogLevel,
    maps::{Array, Map, MapData},
    programs::{Program, ProgramFd, links::FdLink},
};
use aya_log::EbpfLogger;
use monitor_common::maps::{FORMAT, Node};
use sandwatch_core::model::FileSensor;

use super::{
    EgressMaps, Kernel, LoadOptions, Pinning, Ring, SandboxMaps, deferred_detach, fd_info,
    layout::{Source, Types},
    maps::Plain,
    pids::Pids,
    pins, syscalls, unix_hook,
    verify::{self, Choice, Verified},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../bpf/sandwatch.o");

pub(super) const CGROUP_HOOKS: &[&str] = &[
    pins::SENTINEL_HOOK,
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
pub(super) const INGRESS: &str = "on_packet_in";

/// The maps that are pinned: all that hold more than working memory.
const PINNED_MAPS: &[&str] = &[
    "ADDRESSES",
    "ASKERS",
    "COUNTERS",
    "EVENTS",
    "GRANTS",
    "HARNESSES",
    "LEASES",
    "LISTENERS",
    "LOCAL",
    "LOGS",
    "NAMES",
    "NAMESPACES",
    "NODE",
    "PORTS",
    "PROCESSES",
    "PROXIES",
    "SANDBOXES",
    "SELECTORS",
    "SHORT_NAMES",
    "STAMPS",
    "STOPS",
    "STREAMS",
    "UDP_STAMPS",
];

/// The sizes of the maps that can fill up.
pub struct Capacity {
    pub sandboxes: u32,
    pub processes: u32,
    pub grants: u32,
    pub ranges: u32,
}

impl Pinning {
    fn capacity(&self) -> Capacity {
        let one = Capacity { sandboxes: 1, processes: 32768, grants: 32768, ranges: 1 << 19 };
        let many = Capacity { sandboxes: 16384, processes: 65536, grants: 1 << 18, ..one };
        if matches!(self, Self::Daemon(_)) { many } else { one }
    }
}

pub struct Programs {
    pub(super) object: Ebpf,
    pub choice: Choice,
    pub capacity: Capacity,
    /// Empty once [`Self::attach_sensors`] has run.
    pub(super) verified: Verified,
    pub(super) sensors: Vec<ProgramFd>,
    pub(super) links: Vec<FdLink>,
    pub(super) pinning: Pinning,
    pub(super) pins: Option<PathBuf>,
    /// Which load of the programs this is, among those that have shared its maps. Sensor links can't be swapped, so old
    /// and new programs overlap at a restart, and the generation says which of them reports.
    pub(super) generation: u32,
    /// None under `run`, whose jail does its work, and before Linux 6.7.
    pub(super) unix_hook: Option<OwnedFd>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Kernel {
    /// Passes every program through the verifier. None reports or enforces anything yet.
    pub fn load(pinning: Pinning, load_options: LoadOptions) -> Result<Self> {
        load(pinning, load_options).map_err(explain)
    }
}

/// The generation that follows the one which pinned these maps, or 0.
fn next_generation(pins: &Path) -> Result<u32> {
    let Ok(map) = MapData::from_pin(pins.join("NODE")) else { return Ok(0) };
    let node = Array::<_, Plain<Node>>::try_from(Map::Array(map)).and_then(|map| map.get(&0, 0));
    let node = node.ok().map(|node| node.0).filter(|node| [0, FORMAT].contains(&node.format));
    let node = node.with_context(|| {
        let place = pins.display();
        format!("the maps in {place} are those of a newer sandwatch: go back to that, or end their enforcement with `--release`")
    })?;
    Ok(node.generation.wrapping_add(1))
}

/// The globals are small, and are leaked so that the loader can be freed later, on another thread.
fn set_globals(
    loader: &mut EbpfLoader<'static>,
    generation: u32,
    types: &Types,
    debugging: bool,
) -> Result<()> {
    let log_level = if debugging { u8::MAX } else { 0 };
    let globals = (generation, types.layout()?, syscalls::table(), log_level);
    let (generation, layout, syscalls, log_level) = &*Box::leak(Box::new(globals));
    loader
        .override_global("GENERATION", generation, true)
        .override_global("LAYOUT", bytemuck::bytes_of(layout), true)
        .override_global("SYSCALLS", bytemuck::bytes_of(syscalls), true)
        .override_global(aya_log::LEVEL, log_level, true);
    Ok(())
}

fn with_maps(loader: &mut EbpfLoader, pinning: &Pinning, pins: Option<&Path>) -> Result<Ebpf> {
    let capacity = pinning.capacity();
    if let Some(folder) = pins {
        for name in PINNED_MAPS {
            loader.map_pin_path(name, folder.join(name));
        }
    }
    loader
        .map_max_entries("SANDBOXES", capacity.sandboxes)
        .map_max_entries("COUNTERS", capacity.sandboxes)
        .map_max_entries("PROCESSES", capacity.processes)
        .map_max_entries("GRANTS", capacity.grants)
        .map_max_entries("ADDRESSES", capacity.ranges)
        // A refusal then gives its reason, and not megabytes of every step before it.
        .verifier_log_level(VerifierLogLevel::STATS)
        .load(OBJECT)
        .context("can't create the kernel maps")
}

fn load(pinning: Pinning, load_options: LoadOptions) -> Result<Kernel> {
    let pins = match &pinning {
        Pinning::Unpinned => None,
        Pinning::Sandbox(cgroup_id) => Some(pins::create(*cgroup_id)?),
        Pinning::Daemon(folder) => Some(folder.clone()),
    };
    let generation = pins.as_deref().map_or(Ok(0), next_generation)?;
    let debugging = tracing::enabled!(tracing::Level::DEBUG);
    let source = Source::of_running_kernel()?;
    // Each of the three parses the kernel's types for itself. The verifier's are not needed until the maps are made.
    let (mut object, loader, types, btf) = thread::scope(|scope| -> Result<_> {
        let loader = scope.spawn(EbpfLoader::new);
        let btf = scope.spawn(|| Btf::parse(&source.bytes, Endianness::default()));
        let types = Types::parse(&source)?;
        let mut loader = joined(loader);
        set_globals(&mut loader, generation, &types, debugging)?;
        let object = with_maps(&mut loader, &pinning, pins.as_deref())?;
        Ok((object, loader, types, joined(btf)?))
    })?;
    let logger = debugging.then(|| EbpfLogger::init(&mut object)).transpose()?;

    let (choice, verified) = verify::all(&mut object, &pinning, load_options, &types, &btf)?;
    let unix_hook = matches!(pinning, Pinning::Daemon(_)).then(|| unix_hook::load(OBJECT, &object));
    let unix_hook = unix_hook.transpose()?.flatten();
    let translator =
        matches!(pinning, Pinning::Daemon(_)).then(|| Pids::load(&mut object)).transpose()?;
    free_in_background((loader, types, btf));
    Ok(Kernel {
        sandbox: SandboxMaps::take(&mut object, translator.unwrap_or_default())?,
        egress: EgressMaps::take(&mut object)?,
        programs: Programs {
            object,
            choice,
            capacity: pinning.capacity(),
            verified,
            sensors: Vec::new(),
            links: Vec::new(),
            pinning,
            pins,
            generation,
            unix_hook,
            logger,
        },
    })
}

pub(super) fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub(super) fn program<'a>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    object.program_mut(name).with_context(|| format!("the embedded object has no program {name}"))
}

pub(super) fn is_forbidden(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.raw_os_error() == Some(libc::EPERM))
}

/// Adds the remedy to a refusal that is about privileges.
pub(super) fn explain(error: anyhow::Error) -> anyhow::Error {
    if is_forbidden(&error) {
        error.context(
            "not allowed to use eBPF: sandwatch needs root in the host's user namespace, with CAP_BPF, CAP_PERFMON \
             and CAP_NET_ADMIN (a container needs --privileged)",
        )
    } else {
        error
    }
}

/// The parsed BTF takes tens of megabytes, which are slow to free and which glibc would then keep.
fn free_in_background(parsed: impl Send + 'static) {
    // With no thread to spare it is dropped here.
    let _ = thread::Builder::new().name("release".into()).spawn(|| {
        // Freeing holds the allocator's lock, which the rest of the start needs.
        thread::sleep(Duration::from_millis(250));
        drop(parsed);
        #[cfg(target_env = "gnu")]
        // SAFETY: takes a number, and touches only free memory.
        unsafe {
            libc::malloc_trim(0);
        }
    });
}

impl Drop for Programs {
    fn drop(&mut self) {
        if self.choice.files != FileSensor::Tracepoints {
            deferred_detach::hand_over();
        }
    }
}

impl Programs {
    /// The ring remembers where its reader is, so take it only once an earlier daemon has stopped reading.
    pub fn take_ring(&mut self) -> Result<Ring> {
        Ring::take(&mut self.object)
    }

    /// How often the kernel has not run a sensor, for any process of the host, because that CPU was still in it.
    pub fn skipped(&self) -> u64 {
        let fds = self.sensors.iter().map(|sensor| sensor.as_fd().as_raw_fd());
        fds.filter_map(|fd| fd_info(fd, "recursion_misses")?.parse::<u64>().ok()).sum()
    }

    /// Passes on what the programs have logged.
    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}
