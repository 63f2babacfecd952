//! How often an effect is given the right call. docs/accuracy.md gives the method.

use std::{io, path::Path, thread};

use sandwatch_tests::accuracy::{Score, Session, Setting, Tally, drivers};

/// Each driver's sessions, with the fewest calls of each.
const SESSIONS: [(Setting, u16); 3] =
    [(Setting::Clean, 24), (Setting::Loaded, 1), (Setting::Planted, 10)];

/// Takes the seed, the folder for recordings, and perhaps a part of the names of the rows to run.
pub fn run(arguments: &[String]) -> io::Result<()> {
    let [seed, keep, only @ ..] = arguments else {
        return Err(io::Error::other("usage: bench attribution SEED FOLDER [ROW]"));
    };
    let mut seed = seed.parse::<u64>().map_err(io::Error::other)?.wrapping_mul(1000);
    let (mut rows, mut broken) = (Vec::new(), Vec::new());
    for driver in drivers::all() {
        let mut total = Score::default();
        for (setting, calls) in SESSIONS {
            seed = seed.wrapping_add(1);
            let name = format!("{} {setting:?}", driver.name().join(" ")).to_lowercase();
            let name = name.replace(',', "").replace(' ', "-");
            if !only.iter().all(|part| name.contains(part)) {
                continue;
            }
            eprintln!("{name}");
            let folder = Path::new(keep).join(&name);
            // A thread of its own gives the session a network of its own.
            let measure = || Session { seed, setting, calls }.measure(driver.as_ref(), &folder);
            let Ok(score) = thread::scope(|scope| scope.spawn(measure).join()) else {
                broken.push(name);
                continue;
            };
            for (fault, count) in &score.faults {
                eprintln!("  {count} × {fault}");
            }
            total.sandwatch.add(&score.sandwatch);
            total.baseline.add(&score.baseline);
        }
        rows.push((driver.name().join(" | "), total));
    }
    rows.retain(|(_, score)| score.sandwatch.calls > 0);
    print("sandwatch", rows.iter().map(|(name, score)| (name, &score.sandwatch)));
    print("Time window", rows.iter().map(|(name, score)| (name, &score.baseline)));
    eprintln!("recordings of the sessions with a fault are in {keep}");
    if broken.is_empty() {
        return Ok(());
    }
    Err(io::Error::other(format!("these did not run, and are not counted: {}", broken.join(", "))))
}

fn print<'a>(title: &str, rows: impl Iterator<Item = (&'a String, &'a Tally)>) {
    println!(
        "\n| {title} | Source | Calls | Effects | Right | Wrong | Ambiguous | Missed \
         | Alerts per 1,000 clean calls | Plants caught |\n{}|",
        "| --- ".repeat(10)
    );
    let mut total = Tally::default();
    for (name, tally) in rows {
        total.add(tally);
        print_row(name, tally);
    }
    print_row("All |", &total);
}

#[allow(clippy::cast_precision_loss, reason = "the counts are small")]
fn print_row(name: &str, tally: &Tally) {
    let Tally { calls, plants, caught, .. } = tally;
    let effects = tally.effects();
    let shares = [tally.right, tally.wrong, tally.ambiguous, tally.missed]
        .map(|count| format!("{:.1}%", 100.0 * count as f64 / effects as f64))
        .join(" | ");
    let alerts = 1000.0 * tally.false_alerts as f64 / tally.clean_calls.max(1) as f64;
    println!("| {name} | {calls} | {effects} | {shares} | {alerts:.0} | {caught} of {plants} |");
}
