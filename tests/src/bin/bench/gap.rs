//! How long a container that is selected by name runs before it is policed.

use std::{io, time::Instant};

use sandwatch_tests::{Container, Daemon, Podman, Process, Scene, json};

use crate::table::quartiles;

const STARTS: usize = 50;
const PROBE: [&str; 3] = ["flow", "time-denial", "192.0.2.1:443"];
/// The runtime, and whether it calls the hook.
const SETTINGS: [(&str, bool); 4] =
    [("Podman", false), ("runc", false), ("Podman", true), ("runc", true)];

struct Start {
    name: String,
    /// The Unix time of the program's first statement.
    began: f64,
    /// For how many seconds it was not denied.
    open: f64,
    /// The seconds from calling the runtime to its exit.
    whole: f64,
}

pub fn run() -> io::Result<()> {
    let scene = Scene::new().policy("version = 1");
    let config = "[[sandboxes]]\ncontainer = 'sandwatch-gap-*'\npolicy = 'policy.toml'";
    let daemon = Daemon::stopped(&scene, config);
    let podman = Podman::new(&scene, &daemon);
    let hook = podman.hook();
    daemon.launch();

    let mut starts = SETTINGS.map(|_| Vec::new());
    for number in 0..STARTS * SETTINGS.len() {
        let turn = number % SETTINGS.len();
        let name = format!("sandwatch-gap-{number}");
        starts[turn].push(match SETTINGS[turn] {
            ("Podman", is_hooked) => {
                let options = ["--name", &name, &hook];
                let options = &options[..if is_hooked { 3 } else { 2 }];
                time(&name, || podman.run(options, &scene.actor(), &PROBE))?
            }
            (_, is_hooked) => {
                let plain =
                    Container::new(&scene, &daemon, "{id}").annotation("nerdctl/name", &name);
                let container = if is_hooked { plain.hooked() } else { plain };
                time(&name, || container.act(&PROBE.join(" ")))?
            }
        });
    }
    let last = format!("sandwatch-gap-{}", STARTS * SETTINGS.len() - 1);
    daemon.wait_for_event(json!({"container": last, "verdict": "denied"}));
    print(&daemon, &starts);
    Ok(())
}

fn time(name: &str, start: impl FnOnce() -> Process) -> io::Result<Start> {
    let called = Instant::now();
    let output = start().succeeded();
    let whole = called.elapsed().as_secs_f64();
    match output.split_whitespace().flat_map(str::parse).collect::<Vec<f64>>()[..] {
        [began, open] => Ok(Start { name: name.to_owned(), began, open, whole }),
        _ => Err(io::Error::other(format!("{name}: {output}"))),
    }
}

fn print(daemon: &Daemon, settings: &[Vec<Start>]) {
    let log = daemon.stderr();
    // A program that is denied at once can't tell since when. The daemon says so once it is done.
    let gap = |start: &Start| {
        let said = format!("INFO watching {:?}", start.name);
        let lines = log.lines().filter(|line| line.contains(&said));
        let times = lines.filter_map(|line| seconds_after(start.began, line.split(' ').next()?));
        if start.open > 0.0 { start.open } else { times.fold(0.0, f64::min) }
    };
    println!(
        "| Started by | Policed in time | Gap, ms: median (middle half) | Worst | Whole run, ms |"
    );
    println!("| --- | --- | --- | --- | --- |");
    for ((runtime, is_hooked), starts) in SETTINGS.iter().zip(settings) {
        let gaps: Vec<_> = starts.iter().map(|start| gap(start) * 1e3).collect();
        let in_time = gaps.iter().filter(|gap| **gap <= 0.0).count();
        let worst = gaps.iter().copied().fold(f64::MIN, f64::max);
        let [low, median, high] = quartiles(gaps);
        let whole = quartiles(starts.iter().map(|start| start.whole * 1e3).collect())[1];
        println!(
            "| {runtime}{} | {in_time} of {STARTS} | {median:+.1} ({low:+.1} to {high:+.1}) | {worst:+.1} | {whole:.0} |",
            if *is_hooked { ", with the hook" } else { "" }
        );
    }
}

/// How long after a Unix time an RFC 3339 time is, given that they are within half an hour.
fn seconds_after(unix: f64, time: &str) -> Option<f64> {
    let (minutes, seconds) = time.strip_suffix('Z')?.split_once(':')?.1.split_once(':')?;
    let in_hour = minutes.parse::<f64>().ok()? * 60.0 + seconds.parse::<f64>().ok()?;
    Some((in_hour - unix + 1800.0).rem_euclid(3600.0) - 1800.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_compared_across_the_hour() {
        assert_eq!(seconds_after(7200.25, "1970-01-01T01:59:59.750000Z"), Some(-0.5));
        assert_eq!(seconds_after(7199.0, "1970-01-01T02:00:01.000000Z"), Some(2.0));
    }
}
