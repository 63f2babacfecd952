//! `cargo xtask bench`.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};

use crate::{
    kernels, places, report,
    setup::{apt, detection, harnesses, python, releases},
    shell::{Run, cargo, env_as_root, say},
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Benchmark {
    /// What egress control costs
    Egress,
    /// What the check of the server name adds to TLS
    Tls,
    /// How long a new container runs before the daemon polices it
    Gap,
    /// How often an effect is given the right tool call
    Attribution,
    /// Whether the last six months' releases of each harness are read rightly and quietly
    Versions,
    /// What the gateway adds to a model's first byte, and to memory
    Gateway,
    /// How much hidden harm raises a warning, and how much ordinary work
    Detection,
    /// Whether damaged input makes a parser panic or crawl
    Fuzz,
    /// How long a harness waits for `sandwatch hook`
    Hook,
    /// How quick the report is at 100,000 events
    Report,
    /// What watching costs, beside bpftrace and strace: open, tree, work, outside, live, replay, history, report, start, memory, alert
    Cost,
    /// What many sandboxes and processes cost the daemon
    Scale,
    /// What each file sensor adds, in instructions, under QEMU
    Sensors,
    /// What snapshots add to the start of a run, and to a call
    Snapshots,
    /// Whether the tests that repeat a race hold for all their rounds
    Soak,
}

pub fn run(
    which: Benchmark,
    rows: &[String],
    is_debug: bool,
    seed: u64,
    is_short: bool,
) -> Result<()> {
    let is_detection = matches!(which, Benchmark::Detection);
    let plays_sessions = matches!(which, Benchmark::Attribution | Benchmark::Versions);
    let has_rows =
        is_detection || plays_sessions || matches!(which, Benchmark::Cost | Benchmark::Scale);
    ensure!(
        has_rows || rows.is_empty(),
        "only `attribution`, `versions`, `cost`, `scale` and `detection` have rows to choose from"
    );
    ensure!(is_detection || !is_short, "only `detection` has a short form");
    apt::programs(&[("cc", "build-essential"), ("ip", "iproute2")])?;
    let (name, needs): (_, &[_]) = match which {
        Benchmark::Egress => ("egress", &[("dnsmasq", "dnsmasq-base")]),
        Benchmark::Gateway => ("gateway", &[]),
        Benchmark::Versions => {
            harnesses::install()?;
            releases::install_all()?;
            ("versions", &[("git", "git"), ("make", "make")])
        }
        Benchmark::Snapshots => ("snapshots", &[]),
        Benchmark::Hook => ("hook", &[]),
        Benchmark::Cost => (
            "cost",
            &[
                ("bpftrace", "bpftrace"),
                ("git", "git"),
                ("npm", "npm"),
                ("strace", "strace"),
                ("/usr/bin/time", "time"),
            ],
        ),
        Benchmark::Scale => ("scale", &[]),
        Benchmark::Tls => ("tls", &[("dnsmasq", "dnsmasq-base"), ("openssl", "openssl")]),
        Benchmark::Sensors => ("sensors", &[]),
        Benchmark::Report => return report::measure(is_debug),
        Benchmark::Detection => return detect(rows, is_debug, is_short),
        Benchmark::Soak => return crate::checks::soak(),
        Benchmark::Fuzz => return crate::fuzz::run(seed),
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
    let folder = build(is_debug)?;
    say("measuring, for some minutes; keep the machine quiet");
    if matches!(which, Benchmark::Sensors) {
        return kernels::bench(name, &folder);
    }
    let programs = format!("SANDWATCH_TEST_BIN={}", folder.display());
    let mut bench = env_as_root();
    if matches!(which, Benchmark::Cost) {
        bench.arg(format!("SANDWATCH_BENCH_SYSROOT={}", sysroot()?));
    }
    bench.arg(programs).arg(folder.join("bench")).arg(name);
    if plays_sessions {
        bench.arg(seed.to_string()).arg(folder.join(format!("{name}-{seed}")));
    }
    bench.args(rows).run()
}

fn detect(names: &[String], is_debug: bool, is_short: bool) -> Result<()> {
    let tools = detection::install(is_short)?;
    let sandwatch = build(is_debug)?.join("sandwatch");
    let mut runner = env_as_root();
    // The mirror asks npm, pip and cargo for your registries.
    for name in ["HOME", "CARGO_HOME", "PIP_INDEX_URL", "npm_config_registry"] {
        runner.args(env::var(name).map(|value| format!("{name}={value}")));
    }
    runner.args(["/usr/bin/python3", "-B"]);
    runner.arg(places::workspace().join("tests/detection/runner/main.py"));
    runner.arg("--sandwatch").arg(sandwatch).arg("--tools").arg(tools);
    // Made here, so that the cache stays yours to delete.
    let mirror = places::cache()?.join("mirror");
    fs::create_dir_all(&mirror)?;
    runner.arg("--rust").arg(sysroot()?).arg("--cache").arg(mirror);
    runner.args(is_short.then_some("--short")).args(names).run()
}

/// Gives the folder of the programs.
fn build(is_debug: bool) -> Result<PathBuf> {
    let (profile, folder) = if is_debug { ("dev", "debug") } else { ("release", "release") };
    say("building sandwatch and the benchmark");
    cargo()
        .args(["build", "--locked", "--profile", profile])
        .args(["--package", "sandwatch", "--package", "sandwatch-tests"])
        .run()?;
    Ok(places::target().join(folder))
}

fn sysroot() -> Result<String> {
    Command::new("rustc").args(["--print", "sysroot"]).read()
}
