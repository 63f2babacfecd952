//! Where the links on PATH and in virtual environments lead.

use std::{
    env,
    ffi::OsStr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use sandwatch_core::policy::Right;

use super::{Layout, Site, walk::Walk};
use crate::sandbox::entries;

/// What a program needs of the prefix that it was installed in. The rest may hold settings and logins.
const PREFIX_PARTS: [&str; 6] = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"];
const VENV_MARK: &str = "pyvenv.cfg";

/// Shows the programs that a visible folder of PATH links to, and the interpreters of the project's environments.
pub fn show(layout: &mut Layout, site: &Site, tops: &[&Path]) -> Result<()> {
    let mut venvs: Vec<PathBuf> =
        site.variable("VIRTUAL_ENV").map(Into::into).into_iter().collect();
    venvs.extend(tops.iter().flat_map(|top| entries(top)).map(|it| it.path()));
    for folder in env::split_paths(site.variable("PATH").unwrap_or_default()) {
        let folder = Walk::of(&site.cwd.join(folder), site.user)?;
        if layout.files.right(&folder.end) == Right::Deny || layout.may_be_planted(&folder) {
            continue;
        }
        venvs.extend(folder.end.parent().map(Path::to_owned));
        for link in entries(&folder.end).filter(|it| it.file_type().is_ok_and(|it| it.is_symlink()))
        {
            let walk = Walk::of(&link.path(), site.user)?;
            if is_program(&walk.end) && !layout.may_be_planted(&walk) {
                layout.links.extend(walk.links);
                venvs.extend(show_installed(layout, site, &walk.end)?);
            }
        }
    }
    for venv in venvs.iter().filter(|it| it.join(VENV_MARK).is_file()) {
        // A sandbox can plant this link, so it is followed only to what is itself a Python installation.
        let walk = Walk::of(&venv.join("bin/python"), site.user)?;
        if is_python(&walk.end) && !layout.is_exposed(&walk.end) {
            layout.links.extend(walk.links);
            show_installed(layout, site, &walk.end)?;
        }
    }
    Ok(())
}

/// Shows a program with the files that were installed with it. Gives its prefix, if it has one.
fn show_installed(layout: &mut Layout, site: &Site, program: &Path) -> Result<Option<PathBuf>> {
    if layout.files.right(program) != Right::Deny {
        return Ok(None);
    }
    let packages = program.ancestors().filter(|it| it.ends_with("node_modules")).last();
    let prefix = prefix_of(program).filter(|it| it.join("lib").is_dir() && !site.holds_home(it));
    let parts = prefix.iter().flat_map(|prefix| PREFIX_PARTS.map(|part| prefix.join(part)));
    for path in packages.map(Path::to_owned).into_iter().chain(parts).chain([program.into()]) {
        layout.show(&path, site)?;
    }
    Ok(prefix.map(Path::to_owned))
}

fn prefix_of(program: &Path) -> Option<&Path> {
    program.parent().filter(|it| it.ends_with("bin"))?.parent()
}

pub(super) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
}

fn is_python(program: &Path) -> bool {
    let name = program.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let has_library =
        |prefix: &Path| entries(&prefix.join("lib")).any(|it| it.path().join("os.py").is_file());
    (name.starts_with("python") || name.starts_with("pypy"))
        && is_program(program)
        && prefix_of(program).is_some_and(has_library)
}
