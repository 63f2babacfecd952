//! Fits a jail to the project that it is started in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sandwatch_core::policy::{FileEntry, Right};

use super::{
    Layout, Site, git_files, git_folders, git_view, programs, repository::Repository, settings,
    walk::Walk,
};
use crate::sandbox::{git::Git, scan};

/// Shows what the project points to, since a program would take a hidden file for an absent one and act on that.
/// Also decides which paths are protected. Creates no file.
pub fn follow(layout: &mut Layout, site: &Site, enforces: bool) -> Result<()> {
    let is_jail = layout.files.is_jail;
    let git = Git::find(site.user, site.env);
    let repository = Repository::show(layout, site, git.clone())?;
    let mut files = git_files::GitFiles::default();
    let mut run_by_git = Vec::new();
    if is_jail {
        if let Some(git) = &git {
            files = git_files::show(layout, site, git, repository.as_ref())?;
        }
        let top = repository.as_ref().map(|it| it.work_tree.as_path());
        programs::show(layout, site, &[site.cwd, top.unwrap_or(site.cwd)])?;

        let of_harnesses = settings::of_harnesses(layout, site)?;
        layout.add(&of_harnesses, site, enforces)?;
        layout.project = folders(layout, site, repository.as_ref())?;
        layout.found = scan::below(&layout.project, site.user)?;
        let linked = git_folders::protect(layout, site, repository.as_ref())?;
        // Husky's hooks are in `.husky/_`, and run the scripts in the folder above.
        let hooks = files.hooks.as_deref();
        let hooks = hooks.and_then(|it| if it.ends_with("_") { it.parent() } else { Some(it) });
        for path in hooks.into_iter().chain(linked.iter().chain(&files.includes).map(AsRef::as_ref))
        {
            run_by_git.extend(keep_from_sandbox(layout, path)?);
        }
    }
    let with_git = repository.as_ref().filter(|it| it.git.is_some());
    settings::protect(layout, site, with_git, &run_by_git)?;
    with_git.map_or(Ok(()), |it| git_view::adjust(layout, site, it, files.hooks.as_deref()))
}

/// Makes a file that an outside git runs read-only, if it would be writable. Gives it with its links followed.
fn keep_from_sandbox(layout: &mut Layout, path: &Path) -> Result<Option<PathBuf>> {
    let Walk { end, .. } = layout.fix_links(path)?;
    let is_named = layout.files.entries.iter().any(|it| it.path == end);
    if is_named || end.starts_with("/dev") || layout.files.right(&end) != Right::Write {
        return Ok(None);
    }
    layout.files.entries.push(FileEntry::unwritten(end.clone(), Right::Read));
    Ok(Some(end))
}

/// The writable folders in which a person works. Temporary folders, and the dot-folders at home that hold caches and
/// programs' state, are not among them.
fn folders(layout: &Layout, site: &Site, repository: Option<&Repository>) -> Result<Vec<PathBuf>> {
    let resolve =
        |path: Option<&Path>| path.map(|it| Walk::of(it, site.user).map(|it| it.end)).transpose();
    let (home, temp) = (resolve(site.home())?, resolve(site.variable("TMPDIR").map(Path::new))?);
    let is_scratch = |path: &Path| {
        let name = home.as_ref().and_then(|it| path.strip_prefix(it).ok()?.iter().next());
        name.is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
            || site.holds_home(path)
            || Some(path) == temp.as_deref()
            || ["/tmp", "/var/tmp"].map(Path::new).contains(&path)
            || ["/dev", "/run", "/sys"].iter().any(|it| path.starts_with(it))
    };
    let entries =
        layout.files.entries.iter().map(|it| it.path.as_path()).filter(|it| !is_scratch(it));
    let mut folders: Vec<_> =
        entries.chain([site.cwd]).chain(repository.map(|it| it.common.as_path())).collect();
    folders.retain(|it| {
        layout.files.right(it) == Right::Write && layout.on_host(it).is_some_and(|it| it.is_dir())
    });
    folders.sort_unstable();
    folders.dedup_by(|later, earlier| later.starts_with(earlier));
    Ok(folders.into_iter().map(Path::to_owned).collect())
}
