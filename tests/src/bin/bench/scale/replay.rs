//! How the engine's time grows with its input: real runs are recorded, and their replays timed.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    process::Command,
    time::Instant,
};

use sandwatch_tests::{Scene, USER, sandwatch};

use super::agent;
use crate::table::quartiles;

const ROUNDS: usize = 3;

pub fn calls(count: u32) -> io::Result<()> {
    compare("Calls", count, |_, count| "/bin/true\n".repeat(count as usize))
}

/// Each process opens a file only once. The pauses let the recorder keep up.
pub fn events(count: u32) -> io::Result<()> {
    compare("Opens", count, |scene, count| {
        let parts =
            (0..count).step_by(agent::FILES as usize).map(|at| agent::FILES.min(count - at));
        parts.map(|part| agent::command(scene, "open", part) + "\nsleep 0.002\n").collect()
    })
}

fn succeed(command: &mut Command) -> io::Result<()> {
    let output = command.output()?;
    let said = || io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned());
    output.status.success().then_some(()).ok_or_else(said)
}

fn compare(what: &str, count: u32, orders: impl Fn(&Scene, u32) -> String) -> io::Result<()> {
    let scene = super::scene();
    let sizes = [count / 10, count].map(|it| (it, scene.root().join(format!("recording-{it}"))));
    for (count, recording) in &sizes {
        scene.write("orders", orders(&scene, *count));
        let mut run = scene.command(sandwatch());
        run.args(["run", "--user", USER, "--tool-log", "logs", "--record"]).arg(recording);
        run.arg("--policy").arg(scene.root().join("policy.toml"));
        // A loss is a warning, and would make the larger recording too short.
        run.args(["--fail-on", "warning"]);
        run.args(["--", &scene.program("bench"), "scale", agent::WORD, "harness", "orders"]);
        succeed(&mut run)?;
    }
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for ((_, recording), times) in sizes.iter().zip(&mut times) {
            let mut replay = scene.command(sandwatch());
            let began = Instant::now();
            succeed(replay.arg("replay").arg(recording).args(["--events", "/dev/null"]))?;
            times.push(began.elapsed().as_secs_f64());
        }
    }
    let medians = times.map(|times| quartiles(times)[1]);
    println!("| {what} | Lines recorded | Replay, s | Times the first |");
    println!("| --- | --- | --- | --- |");
    for ((count, recording), median) in sizes.iter().zip(medians) {
        let lines = BufReader::new(File::open(recording)?).split(b'\n').count();
        println!("| {count} | {lines} | {median:.3} | {:.1} |", median / medians[0]);
    }
    Ok(())
}
