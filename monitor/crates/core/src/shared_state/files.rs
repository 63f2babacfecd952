//! Resolves a sandbox's paths to file identities.

use crate::{
    model::{
        SharedFile,
        file_view::{EntryKind, FileStatus, FileView},
    },
    policy::shared::SharedPaths,
};

/// How many names are read in a folder that is moved or linked into place.
const MAX_NAMES: usize = 512;
const MAX_DEPTH: usize = 8;

fn identity(found: FileStatus) -> SharedFile {
    SharedFile {
        device: found.id.device,
        inode: found.id.inode,
        born: found.born.map_or(0, |it| it.0),
    }
}

/// Follows the symlinks above the path, and not one at its end.
fn entry(view: &dyn FileView, path: &str) -> Option<FileStatus> {
    view.stat(path).or_else(|| {
        let (folder, name) = path.rsplit_once('/')?;
        let real = view.resolve(folder);
        (real != folder).then(|| view.stat(&format!("{}/{name}", real.trim_end_matches('/'))))?
    })
}

pub fn target(view: &dyn FileView, path: &str) -> Option<FileStatus> {
    view.stat(&view.resolve(path))
}

/// The file that was opened at a path. If it is no longer there, its time of birth is not known.
pub fn opened(view: &dyn FileView, path: &str, inode: u64) -> Option<SharedFile> {
    let folders = path.rmatch_indices('/').map(|(at, _)| &path[..at.max(1)]);
    let nearest = identity([path].into_iter().chain(folders).find_map(|it| entry(view, it))?);
    Some(if nearest.inode == inode { nearest } else { SharedFile { inode, born: 0, ..nearest } })
}

pub fn regular(view: &dyn FileView, path: &str) -> Option<SharedFile> {
    entry(view, path).filter(|it| it.kind == EntryKind::File).map(identity)
}

/// Whether a symlink leads to nothing yet, or to a folder of the same owner.
pub fn may_gain_files(view: &dyn FileView, link: &str) -> bool {
    entry(view, link).is_some_and(|found| {
        target(view, link)
            .is_none_or(|end| end.kind == EntryKind::Folder && end.owner == found.owner)
    })
}

/// The shared files that are now at a path, or behind it, or in it.
pub fn at(view: &dyn FileView, path: &str, shared: &SharedPaths) -> Vec<SharedFile> {
    let (mut files, mut room, mut ahead) = (Vec::new(), MAX_NAMES, vec![(path.to_owned(), 0)]);
    while let Some((path, depth)) = ahead.pop() {
        let is_shared = shared.kind_of(&path).is_some();
        let found = (is_shared || shared.may_hold(&path)).then(|| entry(view, &path)).flatten();
        let found = found.and_then(|found| match found.kind {
            // A link to the C library must not make every later process a reader.
            EntryKind::Symlink => target(view, &path).filter(|it| it.owner == found.owner),
            _ => Some(found),
        });
        match found {
            Some(found) if found.kind == EntryKind::File && is_shared => {
                files.push(identity(found));
            }
            Some(found) if found.kind == EntryKind::Folder && depth < MAX_DEPTH => {
                let names = view.names(&view.resolve(&path), room);
                room -= names.len();
                ahead.extend(names.iter().map(|name| (format!("{path}/{name}"), depth + 1)));
            }
            _ => {}
        }
    }
    files
}
