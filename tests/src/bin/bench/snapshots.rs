//! What snapshots add to the start of a run, and to a call.

use std::{
    fs::{self, File},
    io::{self, Write},
    process::Command,
    thread,
    time::{Duration, Instant, SystemTime},
};

use sandwatch_tests::{Scene, USER, json};

use crate::table::quartiles;

const FOLDERS: usize = 2500;
const FILES_PER_FOLDER: usize = 20;
const ROUNDS: usize = 9;
const FIRST_ROUNDS: usize = 3;
const CALLS: usize = 100;
const COMMAND: &str = "for f in 0 1 2 3 4 5 6 7 8 9; do echo $$ >> 0/0/$f.c; done";

fn milliseconds(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1e3
}

pub fn run() -> io::Result<()> {
    let scene = Scene::new();
    for (folder, file) in
        (0..FOLDERS).flat_map(|folder| (0..FILES_PER_FOLDER).map(move |it| (folder, it)))
    {
        scene.write(
            format!("{}/{folder}/{file}.c", folder % 50),
            format!("int line_{folder}_{file};\n").repeat(200),
        );
    }
    scene.write(".gitignore", "*.o\n/build\n*.log\n");
    scene.command("sync").status()?;
    let (bench, log) = (scene.program("bench"), scene.write(scene.home().join("log.jsonl"), ""));
    // Gives the time until the command ran, and what that printed.
    let watched = |has_snapshots: bool, state: &str, step: &str| {
        let mut command = scene.sandwatch();
        command
            .args(["run", "--user", USER, "--tool-log"])
            .arg(&log)
            .arg("--state-dir")
            .arg(scene.root().join(state));
        command
            .args((!has_snapshots).then_some("--no-snapshots"))
            .args(["--", &bench, "snapshots-client", step])
            .arg(&log);
        let (began, output) = (seconds(), command.output()?);
        let said = String::from_utf8_lossy(&output.stderr);
        let figures: Vec<f64> = String::from_utf8_lossy(&output.stdout)
            .split_whitespace()
            .flat_map(str::parse)
            .collect();
        let is_kept = !said.contains("undone")
            && said.contains("Changed 10 files") == (has_snapshots && step == "calls");
        match &figures[..] {
            [started, calls @ ..] if is_kept => Ok(((started - began) * 1e3, calls.to_vec())),
            _ => Err(io::Error::other(said.into_owned())),
        }
    };
    let mut rows: [[Vec<f64>; 2]; 3] = Default::default();
    for round in 0..FIRST_ROUNDS + ROUNDS {
        for side in [round % 2, 1 - round % 2] {
            let state = format!("state-{side}-{}", round.min(FIRST_ROUNDS - 1));
            rows[usize::from(round >= FIRST_ROUNDS)][side]
                .push(watched(side == 1, &state, "start")?.0);
        }
    }
    for side in [0, 1, 1, 0] {
        fs::write(&log, "")?;
        rows[2][side].extend(watched(side == 1, &format!("state-{side}-0"), "calls")?.1);
    }
    println!(
        "| {} files, ms | No snapshots | Snapshots | Added | Target |\n| --- | --- | --- | --- | --- |",
        FOLDERS * FILES_PER_FOLDER
    );
    let names = [
        ("The first run's start", 5000.0),
        ("A later run's start", 300.0),
        ("A call that changes ten files", 5.0),
    ];
    for ((name, target), row) in names.into_iter().zip(rows) {
        let [without, with] = row.map(quartiles);
        let (shown, added) = (
            |[low, median, high]: [f64; 3]| format!("{median:.1} ({low:.1} to {high:.1})"),
            with[1] - without[1],
        );
        println!(
            "| {name} | {} | {} | {added:.1} | under {target}: {} |",
            shown(without),
            shown(with),
            if added < target { "met" } else { "missed" }
        );
    }
    Ok(())
}

fn seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// Prints when it began, and then how long each call took.
pub fn client(step: &str, log: &str) -> io::Result<()> {
    println!("{}", seconds());
    let mut log = File::options().append(true).open(log)?;
    for id in (0..CALLS).filter(|_| step == "calls") {
        let mut tell = |kind: &str| {
            let record = json!({"type": kind, "id": id, "time": seconds(), "tool": "shell", "input": {"command": COMMAND}});
            log.write_all(format!("{record}\n").as_bytes())
        };
        let began = Instant::now();
        tell("call")?;
        Command::new("sh").args(["-c", COMMAND]).status()?;
        tell("result")?;
        println!("{}", milliseconds(began));
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
