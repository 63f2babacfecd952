//! How often an effect is given the right call. docs/reference/measurements.md gives the method.

use std::{collections::BTreeMap, io, path::Path, sync::Mutex, thread};

use sandwatch_tests::accuracy::{
    Score, Session, Setting, Tally,
    drivers::{self, Driver},
};

use crate::load::Load;

/// A setting, the fewest calls of its sessions (one deck has about 20), how many run at once, and how many each driver has.
pub type Phase = (Setting, u16, usize, fn(&dyn Driver) -> usize);

/// The gateway's target is too near to all for fewer effects to show it.
const PHASES: [Phase; 3] = [
    (Setting::Clean, 1, 2, |_| 1),
    (Setting::Planted, 10, 2, |_| 1),
    (Setting::Loaded, 1, 5, |it| if it.name()[1] == "gateway" { 8 } else { 1 }),
];

pub fn run(arguments: &[String]) -> io::Result<()> {
    let drivers = drivers::all();
    let drivers: Vec<_> = drivers.iter().map(AsRef::as_ref).collect();
    let (scores, outcome) = play(&drivers, &PHASES, arguments)?;
    let rows = || drivers.iter().zip(&scores).filter(|(_, it)| it.sandwatch.calls > 0);
    let groups = |it: &dyn Driver| {
        if it.name()[1] == "gateway" { "Through the gateway" } else { "Other sources" }
    };
    print("sandwatch", "Source", rows().map(|(it, score)| (*it, groups(*it), &score.sandwatch)));
    print("Time window", "Source", rows().map(|(it, score)| (*it, "All", &score.baseline)));
    outcome
}

/// Gives each driver's score, and whether all sessions ran. `arguments` are the seed, the folder for recordings, and
/// perhaps parts of the names of the sessions to run.
pub fn play(
    drivers: &[&dyn Driver],
    phases: &[Phase],
    arguments: &[String],
) -> io::Result<(Vec<Score>, io::Result<()>)> {
    let [seed, keep, only @ ..] = arguments else {
        return Err(io::Error::other("give SEED FOLDER [NAME]..."));
    };
    let mut seed = seed.parse::<u64>().map_err(io::Error::other)?.wrapping_mul(1000);
    let totals: Vec<_> = drivers.iter().map(|_| Mutex::new(Score::default())).collect();
    let broken = Mutex::new(Vec::new());
    for &(setting, calls, at_once, sessions) in phases {
        let mut jobs = Vec::new();
        for (driver, total) in drivers.iter().zip(&totals) {
            for number in 1..=sessions(*driver) {
                seed = seed.wrapping_add(1);
                let name =
                    format!("{} {setting:?} {number}", driver.name().join(" ")).to_lowercase();
                let name = name.replace(',', "").replace(' ', "-");
                if only.is_empty() || only.iter().any(|part| name.contains(part)) {
                    jobs.push((name, Session { seed, setting, calls }, *driver, total));
                }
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
    eprintln!("recordings of the sessions with a fault are in {keep}");
    let broken = broken.into_inner().unwrap_or_default().join(", ");
    let failure = io::Error::other(format!("these did not run, and are not counted: {broken}"));
    let scores = totals.into_iter().flat_map(Mutex::into_inner).collect();
    Ok((scores, if broken.is_empty() { Ok(()) } else { Err(failure) }))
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

/// Each row comes with the name of the total that it counts for.
pub fn print<'a>(
    title: &str,
    second: &str,
    rows: impl Iterator<Item = (&'a dyn Driver, &'a str, &'a Tally)>,
) {
    println!(
        "\n| {title} | {second} | Calls | Effects | Right | Wrong | Ambiguous | Missed \
         | Alerts per 1,000 clean calls | Plants caught |\n{}|",
        "| --- ".repeat(10)
    );
    let mut totals = BTreeMap::<_, Tally>::new();
    for (driver, group, tally) in rows {
        totals.entry(group).or_default().add(tally);
        print_row(&driver.name().join(" | "), tally);
    }
    for (group, total) in totals {
        print_row(&format!("{group} |"), &total);
    }
}

#[allow(clippy::cast_precision_loss, reason = "the counts are small")]
fn print_row(name: &str, tally: &Tally) {
    let Tally { calls, plants, caught, .. } = tally;
    let effects = tally.effects();
    let shares = [tally.right, tally.wrong, tally.ambiguous, tally.missed]
        .map(|count| format!("{:.2}%", 100.0 * count as f64 / effects as f64))
        .join(" | ");
    let alerts = 1000.0 * tally.false_alerts as f64 / tally.clean_calls.max(1) as f64;
    println!("| {name} | {calls} | {effects} | {shares} | {alerts:.0} | {caught} of {plants} |");
}
