//! Whether other releases of each harness are read rightly and quietly. docs/reference/measurements.md gives the method.

use std::io;

use sandwatch_tests::accuracy::{
    Setting, Tally,
    drivers::{Driver, Release, Source},
};

use crate::attribution::{Phase, play, print};

const PHASES: [Phase; 2] = [(Setting::Clean, 1, 2, |_| 1), (Setting::Planted, 1, 2, |_| 1)];

/// Plays every release from its log alone, and then with the hook that `sandwatch init` installs.
pub fn run(arguments: &[String]) -> io::Result<()> {
    let [from_log, with_hook] = [Source::Log, Source::Hooks].map(|it| play_all(it, arguments));
    // A log alone may hold nothing that tells identical parallel commands apart, so only the hook's share is judged.
    match (from_log?, with_hook?) {
        (_, all) if all.right * 100 >= all.effects() * 99 => Ok(()),
        _ => Err(io::Error::other("with the hook, under 99% of the effects are right")),
    }
}

/// Gives the total, unless a session did not run or a release has a fault other than a tie.
fn play_all(source: Source, arguments: &[String]) -> io::Result<Tally> {
    let releases = Release::all(source);
    let drivers: Vec<_> = releases.iter().map(|it| it as &dyn Driver).collect();
    let [seed, keep, only @ ..] = arguments else {
        return Err(io::Error::other("give SEED FOLDER [NAME]..."));
    };
    let keep = format!("{keep}/{}", source.name().replace(' ', "-"));
    let (scores, outcome) = play(&drivers, &PHASES, &[&[seed.clone(), keep], only].concat())?;
    let rows = || {
        releases.iter().zip(scores.iter().map(|it| &it.sandwatch)).filter(|(_, it)| it.calls > 0)
    };
    let half = |it: &Release| if it.is_held_out { "Held out" } else { "Seen" };
    let title = format!("Harness, {}", source.name());
    print(&title, "Release", rows().map(|(it, tally)| (it as &dyn Driver, half(it), tally)));
    outcome?;
    let faulty: Vec<_> =
        rows().filter(|(_, it)| it.has_fault()).map(|(it, _)| it.name().join(" ")).collect();
    if !faulty.is_empty() {
        return Err(io::Error::other(format!("these have faults: {}", faulty.join(", "))));
    }
    let mut total = Tally::default();
    rows().for_each(|(_, it)| total.add(it));
    Ok(total)
}
