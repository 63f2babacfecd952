//! Finding a policy's file, and reading it.

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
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
    let bytes = file.and_then(contents).with_context(|| format!("can't read the policy {name}"))?;
    let included = &mut |path: &Path| open_regular(path).and_then(contents);
    Ok(policy::source_with_includes(&name, &bytes, cwd, env, included)?)
}

/// Reads at most one byte more than a policy may have, so that an oversized one is noticed.
pub fn contents(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(policy::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// A sandbox may have put a pipe in the file's place, and a monitor must not wait on it.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

/// The name under which a project's policy and caches are kept. `folder` has no symlink in it.
pub fn project_name(folder: &Path) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let name: String = folder
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .take(40)
        .map(plain)
        .collect();
    format!("{name}-{}", &blake3::hash(folder.as_os_str().as_encoded_bytes()).to_hex()[..12])
}

/// `$XDG_CONFIG_HOME` or the like, or else its usual folder at home.
pub fn user_folder(env: &[(OsString, OsString)], variable: &str, usual: &str) -> Option<PathBuf> {
    let folder = |wanted: &str| {
        let (_, value) = env.iter().find(|(name, _)| name == wanted)?;
        Some(PathBuf::from(value)).filter(|path| path.is_absolute())
    };
    folder(variable).or_else(|| Some(folder("HOME")?.join(usual)))
}

/// Holds every project's policy.
pub fn projects_folder(env: &[(OsString, OsString)]) -> Option<PathBuf> {
    Some(user_folder(env, "XDG_CONFIG_HOME", ".config")?.join("sandwatch/projects"))
}

/// Where `sandwatch init` writes the policy of the project in `folder`.
pub fn of_project(folder: &Path, env: &[(OsString, OsString)]) -> Option<PathBuf> {
    Some(projects_folder(env)?.join(project_name(folder)).join("policy.toml"))
}

/// The policy of the nearest project that holds `cwd`, and that project's folder.
pub fn find_project<'a>(
    cwd: &'a Path,
    env: &[(OsString, OsString)],
) -> Option<(PathBuf, &'a Path)> {
    let policies = cwd.ancestors().filter_map(|folder| Some((of_project(folder, env)?, folder)));
    { policies }.find(|(policy, _)| policy.symlink_metadata().is_ok())
}

/// The folder that a policy's relative paths start from.
pub fn working_folder() -> anyhow::Result<PathBuf> {
    env::current_dir().context("can't tell the working folder: change to one that exists")
}
