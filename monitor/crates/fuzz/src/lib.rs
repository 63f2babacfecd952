//! A seeded mutation fuzzer for the unit tests whose names hold `fuzz`.
//!
//! In the suite a target gets a fixed number of cases. `cargo xtask bench fuzz` gives it CPU time instead, and then
//! also looks for inputs whose cost grows faster than their length.
#![allow(clippy::unwrap_used, reason = "only tests use this crate")]

mod mutate;

use std::{
    env, fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    time::Duration,
};

use mutate::{Dice, Stretch};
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
    fn check_growth(&mut self, stretch: &Stretch) {
        // An overflow of the stack or a hang leaves no chance to write it afterwards.
        // It is made anew, since some file systems flush a file that is overwritten.
        let _ = fs::remove_file(&self.file);
        fs::write(&self.file, stretch.to(STRETCHED_BYTES)).unwrap();
        let [short, long] =
            [STRETCHED_BYTES / 4, STRETCHED_BYTES].map(|it| self.cost(&stretch.to(it)));
        if long > short * 6 {
            let input = stretch.to(4 * STRETCHED_BYTES);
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
    let mut target = Target { name, read: &mut read, file };
    let mut dice = Dice(setting("SANDWATCH_FUZZ_SEED").unwrap_or(1));
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    for sample in &samples {
        target.cost(sample);
    }
    let Some(seconds) = setting("SANDWATCH_FUZZ_SECONDS") else {
        for _ in 0..CASES {
            target.cost(&dice.mutant(&samples));
        }
        for _ in 0..STRETCHED_CASES {
            target.cost(&dice.stretch(&samples).to(STRETCHED_BYTES));
        }
        return;
    };
    let mut for_half_the_time = |case: &mut dyn FnMut(&mut Dice)| {
        let end = cpu_time() + Duration::from_secs(seconds) / 2;
        std::iter::from_fn(|| (cpu_time() < end).then(|| case(&mut dice))).count()
    };
    let mutated = for_half_the_time(&mut |dice| {
        target.cost(&dice.mutant(&samples));
    });
    let stretched = for_half_the_time(&mut |dice| target.check_growth(&dice.stretch(&samples)));
    let _ = fs::remove_file(&target.file);
    println!("{name}: {mutated} mutated and {stretched} stretched inputs");
}
