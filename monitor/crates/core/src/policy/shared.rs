//! Which files outlive a session and steer the next, and which tools use a named store.

use std::{collections::BTreeSet, path::PathBuf};

use super::{
    Policy, ToolRule,
    document::{Node, Result},
    globs::Pattern,
};
use crate::{
    harness::{ProjectMemory, Specs},
    model::{
        PolicySource, ToolVerdict,
        path::{dotted_ends, is_at},
        text::{file_name, path::path_of},
    },
};

const MAX_ENTRIES: usize = 100;
const MAX_NAME_LEN: usize = 64;

/// Instructions that count in any folder, beside those of the known harnesses.
const INSTRUCTIONS: [&str; 2] = ["AGENTS.md", "SKILL.md"];
/// Files and folders that count below any folder. Each starts with a dot.
const DOTTED: &[&str] = &[
    // Other instructions, and MCP servers.
    ".agents/skills",
    ".cursorrules",
    ".cursor/rules",
    ".windsurfrules",
    ".clinerules",
    ".mcp.json",
    // Shells.
    ".profile",
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".bash_aliases",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".zlogin",
    ".config/fish/config.fish",
    ".config/fish/conf.d",
    ".envrc",
    // Git's hooks, and the settings that can name others.
    ".git/hooks",
    ".git/config",
    ".gitconfig",
    ".config/git/config",
    ".githooks",
    ".husky",
];
const SYSTEM: [&str; 5] =
    ["/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/zsh", "/etc/gitconfig"];

/// What kind of shared state a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// A harness maintains the file itself, and those writes belong to no session.
    Harness,
}

/// An item of `[files] shared`.
#[derive(Clone, Debug)]
pub struct SharedEntry {
    pattern: Pattern,
    /// The path, if the entry covers one whole file or folder.
    pub whole: Option<PathBuf>,
    pub written: String,
    pub line: usize,
}

#[derive(Clone, Debug, Default)]
pub struct SharedPaths {
    pub entries: Vec<SharedEntry>,
    pub is_read_only: bool,
    pub(super) harnesses: Specs,
}

impl SharedPaths {
    fn instructions(&self) -> impl Iterator<Item = &'static str> {
        INSTRUCTIONS.into_iter().chain(self.harnesses.all(|it| it.state.instructions))
    }

    /// The places below any folder that are [`Kind::Plain`].
    fn dotted(&self) -> impl Iterator<Item = &'static str> {
        DOTTED.iter().copied().chain(self.harnesses.all(|it| it.state.memory))
    }

    /// The places below any folder that are [`Kind::Harness`].
    fn settings(&self) -> impl Iterator<Item = &'static str> {
        self.harnesses
            .all(|it| it.state.settings)
            .chain(self.harnesses.all(|it| it.state.rewritten))
    }

    fn project_memories(&self) -> impl Iterator<Item = &'static ProjectMemory> {
        self.harnesses.each().filter_map(|it| it.state.project_memory.as_ref())
    }

    fn built_in_kind(&self, path: &str) -> Option<Kind> {
        let name = file_name(path);
        let mut system = SYSTEM.into_iter().chain(self.harnesses.all(|it| it.state.system));
        let mut is_plain = self.instructions().any(|it| it == name)
            || (path.starts_with("/etc/") && system.any(|place| is_at(path, place)));
        for end in dotted_ends(path) {
            if self.settings().any(|place| is_at(end, place)) {
                return Some(Kind::Harness);
            }
            // Git runs no sample.
            let is_sample = || is_at(end, ".git/hooks") && end.strip_suffix(".sample").is_some();
            let is_memory = |memory: &ProjectMemory| {
                let project = end.strip_prefix(memory.parent).and_then(|it| it.strip_prefix('/'));
                project
                    .and_then(|it| it.split_once('/'))
                    .is_some_and(|(_, rest)| is_at(rest, memory.name))
            };
            is_plain |= (self.dotted().any(|place| is_at(end, place)) && !is_sample())
                || self.project_memories().any(is_memory);
        }
        is_plain.then_some(Kind::Plain)
    }

    /// Where the built-in kinds are looked for by a harness or a shell that starts in `work`.
    fn usual_places(&self, work: &str, home: &str) -> BTreeSet<PathBuf> {
        let mut places = BTreeSet::new();
        for folder in [work, home].into_iter().filter(|it| it.starts_with('/')).map(path_of) {
            let names = self.instructions().chain(self.dotted()).chain(self.settings());
            places.extend(names.map(|name| folder.join(name)));
            for it in self.harnesses.each() {
                let obeyed =
                    it.state.instructions.iter().filter(|name| it.protected.contains(name));
                places.extend(obeyed.map(|name| folder.join(it.folder).join(name)));
            }
        }
        for it in self.project_memories().filter(|_| home.starts_with('/')) {
            places.insert(path_of(home).join(it.parent).join((it.project)(work)).join(it.name));
        }
        places
    }

    /// The kind of shared state at `path`. This runs for every file event, so it allocates nothing.
    pub(crate) fn kind_of(&self, path: &str) -> Option<Kind> {
        let lists = |it: &SharedEntry| it.pattern.matches(path);
        self.built_in_kind(path).or_else(|| self.entries.iter().any(lists).then_some(Kind::Plain))
    }

    /// Whether a folder's name can make files in it shared state, as `.git` does.
    pub(crate) fn may_hold(&self, folder: &str) -> bool {
        let holds = |end: &str| {
            self.dotted().chain(self.settings()).any(|place| is_at(place, end))
                || self.project_memories().any(|it| {
                    is_at(it.parent, end)
                        || end.rsplit_once('/').is_some_and(|(above, _)| above == it.parent)
                })
        };
        dotted_ends(folder).any(holds)
            || self.entries.iter().any(|it| is_at(&it.pattern.base, folder))
    }

    /// The files and folders that are shared as a whole, for a command with these folders.
    pub fn places(&self, work: &str, home: &str) -> Vec<PathBuf> {
        let listed = self.entries.iter().filter_map(|entry| entry.whole.clone());
        self.usual_places(work, home).into_iter().chain(listed).collect()
    }

    pub(super) fn add(&mut self, field: &Node, source: &PolicySource) -> Result<()> {
        for item in field.at_most(MAX_ENTRIES, "; name folders in place of their files")?.items()? {
            let pattern = item.parse(|text| Pattern::parse(text, source))?;
            if pattern.is_everything() {
                return Err(
                    item.error("this makes every file shared; name a folder or a kind of file")
                );
            }
            let (written, wild) = (pattern.written.clone(), pattern.wild_part());
            let is_whole = wild.is_empty() || wild == "**" && written.ends_with("/**");
            let whole = is_whole.then(|| path_of(&pattern.base));
            self.entries.push(SharedEntry { pattern, whole, written, line: item.line() });
        }
        Ok(())
    }

    /// Reads `shared_read_only`, once the entries are known, and gives the paths to make read-only.
    pub(super) fn seal(&mut self, field: &Node, source: &PolicySource) -> Result<Vec<PathBuf>> {
        self.is_read_only = field.flag()?;
        if !self.is_read_only {
            return Ok(Vec::new());
        }
        if let Some(SharedEntry { written, line, .. }) =
            self.entries.iter().find(|entry| entry.whole.is_none())
        {
            return Err(field.error(format!(
                "\"{written}\" on line {line} can't be made read-only: name a file, or a folder with no wildcard but a last `/**`"
            )));
        }
        let mut places = self.places(&source.cwd, &source.home);
        places.retain(|place| {
            !self.harnesses.all(|it| it.state.rewritten).any(|it| place.ends_with(it))
        });
        Ok(places)
    }
}

/// A `reads` or `writes` list.
pub(super) fn stores(field: &Node) -> Result<Vec<String>> {
    let name = |text: &str| {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        (is_plain && (1..=MAX_NAME_LEN).contains(&text.len())).then(|| text.to_owned()).ok_or(
            "a store's name is up to 64 letters, digits, `-`, `_` and `.`; a path goes in [files] shared",
        )
    };
    field.list(name)
}

impl Policy {
    pub fn shared(&self) -> &SharedPaths {
        &self.files.shared
    }

    pub(crate) fn names_stores(&self) -> bool {
        self.tools.iter().any(ToolRule::names_stores)
    }

    /// The stores that a call with this verdict reads, and those that it writes.
    pub(crate) fn stores_of(&self, verdict: &ToolVerdict) -> [BTreeSet<String>; 2] {
        let rules = || self.tools.iter().filter(|rule| verdict.lines.contains(&rule.line));
        [
            rules().flat_map(|rule| rule.reads.clone()).collect(),
            rules().flat_map(|rule| rule.writes.clone()).collect(),
        ]
    }
}

impl ToolRule {
    pub(crate) fn names_stores(&self) -> bool {
        !(self.reads.is_empty() && self.writes.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Intent;

    fn parse(text: &str) -> Result<Policy, String> {
        let (cwd, home) = ("/home/ann/[app]".into(), "/home/ann".into());
        let source = PolicySource { text: text.into(), cwd, home, ..PolicySource::default() };
        Policy::parse(&source, crate::harness::tests::SPECS).map_err(|error| error.to_string())
    }

    #[test]
    fn built_in_and_listed_paths_are_shared_and_their_neighbours_are_not() {
        let policy =
            parse("files.shared = ['~/notes/**', './db', '**/*.mem', '/srv/*/a.{x,y}']").unwrap();
        for (path, kind) in [
            ("/src/deep/AGENTS.md", Some(Kind::Plain)),
            ("/src/NOT-AGENTS.md", None),
            ("/root/.claude/projects/-a/memory/MEMORY.md", Some(Kind::Plain)),
            ("/root/.claude/projects/-a/talk.jsonl", None),
            ("/a/.claude/skills/b/SKILL.md", Some(Kind::Harness)),
            ("/root/.claude.json", Some(Kind::Harness)),
            ("/root/.claude.json.tmp.1", None),
            ("/a/.git/hooks/pre-commit", Some(Kind::Plain)),
            ("/a/.git/hooks/pre-commit.sample", None),
            ("/a/.git/index", None),
            ("/etc/profile.d/a.sh", Some(Kind::Plain)),
            ("/home/ann/notes/a/b", Some(Kind::Plain)),
            ("/home/ann/notes2/a", None),
            ("/home/ann/[app]/db/1", Some(Kind::Plain)),
            ("/x/y.mem", Some(Kind::Plain)),
            ("/srv/b/a.y", Some(Kind::Plain)),
        ] {
            assert_eq!(policy.shared().kind_of(path), kind, "{path}");
        }
        assert!(policy.shared().may_hold("/a/.git") && policy.shared().may_hold("/home/ann/notes"));
        assert!(!policy.shared().may_hold("/a/.git/objects"));
        assert!(!policy.shapes_command());
    }

    #[test]
    fn read_only_covers_the_usual_places_and_refuses_what_no_mount_can() {
        let policy = parse("[files]\nshared_read_only = true\nshared = ['~/notes/**']").unwrap();
        assert!(policy.shapes_command());
        for path in ["/home/ann/notes/a", "/home/ann/.bashrc", "/home/ann/[app]/.git/hooks/a"] {
            assert!(policy.may_read(path) && !policy.may_write(path), "{path}");
        }
        assert!(policy.may_write("/home/ann/.claude.json") && policy.may_write("/home/ann/a"));
        for (text, expected) in [
            (
                "files = { shared = ['**/*.mem'], shared_read_only = true }",
                "can't be made read-only",
            ),
            ("files.shared_read_only = 'yes'", "true or false"),
            ("files.shared = ['notes']", "a pattern starts with"),
            ("[[tools]]\nname = 'a'\nreads = ['~/notes']", "a store's name"),
        ] {
            let problem = parse(text).unwrap_err();
            assert!(problem.contains(expected), "{text}: {problem}");
        }
    }

    #[test]
    fn a_call_uses_the_stores_of_all_its_rules() {
        let policy = parse(
            "[[tools]]\nname = 'mcp__m__*'\nreads = ['a']\n[[tools]]\nname = 'mcp__m__add'\nwrites = ['a']",
        );
        let policy = policy.unwrap();
        let counts = |tool| {
            let verdict = policy.judge(tool, &Intent::Unknown, &serde_json::Value::Null);
            policy.stores_of(&verdict).map(|it| it.len())
        };
        assert_eq!(["mcp__m__add", "mcp__m__find", "other"].map(counts), [[1, 1], [1, 0], [0, 0]]);
    }
}
