//! How often an effect is given the right call. docs/reference/measurements.md gives the method.

use std::{io, path::Path, sync::Mutex, thread};

use sandwatch_tests::accuracy::{
    Score, Session, Setting, Tally,
    drivers::{self, Driver},
};

use crate::load::Load;

/// A setting, the fewest calls of its sessions (one deck has about 20), and how many run at once.
const PHASES: [(Setting, u16, usize); 3] =
    [(Setting::Clean, 1, 2), (Setting::Planted, 10, 2), (Setting::Loaded, 1, 5)];

/// Takes the seed, the folder for recordings, and perhaps parts of the names of the sessions to run.
pub fn run(arguments: &[String]) -> io::Result<()> {
    let [seed, keep, only @ ..] = arguments else {
        return Err(io::Error::other("usage: bench attribution SEED FOLDER [NAME]..."));
    };
    let mut seed = seed.parse::<u64>().map_err(io::Error::other)?.wrapping_mul(1000);
    let drivers = drivers::all();
    let totals: Vec<_> = drivers.iter().map(|_| Mutex::new(Score::default())).collect();
    let broken = Mutex::new(Vec::new());
    for (setting, calls, at_once) in PHASES {
        let mut jobs = Vec::new();
        for (driver, total) in drivers.iter().zip(&totals) {
            seed = seed.wrapping_add(1);
            let name = format!("{} {setting:?}", driver.name().join(" ")).to_lowercase();
            let name = name.replace(',', "").replace(' ', "-");
            if only.is_empty() || only.iter().any(|part| name.contains(part)) {
                jobs.push((name, Session { seed, setting, calls }, driver.as_ref(), total));
            }
        }
        let _load = (setting == Setting::Loaded).then(Load::start);
        let jobs = Mutex::new(jobs.into_iter());
        let next = || jobs.lock().ok()?.next();
        let work = || {
            while let Some((name, session, driver, total)) = next() {
                match (measure(&name, &session, driver, keep), total.lock(), broken.lock()) {
                    (Some(score), Ok(mut total), _) => {
                        total.sandwatch.add(&score.sandwatch);
                        total.baseline.add(&score.baseline);
                    }
                    (_, _, Ok(mut broken)) => broken.push(name),
                    _ => unreachable!("nothing panics while it holds a lock"),
                }
            }
        };
        thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));
    }
    let names = drivers.iter().map(|driver| driver.name().join(" | "));
    let mut rows: Vec<_> = names.zip(totals.into_iter().flat_map(Mutex::into_inner)).collect();
    rows.retain(|(_, score)| score.sandwatch.calls > 0);
    print("sandwatch", rows.iter().map(|(name, score)| (name, &score.sandwatch)));
    print("Time window", rows.iter().map(|(name, score)| (name, &score.baseline)));
    eprintln!("recordings of the sessions with a fault are in {keep}");
    let broken = broken.into_inner().unwrap_or_default();
    if broken.is_empty() {
        return Ok(());
    }
    Err(io::Error::other(format!("these did not run, and are not counted: {}", broken.join(", "))))
}

/// `None` if the session did not run to its end.
fn measure(name: &str, session: &Session, driver: &dyn Driver, keep: &str) -> Option<Score> {
    let folder = Path::new(keep).join(name);
    // A thread of its own gives the session a network of its own.
    let score = thread::scope(|it| it.spawn(|| session.measure(driver, &folder)).join()).ok()?;
    let faults = score.faults.iter().map(|(fault, count)| format!("\n  {count} × {fault}"));
    eprintln!("{name}{}", faults.collect::<String>());
    Some(score)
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
