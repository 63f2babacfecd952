//! What it costs to leave sandwatch on, beside bpftrace and strace. docs/reference/measurements.md gives the method.

mod delivery;
mod footprint;
mod history;
pub mod inside;
mod overhead;
mod projects;
mod rates;
mod row;
mod stage;
mod tracer;
mod tree;

use std::io::{Error, Result};

use stage::Stage;
pub use stage::output;

const ROWS: [&str; 11] = [
    "open", "tree", "work", "outside", "live", "replay", "history", "report", "start", "memory",
    "alert",
];

type Measure = fn(&Stage) -> Result<()>;

/// With no names, every row.
pub fn run(names: &[String]) -> Result<()> {
    if let Some(name) = names.iter().find(|name| !ROWS.contains(&name.as_str())) {
        return Err(Error::other(format!(
            "no row is called {name}; there are {}",
            ROWS.join(", ")
        )));
    }
    let wants = |row: &str| names.is_empty() || names.iter().any(|name| name == row);
    row::heading();
    // Each row has a project of its own, since snapshots take longer in a larger one.
    let rows: [(_, Measure); 8] = [
        ("open", overhead::opens),
        ("tree", overhead::tree),
        ("live", rates::live),
        ("replay", rates::replay),
        ("history", history::searches),
        ("report", history::report),
        ("start", footprint::start),
        ("memory", footprint::memory),
    ];
    for (_, measure) in rows.into_iter().filter(|(name, _)| wants(name)) {
        measure(&Stage::new()?)?;
    }
    if wants("work") || wants("outside") {
        overhead::work(&Stage::new()?, wants("work"), wants("outside"))?;
    }
    if wants("alert") {
        delivery::denials()?;
    }
    Ok(())
}

/// A row of a Williams square. In twice `count` rounds, each setting has each place and follows each other one equally
/// often, so what a watcher leaves to the kernel at its end is not always charged to the same neighbour.
fn order(round: usize, count: usize) -> Vec<usize> {
    let zigzag = |place: usize| if place % 2 == 1 { place.div_ceil(2) } else { count - place / 2 };
    let mut order: Vec<_> = (0..count).map(|place| (round + zigzag(place)) % count).collect();
    if round / count % 2 == 1 {
        order.reverse();
    }
    order
}

/// Takes every setting once in each round.
fn interleave<S: Copy, T>(
    rounds: usize,
    settings: &[S],
    mut measure: impl FnMut(S) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut samples: Vec<Vec<T>> = settings.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in order(round, settings.len()) {
            samples[turn].push(measure(settings[turn])?);
        }
    }
    Ok(samples)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_setting_follows_each_other_equally_often() {
        for count in 2..=5 {
            let mut follows = vec![vec![0; count]; count];
            for round in 0..2 * count {
                for pair in super::order(round, count).windows(2) {
                    follows[pair[0]][pair[1]] += 1;
                }
            }
            for (setting, mut times) in follows.into_iter().enumerate() {
                assert_eq!(times.remove(setting), 0);
                assert_eq!(times, vec![2; count - 1]);
            }
        }
    }
}
