//! Runs the sensor and egress tests on other kernels, under QEMU.

mod initramfs;

use std::{
    env,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};

use crate::{
    places,
    setup::{
        apt,
        kernel::{self, Kernel},
    },
    shell::say,
    suite::{self, Suite},
};

const SERIES: [&str; 2] = ["6.1", "6.12"];
/// The test binaries whose names start with one of these run in the guests.
const TESTS: [&str; 2] = ["sensors", "egress"];
const TIME_LIMIT: &str = "30m";
/// Without `norandmaps`, QEMU would translate a program again each time that it starts.
const BOOT_OPTIONS: &str =
    "console=ttyS0 quiet panic=-1 mitigations=off norandmaps init_on_alloc=0 cryptomgr.notests";

pub fn test(filter: Option<&str>) -> Result<()> {
    ensure!(env::consts::ARCH == "x86_64", "the guests are x86-64 and run this machine's binaries");
    apt::packages(&["busybox-static"])?;
    apt::programs(&[
        ("cpio", "cpio"),
        ("dnsmasq", "dnsmasq-base"),
        ("ip", "iproute2"),
        ("qemu-system-x86_64", "qemu-system-x86"),
    ])?;
    let kernels = SERIES.into_iter().map(kernel::get).collect::<Result<Vec<_>>>()?;

    let suite = Suite::build()?;
    let wanted = suite.tests.iter().filter(|test| TESTS.iter().any(|t| test.name.starts_with(t)));
    let (tests, filter) = suite::select(wanted, filter);
    ensure!(!tests.is_empty(), "no test binary's name starts with {}", TESTS.join(" or "));
    let scratch = tempfile::tempdir_in(places::target())?;
    let initramfs = &initramfs::build(
        scratch.path(),
        &kernels,
        &suite.programs,
        &tests,
        filter.unwrap_or_default(),
    )?;

    let results: Vec<_> = thread::scope(|scope| {
        let guests: Vec<_> =
            kernels.iter().map(|kernel| scope.spawn(move || boot(kernel, initramfs))).collect();
        guests.into_iter().map(thread::ScopedJoinHandle::join).collect()
    });
    let mut failed = Vec::new();
    for (series, result) in SERIES.into_iter().zip(results) {
        match result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(passed) => say(format!("Linux {series}: {passed} tests passed")),
            Err(error) => failed.push(format!("Linux {series}: {error:#}")),
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

/// Gives the number of tests that passed, if all did.
fn boot(Kernel { series, image, .. }: &Kernel, initramfs: &Path) -> Result<u32> {
    const TIMED_OUT: i32 = 124;
    let mut qemu = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT, "qemu-system-x86_64"])
        // One CPU each, as the guests run side by side. Races between CPUs are left to the host's run.
        .args(["-accel", "tcg", "-smp", "1", "-m", "2G", "-nic", "none", "-no-reboot"])
        .args(["-nodefaults", "-display", "none", "-serial", "stdio"])
        .args(["-append", BOOT_OPTIONS, "-kernel"])
        .arg(image)
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("can't start QEMU")?;
    let (mut passed, mut verdict) = (0, None);
    for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("[{series}] {line}");
        passed += passed_in(&line).unwrap_or(0);
        match line.as_str() {
            "guest passed" => verdict = Some(true),
            "guest failed" => verdict = Some(false),
            _ => {}
        }
    }
    ensure!(qemu.wait()?.code() != Some(TIMED_OUT), "the guest did not finish in {TIME_LIMIT}");
    ensure!(verdict.context("the guest stopped before its tests ended")?, "tests failed");
    ensure!(passed > 0, "no test ran");
    Ok(passed)
}

fn passed_in(summary: &str) -> Option<u32> {
    summary.strip_prefix("test result: ok. ")?.split(' ').next()?.parse().ok()
}
