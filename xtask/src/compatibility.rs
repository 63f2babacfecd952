//! The tasks that compare this build with earlier ones.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};

use crate::{
    checks, places,
    setup::apt,
    shell::{Run, cargo, env_as_root, say},
    suite::Suite,
};

/// The commit of release 0.1.0, which also made `tests/fixtures/release-0.1.0`.
const LAST_RELEASE: &str = "383c00b02d3611b12e5e1af21abfc7031e9bb59b";
/// The test binaries that have ignored tests with `upgrade` in their names.
const UPGRADE_TESTS: [&str; 2] = ["compatibility", "daemon"];

/// Runs the tests that need the last release's binary.
pub fn test_upgrade() -> Result<()> {
    let release = build_last_release()?;
    checks::install_for_tests()?;
    let suite = Suite::build_rust()?;
    let mut failed = Vec::new();
    for name in UPGRADE_TESTS {
        say(format!("testing {name}"));
        let mut env = env_as_root();
        // `nohup` and a shell's `&` leave signals ignored, and tests send those.
        env.arg("--default-signal").arg(format!("SANDWATCH_TEST_RELEASE={}", release.display()));
        // sudo would drop it.
        env.args(std::env::var_os("SANDWATCH_TEST_UPDATE").map(|_| "SANDWATCH_TEST_UPDATE=1"));
        if suite.binary(name, &mut env)?.args(["--ignored", "upgrade"]).run().is_err() {
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "tests failed in: {}", failed.join(", "));
    Ok(())
}

/// Gives the last release's binary, which is built once and kept under `target/releases`.
fn build_last_release() -> Result<PathBuf> {
    let folder = places::target().join("releases").join(LAST_RELEASE);
    let binary = folder.join("sandwatch");
    if binary.exists() {
        return Ok(binary);
    }
    let git = || {
        let mut git = Command::new("git");
        git.current_dir(places::workspace());
        git
    };
    ensure!(
        git().args(["cat-file", "-e", LAST_RELEASE]).succeeds(),
        "this checkout lacks the last release, commit {LAST_RELEASE}; \
         use a full clone, or run `git fetch --unshallow`"
    );
    apt::programs(checks::COMPILER)?;
    say(format!("building the last release, commit {LAST_RELEASE:.7}"));
    let (source, archive) = (folder.join("source"), folder.join("source.tar"));
    fs::create_dir_all(&source)?;
    git().args(["archive", LAST_RELEASE, "--output"]).arg(&archive).run()?;
    Command::new("tar").arg("-xf").arg(&archive).current_dir(&source).run()?;
    // With a target folder of its own: cargo would take this checkout's crates for the release's.
    let build = ["build", "--locked", "--package", "sandwatch", "--target-dir", "target"];
    cargo().current_dir(&source).args(build).run()?;
    fs::rename(source.join("target/debug/sandwatch"), &binary)?;
    fs::remove_file(archive)?;
    fs::remove_dir_all(source)?;
    Ok(binary)
}

/// Writes again the expected output of each golden recording whose replay has changed.
pub fn update_golden() -> Result<()> {
    apt::programs(&[("xz", "xz-utils")])?;
    let mut env = Command::new("env");
    env.arg("SANDWATCH_TEST_UPDATE=1");
    Suite::build_rust()?.binary("compatibility", &mut env)?.args(["golden::", "--nocapture"]).run()
}
