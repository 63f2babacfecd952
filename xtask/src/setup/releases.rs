//! Other releases of the harnesses, as `tests/harnesses/releases.txt` lists them.

use std::{
    env,
    fs::{self, File},
    path::Path,
    process::Command,
};

use anyhow::{Result, bail};

use super::harnesses::{SHARED, own_folder};
use crate::shell::{Run, say};

fn lines() -> impl DoubleEndedIterator<Item = &'static str> {
    include_str!("../../../tests/harnesses/releases.txt").lines().filter(|it| !it.starts_with('#'))
}

pub fn install_all() -> Result<()> {
    lines().try_for_each(install)
}

/// The tests play the oldest and the newest Claude Code, and the oldest Codex.
pub fn install_for_tests() -> Result<()> {
    let of = |command| lines().filter(move |it| it.starts_with(command));
    let played = [of("claude").next(), of("claude").next_back(), of("codex").next()];
    played.into_iter().flatten().try_for_each(install)
}

/// The harnesses of the tests must be installed, since this takes their Node.js.
fn install(line: &str) -> Result<()> {
    let [command, package, _month, version, _half] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        bail!("this line of releases.txt does not have five words: {line}")
    };
    let folder = Path::new(SHARED).join(format!("releases/{command}-{version}"));
    own_folder(&Path::new(SHARED).join("releases"))?;
    own_folder(&folder)?;
    // Another checkout may be installing too.
    let guard = File::open(&folder)?;
    guard.lock()?;
    let stamp = folder.join("node_modules/.installed");
    if stamp.exists() {
        return Ok(());
    }
    say(format!("installing {package} {version} with npm"));
    let manifest = format!(
        r#"{{"private": true, "dependencies": {{"{package}": "{version}"}}, "allowScripts": {{"{package}": true}}}}"#
    );
    fs::write(folder.join("package.json"), manifest)?;
    let path = format!("{SHARED}/harnesses/node_modules/.bin:{}", env::var("PATH")?);
    Command::new("npm")
        .args(["install", "--no-audit", "--no-fund"])
        .env("PATH", path)
        .current_dir(&folder)
        .run()?;
    Command::new("chmod").args(["-R", "a+rX,go-w"]).arg(&folder).run()?;
    Ok(fs::write(stamp, "")?)
}
