//! Picks out the records that touch shared files, and tells which files those are.

use std::{collections::HashMap, path::Path};

use super::{
    Fact, KnownFiles, files,
    ledger::{Ledger, Touch},
};
use crate::{
    model::{
        Actor, Detail, FileAccess, FileOp, Folders, Reading, SharedFile,
        file_view::FileView,
        path::is_at,
        text::path::{path_of, spell},
    },
    policy::{
        files::collapse_parents,
        shared::{Kind, SharedPaths},
    },
};

const MAX_ALIASES: usize = 64;
const MAX_PATHS: usize = 4096;

/// What is remembered of one sandbox's paths.
#[derive(Default)]
pub struct SharedFileTracker {
    /// Where shared paths that are symlinks lead.
    aliases: Vec<(String, Kind)>,
    /// The file last read at each path, and the `age` at which that was found out.
    read: HashMap<String, (SharedFile, u64)>,
    /// Grows with each tick and each change.
    age: u64,
}

/// One record, and all that it takes to judge it.
pub struct Lookup<'a, V> {
    pub tracker: &'a mut SharedFileTracker,
    pub ledger: &'a mut Ledger,
    pub known: &'a mut KnownFiles,
    pub shared: &'a SharedPaths,
    /// Gives the files as the actor sees them, which has a cost.
    pub files: &'a dyn Fn() -> V,
    pub actor: &'a Actor,
}

impl SharedFileTracker {
    /// Follows the links among the usual places, such as a `.bashrc` that is kept in a folder of dot files.
    pub fn survey(
        &mut self,
        shared: &SharedPaths,
        Folders { work, home, .. }: &Folders,
        view: &dyn FileView,
    ) {
        let owner = |path: &Path| files::target(view, &spell(path)).map(|it| it.owner);
        for place in shared.places(work, home) {
            let (name, end) = (spell(&place), view.resolve(&spell(&place)));
            let Some(found) = view.stat(&end).filter(|_| end != name) else { continue };
            // An earlier session may have linked the place to a file that every process reads.
            let is_safe_alias = ![work, home].iter().any(|it| is_at(it, &end))
                && place.parent().and_then(owner) == Some(found.owner);
            if is_safe_alias && shared.kind_of(&end).is_none() {
                self.add_alias(end, shared.kind_of(&name).unwrap_or(Kind::Plain));
            }
        }
    }

    /// Makes the next read of each shared file look at the file again.
    pub fn expire(&mut self) {
        self.age += 1;
    }

    fn add_alias(&mut self, path: String, kind: Kind) {
        let is_new = self.aliases.iter().all(|(it, _)| *it != path);
        // A link to the root must not make every file shared.
        if self.aliases.len() < MAX_ALIASES && is_new && path != "/" {
            self.aliases.push((path, kind));
        }
    }
}

impl<V: FileView> Lookup<'_, V> {
    pub fn at(&mut self, reading: &Reading) {
        match reading {
            Reading::Opened { access, file, size } if access.kind.is_none() => {
                self.opened(access, file.inode, *size == 0);
            }
            Reading::Act(Detail::File(access))
                if matches!(access.op, FileOp::Rename | FileOp::Link | FileOp::Symlink) =>
            {
                self.placed(access);
            }
            // A script is opened by its interpreter, but a compiled hook only by the kernel.
            Reading::Exec { exe, .. } if self.kind_of(exe).is_some() => {
                self.expect(exe, files::at(&self.root(), exe, self.shared), None);
            }
            _ => {}
        }
    }

    fn root(&self) -> V {
        (self.files)()
    }

    fn kind_of(&self, path: &str) -> Option<Kind> {
        let by_alias =
            || self.tracker.aliases.iter().find(|(it, _)| is_at(path, it)).map(|it| it.1);
        self.shared.kind_of(path).or_else(by_alias)
    }

    fn expect(&mut self, path: &str, files: Vec<SharedFile>, writes: Option<Kind>) {
        if !files.is_empty() {
            self.ledger.expect(
                self.actor.time,
                self.actor.process,
                Touch { path: path.into(), files, writes },
            );
        }
    }

    fn opened(&mut self, access: &FileAccess, inode: u64, is_empty: bool) {
        let is_read = access.op == FileOp::Read;
        if !(access.op == FileOp::Write || (is_read && !is_empty)) {
            return;
        }
        let (path, kind) = (&access.path, self.kind_of(&access.path));
        if kind.is_none() && !self.known.has_inode(inode) {
            return;
        }
        let earlier = self.tracker.read.get(path).copied();
        let fresh =
            earlier.filter(|(it, age)| is_read && it.inode == inode && *age == self.tracker.age);
        let file = fresh.map(|it| it.0).or_else(|| files::opened(&self.root(), path, inode));
        // Under any other name, it must be the very file that was written.
        let Some(file) = file.filter(|file| kind.is_some() || self.known.has(*file)) else {
            return;
        };
        if is_read {
            if self.tracker.read.len() >= MAX_PATHS {
                self.tracker.read.clear();
            }
            self.tracker.read.insert(path.clone(), (file, self.tracker.age));
            return self.expect(path, vec![file], None);
        }
        // A file that the sandbox has read does not count as emptied: its content may be written back.
        if is_empty && !access.created && earlier.is_none() {
            self.ledger.add(Fact::Emptied(file, self.actor.time));
        }
        self.wrote(path, vec![file], kind.unwrap_or(Kind::Plain));
    }

    fn placed(&mut self, access: &FileAccess) {
        let (path, kind) = (&access.path, self.shared.kind_of(&access.path));
        let alias = self.kind_of(path).filter(|_| kind.is_none());
        let is_of_shared = || access.from.as_deref().and_then(|it| self.kind_of(it)).is_some();
        if access.op == FileOp::Link
            && is_of_shared()
            && let Some(file) = files::regular(&self.root(), path)
        {
            // The shared file can now be written under another name.
            self.known.add(file);
        }
        if kind.or(alias).is_none() && !self.shared.may_hold(path) {
            return;
        }
        let is_shared = kind.is_some();
        let (root, kind) = (self.root(), kind.or(alias).unwrap_or(Kind::Plain));
        let files = match alias {
            Some(_) => files::regular(&root, path).into_iter().collect(),
            None => files::at(&root, path, self.shared),
        };
        if let Some(text) = access.from.as_deref().filter(|_| access.op == FileOp::Symlink)
            && is_shared
            && files::may_gain_files(&root, path)
        {
            // Events will name the link's target. This finds it if there is no other link on the way.
            let target = collapse_parents(&path_of(path).join("..").join(path_of(text)));
            self.tracker.add_alias(spell(&target), kind);
        }
        self.wrote(path, files, kind);
    }

    fn wrote(&mut self, path: &str, files: Vec<SharedFile>, kind: Kind) {
        self.tracker.age += 1;
        if let ([new], Some((old, _))) = (files.as_slice(), self.tracker.read.get_mut(path))
            && old != new
        {
            self.ledger.add(Fact::Replaced(std::mem::replace(old, *new), *new));
        }
        for file in &files {
            self.known.add(*file);
        }
        self.expect(path, files, Some(kind));
    }
}
