//! `cargo xtask bench fuzz`: the unit tests' fuzzer, for longer.

use std::env;

use anyhow::Result;

use crate::shell::{Run, cargo, say};

const SECONDS: &str = "SANDWATCH_FUZZ_SECONDS";

/// Always a debug build, in which an overflow panics.
pub fn run(seed: u64) -> Result<()> {
    let seconds = env::var(SECONDS).unwrap_or_else(|_| "10".into());
    say(format!("fuzzing each parser for {seconds} s"));
    cargo()
        .args(["test", "--locked", "--lib", "--", "fuzz", "--nocapture"])
        .env(SECONDS, seconds)
        .env("SANDWATCH_FUZZ_SEED", seed.to_string())
        .run()
}
