//! What it costs to leave sandwatch on, beside bpftrace. docs/cost.md gives the method.

mod delivery;
mod footprint;
pub mod inside;
mod overhead;
mod projects;
mod rates;
mod row;
mod stage;
mod tracer;

use std::io::{Error, Result};

use stage::Stage;
pub use stage::output;

const ROWS: [&str; 8] = ["open", "work", "outside", "live", "replay", "start", "memory", "alert"];

/// With no names, every row.
pub fn run(names: &[String]) -> Result<()> {
    if let Some(name) = names.iter().find(|name| !ROWS.contains(&name.as_str())) {
        return Err(Error::other(format!(
            "no row is called {name}; there are {}",
            ROWS.join(", ")
        )));
    }
    let wants = |row: &str| names.is_empty() || names.iter().any(|name| name == row);
    let stage = Stage::new()?;
    row::heading();
    if wants("open") {
        overhead::opens(&stage)?;
    }
    if wants("work") || wants("outside") {
        overhead::work(&stage, wants("work"), wants("outside"))?;
    }
    if wants("live") {
        rates::live(&stage)?;
    }
    if wants("replay") {
        rates::replay(&stage)?;
    }
    if wants("start") {
        footprint::start(&stage)?;
    }
    if wants("memory") {
        footprint::memory(&stage)?;
    }
    if wants("alert") {
        delivery::denials()?;
    }
    Ok(())
}

/// Takes every setting once in each round. Each goes first as often as the others.
fn interleave<S: Copy, T>(
    rounds: usize,
    settings: &[S],
    mut measure: impl FnMut(S) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut samples: Vec<Vec<T>> = settings.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in (round..round + settings.len()).map(|turn| turn % settings.len()) {
            samples[turn].push(measure(settings[turn])?);
        }
    }
    Ok(samples)
}
