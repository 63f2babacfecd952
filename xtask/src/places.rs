//! Where things are kept.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Tools and kernels that every checkout of this user shares.
pub fn cache() -> Result<PathBuf> {
    let home = env::home_dir().context("can't find the home folder; set HOME")?;
    Ok(home.join(".cache/sandwatch-dev"))
}
