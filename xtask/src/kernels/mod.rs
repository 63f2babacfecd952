//! Runs the sensor and egress tests on other kernels, under QEMU.

mod guests;
mod initramfs;
mod qemu;
mod sample;

use std::{
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
    thread,
    time::Instant,
};

use anyhow::{Result, ensure};

use self::{guests::Guest, qemu::Job};
use crate::{
    places,
    setup::{
        apt,
        kernel::{self, Arch},
    },
    shell::{say, side_by_side},
    suite::{self, Suite},
};

/// All that one guest is booted with.
struct Boot {
    guest: &'static Guest,
    image: PathBuf,
    initramfs: PathBuf,
    tests: Vec<String>,
}

/// Which of a guest's tests run.
#[derive(Clone, Copy)]
enum Choice<'a> {
    Matching(Option<&'a str>),
    Sample,
}

pub fn test(names: &[String], filter: Option<&str>) -> Result<()> {
    run(names, Choice::Matching(filter))
}

pub fn test_sample() -> Result<()> {
    let names: Vec<_> = sample::SAMPLE.iter().map(|&(name, _)| name.to_owned()).collect();
    run(&names, Choice::Sample)
}

fn run(names: &[String], choice: Choice) -> Result<()> {
    ensure!(env::consts::ARCH == "x86_64", "the x86-64 guests run this machine's binaries");
    let guests = guests::named(names)?;
    let scratch = tempfile::tempdir_in(places::target())?;
    let mut boots = Vec::new();
    for arch in guests.iter().map(|guest| guest.arch).collect::<BTreeSet<_>>() {
        let guests: Vec<_> = guests.iter().copied().filter(|guest| guest.arch == arch).collect();
        boots.extend(prepare(arch, &guests, choice, &scratch.path().join(arch.name()))?);
    }
    boots.sort_by_key(|boot| guests.iter().position(|guest| guest.name == boot.guest.name));

    let threads = thread::available_parallelism().map_or(1, usize::from);
    let results = side_by_side(&boots, threads, |Boot { guest, image, initramfs, tests }| {
        let started = Instant::now();
        (qemu::boot(guest, image, initramfs, &Job::Tests(tests)), started.elapsed())
    });
    let (mut failed, mut in_all) = (Vec::new(), 0);
    for (Boot { guest, .. }, (result, time)) in boots.iter().zip(results) {
        let sampled = sample::tests_of(guest.name).len();
        match result {
            // A test that was renamed must not drop out unseen.
            Ok(passed) if matches!(choice, Choice::Sample) && passed as usize != sampled => {
                failed.push(format!(
                    "{}: {passed} tests ran, but the sample names {sampled}",
                    guest.name
                ));
            }
            Ok(passed) => {
                say(format!("{}: {passed} tests passed in {} s", guest.name, time.as_secs()));
                in_all += passed;
            }
            Err(error) => failed.push(format!("{}: {error:#}", guest.name)),
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    ensure!(in_all > 0, "no test ran");
    Ok(())
}

/// Runs a benchmark in the guest that allows every file sensor. `folder` has the built programs.
pub fn bench(name: &str, folder: &Path) -> Result<()> {
    let guest = guests::named(&["6.12-lsm".into()])?[0];
    apt::programs(&[("cpio", "cpio"), ("/usr/bin/git", "git"), qemu::emulator(guest.arch)])?;
    let kernels = [kernel::get(guest.series, guest.arch)?];
    let programs = [folder.join("sandwatch"), folder.join("bench"), "/usr/bin/git".into()];
    let contents = initramfs::Contents {
        arch: guest.arch,
        kernels: &kernels,
        programs: &programs,
        tests: &[],
        filters: &[],
    };
    let scratch = tempfile::tempdir_in(places::target())?;
    let initramfs = initramfs::build(scratch.path(), &contents)?;
    qemu::boot(guest, &kernels[0].image, &initramfs, &Job::Bench(name)).map(drop)
}

/// Leaves out a guest that would run nothing.
fn prepare(
    arch: Arch,
    guests: &[&'static Guest],
    choice: Choice,
    folder: &Path,
) -> Result<Vec<Boot>> {
    apt::programs(&[("cpio", "cpio"), qemu::emulator(arch)])?;
    let kernels: Vec<_> =
        guests.iter().map(|guest| kernel::get(guest.series, arch)).collect::<Result<_>>()?;
    let suite = match arch {
        Arch::Amd64 => Suite::build()?,
        Arch::Arm64 => Suite::build_for_arm64()?,
    };
    let (mut tests, filter) = match choice {
        Choice::Matching(filter) => suite::select(suite.tests.iter(), filter),
        Choice::Sample => (suite.tests.iter().collect(), None),
    };
    tests.retain(|test| guests.iter().any(|guest| guest.runs(&test.name)));
    if tests.is_empty() {
        return Ok(Vec::new());
    }
    let filters = guests.iter().map(|guest| match choice {
        Choice::Matching(_) => (guest.name, Vec::from_iter(filter)),
        Choice::Sample => (guest.name, sample::tests_of(guest.name)),
    });
    let contents = initramfs::Contents {
        arch,
        kernels: &kernels,
        programs: &suite.programs,
        tests: &tests,
        filters: &filters.collect::<Vec<_>>(),
    };
    let initramfs = initramfs::build(folder, &contents)?;
    let boots = guests.iter().zip(kernels).map(|(guest, kernel)| Boot {
        guest,
        image: kernel.image,
        initramfs: initramfs.clone(),
        tests: tests.iter().map(|test| test.name.clone()).filter(|name| guest.runs(name)).collect(),
    });
    Ok(boots.filter(|boot| !boot.tests.is_empty()).collect())
}
