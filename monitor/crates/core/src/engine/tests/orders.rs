//! Whatever the order in which calls, results and kernel events arrive inside the wait.

use proptest::{collection::vec, prelude::*};

use super::*;

/// With the 200 ms that a call can last, this is inside the wait.
const LATEST: i64 = 1700;

#[derive(Clone, Debug)]
struct Work {
    /// Since the call before. Calls overlap where this is less than their length.
    gap: i64,
    length: i64,
    kind: Kind,
    /// Of its record, its result and its kernel events.
    delays: [i64; 3],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Command,
    /// Its child writes after the result.
    Leaves,
    /// The harness writes a file itself.
    FileTool,
    /// A process that no call asks for.
    Stranger,
}

fn work() -> impl Strategy<Value = Work> {
    let kind =
        prop::sample::select(&[Kind::Command, Kind::Leaves, Kind::FileTool, Kind::Stranger][..]);
    (1..400i64, 10..200i64, kind, [0..LATEST, 0..LATEST, 0..LATEST])
        .prop_map(|(gap, length, kind, delays)| Work { gap, length, kind, delays })
}

type Step = Box<dyn Fn(&mut Session) -> &mut Session>;

/// Each step with its time and its delay, for the log and for the kernel.
fn steps(all: &[Work]) -> [Vec<(i64, i64, Step)>; 2] {
    let (mut log, mut kernel) = (Vec::<(_, _, Step)>::new(), Vec::<(_, _, Step)>::new());
    let mut start = 100;
    for (pid, work) in (10..).step_by(2).zip(all) {
        start += work.gap;
        let (end, [asked, ended, seen]) = (start + work.length, work.delays);
        let (name, path) = (move || format!("c{pid}"), move || format!("/work/{pid}"));
        let command = move || format!("make t{pid}");
        let (kind, child) = (work.kind, pid + 1);
        let intent = move || match kind {
            Kind::FileTool => Intent::Write { paths: vec![path()], spawns: false },
            _ => shell(&command()),
        };
        if kind != Kind::Stranger {
            log.push((start, asked, Box::new(move |s| s.call(start, &name(), intent()))));
            log.push((end, ended, Box::new(move |s| s.result(end, &name()))));
        }
        let mut see = |time, step| kernel.push((time, seen, step));
        if kind == Kind::FileTool {
            see(start + 2, Box::new(move |s| s.write(start + 2, HARNESS, &path())));
            continue;
        }
        let last = if kind == Kind::Leaves { end + 500 } else { end - 2 };
        see(start + 1, Box::new(move |s| s.sh(start + 1, pid, &command())));
        see(start + 2, Box::new(move |s| s.spawn(start + 2, pid, child, "/usr/bin/cc")));
        see(end - 1, Box::new(move |s| s.exit(end - 1, pid)));
        see(last, Box::new(move |s| s.write(last, child, &path()).exit(last, child)));
    }
    [log, kernel]
}

/// Each of the two sources keeps its own order. A tick says that the kernel has given all up to its time.
fn played(harness: &str, all: &[Work], is_late: bool) -> Session {
    let mut arrivals = Vec::new();
    for (mut source, is_kernel) in steps(all).into_iter().zip([false, true]) {
        source.sort_by_key(|(time, ..)| *time);
        let mut arrival = 0;
        for (time, delay, step) in source {
            arrival = arrival.max(time + if is_late { delay } else { 0 });
            arrivals.push((arrival, is_kernel.then_some(time), step));
        }
    }
    arrivals.sort_by_key(|(arrival, ..)| *arrival);
    let mut session = Session::of(harness);
    session.call(5, "first", Intent::Nothing).result(6, "first");
    for (index, (arrival, _, step)) in arrivals.iter().enumerate() {
        let unread = arrivals[index..].iter().find_map(|(_, time, _)| *time);
        step(session.tick(unread.unwrap_or(*arrival).min(*arrival) - 1));
    }
    session.end();
    session
}

proptest! {
    #[test]
    fn any_order_of_arrival_inside_the_wait_gives_the_same_attribution(
        all in vec(work(), 1..8),
        harness in prop::sample::select(&["native", "claude-code"][..]),
    ) {
        let [prompt, late] = [false, true].map(|is_late| played(harness, &all, is_late));
        for (pid, work) in (10..).step_by(2).zip(&all) {
            let owners = |s: &Session| {
                [s.owner_of(&format!("/work/{pid}")), s.owners(pid), s.owners(pid + 1)]
            };
            prop_assert_eq!(owners(&late), owners(&prompt));
            let [writer, ..] = owners(&late);
            match work.kind {
                Kind::Stranger => prop_assert_eq!(writer, "unexplained"),
                Kind::FileTool => prop_assert_eq!(writer, format!("c{pid} by path")),
                _ => prop_assert_eq!(writer, format!("c{pid} by command")),
            }
        }
    }
}
