//! Follows each secret through links, renames and mounts: by its inode, and by the names that it is given.

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::OsString,
};

use serde::{Deserialize, Serialize};

use super::Context;
use crate::{
    harness::Specs,
    model::{
        FileAccess, FileId, FileOp, Time,
        file_view::{EntryKind, FileStatus},
        path::rest_of,
        text,
    },
    policy::secrets::{is_env_file, is_work_env, moved_by},
};

const MAX_FILES: usize = 2048;
/// The length of each list of paths.
const MAX_PATHS: usize = 128;

#[derive(Clone, Serialize, Deserialize)]
struct Known {
    name: String,
    /// Where it was last seen.
    path: String,
    /// As `stat` gives it. The kernel's records give another on btrfs and some overlays.
    device: u64,
    born: Option<Time>,
}

/// `path`, with all below it, is what `original` was.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Alias {
    path: String,
    original: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trail {
    /// When monitoring began.
    pub began: Option<Time>,
    /// The places that the sandbox's variables have moved, each with its usual path from a home.
    pub elsewhere: Vec<(String, String)>,
    by_inode: BTreeMap<u64, Vec<Known>>,
    /// Where the places of secrets that are symlinks lead.
    places: Vec<Alias>,
    /// What the sandbox has renamed or linked, oldest first.
    moved: VecDeque<Alias>,
    /// The `.env` files that the sandbox has made, as a test or a checkout does, each with its inode.
    made: VecDeque<(String, u64)>,
}

fn push<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() >= MAX_PATHS {
        list.pop_front();
    }
    list.push_back(item);
}

impl Trail {
    /// `env` is that of the sandbox's own command.
    pub fn note_variables(&mut self, env: &[(OsString, OsString)], harnesses: Specs) {
        let spelled = |text: &OsString| text::from_bytes(text.as_encoded_bytes());
        let moved = env
            .iter()
            .flat_map(|(name, value)| moved_by(&spelled(name), &spelled(value), harnesses));
        self.elsewhere = moved.take(MAX_PATHS).collect();
    }

    pub(super) fn forget_places(&mut self) {
        self.places.clear();
        // The policy that made a file a secret may be gone. Files that have moved are kept, since no scan finds them.
        let moved = &self.moved;
        self.by_inode.retain(|_, all| {
            all.retain(|it| moved.iter().any(|alias| rest_of(&it.path, &alias.path).is_some()));
            !all.is_empty()
        });
    }

    pub(super) fn link_place(&mut self, path: String, original: String) {
        let alias = Alias { path, original };
        if self.places.len() < MAX_PATHS && !self.places.contains(&alias) {
            self.places.push(alias);
        }
    }

    /// A file keeps the first name that it is known by, so that no new name makes it another program's.
    pub(super) fn learn(&mut self, name: &str, path: &str, found: FileStatus) {
        let FileId { device, inode } = found.id;
        if self.by_inode.len() >= MAX_FILES && !self.by_inode.contains_key(&inode) {
            return;
        }
        let all = self.by_inode.entry(inode).or_default();
        let new = Known { name: name.into(), path: path.into(), device, born: found.born };
        match all.iter().position(|known| known.device == device) {
            Some(at) if all[at].born == new.born && !is_work_env(&all[at].name) => {
                all[at].path = new.path;
            }
            Some(at) => all[at] = new,
            None if all.len() < MAX_PATHS => all.push(new),
            None => {}
        }
    }

    /// The name of the secret that an open of a regular file reached.
    pub(super) fn opened(
        &mut self,
        access: &FileAccess,
        file: FileId,
        context: Context,
    ) -> Option<String> {
        let path = access.path.as_str();
        if access.created {
            self.created(path, file, context);
            return None;
        }
        let by_inode = self.by_identity(path, file, context);
        if by_inode.as_deref().is_some_and(|name| !is_work_env(name)) {
            return by_inode;
        }
        let Some(name) = self.by_path(path, Some(file.inode), context) else { return by_inode };
        if by_inode.is_none()
            && let Some(found) = context.view.stat(path).filter(|it| it.id.inode == file.inode)
        {
            self.learn(&name, path, found);
        }
        Some(name)
    }

    fn created(&mut self, path: &str, file: FileId, Context { layout, listed, .. }: Context) {
        // The inode of a deleted file is soon given to another.
        if let Some(all) = self.by_inode.get_mut(&file.inode) {
            all.retain(|known| known.device != file.device);
            if all.is_empty() {
                self.by_inode.remove(&file.inode);
            }
        }
        self.moved.retain(|alias| alias.path != path);
        if is_env_file(path) && layout.in_work(path).is_none() && !listed.singles_out(path) {
            self.made.retain(|(made, _)| made != path);
            push(&mut self.made, (path.into(), file.inode));
        }
    }

    fn by_identity(
        &self,
        path: &str,
        file: FileId,
        Context { view, .. }: Context,
    ) -> Option<String> {
        let all = self.by_inode.get(&file.inode)?;
        let now = view.stat(path).filter(|found| found.id.inode == file.inode);
        let is_it = |known: &&Known| match now {
            // An overlay gives a file a new birth time when it is first changed.
            Some(now) => {
                now.id.device == known.device
                    && (now.born == known.born
                        || view.stat(&known.path).is_some_and(|it| it.id == now.id))
            }
            // The name is gone again, or is one of another mount namespace.
            None => file.device == known.device,
        };
        all.iter().find(is_it).map(|known| known.name.clone())
    }

    /// The path's earlier names, by each alias that covers it, latest first.
    fn originals<'a>(&'a self, path: &'a str) -> impl Iterator<Item = String> + 'a {
        let aliases = self.moved.iter().rev().chain(&self.places);
        aliases
            .filter_map(|it| rest_of(path, &it.path).map(|rest| format!("{}{rest}", it.original)))
    }

    /// The name of the secret at `path`. If it has several, that of a work folder's `.env` is the last choice.
    pub(super) fn by_path(
        &self,
        path: &str,
        inode: Option<u64>,
        context: Context,
    ) -> Option<String> {
        let Context { layout, listed, .. } = context;
        let is_made =
            || self.made.iter().any(|(made, id)| inode.map_or(made == path, |inode| inode == *id));
        let own = layout.secret_at(path, listed).filter(|_| !is_made());
        let names = self.originals(path).filter_map(|it| layout.secret_at(&it, listed));
        names.chain(own).min_by_key(|name| is_work_env(name))
    }

    /// Follows a file operation other than an open.
    pub(super) fn changed(&mut self, access: &FileAccess, context: Context) {
        let path = access.path.as_str();
        match (access.op, &access.from) {
            (FileOp::Delete | FileOp::Mkdir, _) => self.moved.retain(|alias| alias.path != path),
            (FileOp::Rename | FileOp::Link, Some(from)) => self.named(path, from, context),
            _ => {}
        }
    }

    /// What was at `from` is now at `path`. The old name stays an alias, since the two may have been exchanged.
    fn named(&mut self, path: &str, from: &str, context: Context) {
        let Context { view, layout, listed, .. } = context;
        let holds = |it: &str| {
            layout.may_hold_secrets(it, listed) || layout.secret_at(it, listed).is_some()
        };
        let was = self.by_path(from, None, context);
        let original = self.originals(from).find(|it| holds(it)).or_else(|| {
            (was.is_some() || layout.may_hold_secrets(from, listed)).then(|| from.to_owned())
        });
        let name = was.clone().or_else(|| layout.secret_at(path, listed));
        let file = (original.is_some() || name.is_some()).then(|| view.stat(path)).flatten();
        let file = file.filter(|found| found.kind == EntryKind::File);
        // Programs keep caches beside their credentials, whose renames would crowd out the rest.
        let original = original.filter(|_| was.is_some() || file.is_none());
        let carried = self.moved.iter().chain(&self.places).filter_map(|alias| {
            let rest = rest_of(&alias.path, from).filter(|rest| !rest.is_empty())?;
            Some(Alias { path: format!("{path}{rest}"), original: alias.original.clone() })
        });
        let new: Vec<_> =
            carried.chain(original.map(|original| Alias { path: path.into(), original })).collect();
        self.made.retain(|(made, _)| rest_of(made, path).is_none());
        for (made, _) in &mut self.made {
            if let Some(rest) = rest_of(made, from) {
                *made = format!("{path}{rest}");
            }
        }
        for alias in new {
            self.moved.retain(|old| old.path != alias.path);
            push(&mut self.moved, alias);
        }
        let is_made =
            |found: &FileStatus| self.made.iter().any(|(_, inode)| *inode == found.id.inode);
        if let Some((name, found)) = name.zip(file.filter(|found| !is_made(found))) {
            self.learn(&name, path, found);
        }
    }
}
