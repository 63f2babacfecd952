//! `cargo xtask test --cluster`.

use anyhow::Result;

use crate::{
    checks,
    setup::{kubernetes, node},
    shell::{Run, env_as_root},
    suite::Suite,
};

/// Each test boots a guest that takes all the CPUs, so they run in turn.
pub fn test(filter: Option<&str>) -> Result<()> {
    checks::install_for_tests()?;
    let node = node::install()?;
    let suite = Suite::build_rust()?;
    suite.package()?;
    kubernetes::link(suite.folder()?)?;
    let mut env = env_as_root();
    env.arg("--default-signal").arg(format!("SANDWATCH_TEST_NODE={}", node.display()));
    suite
        .binary("cluster", &mut env)?
        .args(["--ignored", "--test-threads=1", "--nocapture"])
        .args(filter)
        .run()
}
