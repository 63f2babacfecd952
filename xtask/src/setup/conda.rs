//! Packages from conda-forge, for the programs that Debian lacks.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};

use crate::shell::{Run, which};

/// `programs` names what the packages are wanted for.
pub fn install(prefix: &Path, packages: &[&str], programs: &str) -> Result<()> {
    ensure!(
        which("micromamba").is_some(),
        "the tests need {programs} on PATH; or install micromamba (https://mamba.readthedocs.io), \
         with which this task gets what is missing from conda-forge"
    );
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages)
        .run()
}
