//! Two real MCP servers, at the versions that `tests/servers` pins.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use anyhow::Result;

use super::{
    apt,
    harnesses::{SHARED, own_folder},
};
use crate::{
    places,
    shell::{Run, say},
};

const PINS: [&str; 4] = ["package.json", "package-lock.json", ".npmrc", "requirements.txt"];

pub fn install() -> Result<()> {
    let folder = Path::new(SHARED).join("servers");
    own_folder(Path::new(SHARED))?;
    own_folder(&folder)?;
    // Another checkout may be installing too.
    let guard = File::open(&folder)?;
    guard.lock()?;

    let source = places::workspace().join("tests/servers");
    let mut pins = Vec::new();
    for name in PINS {
        pins.extend(fs::read(source.join(name))?);
    }
    let stamp = folder.join("installed");
    if fs::read(&stamp).is_ok_and(|installed| installed == pins) {
        return Ok(());
    }
    apt::programs(&[("npm", "npm")])?;
    apt::packages(&["python3-venv"])?;
    say(format!("installing two MCP servers with npm and pip, in {}", folder.display()));
    for name in PINS {
        fs::copy(source.join(name), folder.join(name))?;
    }
    let command =
        |program: &Path, args: &[&str]| Command::new(program).args(args).current_dir(&folder).run();
    command(Path::new("npm"), &["ci", "--no-audit", "--no-fund", "--ignore-scripts"])?;
    // The system's Python, since one under HOME is closed to the tests' user.
    command(Path::new("/usr/bin/python3"), &["-m", "venv", "--clear", "venv"])?;
    command(
        &folder.join("venv/bin/pip"),
        &["install", "--quiet", "--only-binary=:all:", "--requirement", "requirements.txt"],
    )?;
    command(Path::new("chmod"), &["-R", "a+rX,go-w", "."])?;
    Ok(fs::write(stamp, pins)?)
}
