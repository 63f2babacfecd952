//! `cargo xtask bench`.

use anyhow::Result;

use crate::{
    places, report,
    setup::{apt, harnesses, python},
    shell::{Run, cargo, env_as_root, say},
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Benchmark {
    /// What egress control costs
    Egress,
    /// How long a new container runs before the daemon polices it
    Gap,
    /// How often an effect is given the right tool call
    Attribution,
    /// How long a harness waits for `sandwatch hook`
    Hook,
    /// How quick the report is at 100,000 events
    Report,
}

pub fn run(which: Benchmark, is_debug: bool, seed: u64) -> Result<()> {
    apt::programs(&[("cc", "build-essential"), ("ip", "iproute2")])?;
    let (name, needs): (_, &[_]) = match which {
        Benchmark::Egress => ("egress", &[("dnsmasq", "dnsmasq-base")]),
        Benchmark::Hook => ("hook", &[]),
        Benchmark::Report => return report::measure(is_debug),
        Benchmark::Gap => {
            ("gap", &[("/bin/busybox", "busybox-static"), ("podman", "podman"), ("runc", "runc")])
        }
        Benchmark::Attribution => {
            harnesses::install()?;
            python::install()?;
            (
                "attribution",
                &[
                    ("/bin/busybox", "busybox-static"),
                    ("git", "git"),
                    ("make", "make"),
                    ("openssl", "openssl"),
                    ("python3", "python3"),
                    ("runc", "runc"),
                ],
            )
        }
    };
    apt::programs(needs)?;
    let (profile, folder) = if is_debug { ("dev", "debug") } else { ("release", "release") };
    say("building sandwatch and the benchmark");
    cargo()
        .args(["build", "--locked", "--profile", profile])
        .args(["--package", "sandwatch", "--package", "sandwatch-tests"])
        .run()?;
    say("measuring, for some minutes; keep the machine quiet");
    let folder = places::target().join(folder);
    let programs = format!("SANDWATCH_TEST_BIN={}", folder.display());
    let mut bench = env_as_root();
    bench.arg(programs).arg(folder.join("bench")).arg(name);
    if matches!(which, Benchmark::Attribution) {
        bench.arg(seed.to_string()).arg(folder.join(format!("attribution-{seed}")));
    }
    bench.run()
}
