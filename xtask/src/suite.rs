//! Builds the test binaries, and runs them on this machine.

use std::{
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    package, places,
    setup::{apt, arm64, kubernetes},
    shell::{Run, cargo, env_as_root, say},
};

pub struct Suite {
    /// The workspace's programs, `sandwatch` among them. All are in one folder.
    pub programs: Vec<PathBuf>,
    pub tests: Vec<Test>,
    /// The monitor's compiled library.
    library: PathBuf,
}

pub struct Test {
    /// The name of its cargo target.
    pub name: String,
    pub executable: PathBuf,
    package: PathBuf,
    needs_root: bool,
}

impl Suite {
    pub fn build() -> Result<Self> {
        Self::build_rust()?.with_musl_client()
    }

    /// Installs nothing, so it can run beside an install.
    pub fn build_rust() -> Result<Self> {
        Self::built_by(&mut cargo())
    }

    pub fn with_musl_client(mut self) -> Result<Self> {
        self.programs.push(build_musl_client(self.folder()?)?);
        Ok(self)
    }

    pub fn build_for_arm64() -> Result<Self> {
        arm64::toolchain()?;
        Self::built_by(
            cargo()
                .env("CARGO_BUILD_TARGET", arm64::TARGET)
                .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", arm64::LINKER)
                .env("CARGO_TARGET_DIR", places::target().join("arm64")),
        )
    }

    fn built_by(cargo: &mut Command) -> Result<Self> {
        let messages = cargo
            .args(["build", "--locked", "--workspace", "--bins", "--tests"])
            .args(["--exclude", "xtask", "--exclude", "monitor-ebpf"])
            .arg("--message-format=json-render-diagnostics")
            .read()?;
        let library = package::library(&messages)?;
        let mut suite = Self { programs: Vec::new(), tests: Vec::new(), library };
        for line in messages.lines() {
            let message: Value = serde_json::from_str(line)?;
            let text = |pointer| message.pointer(pointer).and_then(Value::as_str);
            let (Some(executable), Some(name), Some(package)) = (
                text("/executable").map(PathBuf::from),
                text("/target/name").map(str::to_owned),
                text("/manifest_path").and_then(|manifest| Path::new(manifest).parent()),
            ) else {
                continue;
            };
            if message["profile"]["test"] == true {
                let needs_root = package.ends_with("tests");
                suite.tests.push(Test { name, executable, package: package.into(), needs_root });
            } else {
                suite.programs.push(executable);
            }
        }
        suite.tests.sort_by_key(|test| (test.needs_root, test.name.clone()));
        Ok(suite)
    }

    /// Adds the test binary of this name to an `env` command line.
    pub fn binary<'a>(&self, name: &str, env: &'a mut Command) -> Result<&'a mut Command> {
        let test = self.tests.iter().find(|test| test.name == name);
        let test = test.with_context(|| format!("cargo built no test binary named {name}"))?;
        Ok(env.arg(&test.executable).current_dir(&test.package))
    }

    /// Makes the static binary and the .deb of this build.
    pub fn package(&self) -> Result<()> {
        package::for_tests(&self.library)
    }

    pub fn folder(&self) -> Result<&Path> {
        self.programs.first().and_then(|program| program.parent()).context("cargo built no program")
    }

    /// Runs every binary, also after one has failed. `filter` is a binary's name, or else part of
    /// the names of tests.
    pub fn run(&self, filter: Option<&str>) -> Result<()> {
        self.run_with(filter, &[])
    }

    pub fn soak(&self) -> Result<()> {
        self.run_with(Some("_in_every_round"), &["SANDWATCH_TEST_SOAK=1"])
    }

    fn run_with(&self, filter: Option<&str>, variables: &[&str]) -> Result<()> {
        let folder = self.folder()?;
        let mut failed = Vec::new();
        let (tests, filter) = select(self.tests.iter(), filter);
        let mut any_ran = false;
        for test in tests {
            let listed = test.command(folder, variables).args(filter).arg("--list").read()?;
            if !listed.lines().any(|line| line.ends_with(": test")) {
                continue;
            }
            any_ran = true;
            if test.name == "shipping" {
                self.package()?;
                kubernetes::link(folder)?;
            }
            say(format!("testing {}", test.name));
            // Most of them wait far more than they compute.
            let threads = thread::available_parallelism().map_or(1, usize::from).max(3);
            if test
                .command(folder, variables)
                .args(filter)
                .arg(format!("--test-threads={threads}"))
                .run()
                .is_err()
            {
                failed.push(test.name.as_str());
            }
        }
        ensure!(any_ran, "no test's name contains {:?}", filter.unwrap_or_default());
        ensure!(failed.is_empty(), "tests failed in: {}", failed.join(", "));
        Ok(())
    }
}

fn build_musl_client(folder: &Path) -> Result<PathBuf> {
    apt::programs(&[("musl-gcc", "musl-tools")])?;
    let program = folder.join("musl-fetch");
    let mut compiler = Command::new("musl-gcc");
    compiler.args(["-static", "-Wall", "-Werror", "-o"]).arg(&program);
    compiler.arg(places::workspace().join("tests/musl/fetch.c")).run()?;
    Ok(program)
}

/// The binaries to run, and the filter to pass to each.
pub fn select<'a, 'f>(
    tests: impl Iterator<Item = &'a Test>,
    filter: Option<&'f str>,
) -> (Vec<&'a Test>, Option<&'f str>) {
    let (named, others): (Vec<_>, _) = tests.partition(|test| Some(test.name.as_str()) == filter);
    if named.is_empty() { (others, filter) } else { (named, None) }
}

impl Test {
    fn command(&self, programs: &Path, variables: &[&str]) -> Command {
        let mut command = if self.needs_root { env_as_root() } else { Command::new("env") };
        // `nohup` and a shell's `&` leave signals ignored, and tests send those.
        command.arg("--default-signal").arg(format!("SANDWATCH_TEST_BIN={}", programs.display()));
        command.args(variables).arg(&self.executable).current_dir(&self.package);
        command
    }
}
