//! `cargo xtask test` and `cargo xtask demo`.

use std::{fs, process::Command};

use anyhow::Result;

use crate::{
    ebpf, places,
    setup::{apt, harnesses, toolchain},
    shell::{Run, cargo, say},
    suite::Suite,
};

/// What the tests run, each with its Debian package.
const PROGRAMS: &[(&str, &str)] = &[
    ("bwrap", "bubblewrap"),
    ("curl", "curl"),
    ("dnsmasq", "dnsmasq-base"),
    ("ip", "iproute2"),
    ("nsenter", "util-linux"),
    ("sudo", "sudo"),
    // By path: the tests run these as a user who can't read a copy in your home.
    ("/usr/bin/git", "git"),
    ("/usr/bin/npm", "npm"),
    ("/usr/bin/pip3", "python3-pip"),
];

/// Every check that runs on this machine's kernel, the quick ones first.
pub fn all() -> Result<()> {
    toolchain::linters()?;
    say("checking the format");
    cargo().args(["fmt", "--all", "--check"]).run()?;
    say("checking the kernel programs");
    ebpf::check()?;
    ebpf::clippy()?;
    say("running cargo check and clippy");
    let everything = ["--locked", "--workspace", "--all-targets"];
    cargo().arg("check").args(everything).run()?;
    cargo().arg("clippy").args(everything).args(["--", "-D", "warnings"]).run()?;
    tests(None)?;
    installs_from_git()?;
    say("all checks passed");
    Ok(())
}

pub fn tests(filter: Option<&str>) -> Result<()> {
    apt::programs(PROGRAMS)?;
    harnesses::install()?;
    Suite::build()?.run(filter)
}

pub fn demo() -> Result<()> {
    // tree-sitter is C.
    apt::programs(&[("cc", "build-essential")])?;
    say("building sandwatch");
    cargo().args(["run", "--locked", "--package", "sandwatch", "--", "demo"]).run()
}

/// Installs the last commit as a user would, with nothing but stable Rust, and runs its demo.
pub fn installs_from_git() -> Result<()> {
    if !places::workspace().join(".git").exists() {
        say("not checking `cargo install --git`: this is not a git checkout");
        return Ok(());
    }
    say("checking `cargo install --git` of the last commit");
    let mut git = Command::new("git");
    let commit = git.args(["rev-parse", "HEAD"]).current_dir(places::workspace()).read()?;
    let root = places::cache()?.join("installed");
    fs::create_dir_all(&root)?;
    cargo()
        .current_dir(&root)
        .args(["install", "--locked", "--debug", "--force", "--rev", &commit, "--git"])
        .arg(format!("file://{}", places::workspace().display()))
        .args(["sandwatch", "--root", ".", "--target-dir"])
        // Shares compiled dependencies with the other checks.
        .arg(places::target())
        .run()?;
    Command::new(root.join("bin/sandwatch")).arg("demo").current_dir(&root).run()
}
