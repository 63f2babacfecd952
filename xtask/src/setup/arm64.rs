//! What building for arm64 and filling its guests takes. Debian's arm64 packages are unpacked and never installed.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use super::apt;
use crate::{
    places,
    shell::{Run, say},
};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
pub const LINKER: &str = "aarch64-linux-gnu-gcc";
pub const STRIP: &str = "aarch64-linux-gnu-strip";

pub fn toolchain() -> Result<()> {
    apt::packages(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    let installed = Command::new("rustup").args(["target", "list", "--installed"]).read()?;
    if !installed.lines().any(|line| line == TARGET) {
        say(format!("installing the target {TARGET} with rustup"));
        Command::new("rustup").args(["target", "add", TARGET]).run()?;
    }
    Ok(())
}

/// One of apt's programs, as on an arm64 machine with nothing installed. Its lists are its own, so this needs no root.
pub fn apt(program: &str) -> Result<Command> {
    let state = places::cache()?.join("arm64/apt");
    fs::create_dir_all(state.join("lists/partial"))?;
    let mut command = Command::new(program);
    command.args(["-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64"]);
    command.args(["-oDir::State::status=/dev/null", "-oDebug::NoLocking=1"]);
    command.arg(format!("-oAPT::Sandbox::User={}", Command::new("id").arg("-un").read()?));
    command.arg(format!("-oDir::State::Lists={}", state.join("lists").display()));
    command.arg(format!("-oDir::Cache={}", state.display()));
    Ok(command)
}

pub fn update() -> Result<()> {
    apt("apt-get")?.args(["update", "-qq"]).run()
}

/// A tree with busybox, `ip`, and the libraries that those and the tests need.
pub fn root() -> Result<PathBuf> {
    let cache = places::cache()?.join("arm64");
    let root = cache.join("root");
    if root.exists() {
        return Ok(root);
    }
    say(format!("downloading arm64's busybox and iproute2 with apt-get, to {}", root.display()));
    update()?;
    let scratch = tempfile::tempdir_in(&cache)?;
    fs::create_dir(scratch.path().join("partial"))?;
    apt("apt-get")?
        .arg(format!("-oDir::Cache::Archives={}", scratch.path().display()))
        .args(["install", "-qq", "--yes", "--download-only", "--no-install-recommends"])
        .args(["busybox-static", "iproute2", "libgcc-s1"])
        .run()?;
    let unpack = r#"for package in *.deb; do dpkg-deb --extract "$package" all; done"#;
    Command::new("sh").args(["-ec", unpack]).current_dir(&scratch).run()?;
    fs::rename(scratch.path().join("all"), &root)?;
    Ok(root)
}
