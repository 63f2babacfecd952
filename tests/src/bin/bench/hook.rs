//! How long a harness waits for `sandwatch hook`, from starting the process to its exit, and what the stop at exec adds.

use std::{
    env,
    fs::File,
    io::{self, Write},
    process::{Command, Stdio},
    time::{Instant, SystemTime},
};

use sandwatch_tests::{Scene, json};

const CALLS: usize = 1000;
const LOG: &str = "log.jsonl";
const TARGET_MS: f64 = 3.0;

pub fn run() -> io::Result<()> {
    let scene = Scene::new();
    let argv = [scene.program("bench"), "hook-client".into(), scene.program("sandwatch")];
    let run = scene.run(&argv).succeeded();
    // A hook that reached no monitor would be quick, too.
    let known = run.events.matching(json!({"kind": "call"})).len();
    if known != CALLS {
        return Err(io::Error::other(format!("the monitor learnt of {known} calls of {CALLS}")));
    }
    print!("{}", run.stdout);

    println!("\n| `sh -c true`, {CALLS} runs | p50, ms | p99, ms |\n| --- | --- | --- |");
    let deny = "[[tools]]\nname = 'Bash'\ncommand = 'rmdir *'\naction = 'deny'";
    for (name, policy) in [("no tool rules", "version = 1"), ("a `deny` rule", deny)] {
        let scene = Scene::new().flag("--announces-calls").option("--tool-log", LOG).policy(policy);
        let run = scene.run(&[scene.program("bench"), "logging-client".into()]).succeeded();
        println!("| {name} | {} |", run.stdout.trim());
    }
    Ok(())
}

/// Stands for a harness that runs no hook, and only logs its calls.
pub fn logging_client() -> io::Result<()> {
    let mut log = File::options().append(true).create(true).open(LOG)?;
    let mut tell = |kind: &str, id: usize| {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let input = json!({"command": "true"});
        let record = json!({"type": kind, "id": id, "time": time, "tool": "shell", "input": input});
        log.write_all(format!("{record}\n").as_bytes())
    };
    let mut times = Vec::new();
    for id in 0..CALLS {
        tell("call", id)?;
        times.push(time(Command::new("sh").args(["-c", "true"]), "")?);
        tell("result", id)?;
    }
    let [p50, p99] = percentiles(times);
    println!("{p50:.2} | {p99:.2}");
    Ok(())
}

/// The 50th and the 99th.
fn percentiles(mut times: Vec<f64>) -> [f64; 2] {
    times.sort_by(f64::total_cmp);
    [50, 99].map(|percent| times[times.len() * percent / 100])
}

/// Stands for the harness, in the sandbox.
pub fn client(sandwatch: &str) -> io::Result<()> {
    let cwd = env::current_dir()?;
    let mut samples: [Vec<f64>; 3] = Default::default();
    for number in 0..CALLS {
        let news = |event| {
            let news = json!({
                "hook_event_name": event, "session_id": "bench", "cwd": cwd, "tool_name": "Bash",
                "tool_use_id": format!("call_{number}"),
                "tool_input": {"command": format!("cargo test case_{number} 2>&1 | tail -20")},
            });
            news.to_string()
        };
        for (index, event) in [(1, "PreToolUse"), (2, "PostToolUse")] {
            samples[index]
                .push(time(Command::new(sandwatch).args(["hook", "claude"]), &news(event))?);
        }
    }
    // These come last, since the monitor would try each against every call that follows it.
    for _ in 0..CALLS {
        samples[0].push(time(&mut Command::new("/bin/true"), "")?);
    }
    println!("| Process, {CALLS} runs | p50, ms | p99, ms | Target: p99 under {TARGET_MS} ms |");
    println!("| --- | --- | --- | --- |");
    let names = ["`/bin/true`", "`sandwatch hook`, before a call", "`sandwatch hook`, after it"];
    for (index, (name, times)) in names.into_iter().zip(samples).enumerate() {
        let [p50, p99] = percentiles(times);
        let verdict = match index {
            0 => "",
            _ if p99 < TARGET_MS => "met",
            _ => "missed",
        };
        println!("| {name} | {p50:.2} | {p99:.2} | {verdict} |");
    }
    Ok(())
}

fn time(command: &mut Command, input: &str) -> io::Result<f64> {
    let began = Instant::now();
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(input.as_bytes())?;
    }
    let status = child.wait()?;
    let taken = began.elapsed().as_secs_f64() * 1e3;
    if status.success() {
        Ok(taken)
    } else {
        Err(io::Error::other(format!("{command:?}: {status}")))
    }
}
