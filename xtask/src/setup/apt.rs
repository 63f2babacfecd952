//! Debian packages.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Result, ensure};

use crate::shell::{Run, env_as_root, say, which};

/// Installs those of the packages that are missing.
pub fn packages(names: &[&str]) -> Result<()> {
    install(&names.iter().copied().filter(|name| !is_installed(name)).collect::<Vec<_>>(), &[])
}

/// For each `(program, package)`, installs the package unless the program is there already.
pub fn programs(wanted: &[(&str, &str)]) -> Result<()> {
    let missing = wanted.iter().filter(|(program, _)| which(program).is_none());
    install(&missing.map(|&(_, package)| package).collect::<Vec<_>>(), &[])
}

/// Like [`packages`], but leaves out their services, so that none starts now or at the next boot.
pub fn servers(names: &[&str]) -> Result<()> {
    let options = ["/etc/init.d/*", "/lib/systemd/system/*", "/usr/lib/systemd/system/*"]
        .map(|files| format!("-oDpkg::Options::=--path-exclude={files}"));
    install(&names.iter().copied().filter(|name| !is_installed(name)).collect::<Vec<_>>(), &options)
}

/// Refreshes the package lists, once in a run.
pub fn update() -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    env_as_root().args(["apt-get", "update", "-qq"]).run()
}

fn is_installed(package: &str) -> bool {
    let query = Command::new("dpkg-query").args(["-Wf", "${db:Status-Status}", package]).output();
    query.is_ok_and(|output| output.stdout == b"installed")
}

fn install(packages: &[&str], options: &[String]) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let list = packages.join(" ");
    ensure!(
        which("apt-get").is_some(),
        "this machine has no apt-get; install what Debian calls {list}, and try again"
    );
    say(format!("installing with apt-get: {list}"));
    update()?;
    env_as_root()
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--yes"])
        .arg("--no-install-recommends")
        .args(options)
        .args(packages)
        .run()
}
