//! Reading a policy from its file.

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Context;
use sandwatch_core::{
    model::PolicySource,
    policy::{self, Policy},
};
use sandwatch_harness::SPECS;

/// Reads and checks the policy that the user knows as `name`.
pub fn read_policy(
    name: &Path,
    path: &Path,
    cwd: &Path,
    env: &[(OsString, OsString)],
) -> anyhow::Result<(PolicySource, Policy)> {
    let source = read_source(name, File::open(path), cwd, env)?;
    let policy = Policy::parse(&source, SPECS)?;
    Ok((source, policy))
}

pub fn read_source(
    name: &Path,
    file: io::Result<File>,
    cwd: &Path,
    env: &[(OsString, OsString)],
) -> anyhow::Result<PolicySource> {
    let name = name.to_string_lossy();
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(policy::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("can't read the policy {name}"))?;
    Ok(policy::source(&name, &bytes, cwd, env)?)
}

/// The folder that a policy's relative paths start from.
pub fn working_folder() -> anyhow::Result<PathBuf> {
    env::current_dir().context("can't tell the working folder: change to one that exists")
}
