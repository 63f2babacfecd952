//! Whether a change destroys someone's work. An edit does not, however little of the file git has.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Entry, Step, Writer, ancestors, split};
use crate::model::{Event, build_output};

/// A shorter text may have every line changed by an ordinary edit.
const MIN_LINES: usize = 3;

/// What one call has destroyed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostWork {
    /// One of the operations that did it.
    pub event: Event,
    /// The first few.
    pub paths: Vec<String>,
    pub count: u64,
    /// The history's folder, unless it is the default.
    pub state_dir: Option<String>,
}

/// The latest version of a file that the sandbox did not write.
pub fn users_version<'a>(steps: &[Step<'a>]) -> Option<&'a Entry> {
    let outside = steps.iter().rfind(|it| it.writers.iter().eq([&Writer::Outside]));
    outside.map_or(steps.first()?.before, |it| it.after)
}

/// Of the files that git ignores, a person writes only local settings.
pub fn may_be_work(path: &str, is_ignored: bool) -> bool {
    let name = split(path).1;
    !is_ignored || name.starts_with(".env") || name.contains(".local")
}

/// Whether the repository in this folder of the project is one that a build has fetched, as `CMake` does into `build`.
pub fn is_fetched_by_build(folder: &str) -> bool {
    ancestors(folder).chain([folder]).map(split).any(|(parent, name)| {
        build_output::is_always(name) || build_output::is_in_project(parent, name)
    })
}

fn lines(text: &[u8]) -> HashSet<&[u8]> {
    text.split(|it| *it == b'\n').map(<[u8]>::trim_ascii).filter(|it| !it.is_empty()).collect()
}

/// Whether a new file has most lines of a deleted one, as after a patch that moves and edits it.
pub fn succeeds(before: &[u8], new: &[u8]) -> bool {
    let old = lines(before);
    2 * old.intersection(&lines(new)).count() > old.len()
}

/// Whether `now`, which is empty for a file that has gone, holds nothing of `before`.
pub fn wipes(before: &[u8], now: &[u8]) -> bool {
    let (old, new) = (lines(before), lines(now));
    let is_compiled = before.starts_with(b"\x7fELF");
    let is_rewritten = || old.len() >= MIN_LINES && !before.contains(&0) && old.is_disjoint(&new);
    !old.is_empty() && !is_compiled && (new.is_empty() || is_rewritten())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn emptying_and_replacing_wipe_a_file_and_editing_does_not() {
        for (before, now, expected) in [
            ("a", "", true),
            ("a\nb\nc", "x", true),
            ("a\nb\nc", "  c\r\n", false),
            ("a", "b", false),
            ("\n", "", false),
            ("\x7fELF", "", false),
        ] {
            assert_eq!(wipes(before.as_bytes(), now.as_bytes()), expected, "{before:?}");
        }
    }
}
