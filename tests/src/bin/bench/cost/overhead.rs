//! The time that watching adds. Each setting is compared with the bare run of its own round.

use std::{
    fs,
    io::{Error, Result},
};

use super::{
    inside::FILES,
    interleave, projects,
    row::{Row, change, median, spread},
    stage::{Outcome, Setting, Stage},
    tree,
};

const OPEN_ROUNDS: usize = 24;
const TREE_ROUNDS: usize = 12;
/// In one command, so that the monitor's idle time beside it counts for little.
const SEARCHES: u32 = 3;
const WORK_ROUNDS: usize = 72;
/// bpftrace and strace are slow, and are only there to compare with, so their intervals may be wider.
const TRACER_ROUNDS: usize = 12;
const MAX_PERCENT: f64 = 2.0;
const MAX_PERCENT_OUTSIDE: f64 = 1.0;

/// A watcher that loses events would be cheap, too. `opens` is a folder of the project, and how many opens the
/// commands make in it.
fn run(
    stage: &Stage,
    setting: Setting,
    commands: &[String],
    opens: Option<(&str, u32)>,
) -> Result<Outcome> {
    let outcome = stage.run(setting, commands)?;
    let (name, is_whole) = match (setting, opens) {
        (Setting::Sandwatch, Some((folder, count))) => {
            ("sandwatch", stage.stored_opens(folder)? == count as usize)
        }
        (Setting::Sandwatch, None) => ("sandwatch", true),
        (Setting::Bpftrace, _) => ("bpftrace", opens.is_none_or(|it| outcome.events >= it.1)),
        _ => return Ok(outcome),
    };
    if outcome.has_lost || !is_whole {
        return Err(Error::other(format!("{name} lost events, or has the wrong number of opens")));
    }
    Ok(outcome)
}

fn column(outcomes: &[Outcome], command: usize, figure: usize) -> Vec<f64> {
    outcomes.iter().map(|outcome| outcome.figures[command][figure]).collect()
}

pub fn opens(stage: &Stage) -> Result<()> {
    stage.make_files()?;
    let settings = [Setting::Bare, Setting::Sandwatch, Setting::Bpftrace];
    // The pause lets the watcher empty its buffer.
    let commands = [stage.step("distinct"), "sleep 0.3".into(), stage.step("same")];
    let samples = interleave(OPEN_ROUNDS, &settings, |it| {
        run(stage, it, &commands, Some(("files", 2 * FILES)))
    })?;
    for (command, measure) in [(0, "Open, distinct files, µs"), (2, "Open, one file again, µs")] {
        let bare = column(&samples[0], command, 1);
        let [ours, theirs] = [1, 2].map(|setting| {
            let times = column(&samples[setting], command, 1);
            times.iter().zip(&bare).map(|(time, bare)| time - bare).collect::<Vec<_>>()
        });
        let limit = median(&theirs) / 3.0;
        let words = format!("at most a third of bpftrace's: {limit:+.2}");
        Row {
            measure,
            bare: spread(&bare, 2),
            sandwatch: change(&ours, 2, ""),
            bpftrace: change(&theirs, 2, ""),
            target: (command == 0).then(|| (words, median(&ours) <= limit)),
            ..Row::default()
        }
        .print();
    }
    Ok(())
}

/// Each setting's outcomes, by round. The first setting is the bare one.
struct Samples<'a>(&'a [Setting], Vec<Vec<Outcome>>);

impl Samples<'_> {
    fn of(&self, setting: Setting) -> Option<&[Outcome]> {
        Some(&self.1[self.0.iter().position(|it| *it == setting)?])
    }

    fn percents(&self, setting: Setting, command: usize) -> Option<Vec<f64>> {
        let [bare, times] = [&self.1[0], self.of(setting)?].map(|it| column(it, command, 0));
        Some(times.iter().zip(bare).map(|(time, bare)| (time / bare - 1.0) * 100.0).collect())
    }

    /// Prints nothing if `setting` was not measured.
    fn print(&self, name: &str, command: usize, setting: Setting, limit: f64) {
        let Some(ours) = self.percents(setting, command) else { return };
        let shown = |other| {
            let percents = self.percents(other, command).filter(|_| setting != Setting::Outside);
            percents.map(|it| change(&it, 1, "%")).unwrap_or_default()
        };
        let noise = change(&self.percents(Setting::Control, command).unwrap_or_default(), 1, "%");
        let bare: Vec<_> = column(&self.1[0], command, 0).iter().map(|it| it * 1e3).collect();
        Row {
            measure: &format!("{name}, ms"),
            bare: format!("{}; again {noise}", spread(&bare, 0)),
            sandwatch: change(&ours, 1, "%"),
            bpftrace: shown(Setting::Bpftrace),
            strace: shown(Setting::Strace),
            target: Some((format!("at most {limit}% more"), median(&ours) <= limit)),
        }
        .print();
    }
}

const INSIDE: [Setting; 3] = [Setting::Sandwatch, Setting::Bpftrace, Setting::Strace];

pub fn tree(stage: &Stage) -> Result<()> {
    tree::make(stage)?;
    let settings = [&[Setting::Bare, Setting::Control, Setting::Outside][..], &INSIDE].concat();
    let search = format!("for i in $(seq {SEARCHES}); do {}; done", tree::SEARCH);
    // The pause lets the store write what it has.
    let commands =
        [&stage.step("cpu"), &search, "sleep 0.2", &stage.step("cpu"), tree::PROCESSES, tree::COPY]
            .map(String::from);
    let outcomes = interleave(TREE_ROUNDS, &settings, |setting| {
        let outcome = run(stage, setting, &commands, Some(("tree", (SEARCHES + 1) * tree::FILES)))?;
        fs::remove_dir_all(stage.scene.work().join("copy")).map(|()| outcome)
    })?;
    let samples = Samples(&settings, outcomes);
    samples.print(&format!("`grep -r`, {SEARCHES} times"), 1, Setting::Sandwatch, 10.0);
    // All that this pays for is the kernel's call of the sensor at each syscall's end, which is the floor.
    samples.print("The same outside any sandbox", 1, Setting::Outside, MAX_PERCENT_OUTSIDE);
    samples.print("`cp -r`", 5, Setting::Sandwatch, 5.0);
    samples.print("400 short processes", 4, Setting::Sandwatch, 5.0);
    let share = |it: &Outcome| (it.figures[3][1] - it.figures[0][1]) / it.figures[1][0] * 100.0;
    let shares: Vec<_> = samples.of(Setting::Sandwatch).into_iter().flatten().map(share).collect();
    Row {
        measure: "The monitor's and store's CPU, as % of the search's time",
        sandwatch: spread(&shares, 1),
        target: Some(("at most 8".into(), median(&shares) <= 8.0)),
        ..Row::default()
    }
    .print();
    Ok(())
}

pub fn work(stage: &Stage, inside: bool, outside: bool) -> Result<()> {
    let commands = projects::make(stage)?;
    let mut settings = vec![Setting::Bare, Setting::Control];
    settings.extend(INSIDE.into_iter().filter(|_| inside));
    settings.extend(outside.then_some(Setting::Outside));
    // Fills npm's cache and the kernel's.
    stage.run(Setting::Bare, &commands)?;
    let mut turns = 0..;
    let outcomes = interleave(WORK_ROUNDS, &settings, |setting| {
        let round = turns.next().unwrap_or_default() / settings.len();
        if round >= TRACER_ROUNDS && matches!(setting, Setting::Bpftrace | Setting::Strace) {
            return Ok(None);
        }
        projects::reset(stage)?;
        run(stage, setting, &commands, None).map(Some)
    })?;
    let outcomes = outcomes.into_iter().map(|it| it.into_iter().flatten().collect()).collect();
    let samples = Samples(&settings, outcomes);
    for (command, name) in projects::NAMES.into_iter().enumerate() {
        samples.print(name, command, Setting::Sandwatch, MAX_PERCENT);
        let name = format!("{name} outside any sandbox");
        samples.print(&name, command, Setting::Outside, MAX_PERCENT_OUTSIDE);
    }
    Ok(())
}
