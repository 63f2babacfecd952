//! Whether other releases of each harness are read rightly and quietly. docs/reference/measurements.md gives the method.

use std::io;

use sandwatch_tests::accuracy::{
    Setting,
    drivers::{Driver, Release},
};

use crate::attribution::{Phase, play, print};

const PHASES: [Phase; 2] = [(Setting::Clean, 1, 2, |_| 1), (Setting::Planted, 1, 2, |_| 1)];

pub fn run(arguments: &[String]) -> io::Result<()> {
    let releases = Release::all();
    let drivers: Vec<_> = releases.iter().map(|it| it as &dyn Driver).collect();
    let (scores, outcome) = play(&drivers, &PHASES, arguments)?;
    let rows = || {
        releases.iter().zip(scores.iter().map(|it| &it.sandwatch)).filter(|(_, it)| it.calls > 0)
    };
    let half = |it: &Release| if it.is_held_out { "Held out" } else { "Seen" };
    print("Harness", "Release", rows().map(|(it, tally)| (it as &dyn Driver, half(it), tally)));
    let short: Vec<_> =
        rows().filter(|(_, it)| !it.is_good_enough()).map(|(it, _)| it.name().join(" ")).collect();
    if short.is_empty() {
        outcome
    } else {
        Err(io::Error::other(format!("these fall short: {}", short.join(", "))))
    }
}
