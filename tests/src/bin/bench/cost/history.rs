//! What a large history takes: room on the disk, time to search, and memory to report.

use std::{
    fs,
    io::{Error, Result},
    iter::repeat_n,
    process::Command,
    time::Instant,
};

use super::{
    row::{Row, median, spread},
    stage::{Setting, Stage, output},
    tree,
};

const SEARCHES: u32 = 220;
/// How many copies, and as many bursts of short processes.
const OTHERS: usize = 15;
const ROUNDS: usize = 9;
const CALLS: u32 = 100_000;

fn at_most(measure: &str, values: &[f64], limit: f64) {
    let target = Some((format!("at most {limit}"), median(values) <= limit));
    Row { measure, sandwatch: spread(values, 1), target, ..Row::default() }.print();
}

fn ask(stage: &Stage, words: &[&str]) -> Command {
    let mut command = stage.scene.sandwatch();
    command.args(words).arg("--state-dir").arg(stage.state());
    command
}

pub fn searches(stage: &Stage) -> Result<()> {
    let file = tree::make(stage)?;
    let record = |commands: Vec<String>| match stage.run(Setting::Sandwatch, &commands)? {
        outcome if outcome.has_lost => Err(Error::other("sandwatch lost events")),
        outcome => Ok(outcome.events),
    };
    let reads = record(repeat_n(tree::SEARCH.into(), SEARCHES as usize).collect())?;
    let kilobytes = fs::metadata(stage.state().join("history.db"))?.len() / 1000;
    let kilobytes = f64::from(u32::try_from(kilobytes).map_err(Error::other)?);
    at_most("Bytes in the store for a read", &[kilobytes * 1e3 / f64::from(reads)], 20.0);

    let connect = "! bash -c ': > /dev/tcp/127.0.0.1/9' 2> /dev/null";
    let others = [&format!("rm -rf copy; {}", tree::COPY), tree::PROCESSES, connect];
    let events = reads + record(others.repeat(OTHERS).into_iter().map(Into::into).collect())?;
    for (option, subject) in [("--path", file.as_str()), ("--host", "127.0.0.1")] {
        let time = |_| {
            let began = Instant::now();
            let found = output(&mut ask(stage, &["show", option, subject]))?;
            let milliseconds = began.elapsed().as_secs_f64() * 1e3;
            found.contains(subject).then_some(milliseconds).ok_or_else(|| Error::other(found))
        };
        let times = (0..ROUNDS).map(time).collect::<Result<Vec<_>>>()?;
        at_most(&format!("`show {option}` on {events} events, ms"), &times, 100.0);
    }
    Ok(())
}

pub fn report(stage: &Stage) -> Result<()> {
    stage.clear()?;
    let mut run = stage.sandwatch_run(&[]);
    run.args([&stage.scene.program("bench"), "inside", "calls"]).arg(stage.file("calls.jsonl"));
    output(run.arg(CALLS.to_string()))?;
    let mut report = stage.scene.command("time");
    report.args(["--format=%M", "--output"]).arg(stage.file("kibibytes"));
    let asked = ask(stage, &["report", "--output", "report.html"]);
    output(report.arg(asked.get_program()).args(asked.get_args()))?;
    let peak: f64 =
        fs::read_to_string(stage.file("kibibytes"))?.trim().parse().map_err(Error::other)?;
    at_most(&format!("Memory of `report` on {CALLS} calls, MB"), &[peak * 1024.0 / 1e6], 150.0);
    Ok(())
}
