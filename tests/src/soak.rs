//! What differs in `cargo xtask bench soak`.

use std::env;

/// How often to repeat a race. A soak runs the tests whose names end in `_in_every_round`.
pub fn more_in_a_soak(usually: usize, in_a_soak: usize) -> usize {
    if env::var_os("SANDWATCH_TEST_SOAK").is_some() { in_a_soak } else { usually }
}
