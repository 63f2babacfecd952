//! The tasks that compare this build with earlier ones.

use std::process::Command;

use anyhow::{Context, Result};

use crate::{places, setup::apt, shell::Run, suite::Suite};

/// Writes again the expected output of each golden recording whose replay has changed.
pub fn update_golden() -> Result<()> {
    apt::programs(&[("xz", "xz-utils")])?;
    let mut env = Command::new("env");
    env.arg("SANDWATCH_TEST_UPDATE=1");
    test_binary(&Suite::build_rust()?, "compatibility", &mut env)?
        .args(["golden::", "--nocapture"])
        .run()
}

/// Adds the test binary of this name to an `env` command line.
fn test_binary<'a>(suite: &Suite, name: &str, env: &'a mut Command) -> Result<&'a mut Command> {
    let test = suite.tests.iter().find(|test| test.name == name);
    let test = test.with_context(|| format!("cargo built no test binary named {name}"))?;
    Ok(env.arg(&test.executable).current_dir(places::workspace().join("tests")))
}
