//! Path patterns whose `~` and `.` stand for any home and project, so that one compiled list serves every sandbox.

use std::{collections::HashSet, sync::OnceLock};

use foldhash::fast::FixedState;
use globset::{Candidate, Glob, GlobBuilder, GlobSet, GlobSetBuilder};

use crate::model::path::names_of;

const NAME_MAX: usize = 255;

/// One path in each of the ways that a pattern may spell it.
#[derive(Clone, Debug, Default)]
pub struct Spellings {
    pub absolute: String,
    /// From `~`, if it is in a home.
    pub home: Option<String>,
    /// From `.`, if it is in the project.
    pub project: Option<String>,
}

impl Spellings {
    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.home.iter().chain(&self.project).chain([&self.absolute]).map(String::as_str)
    }
}

/// Globs that are compiled when they are first used.
#[derive(Clone, Debug, Default)]
struct Globs {
    all: Vec<Glob>,
    /// For each glob, a name that all of its matches hold, which rules out most paths. Empty for a glob with none.
    names: HashSet<String, FixedState>,
    compiled: OnceLock<GlobSet>,
}

impl Globs {
    fn add(&mut self, text: &str) -> Result<(), String> {
        // Paths spell bytes that are not UTF-8 with backslashes.
        let glob = GlobBuilder::new(text).literal_separator(true).backslash_escape(false).build();
        self.all.push(glob.map_err(|error| error.kind().to_string())?);
        let names = text.split(['{', '[']).next().unwrap_or_default().split_inclusive('/');
        let is_whole = |name: &&str| name.ends_with('/') || !text.contains(['{', '[']);
        let mut names = names.filter(is_whole).map(|name| name.trim_end_matches('/'));
        let name = names.rfind(|name| !name.contains(['*', '?']) && !matches!(*name, "." | "~"));
        self.names.insert(name.unwrap_or_default().into());
        Ok(())
    }

    fn matches(&self, path: &Spellings) -> bool {
        let compile = || {
            let mut set = GlobSetBuilder::new();
            for glob in &self.all {
                set.add(glob.clone());
            }
            // Each glob is valid, and the limits on their number and length keep the set small enough.
            set.build().unwrap_or_default()
        };
        // An absolute path starts with an empty name.
        !self.all.is_empty()
            && names_of(&path.absolute)
                .any(|name| name.len() <= NAME_MAX && self.names.contains(name))
            && path.all().any(|it| {
                self.compiled.get_or_init(compile).is_match_candidate(&Candidate::new(it))
            })
    }
}

/// A pattern with no wildcard in its last name also covers all below it. One that starts with `!` takes paths out.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct PathSet {
    included: Globs,
    excluded: Globs,
    /// The folders above the included paths. Moving one into place brings such paths with it.
    folders: Globs,
}

impl PathSet {
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        let pattern = text.trim_start_matches('!').trim_end_matches('/');
        if !["/", "./", "~/", "**/"].iter().any(|it| pattern.starts_with(it))
            && !matches!(pattern, "." | "~")
        {
            return Err("a pattern starts with `/`, `./`, `~/`, or `**/` for any folder".into());
        }
        if pattern.len() > 512 || pattern.split('/').any(|name| name == "..") {
            return Err("a pattern is at most 512 bytes, and has no `..`".into());
        }
        let is_plain =
            |path: &&str| !path.rsplit('/').next().unwrap_or_default().contains(['*', '?']);
        let is_excluded = text.starts_with('!');
        let globs = if is_excluded { &mut self.excluded } else { &mut self.included };
        globs.add(pattern)?;
        if is_plain(&pattern) {
            globs.add(&format!("{pattern}/**"))?;
        }
        let above = pattern.match_indices('/').map(|(end, _)| &pattern[..end]).skip(1);
        for folder in above.filter(is_plain).filter(|_| !is_excluded) {
            // A `/` inside braces leaves no valid pattern before it.
            let _ = self.folders.add(folder);
        }
        Ok(())
    }

    /// Adds what `other` includes, so that one match rules out many sets.
    pub fn include(&mut self, other: &Self) {
        for (ours, theirs) in
            [(&mut self.included, &other.included), (&mut self.folders, &other.folders)]
        {
            ours.all.extend_from_slice(&theirs.all);
            ours.names.extend(theirs.names.iter().cloned());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.included.all.is_empty() && self.excluded.all.is_empty()
    }

    pub fn has_included(&self) -> bool {
        !self.included.all.is_empty()
    }

    pub fn excludes(&self, path: &Spellings) -> bool {
        self.excluded.matches(path)
    }

    pub fn contains(&self, path: &Spellings) -> bool {
        self.included.matches(path) && !self.excludes(path)
    }

    /// Whether a folder at this path would hold some of the set.
    pub fn lies_below(&self, folder: &Spellings) -> bool {
        self.folders.matches(folder) && !self.excludes(folder)
    }
}

impl TryFrom<Vec<String>> for PathSet {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        let mut set = Self::default();
        patterns.iter().try_for_each(|it| set.add(it)).map(|()| set)
    }
}
