//! The files outside a repository that git's config names.

use std::path::PathBuf;

use anyhow::Result;
use sandwatch_core::{
    model::text::{self, path::path_of},
    policy::Right,
};

use super::{Layout, Site, repository::Repository, shown, walk::Walk};
use crate::sandbox::git::Git;

/// Without these, git would go on and make another commit than it does outside.
const NEEDED: [&str; 2] = ["core.excludesfile", "core.attributesfile"];
const HOOKS: &str = "core.hookspath";
const OTHERS: [&str; 6] = [
    HOOKS,
    "blame.ignorerevsfile",
    "commit.template",
    "diff.orderfile",
    "init.templatedir",
    "mailmap.file",
];

/// The files named in git's config that a git outside the sandbox takes commands from.
#[derive(Default)]
pub struct GitFiles {
    /// Included config files, from which an outside git takes commands.
    pub includes: Vec<PathBuf>,
    /// The folder that `core.hooksPath` names.
    pub hooks: Option<PathBuf>,
}

/// Shows the user's own config files and what they name. If git needs a file that stays hidden, its folder
/// becomes read-only, so that it can't commit what it would not commit outside.
pub fn show(
    layout: &mut Layout,
    site: &Site,
    git: &Git,
    repository: Option<&Repository>,
) -> Result<GitFiles> {
    let top = repository.map_or("/".as_ref(), |it| it.work_tree.as_path());
    let folder = site.variable("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let folder = folder.or_else(|| Some(site.home()?.join(".config"))).map(|it| it.join("git"));
    let in_folder = |name| folder.as_ref().map(|it| it.join(name));
    let chosen =
        ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].map(|it| site.variable(it).map(Into::into));
    let usual = [site.home().map(|it| it.join(".gitconfig")), in_folder("config")];
    let mut files = GitFiles::default();
    for path in usual.into_iter().chain(chosen).flatten().filter(|it| it.is_absolute()) {
        layout.show(&path, site)?;
        files.includes.push(path);
    }

    let args = ["config", "--list", "--null", "--show-scope", "--show-origin"];
    let listing = text::from_bytes(&git.ask(top, &args, &[]).unwrap_or_default());
    let fields: Vec<_> = listing.split('\0').collect();
    let settings = fields.as_chunks().0.iter().filter_map(|&[scope, origin, entry]| {
        let (key, value) = entry.split_once('\n')?;
        Some((key, value, scope, top.join(path_of(origin.strip_prefix("file:")?))))
    });
    let mut lacking = Vec::new();
    for (key, name) in NEEDED.into_iter().zip(["ignore", "attributes"]) {
        let default = in_folder(name).filter(|_| settings.clone().all(|(set, ..)| set != key));
        if let Some(path) = default
            && !layout.show(&path, site)?
        {
            lacking.push((format!("git's {name} file"), path, true));
        }
    }
    for (key, value, scope, origin) in settings {
        let is_include = key.starts_with("include") && key.rsplit('.').next() == Some("path");
        let is_needed = is_include || NEEDED.contains(&key);
        if value.is_empty() || !(is_needed || OTHERS.contains(&key)) {
            continue;
        }
        let path = match (value.strip_prefix("~/").zip(site.home()), origin.parent()) {
            (Some((rest, home)), _) => home.join(path_of(rest)),
            (None, Some(folder)) if is_include => folder.join(path_of(value)),
            (None, _) => top.join(path_of(value)),
        };
        let origin = Walk::of(&origin, site.user)?;
        let is_global = ["system", "global"].contains(&scope);
        let is_trusted =
            is_global && !layout.is_exposed(&origin.end) && !layout.may_be_planted(&origin);
        let target = Walk::of(&path, site.user)?;
        let is_there =
            if is_trusted { layout.show(&path, site)? } else { layout.keep_links(target) };
        if !is_there {
            lacking.push((format!("{key} in {}", shown(&origin.end)), path.clone(), is_needed));
        }
        if is_include {
            files.includes.push(path);
        } else if key == HOOKS {
            files.hooks = Some(path);
        }
    }
    if let Some(repository) = repository {
        lacking.extend(hidden_alternates(layout, site, repository)?);
        for (what, path, is_needed) in lacking {
            let outcome = if is_needed {
                "can read the repository but not change it"
            } else {
                "does without it"
            };
            layout.notes.push(format!(
                "{} is hidden ({}), so git {outcome}: add it to [files] read, and keep it out of `deny`",
                shown(&path),
                text::printable(&what, 500),
            ));
            if is_needed {
                layout.narrow(&repository.common);
            }
        }
    }
    Ok(files)
}

/// The alternate object folders that are hidden. A sandbox can write their list, so it grants no access.
fn hidden_alternates(
    layout: &Layout,
    site: &Site,
    repository: &Repository,
) -> Result<Vec<(String, PathBuf, bool)>> {
    let objects = repository.common.join("objects");
    let list = site.read(&objects.join("info/alternates"))?;
    let mut hidden = Vec::new();
    for line in text::from_bytes(&list).lines() {
        let walk = Walk::of(&objects.join(path_of(line)), site.user)?;
        if walk.exists && layout.files.right(&walk.end) == Right::Deny {
            hidden.push(("objects that the repository borrows".into(), walk.end, true));
        }
    }
    Ok(hidden)
}
