//! The project's tasks: `cargo xtask --help`.

mod bench;
mod checks;
mod cluster;
mod compatibility;
mod ebpf;
mod fuzz;
mod kernels;
mod package;
mod places;
mod report;
mod setup;
mod shell;
mod suite;

use std::process::ExitCode;

use clap::Parser;

/// Builds and tests sandwatch. Each task installs what it lacks, and says so.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build sandwatch and run its demo
    Demo,
    /// Check the format and lints, then run every test on this machine's kernel
    Test {
        /// Only run tests: the binary of this name, or else those whose names contain it
        filter: Option<String>,
        /// Run the sensor and egress tests on Linux 6.1 and 6.12, for x86-64 and arm64, under QEMU instead
        #[arg(long)]
        kernels: bool,
        /// Only these guests of the matrix
        #[arg(long, requires = "kernels", value_name = "NAMES", value_delimiter = ',')]
        guests: Vec<String>,
        /// Only the guests and tests that fit in CI
        #[arg(long, requires = "kernels", conflicts_with_all = ["filter", "guests"])]
        sample: bool,
        /// Only check that `cargo install --git` gives a binary whose demo works
        #[arg(long, conflicts_with_all = ["filter", "kernels", "guests", "sample"])]
        install: bool,
        /// Only check an upgrade from the last release, whose daemon has live sandboxes
        #[arg(long, conflicts_with_all = ["filter", "kernels", "guests", "sample", "install"])]
        upgrade: bool,
        /// Run the package and the chart on real systemd, Docker and Kubernetes, under QEMU, instead
        #[arg(long, conflicts_with_all = ["kernels", "guests", "sample", "install", "upgrade"])]
        cluster: bool,
    },
    /// Run a benchmark, with a release build; `fuzz` and `soak` always use a debug build
    Bench {
        #[arg(value_enum, default_value = "egress")]
        which: bench::Benchmark,
        /// Only these rows of `cost` or `scale`, or cases and sessions of `detection`
        rows: Vec<String>,
        /// Use a debug build
        #[arg(long)]
        debug: bool,
        /// What the sessions of `attribution` and the inputs of `fuzz` are generated from
        #[arg(long, default_value_t = 1)]
        seed: u64,
        /// Only the part of `detection` that fits in CI
        #[arg(long)]
        short: bool,
    },
    /// Build a static binary and a .deb, in target/package
    Package {
        /// Use a debug build, as the tests do, and write to target/debug/package
        #[arg(long)]
        debug: bool,
    },
    /// Build the kernel programs into monitor/bpf/sandwatch.o
    Ebpf {
        /// Change nothing; fail if the committed object differs from a rebuild
        #[arg(long)]
        check: bool,
        /// Run clippy on them instead
        #[arg(long, conflicts_with = "check")]
        clippy: bool,
    },
    /// Write again the events and alerts that are expected of the recordings in tests/fixtures/golden
    Golden,
    /// Install the agent harnesses that the tests run
    Harnesses,
    /// Take the README's picture of the demo's report
    Screenshot,
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo => checks::demo(),
        Task::Test { sample: true, .. } => kernels::test_sample(),
        Task::Test { kernels: true, guests, filter, .. } => {
            kernels::test(&guests, filter.as_deref())
        }
        Task::Test { install: true, .. } => checks::installs_from_scratch(),
        Task::Test { upgrade: true, .. } => compatibility::test_upgrade(),
        Task::Test { cluster: true, filter, .. } => cluster::test(filter.as_deref()),
        Task::Test { filter: Some(filter), .. } => checks::tests(&filter),
        Task::Test { .. } => checks::all(),
        Task::Package { debug: true } => package::debug(),
        Task::Package { .. } => package::release(),
        Task::Bench { which, rows, debug, seed, short } => {
            bench::run(which, &rows, debug, seed, short)
        }
        Task::Ebpf { check: true, .. } => ebpf::check(),
        Task::Ebpf { clippy: true, .. } => ebpf::clippy(),
        Task::Ebpf { .. } => ebpf::build(),
        Task::Golden => compatibility::update_golden(),
        Task::Screenshot => report::screenshot(),
        Task::Harnesses => setup::python::install().and_then(|()| setup::harnesses::install()),
    };
    if let Err(error) = result {
        shell::say(format!("error: {error:#}"));
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
