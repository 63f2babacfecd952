//! Patterns of paths.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{Arc, Weak},
};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::wildcard::fold;
use crate::model::{PolicySource, path::names_of};

const WILDCARDS: [char; 6] = ['*', '?', '[', ']', '{', '}'];

/// A glob over absolute paths. One with no wildcard also covers everything below it.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub written: String,
    pub shown: String,
    pub is_literal: bool,
    /// The file or folder that every match lies in. With `suffix`, it rules out most paths before `globs` is tried.
    pub base: String,
    suffix: String,
    globs: Arc<GlobSet>,
}

impl Pattern {
    pub fn parse(text: &str, source: &PolicySource) -> Result<Self, String> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let (base, rest) = match first {
            "" if !text.is_empty() => ("/", rest),
            "**" => ("/", text),
            "." | ".." => (source.cwd.as_str(), text),
            "~" if source.home.starts_with('/') => (source.home.as_str(), rest),
            "~" => {
                return Err(
                    "`~` needs HOME to be an absolute path in the command's environment".into()
                );
            }
            _ => {
                return Err("a pattern starts with `/`, `./`, `~/`, or `**/` for any folder".into());
            }
        };
        // A folder may be named `[id]`, so the folder that `.` or `~` stands for is escaped.
        let base = base.split('/').filter(|part| !part.is_empty());
        let mut parts: Vec<_> = base.map(|part| (part, globset::escape(part))).collect();
        for part in rest.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                _ => parts.push((part, part.to_owned())),
            }
        }
        let is_literal = !rest.contains(['*', '?', '[', '{']);
        // A part has no wildcard if escaping it gives its glob.
        let named =
            parts.iter().take_while(|(plain, glob)| is_literal || *glob == globset::escape(plain));
        let base = format!("/{}", named.map(|(plain, _)| *plain).collect::<Vec<_>>().join("/"));
        let last = parts.last().filter(|_| !is_literal).map_or("", |(plain, _)| plain);
        let suffix = last.rsplit(WILDCARDS).next().unwrap_or_default().to_owned();
        let parts: Vec<_> = parts.into_iter().map(|(_, glob)| glob).collect();
        let shown = format!("/{}", parts.join("/"));
        let globs = compile(globs_of(&shown, is_literal))?;
        Ok(Self { written: text.into(), shown, is_literal, base, suffix, globs })
    }

    /// The pattern for paths that have been through [`fold`]. None if a range such as `[Z-a]` has no such form.
    pub fn folded(&self) -> Option<Self> {
        let globs = compile(globs_of(&fold(&self.shown), self.is_literal)).ok()?;
        Some(Self { base: fold(&self.base), suffix: fold(&self.suffix), globs, ..self.clone() })
    }

    pub fn is_everything(&self) -> bool {
        self.written.chars().all(|it| matches!(it, '/' | '*'))
    }

    /// What is written from the first wildcard on.
    pub fn wild_part(&self) -> &str {
        self.written.find(WILDCARDS).map_or("", |first| &self.written[first..])
    }

    pub fn matches(&self, path: &str) -> bool {
        path.starts_with(&self.base)
            && path.ends_with(&self.suffix)
            // An unresolved path may climb out of the folder that it seems to be in.
            && !names_of(path).any(|part| part == "..")
            && self.globs.is_match(path)
    }
}

fn globs_of(glob: &str, is_literal: bool) -> Vec<String> {
    let below = is_literal.then(|| format!("{}/**", glob.trim_end_matches('/')));
    [glob.to_owned()].into_iter().chain(below).collect()
}

thread_local! {
    /// Cached because each of a daemon's sandboxes parses its own copy of the policy.
    static IN_USE: RefCell<HashMap<Vec<String>, Weak<GlobSet>>> = RefCell::default();
}

fn compile(texts: Vec<String>) -> Result<Arc<GlobSet>, String> {
    if let Some(known) = IN_USE.with_borrow(|all| all.get(&texts)?.upgrade()) {
        return Ok(known);
    }
    let mut globs = GlobSetBuilder::new();
    for text in &texts {
        // Paths spell bytes that are not UTF-8 with backslashes.
        let glob = GlobBuilder::new(text).literal_separator(true).backslash_escape(false).build();
        globs.add(glob.map_err(|error| error.kind().to_string())?);
    }
    let globs = Arc::new(globs.build().map_err(|error| error.kind().to_string())?);
    IN_USE.with_borrow_mut(|all| {
        if all.len() == all.capacity() {
            all.retain(|_, globs| globs.strong_count() > 0);
            all.reserve(all.len());
        }
        all.insert(texts, Arc::downgrade(&globs));
    });
    Ok(globs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_base_and_the_suffix_rule_out_no_match() {
        let source = PolicySource { cwd: "/[w]".into(), ..PolicySource::default() };
        for (text, base, path) in [
            ("/", "/", "/a"),
            (".", "/[w]", "/[w]/a"),
            ("./*.log", "/[w]", "/[w]/a.log"),
            ("./*/..", "/[w]", "/[w]"),
            ("/a]/b", "/a]/b", "/a]/b/c"),
            ("/a/**", "/a", "/a/b/c"),
            ("/a/*/../b/c?d", "/a/b", "/a/b/ced"),
            ("/a/{b/c,d}/e/", "/a", "/a/b/c/e"),
            ("/a/{b,c/d}", "/a", "/a/b"),
            ("**/.env", "/", "/.env"),
        ] {
            let pattern = Pattern::parse(text, &source).unwrap();
            assert_eq!((pattern.base.as_str(), pattern.matches(path)), (base, true), "{text}");
        }
    }
}
