//! What drives Chromium through the report, and checks its JavaScript, as `tests/browser` pins it.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::harnesses::{SHARED, npm_install};
use crate::{
    places,
    shell::{Run, say},
};

const PAGE: &str = "monitor/crates/history/src/report/page";
const HOOKS: &str = "monitor/crates/harness";
pub const DRIVER: &str = "tests/browser";

pub fn install() -> Result<()> {
    npm_install(DRIVER, "browser", &[])
}

/// The harnesses' Node, since the system's may be too old.
pub fn node() -> PathBuf {
    Path::new(SHARED).join("harnesses/node_modules/.bin/node")
}

/// Lints and type-checks all of the project's JavaScript.
pub fn lint() -> Result<()> {
    say("running oxlint and tsc");
    let modules = Path::new(SHARED).join("browser/node_modules");
    let tool = |name: &str| {
        let mut command = Command::new(node());
        command.arg(modules.join(".bin").join(name)).current_dir(places::workspace());
        command
    };
    tool("oxlint").args(["--deny-warnings", PAGE, HOOKS, DRIVER, "tests/agents"]).run()?;
    tool("tsc").args(["--project", PAGE]).run()?;
    tool("tsc").args(["--project", HOOKS]).run()?;
    tool("tsc").args(["--project", DRIVER]).run()
}
