//! The static binary. It has glibc inside, so only its last link differs from any other build's.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use object::Object;
use serde_json::Value;

use crate::{
    places,
    shell::{Run, cargo},
};

const STATIC: &str = "-Ctarget-feature=+crt-static";

pub fn release(output: &Path) -> Result<()> {
    cargo()
        .args(["rustc", "--locked", "--release", "--package", "sandwatch", "--bin", "sandwatch"])
        .args(["--", STATIC])
        .run()?;
    fs::copy(places::target().join("release/sandwatch"), output)?;
    Ok(())
}

/// Finds the monitor's library in cargo's JSON messages.
pub fn library(messages: &str) -> Result<PathBuf> {
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut files = messages
        .filter(|message| message["target"]["name"] == "sandwatch")
        .filter_map(|message| message["filenames"][0].as_str().map(PathBuf::from));
    files
        .find(|file| file.extension().is_some_and(|extension| extension == "rlib"))
        .context("cargo did not build the monitor's library")
}

/// `cargo rustc` takes one package, whose dependencies have other features than the workspace's and would be rebuilt.
pub fn relink(library: &Path, output: &Path) -> Result<()> {
    let flag = |name: &str, path: &Path| {
        let mut flag = OsString::from(name);
        flag.push(path);
        flag
    };
    Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
        .current_dir(places::workspace())
        .args(["monitor/src/main.rs", "--edition=2024", "-Cstrip=debuginfo", STATIC])
        .arg(flag("--extern=sandwatch=", library))
        .arg(flag("-Ldependency=", &places::target().join("debug/deps")))
        .arg("-o")
        .arg(output)
        .run()
}

pub fn ensure_static(binary: &Path) -> Result<()> {
    let bytes = fs::read(binary)?;
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes)?;
    ensure!(
        file.section_by_name(".interp").is_none() && file.imports()?.is_empty(),
        "{} needs shared libraries; is glibc's libc.a installed?",
        binary.display()
    );
    Ok(())
}
