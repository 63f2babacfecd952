//! Passes the programs through the verifier, and finds the best file sensor that the kernel allows.

use std::{iter, sync::Mutex, thread};

use anyhow::{Context, Result, bail, ensure};
use aya::{
    Btf, BtfError, Ebpf,
    programs::{CgroupSkb, Program, ProgramError, ProgramFd, links::FdLink},
};
use itertools::Itertools;
use sandwatch_core::{model::FileSensor, sync::lock};

use super::{
    Pinning,
    layout::Types,
    programs::{CGROUP_HOOKS, joined, program},
    sensors::{self, LoadOptions, Sensor},
};

const MAX_VERIFIERS: usize = 6;

/// A sensor at one place. It reports nothing until its generation is the active one.
pub(super) struct Attached {
    /// Unique in a load.
    pub name: String,
    pub link: FdLink,
    /// For counting skipped runs. None if a skipped run loses no record.
    pub program: Option<ProgramFd>,
}

/// Which file sensor a load has.
#[derive(Clone)]
pub struct Choice {
    pub files: FileSensor,
    /// Each better sensor, with the reason that it is not available.
    pub passed_over: Vec<(FileSensor, String)>,
}

#[derive(Default)]
pub(super) struct Verified {
    /// The programs for tracepoints, which are loaded and not yet attached.
    pub tracing: Vec<String>,
    pub attached: Vec<Attached>,
}

pub(super) fn all(
    object: &mut Ebpf,
    pinning: &Pinning,
    load_options: LoadOptions,
    types: &Types,
    btf: &Btf,
) -> Result<(Choice, Verified)> {
    let mut passed_over = Vec::new();
    let is_wanted = |kind: &&FileSensor| load_options.files.is_none_or(|it| it == **kind);
    for &files in FileSensor::ALL.iter().filter(is_wanted) {
        let attempt = sensors::of(files, load_options.reports_refusals, types).and_then(|own| {
            let sensors = own.into_iter().chain(sensors::common(pinning)).collect_vec();
            with(object, &sensors, files != FileSensor::Tracepoints, btf)
        });
        match attempt {
            Ok(verified) => return Ok((Choice { files, passed_over }, verified)),
            Err(error) if files == FileSensor::Tracepoints => return Err(error),
            Err(error) => {
                tracing::debug!("no {files} file sensor: {error:#}");
                // A refusal by the verifier has its log in between.
                let cause = error.chain().nth(1).map(|_| format!(": {}", error.root_cause()));
                passed_over.push((files, format!("{error}{}", cause.unwrap_or_default())));
            }
        }
    }
    let reasons: Vec<_> = passed_over.iter().map(|(it, why)| format!("{it}: {why}")).collect();
    bail!("this kernel does not allow the file sensor {}; choose `auto`", reasons.join("; "))
}

/// Loads the sensors and the cgroup hooks. The verifier takes most of the start-up time and runs on the calling thread,
/// so several threads load at once.
fn with(
    object: &mut Ebpf,
    mut sensors: &[Sensor],
    may_be_refused: bool,
    btf: &Btf,
) -> Result<Verified> {
    let mut attached = Vec::new();
    if may_be_refused && let Some(probe) = sensors.split_off_first() {
        attached.extend(sensor(program(object, &probe.program)?, probe, btf)?);
    }
    let (mut queue, mut tracing) = (Vec::new(), Vec::new());
    for (name, program) in object.programs_mut() {
        let places = sensors.iter().filter(|it| it.program == name).collect_vec();
        if !places.is_empty() && matches!(program, Program::BtfTracePoint(_)) {
            tracing.push(name.to_owned());
        }
        // An attempt that failed may have left it loaded.
        if (!places.is_empty() || CGROUP_HOOKS.contains(&name)) && program.fd().is_err() {
            queue.push((name, places, program));
        }
    }
    // The queue is taken from its end, so the slowest programs go last in it.
    queue.sort_by_key(|(name, places, _)| (*name == "on_syscall", places.len(), *name));
    let (queue, attached) = (Mutex::new(queue), Mutex::new(attached));
    let work = || -> Result<()> {
        for (name, places, program) in iter::from_fn(|| lock(&queue).pop()) {
            if places.is_empty() {
                let refused = || format!("the kernel refused the cgroup hook {name}");
                cgroup_hook(program).with_context(refused)?;
            }
            for place in places {
                let link = sensor(program, place, btf)?;
                lock(&attached).extend(link);
            }
        }
        Ok(())
    };
    let helpers = thread::available_parallelism().map_or(1, usize::from).min(MAX_VERIFIERS) - 1;
    thread::scope(|scope| {
        let helpers: Vec<_> = (0..helpers).map(|_| scope.spawn(work)).collect();
        work().and(helpers.into_iter().try_for_each(joined))
    })?;
    Ok(Verified { tracing, attached: std::mem::take(&mut *lock(&attached)) })
}

fn cgroup_hook(program: &mut Program) -> Result<(), ProgramError> {
    match program {
        Program::CgroupSockAddr(hook) => hook.load(),
        Program::CgroupSock(hook) => hook.load(),
        other => <&mut CgroupSkb>::try_from(other)?.load(),
    }
}

fn sensor(program: &mut Program, sensor: &Sensor, btf: &Btf) -> Result<Option<Attached>> {
    let counts_skips = !sensors::RESULT_SENSORS.contains(&sensor.program.as_str());
    for name in &sensor.names {
        match load_at(program, name, btf) {
            Err(ProgramError::Btf(BtfError::UnknownBtfTypeName { .. })) => {}
            Err(error) => {
                return Err(error).context(format!("the kernel refused the sensor on {name}"));
            }
            Ok(attached) if counts_skips => return Ok(attached),
            Ok(attached) => return Ok(attached.map(|it| Attached { program: None, ..it })),
        }
    }
    ensure!(sensor.is_optional, "this kernel has no `{}` to watch", sensor.names[0]);
    Ok(None)
}

/// Only attaching shows whether a kernel allows a program on a function. The link then keeps that copy of the
/// program, so that another can be loaded for the next function.
fn load_at(program: &mut Program, name: &str, btf: &Btf) -> Result<Option<Attached>, ProgramError> {
    macro_rules! attached {
        ($program:ident) => {{
            $program.load(name, btf)?;
            let link = $program.attach().and_then(|id| $program.take_link(id));
            let fd = $program.fd()?.try_clone();
            $program.unload()?;
            Ok(Some(Attached {
                name: format!("on_{name}"),
                link: link?.into(),
                program: Some(fd?),
            }))
        }};
    }
    match program {
        Program::BtfTracePoint(program) => program.load(name, btf).map(|()| None),
        Program::Lsm(program) => attached!(program),
        Program::FEntry(program) => attached!(program),
        Program::FExit(program) => attached!(program),
        _ => Err(ProgramError::UnexpectedProgramType),
    }
}
