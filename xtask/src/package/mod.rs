//! `cargo xtask package`.

mod binary;
mod deb;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
pub use binary::library;

use crate::{
    places,
    setup::apt,
    shell::{Run, cargo, say},
};

const TOOLS: &[(&str, &str)] = &[("cc", "build-essential"), ("dpkg-deb", "dpkg"), ("gzip", "gzip")];

pub fn release() -> Result<()> {
    apt::programs(TOOLS)?;
    let folder = fresh(places::target().join("package"))?;
    say("building a static release of sandwatch");
    binary::release(&folder.join("sandwatch"))?;
    pack(&folder, deb::Compression::Small)
}

pub fn debug() -> Result<()> {
    apt::programs(TOOLS)?;
    let messages = cargo()
        .args(["build", "--locked", "--package", "sandwatch", "--package", "sandwatch-tests"])
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    for_tests(&library(&messages)?)
}

/// Packs the debug build that the other tests use, which costs one link.
pub fn for_tests(library: &Path) -> Result<()> {
    apt::programs(TOOLS)?;
    let folder = fresh(places::target().join("debug/package"))?;
    say("linking the debug build statically");
    binary::relink(library, &folder.join("sandwatch"))?;
    pack(&folder, deb::Compression::None)
}

fn pack(folder: &Path, compression: deb::Compression) -> Result<()> {
    let binary = folder.join("sandwatch");
    binary::ensure_static(&binary)?;
    let package = deb::build(&binary, folder, compression)?;
    say(format!("made {} and {}", binary.display(), package.display()));
    Ok(())
}

fn fresh(folder: PathBuf) -> Result<PathBuf> {
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}
