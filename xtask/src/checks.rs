//! `cargo xtask test` and `cargo xtask demo`.

use std::{fs, path::Path, process::Command, thread};

use anyhow::Result;

use crate::{
    ebpf, places,
    setup::{apt, browser, engines, harnesses, kubernetes, python, toolchain},
    shell::{Run, cargo, joined, say},
    suite::Suite,
};

/// Some dependencies are C.
pub const COMPILER: &[(&str, &str)] = &[("cc", "build-essential")];

/// What the tests run, each with its Debian package.
const PROGRAMS: &[(&str, &str)] = &[
    ("bwrap", "bubblewrap"),
    ("chromium", "chromium"),
    ("curl", "curl"),
    ("dnsmasq", "dnsmasq-base"),
    ("ip", "iproute2"),
    ("/usr/sbin/logrotate", "logrotate"),
    ("man", "man-db"),
    ("nsenter", "util-linux"),
    ("podman", "podman"),
    ("runc", "runc"),
    ("socat", "socat"),
    ("ssh-agent", "openssh-client"),
    ("sudo", "sudo"),
    ("tmux", "tmux"),
    ("tinyproxy", "tinyproxy-bin"),
    ("xz", "xz-utils"),
    ("/bin/busybox", "busybox-static"),
    ("openssl", "openssl"),
    ("systemd-analyze", "systemd"),
    // By path: the tests run these as a user who can't read a copy in your home.
    ("/usr/bin/git", "git"),
    ("/usr/bin/go", "golang-go"),
    ("/usr/bin/javac", "default-jdk-headless"),
    ("/usr/lib/libnss_extrausers.so.2", "libnss-extrausers"),
    ("/usr/bin/npm", "npm"),
    ("/usr/bin/pip3", "python3-pip"),
];

/// Every check that runs on this machine's kernel.
pub fn all() -> Result<()> {
    toolchain::linters()?;
    apt::programs(COMPILER)?;
    let built = clean_commit()?;
    say("checking the format");
    cargo().args(["fmt", "--all", "--check"]).run()?;
    // Installing mostly waits for the network, so the compiler works meanwhile.
    let suite = thread::scope(|scope| {
        let installing = scope.spawn(|| {
            say("checking the kernel programs");
            ebpf::check()?;
            ebpf::clippy()?;
            install_for_tests()?;
            browser::lint()?;
            python::lint()
        });
        let suite = Suite::build_rust();
        joined(installing).and(suite)?.with_musl_client()
    })?;
    // The tests wait for much of their time too.
    thread::scope(|scope| {
        let linting = scope.spawn(lint_when_idle);
        suite.run(None).and(joined(linting))
    })?;
    // Cargo takes what a target folder holds for the commit's build, whatever it was built from.
    if built.is_some() && built == clean_commit()? {
        installs_from_git(&places::target())?;
    } else {
        say("not checking `cargo install --git`: what was built is not a commit with no changes");
    }
    say("all checks passed");
    Ok(())
}

fn lint_when_idle() -> Result<()> {
    // Priority is a thread's own on Linux, and its children inherit it.
    rustix::process::nice(19)?;
    let everything = ["--quiet", "--locked", "--workspace", "--all-targets"];
    cargo().arg("check").args(everything).run()?;
    cargo().arg("clippy").args(everything).args(["--", "-D", "warnings"]).run()?;
    say("cargo check and clippy passed");
    Ok(())
}

pub fn install_for_tests() -> Result<()> {
    apt::programs(PROGRAMS)?;
    kubernetes::install()?;
    engines::install()?;
    python::install()?;
    apt::servers(&["prometheus", "prometheus-alertmanager", "squid"])?;
    // A package of its own since Debian 13.
    apt::programs(&[("promtool", "promtool")])?;
    harnesses::install()
}

pub fn tests(filter: &str) -> Result<()> {
    install_for_tests()?;
    Suite::build()?.run(Some(filter))
}

/// The tests that repeat a race, with all their rounds.
pub fn soak() -> Result<()> {
    install_for_tests()?;
    Suite::build()?.soak()
}

pub fn demo() -> Result<()> {
    apt::programs(COMPILER)?;
    say("building sandwatch");
    cargo().args(["run", "--locked", "--package", "sandwatch", "--", "demo"]).run()
}

/// The commit that the checkout equals, if any.
fn clean_commit() -> Result<Option<String>> {
    let is_clean =
        places::workspace().join(".git").exists() && git(&["status", "--porcelain"])?.is_empty();
    is_clean.then(|| git(&["rev-parse", "HEAD"])).transpose()
}

pub fn installs_from_scratch() -> Result<()> {
    apt::programs(COMPILER)?;
    installs_from_git(tempfile::tempdir_in(places::target())?.path())
}

fn git(args: &[&str]) -> Result<String> {
    Command::new("git").args(args).current_dir(places::workspace()).read()
}

/// Installs the last commit as a user would, with nothing but stable Rust, and runs its demo.
fn installs_from_git(target: &Path) -> Result<()> {
    say("checking `cargo install --git` of the last commit");
    let commit = git(&["rev-parse", "HEAD"])?;
    let root = places::cache()?.join("installed");
    fs::create_dir_all(&root)?;
    cargo()
        .current_dir(&root)
        .args(["install", "--locked", "--debug", "--force", "--rev", &commit, "--git"])
        .arg(format!("file://{}", places::workspace().display()))
        .args(["sandwatch", "--root", ".", "--target-dir"])
        .arg(target)
        .run()?;
    Command::new(root.join("bin/sandwatch")).arg("demo").current_dir(&root).run()
}
