//! The real agent harnesses, at the versions in `tests/harnesses/package-lock.json`.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::apt;
use crate::{
    places,
    shell::{Run, say},
};

/// Outside the checkout and HOME, since the tests run the harnesses as a user who can read neither.
pub const SHARED: &str = "/var/tmp/sandwatch-dev";

pub fn install() -> Result<()> {
    super::servers::install()?;
    super::browser::install()?;
    npm_install("tests/harnesses", "harnesses", &["node", "claude", "opencode"])?;
    super::releases::install_for_tests()?;
    npm_install("tests/harnesses/gemini", "gemini", &[])
}

/// Installs the packages that `source` locks. Each of `programs` needs its install script, and is tried.
pub fn npm_install(source: &str, name: &str, programs: &[&str]) -> Result<()> {
    let folder = Path::new(SHARED).join(name);
    own_folder(Path::new(SHARED))?;
    own_folder(&folder)?;
    // Another checkout may be installing too.
    let guard = File::open(&folder)?;
    guard.lock()?;

    let source = places::workspace().join(source);
    let lock = fs::read(source.join("package-lock.json"))?;
    let stamp = folder.join("node_modules/.installed-lock.json");
    if fs::read(&stamp).is_ok_and(|installed| installed == lock) {
        return Ok(());
    }
    apt::programs(&[("npm", "npm")])?;
    say(format!("installing {name} with npm, in {}", folder.display()));
    for name in ["package.json", "package-lock.json", ".npmrc"] {
        fs::copy(source.join(name), folder.join(name))?;
    }
    let scripts = programs.is_empty().then_some("--ignore-scripts");
    Command::new("npm")
        .args(["ci", "--no-audit", "--no-fund"])
        .args(scripts)
        .current_dir(&folder)
        .run()?;
    Command::new("chmod").args(["-R", "a+rX,go-w"]).arg(&folder).run()?;
    for program in programs {
        Command::new(folder.join("node_modules/.bin").join(program))
            .arg("--version")
            .env_clear()
            .env("HOME", folder.join("node_modules/.home"))
            .read()
            .context("npm must be allowed to run the install scripts of these packages")?;
    }
    Ok(fs::write(stamp, lock)?)
}

/// Anyone can make a folder in /var/tmp, and the tests run what is in this one.
pub fn own_folder(path: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o755).create(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            return Err(error).with_context(|| format!("can't create {}", path.display()));
        }
        _ => {}
    }
    let found = fs::symlink_metadata(path)?;
    let ours = found.uid() == rustix::process::geteuid().as_raw();
    ensure!(
        found.is_dir() && ours && found.mode() & 0o022 == 0,
        "{} must be a folder that you own and that others can't write to; remove it",
        path.display()
    );
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}
