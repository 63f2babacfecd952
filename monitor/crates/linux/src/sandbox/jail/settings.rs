//! Protection for the paths that a policy keeps from the sandbox inside a folder that it may write.

use std::{
    collections::BTreeSet,
    fs::Metadata,
    path::{Path, PathBuf},
};

use anyhow::Result;
use sandwatch_core::{
    harness::{Spec, Specs},
    model::text,
    policy::{FileEntry, Right},
};

use super::{Layout, Site, repository::Repository, walk::Walk};
use crate::sandbox::{
    nofollow,
    protected::{Allows, Mount, Placeholder, Protected},
};

/// Settings that projects keep in git, as they do the harnesses' folders. Git must be able to check them out, so a
/// tracked one has no mount.
const PROJECT_SETTINGS: [&str; 3] = [".envrc", ".mcp.json", ".vscode"];

/// Where an environment variable has moved a harness's folder.
fn moved_folder(harness: &Spec, site: &Site) -> Option<PathBuf> {
    site.variable(harness.variable()).map(|it| harness.moved_folder(it.as_ref()))
}

/// Entries for the settings of each harness whose folder the policy opens, where it protects any of them itself.
/// A list that was written for an older harness then covers what a newer one reads too.
pub fn of_harnesses(layout: &Layout, site: &Site) -> Result<Vec<FileEntry>> {
    let mut entries = Vec::new();
    let folders = site.harnesses.each().flat_map(|harness| {
        let moved = moved_folder(harness, site).map(|it| site.cwd.join(it));
        let usual = site.home().map(|it| it.join(harness.folder));
        moved.into_iter().chain(usual).map(move |folder| (harness, folder))
    });
    for (harness, folder) in folders {
        let folder = Walk::of(&folder, site.user)?.end;
        let written = &layout.files.entries;
        let narrows = |it: &FileEntry| it.right == Right::Read && it.path.parent() == Some(&folder);
        if layout.files.right(&folder) != Right::Write || !written.iter().any(narrows) {
            continue;
        }
        for name in harness.protected {
            let path = folder.join(name.trim_end_matches('/'));
            if written.iter().chain(&entries).all(|it| it.path != path) {
                let is_folder = name.ends_with('/');
                entries.push(FileEntry { is_folder, ..FileEntry::unwritten(path, Right::Read) });
            }
        }
    }
    Ok(entries)
}

/// Protects each `read` and `deny` entry in a writable folder. Any path in `checked_out` counts as a setting.
pub fn protect(
    layout: &mut Layout,
    site: &Site,
    repository: Option<&Repository>,
    checked_out: &[PathBuf],
) -> Result<()> {
    let files = layout.files.clone();
    let protected: BTreeSet<_> = layout.protected.iter().map(|it| it.path.clone()).collect();
    let narrows = |entry: &&FileEntry| {
        files.right(&entry.path) == entry.right
            && entry.right != Right::Write
            && !protected.contains(&entry.path)
            && entry.path.parent().is_some_and(|it| files.right(it) > entry.right)
    };
    let entries: Vec<_> = files.entries.iter().filter(narrows).collect();
    let is_setting = |entry: &FileEntry| {
        let inside = repository.and_then(|it| entry.path.strip_prefix(&it.work_tree).ok());
        let is_named = inside.is_some_and(|it| {
            let mut names =
                PROJECT_SETTINGS.into_iter().chain(site.harnesses.all(|it| it.in_project));
            names.any(|name| it.ancestors().any(|part| part.ends_with(name)))
        });
        entry.right == Right::Read && (is_named || checked_out.contains(&entry.path))
    };
    let settings: Vec<_> = entries.iter().filter(|it| is_setting(it)).map(|it| &*it.path).collect();
    let known = repository.map(|it| (it.tracked(&settings), it.committed(&settings)));
    let (tracked, committed) = known.unwrap_or_default();
    let tracked_paths: Vec<_> = tracked.iter().map(|(path, _)| path.as_path()).collect();

    for entry in entries {
        let path = entry.path.clone();
        let found = layout.on_host(&path);
        let blobs = tracked.iter().chain(&committed).filter(|it| it.0.starts_with(&path));
        let blobs: BTreeSet<_> =
            blobs.map(|(path, id)| (text::path::spell(path), id.clone())).collect();
        let is_loose_file =
            found.as_ref().is_some_and(|it| !it.is_dir()) && !tracked_paths.contains(&&*path);
        let is_in_work_tree = repository.is_some_and(|it| path.starts_with(&it.work_tree));
        // Husky writes its hooks again at each install, as they were, and fails if it can't.
        let is_rewritten = is_setting(entry)
            && checked_out.contains(&path)
            && found.as_ref().is_some_and(Metadata::is_dir)
            && is_in_work_tree;
        if is_rewritten || is_setting(entry) && !blobs.is_empty() && !is_loose_file {
            layout.files.entries.retain(|it| it.path != path);
            let loose =
                site.user.on_files(|| Ok(untracked_in(&path, &tracked_paths, site.harnesses)))?;
            for loose in loose.into_iter().filter(|_| !is_rewritten) {
                layout.protect(Protected::read_only(loose, Allows::Nothing));
            }
            layout.protect(Protected::new(path, None, Allows::Checkouts(blobs)));
            continue;
        }
        let is_writable = path.parent().is_some_and(|it| files.right(it) == Right::Write);
        let (mount, allows) = match entry.right {
            // What is hidden may be a secret, of which no copy is kept.
            Right::Deny if found.is_some() || !is_writable => (Mount::Hidden, Allows::Anything),
            Right::Deny => (Mount::Hidden, Allows::Nothing),
            _ => (Mount::ReadOnly, Allows::Nothing),
        };
        let placeholder = match (entry.is_folder, is_in_work_tree) {
            _ if !is_writable => None,
            (true, true) => Some(Placeholder::IgnoredFolder),
            (true, false) => Some(Placeholder::Folder),
            (false, _) => empty_setting(&path, site).map(|it| Placeholder::File(it.into())),
        };
        layout.protected.push(Protected { path, mount: Some(mount), allows, placeholder });
    }
    Ok(())
}

/// For a harness's settings file at home: a content that means the same as no file.
fn empty_setting(path: &Path, site: &Site) -> Option<&'static str> {
    let name = path.file_name()?.to_str()?;
    let is_listed = site.harnesses.all(|it| it.protected).any(|it| it == name);
    let empty = if path.extension().is_some_and(|it| it == "json") { "{}\n" } else { "" };
    let folder = path.parent()?;
    let is_at_home = site.harnesses.each().any(|it| {
        folder.ends_with(it.folder) || moved_folder(it, site).is_some_and(|it| it == folder)
    });
    // A harness may read only the first `.env` that it finds.
    let shadows = name == ".env" && site.home().is_some_and(|it| it.join(name).exists());
    (is_listed && !shadows && is_at_home && !path.starts_with(site.cwd)).then_some(empty)
}

/// The files and folders in a folder that hold nothing tracked.
fn untracked_in(folder: &Path, tracked: &[&Path], harnesses: Specs) -> Vec<PathBuf> {
    let mut untracked = Vec::new();
    for path in nofollow::list(folder).unwrap_or_default() {
        if tracked.iter().any(|it| it.starts_with(&path)) {
            untracked.extend(untracked_in(&path, tracked, harnesses));
        } else if !harnesses.holds_worktrees(&path) {
            untracked.push(path);
        }
    }
    untracked
}
