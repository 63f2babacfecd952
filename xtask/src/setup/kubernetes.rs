//! Helm, and an API server to give its output to. Debian has neither.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::conda;
use crate::{
    places,
    shell::{say, which},
};

const PROGRAMS: [&str; 3] = ["etcd", "helm", "kube-apiserver"];
const PACKAGES: [&str; 3] = ["etcd", "kubernetes-helm=4", "kubernetes-server=1.34"];

fn prefix() -> Result<PathBuf> {
    Ok(places::cache()?.join("kubernetes"))
}

fn find(program: &str) -> Option<PathBuf> {
    let cached = prefix().ok()?.join("bin").join(program);
    if cached.exists() { Some(cached) } else { which(program) }
}

pub fn install() -> Result<()> {
    fs::create_dir_all(places::cache()?)?;
    // Another checkout may be installing too.
    let guard = File::create(prefix()?.with_extension("lock"))?;
    guard.lock()?;
    if PROGRAMS.iter().all(|program| find(program).is_some()) {
        return Ok(());
    }
    let list = PROGRAMS.join(", ");
    say(format!("installing {list} with micromamba, in {}", prefix()?.display()));
    conda::install(&prefix()?, &PACKAGES, &list)
}

/// Puts the programs beside the workspace's own, where the tests look: sudo drops HOME and PATH.
pub fn link(folder: &Path) -> Result<()> {
    for program in PROGRAMS {
        let link = folder.join(program);
        let _ = fs::remove_file(&link);
        symlink(find(program).with_context(|| format!("{program} is not installed"))?, link)?;
    }
    Ok(())
}
