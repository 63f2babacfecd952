//! Runs bolero on a parser, for the unit tests whose names hold `fuzz`.
//!
//! In the suite a target gets a fixed number of cases from a fixed seed. Under `cargo xtask bench fuzz`, bolero then
//! searches for a time with seeds of its own, also for inputs whose cost grows faster than their length.
#![allow(clippy::unwrap_used, reason = "only tests use this crate")]

mod case;
#[cfg(test)]
mod tests;

use std::{
    env, fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    time::Duration,
};

use bolero::generator::{TypeGenerator, bolero_generator::driver};
use case::Case;
use rand_xoshiro::{Xoshiro256PlusPlus, rand_core::SeedableRng};
use rustix::time::{ClockId, clock_gettime};

const CASES: usize = 200;
const STRETCHED_CASES: usize = 4;
const STRETCHED_BYTES: usize = 16 << 10;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().expect("a fuzzer's setting is a number"))
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

struct Target<'a> {
    name: &'a str,
    samples: &'a [&'a [u8]],
    read: &'a mut dyn FnMut(&[u8]),
    /// Where an input that fails is left.
    file: PathBuf,
}

impl Target<'_> {
    fn fail(&self, input: &[u8], how: &str) -> ! {
        fs::write(&self.file, input).unwrap();
        let start = input[..input.len().min(600)].escape_ascii();
        panic!("{} {how} on the input in {}: {start}", self.name, self.file.display());
    }

    fn cost(&mut self, input: &[u8]) -> Duration {
        let began = cpu_time();
        if catch_unwind(AssertUnwindSafe(|| (self.read)(input))).is_err() {
            self.fail(input, "panicked");
        }
        cpu_time().saturating_sub(began)
    }

    /// Four times the length may cost ten times the time. A quadratic cost is sixteen times.
    fn check_growth(&mut self, case: &Case) {
        let samples = self.samples;
        let stretched = |length| case.input(samples, length);
        // An overflow of the stack or a hang leaves no chance to write it afterwards.
        // It is made anew, since some file systems flush a file that is overwritten.
        let _ = fs::remove_file(&self.file);
        fs::write(&self.file, stretched(STRETCHED_BYTES)).unwrap();
        let [short, long] =
            [STRETCHED_BYTES / 4, STRETCHED_BYTES].map(|it| self.cost(&stretched(it)));
        if long > short * 6 {
            let input = stretched(4 * STRETCHED_BYTES);
            let longer = self.cost(&input);
            if longer > long * 10 && longer > Duration::from_millis(200) {
                self.fail(&input, &format!("took {longer:?}, and {long:?} on a quarter of it,"));
            }
        }
    }
}

/// Gives `read` the samples, and then inputs that are made from them. It fails by panicking.
pub fn run(name: &str, samples: &[impl AsRef<[u8]>], mut read: impl FnMut(&[u8])) {
    let file = env::temp_dir().join(format!("sandwatch-fuzz-{name}-{}", std::process::id()));
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    let mut target = AssertUnwindSafe(Target { name, samples: &samples, read: &mut read, file });
    for sample in &samples {
        target.cost(sample);
    }
    let mut random = Xoshiro256PlusPlus::seed_from_u64(setting("SANDWATCH_FUZZ_SEED").unwrap_or(1));
    for stretch in [[0; CASES].as_slice(), &[STRETCHED_BYTES; STRETCHED_CASES]].concat() {
        let case = Case::generate(&mut driver::Rng::new(&mut random, &driver::Options::default()));
        target.cost(&case.unwrap().input(&samples, stretch));
    }
    let Some(seconds) = setting("SANDWATCH_FUZZ_SECONDS") else { return };
    let half = Duration::from_secs(seconds) / 2;
    bolero::check!(name = name).with_test_time(half).with_type().for_each(|case: &Case| {
        target.cost(&case.input(&samples, 0));
    });
    bolero::check!(name = name)
        .with_test_time(half)
        .with_type()
        .for_each(|case: &Case| target.check_growth(case));
    let _ = fs::remove_file(&target.file);
}
