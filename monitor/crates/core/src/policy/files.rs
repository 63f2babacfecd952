//! `[files]`: which paths the sandbox has.

use std::path::{Component, Path, PathBuf};

use super::{
    Environment, Policy, Target,
    document::{Node, Result},
    secrets::Listed,
    shared::SharedPaths,
};
use crate::{
    harness::Specs,
    model::{FileAccess, FileOp, PolicySource, text::path::path_of},
};

const KEYS: &[&str] = &["read", "write", "deny", "secrets", "shared", "shared_read_only"];
/// Each entry takes a descriptor while the jail is built.
const MAX_ENTRIES: usize = 500;

/// The host's devices that every jail has.
pub const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
/// The other paths that every jail has.
const GIVEN: [(&str, Right); 6] = [
    ("/proc", Right::Write),
    ("/sys", Right::Read),
    ("/dev/console", Right::Write),
    ("/dev/ptmx", Right::Write),
    ("/dev/pts", Right::Write),
    ("/dev/shm", Right::Write),
];
/// Where bubblewrap puts its own sandbox together, in a file system that is not the host's.
const STAGING: [&str; 4] = ["/newroot", "/oldroot", "/tmp/newroot", "/tmp/oldroot"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Deny,
    Read,
    Write,
}

impl Right {
    /// Its key in `[files]`.
    pub fn key(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileEntry {
    /// Absolute. It covers all that is below it.
    pub path: PathBuf,
    pub right: Right,
    /// It was written with a `/` at its end, and so is made if it is missing.
    pub is_folder: bool,
    /// It starts with `.` or with a variable other than HOME, so what it covers depends on how the run is started.
    pub is_variable: bool,
    /// It is 0 for an entry that sandwatch adds.
    pub line: usize,
}

impl FileEntry {
    /// An entry that sandwatch adds, which is on no line of the policy.
    pub fn unwritten(path: PathBuf, right: Right) -> Self {
        Self { path, right, is_folder: false, is_variable: false, line: 0 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Files {
    /// If true, a path that no entry covers is hidden. If false, it is as on the host.
    pub is_jail: bool,
    pub entries: Vec<FileEntry>,
    /// Never writable, whatever the entries say. These make nothing visible.
    pub sealed: Vec<PathBuf>,
    pub shared: SharedPaths,
    pub secrets: Listed,
}

impl Files {
    pub(super) fn empty(harnesses: Specs) -> Self {
        let mut files = Self::default();
        (files.shared.harnesses, files.secrets.harnesses) = (harnesses, harnesses);
        files
    }

    pub(super) fn parse(&mut self, table: &Node, source: &PolicySource) -> Result<()> {
        for field in table.fields()? {
            match field.key {
                "read" => self.add(&field, Right::Read, source)?,
                "write" => self.add(&field, Right::Write, source)?,
                "deny" => self.add(&field, Right::Deny, source)?,
                "secrets" => self.secrets.add(&field, source)?,
                "shared" => self.shared.add(&field, source)?,
                "shared_read_only" => {}
                _ => return Err(field.unknown(KEYS)),
            }
        }
        Ok(())
    }

    fn add(&mut self, field: &Node, right: Right, source: &PolicySource) -> Result<()> {
        self.is_jail |= right != Right::Deny;
        for item in field.items()? {
            let (text, line) = (item.text()?, item.line());
            let is_folder = text.ends_with('/');
            let is_variable = !["/", "~", "$HOME", "${HOME}"].iter().any(|it| text.starts_with(it));
            let path = item.parse(|text| path(text, right, source))?;
            let entry = |path| FileEntry { path, right, is_folder, is_variable, line };
            self.entries.extend(path.map(entry));
            if self.entries.len() > MAX_ENTRIES {
                return Err(item.error(format!(
                    "[files] has at most {MAX_ENTRIES} entries; name folders in place of their files"
                )));
            }
        }
        Ok(())
    }

    /// Whether any path is hidden or made read-only.
    pub fn confines(&self) -> bool {
        self.is_jail || !self.entries.is_empty() || self.shared.is_read_only
    }

    /// The entry that decides on a path: a `deny`, or else the narrowest, with `write` ahead of `read`.
    pub fn entry_for(&self, path: &Path) -> Option<&FileEntry> {
        let covering = self.entries.iter().filter(|entry| path.starts_with(&entry.path));
        covering.max_by_key(|it| (it.right == Right::Deny, it.path.as_os_str().len(), it.right))
    }

    /// What the sandbox may do with a path. Symlinks are not followed.
    pub fn right(&self, path: &Path) -> Right {
        let listed = self.entry_for(path).map(|entry| entry.right);
        let given = DEVICES.iter().map(|device| (*device, Right::Write)).chain(GIVEN);
        let given = { given }.find(|(place, _)| path.starts_with(place)).map(|(_, right)| right);
        let right = match listed {
            Some(Right::Deny) => Right::Deny,
            _ if !self.is_jail => Right::Write,
            _ => listed.max(given).unwrap_or(Right::Deny),
        };
        let is_sealed = self.sealed.iter().any(|sealed| path.starts_with(sealed));
        if is_sealed { right.min(Right::Read) } else { right }
    }

    pub(crate) fn permits(&self, file: &FileAccess) -> bool {
        let needed = if file.op == FileOp::Read { Right::Read } else { Right::Write };
        paths_of(file).all(|path| self.right(&path) >= needed || is_staging(&path))
    }
}

/// The files that an operation acts on. A symlink's `from` is only its text.
pub fn paths_of(file: &FileAccess) -> impl Iterator<Item = PathBuf> {
    let from = file.from.as_ref().filter(|_| file.op != FileOp::Symlink);
    [&file.path].into_iter().chain(from).map(|path| path_of(path))
}

pub fn is_staging(path: &Path) -> bool {
    STAGING.iter().any(|place| path.starts_with(place))
        || path.to_str().is_some_and(|it| it.starts_with("/bindfile"))
}

impl Policy {
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// `path` is as events spell it: absolute, and with its symlinks followed.
    pub fn may_read(&self, path: &str) -> bool {
        self.files.right(&path_of(path)) >= Right::Read
    }

    pub fn may_write(&self, path: &str) -> bool {
        self.files.right(&path_of(path)) == Right::Write
    }

    /// Whether the policy has keys that apply only to a command that sandwatch starts.
    pub fn shapes_command(&self) -> bool {
        self.files.confines() || self.env != Environment::default()
    }

    /// The `read` and `write` entries that `new` adds. None if its `[files]` or `[env]` differ in any other way.
    pub(super) fn opened_by<'a>(&self, new: &'a Self) -> Option<Vec<&'a FileEntry>> {
        let lacks = |files: &Files, entry: &FileEntry| {
            files.entries.iter().all(|it| (&it.path, it.right) != (&entry.path, entry.right))
        };
        let (old_files, new_files) = (&self.files, &new.files);
        let added: Vec<_> = new_files.entries.iter().filter(|it| lacks(old_files, it)).collect();
        let is_wider = (old_files.is_jail, &old_files.sealed, &self.env)
            == (new_files.is_jail, &new_files.sealed, &new.env)
            && !old_files.entries.iter().any(|it| lacks(new_files, it))
            && added
                .iter()
                .all(|it| it.right != Right::Deny && it.right >= old_files.right(&it.path));
        is_wider.then_some(added)
    }
}

/// Expands a `[files]` path. None if it names a variable that is not set.
fn path(text: &str, right: Right, source: &PolicySource) -> Result<Option<PathBuf>, &'static str> {
    if text.contains(['*', '?', '\0']) {
        return Err("a path here has no wildcards; a folder covers all that is in it");
    }
    if text.starts_with('~') && !source.home.starts_with('/') {
        return Err("`~` needs HOME to be an absolute path in the command's environment");
    }
    let expanded = match Target::parse(&format!("{text}/"), source) {
        Ok(Target::Path(path)) if !text.is_empty() => path,
        Ok(Target::Unset(_)) => return Ok(None),
        _ => {
            return Err(
                "a path starts with `/`, `./`, `~/`, or a variable such as $TMPDIR that holds an absolute path",
            );
        }
    };
    let path = collapse_parents(&expanded);
    if right == Right::Deny && (path.starts_with("/proc") || path.parent().is_none()) {
        return Err("this can't be hidden, since no program would run");
    }
    Ok(Some(path))
}

/// Resolves each `..` by the text alone, without following symlinks.
pub fn collapse_parents(path: &Path) -> PathBuf {
    let mut collapsed = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            collapsed.pop();
        } else {
            collapsed.push(part);
        }
    }
    collapsed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Policy, String> {
        let env = [("HOME".into(), "/home/ann".into()), ("CACHE".into(), "/var/cache/a".into())];
        let source = crate::policy::source("p", text.as_bytes(), "/home/ann/app".as_ref(), &env);
        Policy::parse(&source.unwrap(), crate::harness::tests::SPECS)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_narrowest_entry_wins_and_deny_beats_all() {
        let policy = parse(
            "[files]\nread = ['~', './.git', '../app']\ndeny = ['~/.aws']
             write = ['.', './.git/objects/', '~/.aws/cli', '$CACHE', '$UNSET/x']",
        );
        let files = policy.unwrap().files;
        for (path, right) in [
            ("/home/ann/notes", Right::Read),
            ("/home/anna", Right::Deny),
            ("/home/ann/app/src", Right::Write),
            ("/home/ann/app/.git/config", Right::Read),
            ("/home/ann/app/.git/objects/1", Right::Write),
            ("/home/ann/.aws/cli/cache", Right::Deny),
            ("/var/cache/a/b", Right::Write),
            ("/x", Right::Deny),
            ("/dev/null", Right::Write),
            ("/dev/kvm", Right::Deny),
        ] {
            assert_eq!(files.right(path.as_ref()), right, "{path}");
        }
    }

    #[test]
    fn deny_alone_is_no_jail() {
        let policy = parse("files.deny = ['~/.aws']").unwrap();
        assert!(policy.may_write("/srv") && !policy.may_read("/home/ann/.aws/config"));
    }

    #[test]
    fn bad_entries_are_explained() {
        for (text, expected) in [
            ("files.read = ['src']", "starts with `/`"),
            ("files.read = ['']", "starts with `/`"),
            ("files.deny = ['**/.env']", "no wildcards"),
            ("files.deny = ['/']", "can't be hidden"),
            ("files.wirte = []", "did you mean `write`"),
            ("env.drop = ['$TOKEN']", "a variable's name"),
        ] {
            let problem = parse(text).unwrap_err();
            assert!(problem.contains(expected), "{text}: {problem}");
        }
    }
}
