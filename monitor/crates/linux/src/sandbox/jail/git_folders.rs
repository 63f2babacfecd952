//! Protection for the git folders that the sandbox can write.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sandwatch_core::{
    jail::{GIT_COMMON, GIT_CONFIGS, GIT_HOOKS},
    policy::{FileEntry, Right},
};

use super::{
    Layout, Site,
    repository::{Repository, follow, record_owner},
    walk::Walk,
};
use crate::sandbox::{
    nofollow,
    protected::{Allows, GIT_COMMON_PLACEHOLDER, Mount, Placeholder, Protected},
};

/// Whether a policy's entry protects a git file that this module protects anyway, without breaking git.
pub fn supersedes(entry: &FileEntry) -> bool {
    let names = GIT_CONFIGS.into_iter().chain([GIT_HOOKS, GIT_COMMON]);
    entry.right == Right::Read && { names }
        .any(|it| entry.path.ends_with(Path::new(".git").join(it)))
}

/// Protects every git folder that the search of the project found. Gives the files that hooks there link to.
pub fn protect(layout: &mut Layout, site: &Site, own: Option<&Repository>) -> Result<Vec<PathBuf>> {
    // From a linked worktree, the main one is hidden.
    if let Some(own) = own.filter(|it| it.folder != it.common) {
        for name in ["HEAD", "index", "modules"] {
            layout.protect(Protected::read_only(own.common.join(name), Allows::Anything));
        }
    }
    let mut linked = Vec::new();
    for folder in layout.found.git_folders.clone() {
        let is_own = own.is_some_and(|it| [&it.folder, &it.common].contains(&&folder));
        if layout.files.right(&folder) != Right::Write {
            continue;
        }
        if record_owner(&folder).is_some() {
            protect_record(layout, site, &folder, is_own)?;
        } else if is_own
            || folder.iter().any(|it| it == ".git")
            || own.is_some_and(|it| folder.starts_with(&it.common))
        {
            linked.extend(protect_repository(layout, site, &folder)?);
        } else {
            // A bare repository may be a test's data, which git must be able to check out.
            for protected in Protected::in_git_folder(&folder) {
                layout.protect(protected);
            }
        }
    }
    for pointer in layout.found.git_pointers.clone() {
        let is_own = own.is_some_and(|it| pointer == it.work_tree.join(".git"));
        let mount = is_own.then_some(Mount::ReadOnly);
        layout.protect(Protected::new(pointer, mount, Allows::PointerIntoProject));
    }
    Ok(linked)
}

fn protect_repository(layout: &mut Layout, site: &Site, folder: &Path) -> Result<Vec<PathBuf>> {
    let common = Protected::read_only(folder.join(GIT_COMMON), Allows::Nothing);
    let config = site.read(&folder.join("config"))?;
    let names_work_tree = |line: &str| {
        line.split('=').next().is_some_and(|it| it.trim().eq_ignore_ascii_case("worktree"))
    };
    if String::from_utf8_lossy(&config).lines().any(names_work_tree) {
        layout.protect(common);
    } else {
        layout.protect(common.or_placeholder(Placeholder::File(GIT_COMMON_PLACEHOLDER.into())));
    }
    let mut linked = Vec::new();
    let hooks = Walk::of(&folder.join(GIT_HOOKS), site.user)?;
    if hooks.links.is_empty() {
        let hooks = Protected::read_only(hooks.end, Allows::Samples);
        layout.protect(hooks.or_placeholder(Placeholder::Folder));
    } else {
        linked.push(folder.join(GIT_HOOKS));
    }
    let hooks = site.user.on_files(|| Ok(nofollow::list(&folder.join(GIT_HOOKS))))?;
    linked.extend(hooks.unwrap_or_default().into_iter().filter(|it| it.is_symlink()));
    for name in GIT_CONFIGS {
        if folder.join(name).is_symlink() {
            linked.push(folder.join(name));
        } else {
            protect_config(layout, folder, name);
        }
    }
    Ok(linked)
}

/// Git saves a config by renaming a new file over it, which a mount would refuse. But it first follows a link. So
/// the sandbox sees a link to a working copy there, and the keeper saves the copy's inert changes.
fn protect_config(layout: &mut Layout, folder: &Path, name: &str) {
    let link = layout.private_folder(folder).join(format!("{name}.copy.link"));
    let config = Protected::new(folder.join(name), Some(Mount::StandIn(link)), Allows::InertKeys);
    layout.protect(config.or_placeholder(Placeholder::File(String::new())));
}

fn protect_record(layout: &mut Layout, site: &Site, record: &Path, is_own: bool) -> Result<()> {
    if is_own {
        for name in [GIT_COMMON, "gitdir"] {
            layout.protect(Protected::read_only(record.join(name), Allows::Nothing));
        }
        protect_config(layout, record, "config.worktree");
        return Ok(());
    }
    match follow(&record.join("gitdir"), site.user)?.filter(|it| layout.is_beyond_reach(it)) {
        Some(dot_git) => {
            layout.protect(Protected::read_only(record.into(), Allows::Anything));
            // Without this file, git takes the worktree for one that is gone, and tries to prune it.
            if follow(&dot_git, site.user)?.as_deref() == Some(record) {
                layout.grant(&dot_git, Right::Read);
            }
        }
        None => Protected::in_git_folder(record).into_iter().for_each(|it| layout.protect(it)),
    }
    Ok(())
}
