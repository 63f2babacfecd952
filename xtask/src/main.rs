//! The project's tasks: `cargo xtask --help`.

mod ebpf;
mod places;
mod setup;
mod shell;

use std::process::ExitCode;

use clap::Parser;

/// Builds and tests sandwatch. Each task installs what it lacks, and says so.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the kernel programs into monitor/bpf/sandwatch.o
    Ebpf {
        /// Change nothing; fail if the committed object differs from a rebuild
        #[arg(long)]
        check: bool,
        /// Run clippy on them instead
        #[arg(long, conflicts_with = "check")]
        clippy: bool,
    },
    /// Install the agent harnesses that the tests run
    Harnesses,
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Ebpf { check: true, .. } => ebpf::check(),
        Task::Ebpf { clippy: true, .. } => ebpf::clippy(),
        Task::Ebpf { .. } => ebpf::build(),
        Task::Harnesses => setup::harnesses::install(),
    };
    if let Err(error) = result {
        shell::say(format!("error: {error:#}"));
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
