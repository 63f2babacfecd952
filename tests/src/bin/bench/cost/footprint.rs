//! What a watcher takes before there is any work: time to start and end, and memory.

use std::{
    collections::BTreeSet,
    fs,
    io::{Error, Result},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use sandwatch_tests::Process;

use super::{
    interleave,
    row::{Row, median, spread},
    stage::{Setting, Stage, output},
    tracer::Tracer,
};

const START_ROUNDS: usize = 21;
const MAX_START_MS: f64 = 80.0;
const MEMORY_ROUNDS: usize = 3;
const MAX_RESIDENT_MB: f64 = 25.0;
const MAX_MAPS_MB: f64 = 32.0;
/// From the start to the measurement: past the first of each of the monitor's periodic jobs.
const SETTLING: Duration = Duration::from_millis(1200);

pub fn start(stage: &Stage) -> Result<()> {
    stage.clear()?;
    let times = interleave(START_ROUNDS, &[false, true], |is_watched| {
        let mut command = stage.scene.command("true");
        if is_watched {
            command = stage.sandwatch_run(&[]);
            command.arg("true");
        }
        let began = Instant::now();
        output(&mut command)?;
        Ok(began.elapsed().as_secs_f64() * 1e3)
    })?;
    Row {
        measure: "`run -- true`, ms",
        bare: spread(&times[0], 1),
        sandwatch: spread(&times[1], 1),
        target: Some((format!("under {MAX_START_MS}"), median(&times[1]) < MAX_START_MS)),
        ..Row::default()
    }
    .print();
    Ok(())
}

pub fn memory(stage: &Stage) -> Result<()> {
    let samples = interleave(MEMORY_ROUNDS, &[Setting::Sandwatch, Setting::Bpftrace], |setting| {
        stage.clear()?;
        if setting == Setting::Bpftrace {
            let tracer = Tracer::start(&mut stage.tracer()?, &stage.file("bpftrace"));
            return megabytes(&[tracer.pid()]);
        }
        let [ready, done] = ["ready", "done"].map(|name| stage.file(name));
        let idle = format!(
            "touch {}; until [ -e {} ]; do sleep 0.1; done",
            ready.display(),
            done.display()
        );
        let mut command = stage.sandwatch_run(&[]);
        let mut run = Process::start(command.args(stage.harness(&[idle])), &stage.file("run"));
        run.wait_until("the command runs", |_| ready.exists());
        thread::sleep(SETTLING);
        let sample = own_processes(run.pid()).and_then(|pids| megabytes(&pids));
        fs::write(done, "")?;
        run.succeeded();
        sample
    })?;
    for (index, (measure, limit)) in [
        ("Resident, MB", Some(MAX_RESIDENT_MB)),
        ("The same with shared pages counted once, MB", None),
        ("Maps, MB", Some(MAX_MAPS_MB)),
    ]
    .into_iter()
    .enumerate()
    {
        let [ours, theirs] =
            [0, 1].map(|setting| samples[setting].iter().map(|it| it[index]).collect::<Vec<_>>());
        Row {
            measure,
            sandwatch: spread(&ours, 1),
            bpftrace: spread(&theirs, 1),
            target: limit.map(|limit| (format!("at most {limit}"), median(&ours) <= limit)),
            ..Row::default()
        }
        .print();
    }
    Ok(())
}

/// The process, and those of its descendants that run the same program.
fn own_processes(first: u32) -> Result<Vec<u32>> {
    let program = |pid| fs::read_link(format!("/proc/{pid}/exe")).ok();
    let all =
        fs::read_dir("/proc")?.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    let mut others: Vec<u32> = all.filter(|pid| program(*pid) == program(first)).collect();
    let mut own = vec![first];
    let parent = |pid| field(format!("/proc/{pid}/status"), "PPid:");
    while let Some(at) =
        others.iter().position(|it| parent(*it).is_some_and(|it| own.contains(&it)))
    {
        own.push(others.swap_remove(at));
    }
    Ok(own)
}

/// The number after `name` in a file of /proc.
fn field(path: impl AsRef<Path>, name: &str) -> Option<u32> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The sums of the resident sets, of the proportional ones, and of the maps' `memlock`.
fn megabytes(pids: &[u32]) -> Result<[f64; 3]> {
    let (mut bytes, mut maps) = ([0.0; 3], BTreeSet::new());
    let missing = |name| Error::other(format!("/proc gives no {name}"));
    for pid in pids {
        for (sum, name) in bytes.iter_mut().zip(["Rss:", "Pss:"]) {
            let size =
                field(format!("/proc/{pid}/smaps_rollup"), name).ok_or_else(|| missing(name))?;
            *sum += f64::from(size) * 1024.0;
        }
        for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo"))?.flatten() {
            maps.extend(field(descriptor.path(), "map_id:"));
            // A program keeps its maps after their descriptors are closed.
            if let Some(program) = field(descriptor.path(), "prog_id:") {
                maps.extend(maps_of(program)?);
            }
        }
    }
    for id in maps {
        let map = by_id(MAP_GET_FD_BY_ID, id)?;
        let size = field(format!("/proc/self/fdinfo/{}", map.as_raw_fd()), "memlock:");
        bytes[2] += f64::from(size.ok_or_else(|| missing("memlock:"))?);
    }
    Ok(bytes.map(|bytes| bytes / 1e6))
}

const PROG_GET_FD_BY_ID: i32 = 13;
const MAP_GET_FD_BY_ID: i32 = 14;
const OBJ_GET_INFO_BY_FD: i32 = 15;

/// # Safety
/// `attributes` must be the start of the command's `bpf_attr`, with pointers that are good for it.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> Result<i32> {
    // SAFETY: the caller's promise.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) };
    i32::try_from(result).ok().filter(|it| *it >= 0).ok_or_else(Error::last_os_error)
}

fn by_id(command: i32, mut id: u32) -> Result<OwnedFd> {
    // SAFETY: both commands take only an id, and give a new descriptor.
    unsafe { bpf(command, &mut id).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn maps_of(program: u32) -> Result<Vec<u32>> {
    /// The kernel's limit for one program.
    const MAX_COUNT: u32 = 64;
    /// The start of `bpf_prog_info`.
    #[repr(C)]
    struct Info([u32; 13], u32, *mut u32);
    #[repr(C)]
    struct Request(i32, u32, *mut Info);

    let (program, mut ids) = (by_id(PROG_GET_FD_BY_ID, program)?, vec![0; MAX_COUNT as usize]);
    let mut info = Info([0; 13], MAX_COUNT, ids.as_mut_ptr());
    let length = u32::try_from(size_of::<Info>()).map_err(Error::other)?;
    // SAFETY: `info` and `ids` are as long as they are said to be.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut Request(program.as_raw_fd(), length, &raw mut info)) }?;
    ids.truncate(info.1 as usize);
    Ok(ids)
}
