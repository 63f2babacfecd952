//! What differs in the QEMU guests.

use std::{env, process::Command, sync::LazyLock};

use crate::sandwatch;

/// How often to repeat something. The host's run makes the promise; a guest's CPU is emulated, and
/// its run shows only that another kernel behaves the same.
pub fn fewer_in_a_guest(on_the_host: usize, in_a_guest: usize) -> usize {
    if env::var_os("SANDWATCH_TEST_EMULATED").is_some() { in_a_guest } else { on_the_host }
}

/// The file sensor that sandwatch is to find on this kernel. A guest is booted for one, and elsewhere it is asked.
pub fn file_sensor() -> &'static str {
    static FOUND: LazyLock<String> = LazyLock::new(|| {
        env::var("SANDWATCH_TEST_FILE_SENSOR").unwrap_or_else(|_| doctors_file_sensor())
    });
    &FOUND
}

pub fn doctors_file_sensor() -> String {
    let said = Command::new(sandwatch()).arg("doctor").output().unwrap().stdout;
    let said = String::from_utf8(said).unwrap();
    let (_, line) = said.split_once(" file sensor ").unwrap_or_else(|| panic!("{said}"));
    line.trim_start().split(',').next().unwrap().to_owned()
}
