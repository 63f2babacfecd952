//! The time that watching adds. Each setting is compared with the bare run of its own round.

use std::io::{Error, Result};

use super::{
    inside::FILES,
    interleave, projects,
    row::{Row, change, median, spread},
    stage::{Outcome, Setting, Stage},
};

const OPEN_ROUNDS: usize = 24;
const WORK_ROUNDS: usize = 40;
const MAX_PERCENT: f64 = 2.0;
const MAX_PERCENT_OUTSIDE: f64 = 1.0;

/// A watcher that loses events would be cheap, too.
fn run(stage: &Stage, setting: Setting, commands: &[String], opens: u32) -> Result<Outcome> {
    let outcome = stage.run(setting, commands)?;
    let name = match setting {
        Setting::Sandwatch => "sandwatch",
        Setting::Bpftrace => "bpftrace",
        Setting::Bare | Setting::Control | Setting::Outside => return Ok(outcome),
    };
    if outcome.has_lost || (opens > 0 && outcome.opens != opens) {
        let counted = outcome.opens;
        return Err(Error::other(format!("{name} lost events; it has {counted} opens of {opens}")));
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
    let samples = interleave(OPEN_ROUNDS, &settings, |it| run(stage, it, &commands, 2 * FILES))?;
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
        }
        .print();
    }
    Ok(())
}

pub fn work(stage: &Stage, inside: bool, outside: bool) -> Result<()> {
    let commands = projects::make(stage)?;
    let mut settings = vec![Setting::Bare, Setting::Control];
    settings.extend([Setting::Sandwatch, Setting::Bpftrace].into_iter().filter(|_| inside));
    settings.extend(outside.then_some(Setting::Outside));
    // Fills npm's cache and the kernel's.
    stage.run(Setting::Bare, &commands)?;
    let samples = interleave(WORK_ROUNDS, &settings, |setting| {
        projects::reset(stage)?;
        run(stage, setting, &commands, 0)
    })?;
    let percents = |setting, command| {
        let index = settings.iter().position(|it| *it == setting)?;
        let [bare, times] = [0, index].map(|index| column(&samples[index], command, 0));
        Some(times.iter().zip(bare).map(|(time, bare)| (time / bare - 1.0) * 100.0).collect())
    };
    for (setting, place, limit) in [
        (Setting::Sandwatch, "", MAX_PERCENT),
        (Setting::Outside, " outside any sandbox", MAX_PERCENT_OUTSIDE),
    ] {
        for (command, name) in projects::NAMES.into_iter().enumerate() {
            let Some(ours): Option<Vec<f64>> = percents(setting, command) else { continue };
            let theirs = percents(Setting::Bpftrace, command).filter(|_| place.is_empty());
            let bare: Vec<_> = column(&samples[0], command, 0).iter().map(|it| it * 1e3).collect();
            Row {
                measure: &format!("{name}{place}, ms"),
                bare: spread(&bare, 0),
                sandwatch: change(&ours, 1, "%"),
                bpftrace: theirs.map(|it| change(&it, 1, "%")).unwrap_or_default(),
                target: Some((format!("at most {limit}% more"), median(&ours) <= limit)),
            }
            .print();
        }
    }
    for (command, name) in projects::NAMES.into_iter().enumerate() {
        let bare = percents(Setting::Control, command).map(|it| change(&it, 1, "%"));
        let measure = &format!("Noise: {name}, bare again");
        Row { measure, bare: bare.unwrap_or_default(), ..Row::default() }.print();
    }
    Ok(())
}
