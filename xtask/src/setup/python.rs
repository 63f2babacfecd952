//! The agents in Python and the Python linters, at the versions in `tests/agents/requirements.txt`.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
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

fn folder() -> PathBuf {
    Path::new(SHARED).join("python")
}

pub fn install() -> Result<()> {
    pip_install(
        "tests/agents/requirements.txt",
        &folder(),
        "pydantic-ai, the OpenAI Agents SDK, mini-swe-agent, ruff and mypy",
    )
}

/// Makes `folder` a virtual environment with the packages that `requirements` pins.
pub fn pip_install(requirements: &str, folder: &Path, what: &str) -> Result<()> {
    own_folder(Path::new(SHARED))?;
    own_folder(folder)?;
    // Another checkout may be installing too.
    let guard = File::open(folder)?;
    guard.lock()?;

    let requirements = places::workspace().join(requirements);
    let wanted = fs::read(&requirements)?;
    let stamp = folder.join("installed-requirements.txt");
    if fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    apt::programs(&[("/usr/bin/pip3", "python3-pip")])?;
    say(format!("installing {what} with pip, in {}", folder.display()));
    // The system's Python, since the tests' user can't read one in your home.
    Command::new("/usr/bin/python3").args(["-m", "venv", "--without-pip"]).arg(folder).run()?;
    Command::new("/usr/bin/pip3")
        .arg("--python")
        .arg(folder.join("bin/python"))
        .args(["install", "--quiet", "--no-deps", "--only-binary", ":all:", "--requirement"])
        .arg(requirements)
        .run()?;
    Command::new("chmod").args(["-R", "a+rX,go-w"]).arg(folder).run()?;
    Ok(fs::write(stamp, wanted)?)
}

/// Checks all of the project's Python.
pub fn lint() -> Result<()> {
    install()?;
    say("running ruff and mypy");
    let tool = |name: &str| {
        let mut command = Command::new(folder().join("bin").join(name));
        command.current_dir(places::workspace());
        command
    };
    tool("ruff").args(["format", "--check", "--no-cache"]).run()?;
    tool("ruff").args(["check", "--no-cache"]).run()?;
    let files = tool("ruff").args(["check", "--no-cache", "--show-files"]).read()?;
    let cache = places::target().join("mypy");
    tool("mypy").args(["--strict", "--cache-dir"]).arg(cache).args(files.lines()).run()
}
