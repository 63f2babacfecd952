//! The programs that are watched. Each prints its figures, and times only its own work.

use std::{
    env,
    fs::{self, File},
    io::{Error, Result, Write},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant, SystemTime},
};

use sandwatch_tests::json;

/// How many files the folder `files` has.
pub const FILES: u32 = 50_000;
const IN_A_FOLDER: u32 = 500;
/// Lets a watcher finish with its own start.
const FIRST_PAUSE: Duration = Duration::from_millis(600);
/// Lets it finish with the command before.
const PAUSE: Duration = Duration::from_millis(30);
const PACE_EVERY: u32 = 250;
/// How many passes of a flood run at once. One alone is slower than the watcher.
const LANES: u32 = 2;

pub fn file(number: u32) -> String {
    format!("files/{}/file-{number}", number / IN_A_FOLDER)
}

pub fn run(words: &[String]) -> Result<()> {
    let number = |word: &str| word.parse::<u32>().map_err(Error::other);
    match words.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["harness", log, commands @ ..] => harness(log, commands, PAUSE),
        ["calls", log, count] => {
            let command = |it| format!("echo {it} > note-{}.txt", it % 50);
            harness(log, &(0..number(count)?).map(command).collect::<Vec<_>>(), Duration::ZERO)
        }
        ["cpu"] => monitor_seconds(),
        ["distinct"] => time_opens(&paths(file)?),
        ["same"] => time_opens(&paths(|_| file(0))?),
        ["flood", passes, rate] => flood(number(passes)?, number(rate)?),
        ["pass", rate] => pass(number(rate)?),
        _ => Err(Error::other(format!("unknown step {words:?}"))),
    }
}

/// Makes a call of each command, in the native log. Prints a line for each: its seconds, and then its output.
fn harness(log: &str, commands: &[impl AsRef<str>], pause: Duration) -> Result<()> {
    let mut log = File::options().create(true).append(true).open(log)?;
    let mut note = |mut record: sandwatch_tests::Value| {
        record["time"] =
            SystemTime::UNIX_EPOCH.elapsed().map_err(Error::other)?.as_secs_f64().into();
        log.write_all(format!("{record}\n").as_bytes())
    };
    for (index, command) in commands.iter().map(AsRef::as_ref).enumerate() {
        thread::sleep(if index == 0 { FIRST_PAUSE } else { pause });
        let id = format!("c{index}");
        note(json!({
            "type": "call", "id": id, "session": "bench", "tool": "shell", "input": {"command": command},
        }))?;
        let began = Instant::now();
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).stdin(Stdio::inherit()).stderr(Stdio::inherit());
        let output = shell.output()?;
        let seconds = began.elapsed().as_secs_f64();
        note(json!({"type": "result", "id": id}))?;
        if !output.status.success() {
            return Err(Error::other(format!("`{command}`: {}", output.status)));
        }
        println!("{seconds} {}", String::from_utf8_lossy(&output.stdout).replace('\n', " "));
    }
    Ok(())
}

/// Prints the CPU time so far of all the threads of every sandwatch process.
fn monitor_seconds() -> Result<()> {
    let processes = fs::read_dir("/proc")?.flatten().map(|it| it.path());
    let is_ours = |name: String| name.starts_with("sandwatch");
    let ours = processes.filter(|it| fs::read_to_string(it.join("comm")).is_ok_and(is_ours));
    let threads = ours.flat_map(|it| fs::read_dir(it.join("task"))).flatten().flatten();
    let stats = threads.flat_map(|it| fs::read_to_string(it.path().join("schedstat")));
    let nanoseconds = stats.filter_map(|it| it.split(' ').next()?.parse::<f64>().ok());
    println!("{}", nanoseconds.sum::<f64>() / 1e9);
    Ok(())
}

fn paths(name: impl Fn(u32) -> String) -> Result<Vec<String>> {
    let folder = env::current_dir()?;
    Ok((0..FILES).map(|number| format!("{}/{}", folder.display(), name(number))).collect())
}

/// Prints microseconds for an open and its close.
fn time_opens(paths: &[String]) -> Result<()> {
    let began = Instant::now();
    for path in paths {
        File::open(path)?;
    }
    println!("{}", began.elapsed().as_secs_f64() * 1e6 / f64::from(FILES));
    Ok(())
}

/// Prints the opens in a second. Each pass over the files is a new process, so no open repeats another.
fn flood(passes: u32, rate: u32) -> Result<()> {
    let (program, began) = (env::current_exe()?, Instant::now());
    let lane = || {
        (0..passes / LANES).try_for_each(|_| {
            let status = Command::new(&program)
                .args(["inside", "pass", &(rate / LANES).to_string()])
                .status()?;
            status
                .success()
                .then_some(())
                .ok_or_else(|| Error::other(format!("a pass over the files: {status}")))
        })
    };
    thread::scope(|scope| {
        let lanes: Vec<_> = (0..LANES).map(|_| scope.spawn(lane)).collect();
        lanes
            .into_iter()
            .try_for_each(|lane| lane.join().map_err(|_| Error::other("a lane panicked"))?)
    })?;
    println!("{}", f64::from(passes * FILES) / began.elapsed().as_secs_f64());
    Ok(())
}

/// Opens by the shortest name, which is quickest, so that the watcher is the limit and not this.
fn pass(rate: u32) -> Result<()> {
    let (began, top) = (Instant::now(), env::current_dir()?);
    for number in 0..FILES {
        let path = file(number);
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        if number % IN_A_FOLDER == 0 {
            env::set_current_dir(top.join(folder))?;
        }
        File::open(name)?;
        if (number + 1) % PACE_EVERY == 0 {
            let due = Duration::from_secs(u64::from(number + 1)) / rate;
            thread::sleep(due.saturating_sub(began.elapsed()));
        }
    }
    Ok(())
}
