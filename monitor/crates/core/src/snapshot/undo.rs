//! Which changes can be taken back with no loss.

use std::{collections::BTreeSet, fmt};

use super::{Change, Content, Entry, Omission, Writer, ancestors, git, is_same, split};

/// What a folder's owner needs to change it. An undo adds these while it works.
pub const OWNERS_RIGHTS: u32 = 0o700;

/// What is at a change's path now.
#[derive(Default)]
pub struct Present {
    pub entry: Option<Entry>,
    /// It is a folder that holds something of which no change tells.
    pub holds_more: bool,
    /// It is a ref whose earlier version names a commit that git no longer has.
    pub lacks_objects: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It is as it was, or is an object of git's that does no harm.
    Needless,
    Restore,
    Leave(Obstacle),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    NotSaved(Omission),
    /// The change made it, and it could not be brought back once removed.
    NewAndUnsaved(Omission),
    NotEmpty,
    ChangedLater,
    Shared(BTreeSet<Writer>),
    /// Replacing it could lose a later change.
    LaterUnsaved(Omission),
    Collected,
    /// Half of a repository's state is worse than either whole.
    RestOfGit,
}

impl Obstacle {
    pub fn yields_to_force(&self) -> bool {
        !matches!(self, Self::NotSaved(_) | Self::NewAndUnsaved(_) | Self::NotEmpty)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotSaved(why) => write!(out, "it was not saved ({why})"),
            Self::NewAndUnsaved(why) => write!(out, "it is new, and not saved ({why})"),
            Self::NotEmpty => out.write_str("the folder holds something else"),
            Self::ChangedLater => out.write_str("it has been changed since"),
            Self::Shared(others) => {
                let others: Vec<_> = others.iter().take(3).map(Writer::to_string).collect();
                write!(out, "this change can't be told apart from that of {}", others.join(" and "))
            }
            Self::LaterUnsaved(why) => write!(
                out,
                "what took its place can't be saved ({why}), so --force would lose that"
            ),
            Self::Collected => {
                out.write_str("git has since removed its commit: undo the call that did so first")
            }
            Self::RestOfGit => out.write_str("git's state can't go back with it"),
        }
    }
}

fn judge(
    Change { before, after, others, .. }: &Change,
    present: Option<&Entry>,
    is_forced: bool,
) -> Verdict {
    let (before, after) = (before.as_ref(), after.as_ref());
    let (is_folder, unsaved) = (
        |it: Option<&Entry>| it.is_some_and(Entry::is_folder),
        |it: Option<&Entry>| it?.omission(),
    );
    // An undo that was killed may have left a folder open, or removed a file to make room for one.
    let is_opened = |it: &Entry| {
        it.content == Content::Folder
            && present.is_some_and(|now| now.mode == it.mode | OWNERS_RIGHTS)
    };
    let is_half_done = before.into_iter().chain(after).any(is_opened)
        || present.is_none() && before.is_some() && is_folder(before) != is_folder(after);
    if is_same(present, before) {
        return Verdict::Needless;
    }
    Verdict::Leave(match (unsaved(before), unsaved(present).or(unsaved(after))) {
        (Some(_), _) if is_folder(before) && is_folder(present) => return Verdict::Needless,
        (Some(why), _) => Obstacle::NotSaved(why),
        (_, Some(why)) if before.is_none() => Obstacle::NewAndUnsaved(why),
        _ if is_forced => return Verdict::Restore,
        (_, Some(why)) => Obstacle::LaterUnsaved(why),
        _ if !others.is_empty() => Obstacle::Shared(others.clone()),
        _ if is_same(present, after) || is_half_done => return Verdict::Restore,
        _ => Obstacle::ChangedLater,
    })
}

/// Gives a verdict for each change. They are in the order of their paths, each with what is there now.
pub fn plan(all: &[(Change, Present)], is_forced: bool) -> Vec<Verdict> {
    let made = all.iter().map(|(it, _)| it).filter(|it| it.before.is_none());
    let new_repositories: BTreeSet<_> =
        made.filter_map(|it| git::folder_of(&it.path).filter(|top| *top == it.path)).collect();
    // The repository whose state a change is part of. An object is not, since other states may need it too.
    let state_of = |change: &'_ Change| -> Option<String> {
        git::folder_of(&change.path)
            .filter(|it| !git::is_object(&change.path) || new_repositories.contains(it))
            .map(Into::into)
    };
    let restores_objects = all.iter().any(|(it, _)| {
        git::is_object(&it.path) && it.before.as_ref().is_some_and(|it| !it.is_folder())
    });
    let verdict = |(change, present): &(Change, Present)| {
        let repository = state_of(change);
        if repository.is_none()
            && git::is_object(&change.path)
            && (change.before.is_none() || present.entry.is_some())
        {
            Verdict::Needless
        } else if present.lacks_objects && !is_forced && !restores_objects {
            Verdict::Leave(Obstacle::Collected)
        } else if present.holds_more
            && !is_forced
            && repository.is_some_and(|it| new_repositories.contains(&*it))
        {
            Verdict::Leave(Obstacle::ChangedLater)
        } else {
            judge(change, present.entry.as_ref(), is_forced)
        }
    };
    let mut verdicts: Vec<_> = all.iter().map(verdict).collect();
    let is_conflict =
        |verdict: &Verdict| matches!(verdict, Verdict::Leave(it) if it.yields_to_force());
    let changed_since: BTreeSet<_> = all
        .iter()
        .zip(&verdicts)
        .filter(|(_, it)| is_conflict(it))
        .filter_map(|((it, _), _)| state_of(it))
        .collect();

    // Files that went with a move of a branch would, without it, look like new changes.
    let moved = all
        .iter()
        .map(|(it, _)| it)
        .filter(|it| git::is_ref(&it.path))
        .filter_map(|it| git::folder_of(&it.path));
    let stuck: BTreeSet<_> =
        moved.filter(|it| changed_since.contains(*it)).map(|it| split(it).0).collect();
    let is_stuck = |change: &Change| match git::folder_of(&change.path) {
        Some(_) => state_of(change).is_some_and(|it| changed_since.contains(&it)),
        None => ancestors(&change.path).any(|it| stuck.contains(it)),
    };

    let mut occupied = BTreeSet::new();
    for ((change, present), verdict) in all.iter().zip(&mut verdicts).rev() {
        let removes_folder = present.entry.as_ref().is_some_and(Entry::is_folder)
            && !change.before.as_ref().is_some_and(Entry::is_folder);
        if *verdict == Verdict::Restore && is_stuck(change) {
            *verdict = Verdict::Leave(Obstacle::RestOfGit);
        } else if *verdict == Verdict::Restore
            && removes_folder
            && (present.holds_more || occupied.contains(&*change.path))
        {
            *verdict = Verdict::Leave(Obstacle::NotEmpty);
        }
        if (if *verdict == Verdict::Restore { &change.before } else { &present.entry }).is_some() {
            occupied.insert(split(&change.path).0);
        }
    }
    verdicts
}

#[cfg(test)]
mod tests {
    use super::{super::timeline::tests::file, *};

    /// 0 is nothing, and 9 a folder.
    fn case(path: &str, versions: [u8; 3]) -> (Change, Present) {
        let folder = Entry { content: Content::Folder, mode: libc::S_IFDIR | 0o755, owner: (0, 0) };
        let [before, after, entry] =
            versions.map(|it| (it > 0).then(|| if it == 9 { folder.clone() } else { file(it) }));
        (
            Change {
                path: path.into(),
                before,
                after,
                calls: BTreeSet::new(),
                others: BTreeSet::new(),
            },
            Present { entry, ..Present::default() },
        )
    }

    #[test]
    fn a_later_change_keeps_its_file_and_its_folder_unless_forced() {
        let all = [
            case("a", [1, 2, 1]),
            case("b", [1, 0, 0]),
            case("d", [0, 9, 9]),
            case("d/f", [0, 1, 2]),
        ];
        let left = [Obstacle::NotEmpty, Obstacle::ChangedLater].map(Verdict::Leave);
        assert_eq!(plan(&all, false), [[Verdict::Needless, Verdict::Restore], left].concat());
        assert_eq!(plan(&all, true)[2..], [Verdict::Restore, Verdict::Restore]);
    }

    #[test]
    fn a_repository_goes_back_whole_or_not_at_all_and_keeps_every_object() {
        let all = [
            case(".git/HEAD", [1, 2, 2]),
            case(".git/objects/a", [0, 1, 1]),
            case(".git/objects/b", [1, 0, 0]),
            case(".git/refs/heads/main", [1, 2, 3]),
            case("f", [1, 2, 2]),
        ];
        let expected = [
            Verdict::Leave(Obstacle::RestOfGit),
            Verdict::Needless,
            Verdict::Restore,
            Verdict::Leave(Obstacle::ChangedLater),
            Verdict::Leave(Obstacle::RestOfGit),
        ];
        assert_eq!(plan(&all, false), expected);
    }

    #[test]
    fn a_new_repository_stays_once_someone_else_has_used_it() {
        let mut all = [
            case(".git", [0, 9, 9]),
            case(".git/HEAD", [0, 1, 1]),
            case(".git/objects", [0, 9, 9]),
        ];
        assert!(plan(&all, false).iter().all(|it| *it == Verdict::Restore));
        all[2].1.holds_more = true;
        assert!(!plan(&all, false).contains(&Verdict::Restore));
    }
}
