//! `cargo xtask bench`.

use anyhow::Result;

use crate::{
    places,
    setup::apt,
    shell::{Run, cargo, env_as_root, say},
};

pub fn run(is_debug: bool) -> Result<()> {
    apt::programs(&[("cc", "build-essential"), ("dnsmasq", "dnsmasq-base"), ("ip", "iproute2")])?;
    let (profile, folder) = if is_debug { ("dev", "debug") } else { ("release", "release") };
    say("building sandwatch and the benchmark");
    cargo()
        .args(["build", "--locked", "--profile", profile])
        .args(["--package", "sandwatch", "--package", "sandwatch-tests"])
        .run()?;
    say("measuring, for about a minute; keep the machine quiet");
    let folder = places::target().join(folder);
    let programs = format!("SANDWATCH_TEST_BIN={}", folder.display());
    env_as_root().arg(programs).arg(folder.join("bench")).run()
}
