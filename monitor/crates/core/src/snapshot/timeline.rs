//! Who made each change of a file.
//!
//! The kernel tells who opened or changed a path, and a check soon after tells what is there. A difference between two
//! checks belongs to all who touched the path between them, or had it open for writing. With nobody, it came from outside.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Entry, ancestors, below, is_same};
use crate::model::{CallId, SessionId, Time};

/// A sensor may report an operation this long before its effect shows.
const MAX_LEAD: Duration = Duration::from_millis(2);
/// And this long after.
const MAX_LAG: Duration = Duration::from_millis(50);
/// A loss of events is reported at most this long after them.
const MAX_LOSS_DELAY: Duration = Duration::from_secs(10);

/// Someone in the sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Author {
    pub session: Option<SessionId>,
    pub call: Option<CallId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writer {
    Sandbox(Author),
    Outside,
}

impl fmt::Display for Writer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sandbox(Author { call: Some(call), .. }) => write!(out, "call {call}"),
            Self::Sandbox(_) => out.write_str("the sandbox, outside any call"),
            Self::Outside => out.write_str("something outside the sandbox"),
        }
    }
}

/// Snapshots store these with postcard, so a released field or variant never moves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// The kernel has seen an operation that may change the path. Several authors are a tie. A rename also changes all
    /// that is below the path.
    Touch { time: Time, path: String, authors: Vec<Author>, is_rename: bool },
    /// The path has been looked at. `is_open` says that someone still had it open for writing.
    Check { time: Time, path: String, is_open: bool, difference: Option<Box<[Option<Entry>; 2]>> },
    /// Touches may be missing.
    Loss { time: Time },
}

struct Touch {
    time: Time,
    authors: Vec<Author>,
    is_rename: bool,
}

struct Check {
    time: Time,
    is_open: bool,
    difference: Option<Box<[Option<Entry>; 2]>>,
}

/// Both are in order of time.
#[derive(Default)]
struct Trail {
    touches: Vec<Touch>,
    checks: Vec<Check>,
}

/// One difference between two checks.
pub struct Step<'a> {
    pub before: Option<&'a Entry>,
    pub after: Option<&'a Entry>,
    /// Never empty.
    pub writers: BTreeSet<Writer>,
}

/// The records of one run.
#[derive(Default)]
pub struct Timeline {
    trails: BTreeMap<String, Trail>,
    losses: BTreeSet<Time>,
}

impl Timeline {
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Touch { time, path, authors, is_rename } => {
                // An event may have waited for its call.
                let touches = &mut self.trails.entry(path).or_default().touches;
                touches.insert(
                    touches.partition_point(|it| it.time <= time),
                    Touch { time, authors, is_rename },
                );
            }
            Record::Check { time, path, is_open, difference } => {
                self.trails.entry(path).or_default().checks.push(Check {
                    time,
                    is_open,
                    difference,
                });
            }
            Record::Loss { time } => drop(self.losses.insert(time)),
        }
    }

    /// Whether a record tells anything that the earlier ones don't.
    pub fn lacks(&self, record: &Record) -> bool {
        match record {
            Record::Touch { time, path, authors, is_rename } => {
                let last = self.trails.get(path).and_then(|it| it.touches.last());
                !last.is_some_and(|it| {
                    (&it.authors, it.is_rename) == (authors, *is_rename)
                        && it.time <= *time
                        && self.checks_since(path, it.time) == 0
                })
            }
            Record::Check { .. } => true,
            Record::Loss { time } => {
                self.losses.last().is_none_or(|last| time.since(*last).as_secs() > 0)
            }
        }
    }

    pub fn checks_since(&self, path: &str, time: Time) -> usize {
        self.trails
            .get(path)
            .map_or(0, |it| it.checks.len() - it.checks.partition_point(|it| it.time < time))
    }

    /// The paths at or below this one of which there are records.
    pub fn paths_at(&self, path: &str) -> impl Iterator<Item = &str> {
        self.trails
            .get_key_value(path)
            .into_iter()
            .chain(self.trails.range(below(path)))
            .map(|(it, _)| it.as_str())
    }

    pub fn steps(&self, path: &str) -> Vec<Step<'_>> {
        let Some(Trail { touches, checks }) = self.trails.get(path) else { return Vec::new() };
        let between = |start: Time, end: Time| {
            let [start, end] =
                [start, end.max(start)].map(|time| touches.partition_point(|it| it.time <= time));
            touches[start..end].iter().flat_map(|it| &it.authors)
        };
        let (mut steps, mut holders, mut last) = (Vec::new(), BTreeSet::new(), Time(i64::MIN));
        // A process outside the sandbox has it open for writing.
        let mut is_held_outside = false;
        for Check { time, is_open, difference } in checks {
            holders.extend(between(last, *time));
            let is_untouched = || {
                holders.is_empty()
                    && self
                        .movers(path, *time)
                        .chain(between(*time, *time + MAX_LAG))
                        .next()
                        .is_none()
            };
            let will_be_held_outside = *is_open && (is_held_outside || is_untouched());
            if let Some([before, after]) = difference.as_deref() {
                let mut authors: BTreeSet<_> =
                    holders.iter().copied().chain(self.movers(path, *time)).collect();
                if authors.is_empty() {
                    authors.extend(between(*time, *time + MAX_LAG));
                    authors
                        .extend(between(last - MAX_LEAD, last).filter(|_| *time <= last + MAX_LAG));
                }
                let mut writers = self.writers(authors, *time);
                writers.extend(is_held_outside.then_some(Writer::Outside));
                steps.push(Step { before: before.as_ref(), after: after.as_ref(), writers });
            }
            if !is_open {
                holders.clear();
            }
            (last, is_held_outside) = (*time, will_be_held_outside);
        }
        steps
    }

    /// Those who have renamed a folder above the path since that was last checked.
    fn movers(&self, path: &str, time: Time) -> impl Iterator<Item = &Author> {
        ancestors(path).filter_map(|it| self.trails.get(it)).flat_map(
            move |Trail { touches, checks }| {
                let last =
                    checks[..checks.partition_point(|it| it.time < time)].last().map(|it| it.time);
                let since = &touches[touches.partition_point(|it| Some(it.time) <= last)..];
                since
                    .iter()
                    .take_while(move |it| it.time <= time)
                    .filter(|it| it.is_rename)
                    .flat_map(|it| &it.authors)
            },
        )
    }

    fn writers(&self, authors: BTreeSet<&Author>, time: Time) -> BTreeSet<Writer> {
        if !authors.is_empty() {
            return authors.into_iter().cloned().map(Writer::Sandbox).collect();
        }
        let may_be_lost = self
            .losses
            .range(time - Duration::from_secs(2)..time + MAX_LOSS_DELAY)
            .next()
            .is_some();
        may_be_lost
            .then(|| Writer::Sandbox(Author::default()))
            .into_iter()
            .chain([Writer::Outside])
            .collect()
    }
}

/// The net change of one path.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub path: String,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
    /// Those of the chosen authors that had a part in it.
    pub calls: BTreeSet<CallId>,
    /// Whose changes are in it too, and can't be taken out.
    pub others: BTreeSet<Writer>,
}

impl Change {
    /// Spans from the chosen authors' first step to their last. None if that changed nothing.
    pub fn of(path: &str, steps: &[Step], is_chosen: impl Fn(&Author) -> bool) -> Option<Self> {
        let is_chosen = |writer: &Writer| matches!(writer, Writer::Sandbox(it) if is_chosen(it));
        let is_theirs = |step: &Step| step.writers.iter().any(is_chosen);
        let steps =
            &steps[steps.iter().position(is_theirs)?..=steps.iter().rposition(is_theirs)?];
        let (before, after) = (steps.first()?.before, steps.last()?.after);
        if is_same(before, after) {
            return None;
        }
        let (mut calls, mut others) = (BTreeSet::new(), BTreeSet::new());
        for writer in steps.iter().flat_map(|it| &it.writers) {
            match writer {
                Writer::Sandbox(author) if is_chosen(writer) => calls.extend(author.call.clone()),
                _ => drop(others.insert(writer.clone())),
            }
        }
        // It was changed between two runs.
        if steps.windows(2).any(|it| !is_same(it[0].after, it[1].before)) {
            others.insert(Writer::Outside);
        }
        Some(Self {
            path: path.into(),
            before: before.cloned(),
            after: after.cloned(),
            calls,
            others,
        })
    }

    /// Why one of its two versions was not saved.
    pub fn omission(&self) -> Option<super::Omission> {
        [&self.before, &self.after].into_iter().flatten().find_map(Entry::omission)
    }

    /// What became of its file.
    pub fn kind(&self) -> &'static str {
        match [&self.before, &self.after].map(|it| it.as_ref().is_some_and(|it| !it.is_folder())) {
            [false, _] => "added",
            [_, false] => "deleted",
            _ => "modified",
        }
    }

    /// Whether it counts as a changed file: it is neither only a folder, nor git's own.
    pub fn is_of_file(&self) -> bool {
        super::git::folder_of(&self.path).is_none()
            && [&self.before, &self.after].into_iter().flatten().any(|it| !it.is_folder())
    }
}

/// What the chosen authors have changed in these runs, the oldest of which comes first. It is in the order of the paths.
pub fn changes(runs: &[Timeline], is_chosen: impl Fn(&Author) -> bool) -> Vec<Change> {
    let paths: BTreeSet<_> = runs.iter().flat_map(|it| it.trails.keys()).collect();
    let change = |path: &String| {
        Change::of(path, &runs.iter().flat_map(|it| it.steps(path)).collect::<Vec<_>>(), &is_chosen)
    };
    paths.into_iter().filter_map(change).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use super::{super::Content, *};

    pub fn file(version: u8) -> Entry {
        Entry {
            content: Content::File(vec![[version; 32]]),
            mode: libc::S_IFREG | 0o644,
            owner: (0, 0),
        }
    }

    fn touch(second: i64, path: &str, call: &str) -> Record {
        let authors = vec![Author { session: None, call: Some(call.into()) }];
        Record::Touch {
            time: Time(second * 1_000_000),
            path: path.into(),
            authors,
            is_rename: path == "d",
        }
    }

    fn check(second: i64, path: &str, versions: [u8; 2], is_open: bool) -> Record {
        let difference =
            (versions[0] != versions[1]).then(|| versions.map(|it| Some(file(it))).into());
        Record::Check { time: Time(second * 1_000_000), path: path.into(), is_open, difference }
    }

    /// The writers of each step of `d/f`.
    fn writers(records: impl IntoIterator<Item = Record>) -> Vec<String> {
        let mut timeline = Timeline::default();
        records.into_iter().for_each(|it| timeline.add(it));
        let name = |writer: &Writer| match writer {
            Writer::Sandbox(it) => it.call.as_ref().map_or("?", CallId::as_str).to_owned(),
            Writer::Outside => "outside".into(),
        };
        timeline
            .steps("d/f")
            .iter()
            .map(|it| it.writers.iter().map(name).collect::<Vec<_>>().join(" "))
            .collect()
    }

    #[test]
    fn a_difference_belongs_to_those_who_touched_it_since_the_last_check_however_late_that_is_told()
    {
        let checks = [
            check(2, "d/f", [0, 1], false),
            check(4, "d/f", [1, 2], false),
            check(7, "d/f", [2, 3], false),
        ];
        let touches = [touch(6, "d/f", "c"), touch(1, "d/f", "a"), touch(5, "d/f", "b")];
        assert_eq!(writers(checks.into_iter().chain(touches)), ["a", "outside", "b c"]);
    }

    #[test]
    fn a_file_is_its_writers_for_as_long_as_that_has_it_open() {
        let records = [
            touch(1, "d/f", "a"),
            check(2, "d/f", [0, 0], true),
            check(50, "d/f", [0, 1], false),
            check(60, "d/f", [1, 2], false),
        ];
        assert_eq!(writers(records), ["a", "outside"]);
    }

    #[test]
    fn renaming_a_folder_changes_only_what_the_next_check_finds_in_it() {
        let records = [
            touch(1, "d", "a"),
            check(2, "d/f", [0, 1], false),
            check(2, "d", [0, 1], false),
            touch(3, "d/f", "b"),
            check(4, "d/f", [1, 2], false),
        ];
        assert_eq!(writers(records), ["a", "b"]);
    }

    #[test]
    fn around_lost_events_a_change_may_be_anyones() {
        let records = [
            check(2, "d/f", [0, 1], false),
            Record::Loss { time: Time(3_000_000) },
            check(60, "d/f", [1, 2], false),
        ];
        assert_eq!(writers(records), ["? outside", "outside"]);
    }

    #[test]
    fn a_net_change_names_whoever_came_between() {
        let mut timeline = Timeline::default();
        for (at, call) in (0..).zip(["a", "b", "a"]) {
            timeline.add(touch(i64::from(at) * 2, "f", call));
            timeline.add(check(i64::from(at) * 2 + 1, "f", [at, at + 1], false));
        }
        let runs = [timeline];
        let of = |call: &str| changes(&runs, |it| it.call == Some(call.into())).pop().unwrap();
        assert_eq!(
            (of("b").before, of("b").after, of("b").others.len()),
            (Some(file(1)), Some(file(2)), 0)
        );
        assert_eq!(of("a").others.first().unwrap().to_string(), "call b");
    }
}
