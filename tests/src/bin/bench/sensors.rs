//! What each file sensor adds, in a guest whose clock counts instructions. docs/reference/measurements.md gives the method.

use std::{
    fs::File,
    io::{Error, Result},
    os::unix::process::parent_id,
    process::Command,
    thread,
    time::Duration,
};

use sandwatch_tests::{Daemon, Scene, json};

use crate::{cost::output, table::quartiles};

const SENSORS: [&str; 3] = ["lsm", "fentry", "tracepoints"];
const FILES: u32 = 2000;
const ROUNDS: usize = 5;
/// The kernel detaches a released daemon's programs in the background.
const DETACHING: Duration = Duration::from_secs(20);
const MEASURES: [&str; 4] = [
    "A syscall that is not watched",
    "An open outside any sandbox",
    "`git status` outside any sandbox",
    "An open in a sandbox",
];

pub fn run() -> Result<()> {
    let scene = Scene::new();
    for number in 0..FILES {
        scene.write(file(number), "");
    }
    scene.prepare("git init -q . && git add . && git -c user.name=a -c user.email=a@example.com commit -qm files");
    let bench = scene.program("bench");
    let outside = || -> Result<Vec<f64>> {
        // A file as new as the index would be read each time.
        thread::sleep(Duration::from_secs(2));
        Ok(numbers(&scene.prepare(&format!("git status --short; {bench} sensors-client"))))
    };
    let mut bare = outside()?;
    bare.push(bare[1]);
    let mut columns = Vec::new();
    for sensor in SENSORS {
        let config = format!("file_sensor = '{sensor}'\n[[sandboxes]]\ncgroup = '{{parent}}/*'");
        let daemon = Daemon::start(&scene, &config);
        let idle = daemon.spawn("idle", &["sleep", "6000"]);
        daemon.wait_for_event(json!({"kind": "exec", "pid": idle.pid()}));
        let mut column = outside()?;
        let inside = daemon.spawn("busy", &[&bench, "sensors-client"]).succeeded();
        column.push(numbers(&inside)[1]);
        if daemon.total("lost_events_total") > 0.0 {
            return Err(Error::other(format!("{sensor} lost events")));
        }
        columns.push(column);
        drop((idle, daemon));
        thread::sleep(DETACHING);
    }
    println!("| Instructions | Bare | `{}` |", SENSORS.join("` | `"));
    println!("| --- | --- | --- | --- | --- |");
    for (row, (measure, bare)) in MEASURES.into_iter().zip(bare).enumerate() {
        let added = |column: &Vec<f64>| {
            format!("{:+.0} ({:+.1}%)", column[row] - bare, (column[row] / bare - 1.0) * 100.0)
        };
        let cells: Vec<_> = columns.iter().map(added).collect();
        println!("| {measure} | {bare:.0} | {} |", cells.join(" | "));
    }
    Ok(())
}

/// Prints the first three of [`MEASURES`].
pub fn client() -> Result<()> {
    let folder = std::env::current_dir()?;
    let paths: Vec<_> = (0..FILES).map(|number| folder.join(file(number))).collect();
    let syscall = median(libc::RUSAGE_SELF, || {
        (0..FILES).for_each(|_| _ = parent_id());
        Ok(())
    })?;
    let open =
        median(libc::RUSAGE_SELF, || paths.iter().try_for_each(|it| File::open(it).map(drop)))?;
    let git =
        median(libc::RUSAGE_CHILDREN, || output(Command::new("git").arg("status")).map(drop))?;
    println!("{} {} {git}", syscall / f64::from(FILES), open / f64::from(FILES));
    Ok(())
}

fn file(number: u32) -> String {
    format!("files/{}/file-{number}", number / 100)
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().flat_map(str::parse).collect()
}

/// In nanoseconds of CPU time, which leaves out the daemon's.
fn median(whose: libc::c_int, work: impl Fn() -> Result<()>) -> Result<f64> {
    let round = |_| {
        let before = used(whose);
        work().map(|()| used(whose) - before)
    };
    Ok(quartiles((0..ROUNDS).map(round).collect::<Result<_>>()?)[1])
}

#[expect(clippy::cast_precision_loss, reason = "these are small numbers")]
fn used(whose: libc::c_int) -> f64 {
    // SAFETY: the struct is all integers, and the call fills it. Reading the clock brings the kernel's count up to date.
    let usage = unsafe {
        let (mut usage, mut time): (libc::rusage, libc::timespec) = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time);
        libc::getrusage(whose, &raw mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|it| it.tv_sec as f64 * 1e9 + it.tv_usec as f64 * 1e3)
        .sum()
}
