//! Boots one guest, and reads its verdict.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::guests::Guest;
use crate::setup::kernel::Arch;

const TIME_LIMIT: &str = "30m";
/// Without `norandmaps`, QEMU would translate a program again each time that it starts.
const BOOT_OPTIONS: &str =
    "quiet panic=-1 mitigations=off norandmaps init_on_alloc=0 cryptomgr.notests";

/// The program, with its Debian package.
pub fn emulator(arch: Arch) -> (&'static str, &'static str) {
    match arch {
        Arch::Amd64 => ("qemu-system-x86_64", "qemu-system-x86"),
        Arch::Arm64 => ("qemu-system-aarch64", "qemu-system-arm"),
    }
}

pub enum Job<'a> {
    /// The names of test binaries.
    Tests(&'a [String]),
    /// A benchmark, for which the guest's clock counts a nanosecond for each instruction.
    Bench(&'a str),
}

/// Gives the number of tests that passed, if nothing failed.
pub fn boot(guest: &Guest, image: &Path, initramfs: &Path, job: &Job) -> Result<u32> {
    const TIMED_OUT: i32 = 124;
    let (console, machine): (_, &[_]) = match guest.arch {
        Arch::Amd64 => ("ttyS0", &[]),
        // A newer CPU has pointer authentication, which is very slow to emulate.
        Arch::Arm64 => ("ttyAMA0", &["-machine", "virt", "-cpu", "neoverse-n1"]),
    };
    let (job, clock): (_, &[_]) = match job {
        Job::Tests(names) => (format!("GUEST={} TESTS={}", guest.name, names.join(",")), &[]),
        Job::Bench(name) => (format!("BENCH={name}"), &["-icount", "shift=0,sleep=off"]),
    };
    // The kernel passes the options that it does not know to its first process, as variables.
    let options = format!(
        "console={console} {BOOT_OPTIONS} {} SANDWATCH_TEST_FILE_SENSOR={} {job}",
        guest.boot_options, guest.sensor
    );
    let mut qemu = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT, emulator(guest.arch).0])
        .args(machine)
        .args(clock)
        // One CPU each, as the guests run side by side. Races between CPUs are left to the host's run.
        .args(["-accel", "tcg", "-smp", "1", "-m", "2G", "-nic", "none", "-no-reboot"])
        .args(["-nodefaults", "-display", "none", "-serial", "stdio"])
        .args(["-append", &options, "-kernel"])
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
        println!("[{}] {line}", guest.name);
        passed += passed_in(&line).unwrap_or(0);
        match line.as_str() {
            "guest passed" => verdict = Some(true),
            "guest failed" => verdict = Some(false),
            _ => {}
        }
    }
    ensure!(qemu.wait()?.code() != Some(TIMED_OUT), "the guest did not finish in {TIME_LIMIT}");
    ensure!(
        verdict.context("the guest stopped before its work ended")?,
        "the guest reports a failure"
    );
    Ok(passed)
}

fn passed_in(summary: &str) -> Option<u32> {
    summary.strip_prefix("test result: ok. ")?.split(' ').next()?.parse().ok()
}
