//! The paths, hosts and programs that a call's own text names.

use std::collections::BTreeSet;

use super::Places;
use crate::{
    engine::calls::Known,
    model::{
        Command, Intent,
        path::{folders_of, joined},
        program::stem,
    },
    policy::wildcard,
};

const MAX_WORDS: usize = 4096;
const MAX_WORD_BYTES: usize = 4096;
const MAX_FOLDERS: usize = 8;
const MAX_GLOBS: usize = 32;

/// How closely a call names a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mention {
    Exact,
    Folder,
    /// By a wildcard, or by a folder that holds a whole project or home.
    Wide,
}

#[derive(Default)]
pub struct Mentions {
    /// The file name of each word, and the host of each URL, in lower case.
    names: BTreeSet<String>,
    paths: BTreeSet<String>,
    wide: BTreeSet<String>,
    /// No mentioned path is longer. Most of a deep path's folders are longer, and need no lookup.
    longest: usize,
    globs: Vec<String>,
    /// The folders that the command starts in or changes to, where they can be projects.
    pub projects: Vec<String>,
}

/// Splits text wherever a path can't go on, so that it finds one in any language and through any quoting.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"'`;&|<>()[]{}=,\\".contains(c))
        .filter(|it| !it.is_empty())
}

impl Mentions {
    /// `cwd` is where the call's command started.
    pub fn of(call: &Known, cwd: &str, places: &Places) -> Self {
        let texts = match &call.intent {
            Intent::Run(Command::Shell(text) | Command::Cut { cut: text }) => {
                std::slice::from_ref(text)
            }
            Intent::Run(Command::Argv(words))
            | Intent::Read { paths: words, .. }
            | Intent::Write { paths: words, .. } => words,
            _ => &call.strings,
        };
        let texts: Vec<_> = texts
            .iter()
            .map(|it| it.replace("${HOME}", "~").replace("\"$HOME\"", "~").replace("$HOME", "~"))
            .collect();
        let expand = |word: &str| match (word.strip_prefix('~'), places.home()) {
            (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => {
                format!("{home}{rest}")
            }
            _ => word.trim_start_matches("file://").replace("$PWD", "."),
        };
        // A whole word keeps the spaces and brackets of a quoted path.
        let parsed = call.script.iter().flat_map(|it| it.commands.iter().flatten().flatten());
        let quoted = texts.iter().flat_map(|it| it.split(['"', '\'']).skip(1).step_by(2));
        let whole = parsed.chain(&texts).map(String::as_str).chain(quoted);
        let words = texts.iter().flat_map(|it| pieces(it)).chain(whole);
        let words: Vec<_> = words
            .filter(|it| (1..MAX_WORD_BYTES).contains(&it.len()))
            .take(MAX_WORDS)
            .map(expand)
            .collect();

        let mut folders = vec![cwd.to_owned()];
        for pair in words
            .windows(2)
            .filter(|it| matches!(it[0].as_str(), "cd" | "pushd" | "-C"))
            .take(MAX_FOLDERS)
        {
            folders.push(joined(&folders[folders.len() - 1], &pair[1]));
            folders.push(joined(cwd, &pair[1]));
            folders.dedup();
        }
        let projects = folders
            .iter()
            .filter(|it| it.starts_with('/') && places.may_be_project(it))
            .cloned()
            .collect();
        let mut found = Self { projects, ..Self::default() };
        for word in &words {
            found.add(word, &folders, places);
        }
        found
    }

    fn add(&mut self, word: &str, folders: &[String], places: &Places) {
        let host = word
            .split_once("://")
            .map_or(word, |(_, rest)| rest)
            .split(['/', '?', '#'])
            .next()
            .unwrap_or_default();
        let host = host.rsplit('@').next().unwrap_or_default();
        let names = [stem(word), host, host.rsplit_once(':').map_or("", |(host, _)| host)];
        // Bash takes a host in `/dev/tcp/HOST/PORT`.
        let device = word.strip_prefix("/dev/tcp/").or_else(|| word.strip_prefix("/dev/udp/"));
        self.names.extend(
            names
                .into_iter()
                .chain(device.and_then(|it| it.split('/').next()))
                .map(str::to_ascii_lowercase),
        );
        // What follows a variable is not known, so the path stands for all that begins as it does.
        let word =
            word.split_once('$').map_or_else(|| word.to_owned(), |(known, _)| format!("{known}*"));
        for path in folders.iter().map(|folder| joined(folder, &word)) {
            self.longest = self.longest.max(path.len());
            if path.contains('*') {
                let is_kept = self.globs.len() < MAX_GLOBS && !self.globs.contains(&path);
                self.globs.extend(is_kept.then_some(path));
            } else if places.is_wide(&path) || self.projects.contains(&path) {
                self.wide.insert(path);
            } else {
                self.paths.insert(path);
            }
        }
    }

    /// Whether a program or a host is named.
    pub fn names(&self, name: &str) -> bool {
        !name.is_empty() && self.names.contains(&name.to_ascii_lowercase())
    }

    /// A wide mention is looked for only if `takes_wide` says that it would count.
    pub fn of_path(&self, path: &str, takes_wide: impl FnOnce() -> bool) -> Option<Mention> {
        let folders = || folders_of(path).map(|it| if it.is_empty() { "/" } else { it });
        let has = |set: &BTreeSet<String>, it: &str| it.len() <= self.longest && set.contains(it);
        if has(&self.paths, path) {
            return Some(Mention::Exact);
        }
        if folders().any(|it| has(&self.paths, it)) {
            return Some(Mention::Folder);
        }
        let is_wide = |it: &str| {
            has(&self.wide, it) || self.globs.iter().any(|glob| wildcard::matches(glob, it))
        };
        (!(self.wide.is_empty() && self.globs.is_empty())
            && takes_wide()
            && folders().chain([path]).any(is_wide))
        .then_some(Mention::Wide)
    }
}
