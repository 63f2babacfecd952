//! Finds a selector that can select nothing, because an earlier one matches all that it does.

use std::collections::BTreeMap;

use monitor_common::glob;

use super::{Pattern, Selector};
use crate::policy::{PolicyError, document::Result};

/// One key of a selector.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Cgroup,
    /// By its place in [`Selector::names`].
    Name(usize),
    Label(&'a str),
}

fn patterns(selector: &Selector) -> impl Iterator<Item = (Key<'_>, &str)> {
    let names = selector
        .names()
        .into_iter()
        .enumerate()
        .filter_map(|(at, it)| Some((Key::Name(at), it?.as_str())));
    let labels = selector.labels.iter().map(|(name, it)| (Key::Label(name), it.as_str()));
    selector.cgroup.as_deref().map(|it| (Key::Cgroup, it)).into_iter().chain(names).chain(labels)
}

/// A `*` of `later` can only be matched by a `*`.
fn hides(earlier: &Selector, later: &Selector) -> bool {
    let covers = |pattern: &Pattern, later: Option<&Pattern>| {
        later.is_some_and(|it| pattern.matches(it.as_str()))
    };
    (earlier.cgroup.as_ref())
        .is_none_or(|pattern| later.cgroup.as_ref().is_some_and(|it| glob::matches(pattern, it)))
        && (earlier.names().iter().zip(later.names()))
            .all(|(pattern, later)| pattern.is_none_or(|it| covers(it, later)))
        && earlier.labels.iter().all(|(key, pattern)| covers(pattern, later.labels.get(key)))
}

/// The OCI hook reads the config for each container, so this must not compare every pair. Each selector is filed under
/// the text before the first `*` of one key, with which that key of any that it hides must begin.
pub(super) fn check(selectors: &[Selector]) -> Result<()> {
    let mut filed: BTreeMap<(Key, &str), Vec<&Selector>> = BTreeMap::new();
    for selector in selectors {
        let beginnings = patterns(selector).flat_map(|(key, text)| {
            (0..=text.len()).filter_map(move |end| Some((key, text.get(..end)?)))
        });
        let mut candidates = beginnings.filter_map(|it| filed.get(&it)).flatten();
        if let Some(earlier) = candidates.find(|it| hides(it, selector)) {
            let place = if earlier.file == selector.file {
                format!("line {}", earlier.line)
            } else {
                earlier.place()
            };
            let problem = format!(
                "this selects nothing, since the table at {place} matches first; put the narrower one first"
            );
            return Err(PolicyError::new(
                &selector.file.to_string_lossy(),
                Some(selector.line),
                problem,
            ));
        }
        let literals =
            patterns(selector).map(|(key, text)| (key, text.split('*').next().unwrap_or(text)));
        if let Some(rarest) = literals.min_by_key(|it| filed.get(it).map_or(0, Vec::len)) {
            filed.entry(rarest).or_default().push(selector);
        }
    }
    Ok(())
}
