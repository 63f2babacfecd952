//! What differs in the QEMU guests.

/// How often to repeat something. The host's run makes the promise; a guest's CPU is emulated, and
/// its run shows only that another kernel behaves the same.
pub fn fewer_in_a_guest(on_the_host: usize, in_a_guest: usize) -> usize {
    if std::env::var_os("SANDWATCH_TEST_EMULATED").is_some() { in_a_guest } else { on_the_host }
}
