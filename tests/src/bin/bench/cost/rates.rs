//! How many events sandwatch takes in a second, live and from a recording.

use std::{
    fs::File,
    io::{BufRead, BufReader, Error, Result},
    time::Instant,
};

use sandwatch_tests::sandwatch;

use super::{
    inside::FILES,
    row::{Row, median, spread},
    stage::{Setting, Stage, output},
};

/// Two million events, which is several times what the ring and the store's queue hold together.
const PASSES: u32 = 40;
/// The paces that are tried. The generator falls a little short of each.
const PACES: [u32; 8] = [800_000, 630_000, 520_000, 420_000, 315_000, 210_000, 160_000, 105_000];
const LIVE_ROUNDS: usize = 3;
const LIVE_TARGET: f64 = 600_000.0;
const RECORDED_PASSES: u32 = 10;
const REPLAY_ROUNDS: usize = 5;
const REPLAY_TARGET: f64 = 500_000.0;

pub fn live(stage: &Stage) -> Result<()> {
    stage.make_files()?;
    // For each watcher, the rates of its rounds at the pace that it is being tried at.
    let mut trials = [Setting::Sandwatch, Setting::Bpftrace].map(|it| (it, &PACES[..], Vec::new()));
    let is_open = |paces: &[u32], rates: &[f64]| !paces.is_empty() && rates.len() < LIVE_ROUNDS;
    while trials.iter().any(|(_, paces, rates)| is_open(paces, rates)) {
        for (setting, paces, rates) in trials.iter_mut().filter(|it| is_open(it.1, &it.2)) {
            let flood = stage.step(&format!("flood {PASSES} {}", paces[0]));
            let outcome = stage.run(*setting, &[flood])?;
            let is_whole = !outcome.has_lost
                && outcome.events >= PASSES * FILES
                && (*setting != Setting::Sandwatch
                    || stage.stored_opens("files")? == (PASSES * FILES) as usize);
            if is_whole {
                rates.push(outcome.figures[0][1]);
            } else {
                *paces = &paces[1..];
                rates.clear();
            }
        }
    }
    let [ours, theirs] = trials.map(|(.., rates)| rates);
    let shown = |rates: &[f64]| {
        if rates.is_empty() { "lost at every pace".into() } else { spread(rates, 0) }
    };
    Row {
        measure: "Distinct events a second, live, none lost",
        sandwatch: shown(&ours),
        bpftrace: shown(&theirs),
        target: Some(("600,000".into(), !ours.is_empty() && median(&ours) >= LIVE_TARGET)),
        ..Row::default()
    }
    .print();
    Ok(())
}

pub fn replay(stage: &Stage) -> Result<()> {
    stage.make_files()?;
    stage.clear()?;
    let (recording, events) = (stage.file("recording"), stage.file("events"));
    let flood = stage.step(&format!("flood {RECORDED_PASSES} 150000"));
    let mut record = stage.sandwatch_run(&["--record".as_ref(), recording.as_ref()]);
    output(record.args(stage.harness(&[flood])))?;
    let mut rates = Vec::new();
    for _ in 0..REPLAY_ROUNDS {
        let _ = std::fs::remove_file(&events);
        let mut replay = stage.scene.command(sandwatch());
        let began = Instant::now();
        output(replay.arg("replay").arg(&recording).arg("--events").arg(&events))?;
        let seconds = began.elapsed().as_secs_f64();
        let count = BufReader::new(File::open(&events)?).split(b'\n').count();
        rates.push(f64::from(u32::try_from(count).map_err(Error::other)?) / seconds);
    }
    Row {
        measure: "Events a second, replayed",
        sandwatch: spread(&rates, 0),
        target: Some(("500,000".into(), median(&rates) >= REPLAY_TARGET)),
        ..Row::default()
    }
    .print();
    Ok(())
}
