//! The core's fuzz targets are here, so that its own tests build without bolero.

mod bash;
mod fuzz_config;
mod fuzz_policy;
mod fuzz_redaction;
mod runner;

use std::path::Path;

use sandwatch_core::policy::{Policy, PolicyError, source};

fn load(bytes: &[u8]) -> Result<Policy, PolicyError> {
    let env = [("HOME".into(), "/home/me".into())];
    let source = source("policy.toml", bytes, Path::new("/src/[app]"), &env)?;
    Policy::parse(&source, sandwatch_harness::SPECS)
}
