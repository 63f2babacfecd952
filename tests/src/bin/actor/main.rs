//! Makes the system calls that a shell can't: `actor STEP ARGUMENT… , STEP ARGUMENT…`.
//!
//! Prints a line for each step: `ok`, or the error's number or text.

mod calls;
#[cfg(target_arch = "x86_64")]
mod compat;
mod dns;
mod doors;
mod files;
mod flows;
mod packets;
mod reach;
mod sockets;
mod uring;

use std::{
    env,
    ffi::CString,
    io::{self, Error},
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    for step in words.split(|word| *word == ",") {
        match perform(step) {
            Ok(()) => println!("ok"),
            Err(error) => println!(
                "{}",
                error.raw_os_error().map_or(error.to_string(), |number| number.to_string())
            ),
        }
    }
}

fn perform(step: &[&str]) -> io::Result<()> {
    match step {
        ["await", path] => {
            while !Path::new(path).exists() {
                thread::sleep(Duration::from_millis(5));
            }
            Ok(())
        }
        ["spawn", program, arguments @ ..] => {
            Command::new(program).args(arguments).status().map(drop)
        }
        ["exec-in-thread", program, arguments @ ..] => thread::scope(|scope| {
            Err(scope
                .spawn(|| Command::new(program).args(arguments).exec())
                .join()
                .expect("exec does not panic"))
        }),
        ["spawn-padded", words, program, last] => {
            let padding = vec!["x".repeat(999); number(words)?];
            Command::new(program).args(padding).arg(last).status().map(drop)
        }
        ["call", rest @ ..] => calls::perform(rest),
        ["dns", rest @ ..] => dns::perform(rest),
        ["door", rest @ ..] => doors::perform(rest),
        ["file", rest @ ..] => files::perform(rest),
        ["packet", rest @ ..] => packets::perform(rest),
        ["flow", rest @ ..] => flows::perform(rest),
        ["reach", rest @ ..] => reach::perform(rest),
        ["uring", rest @ ..] => uring::perform(rest),
        #[cfg(target_arch = "x86_64")]
        ["compat", rest @ ..] => compat::perform(rest),
        _ => sockets::perform(step),
    }
}

fn unknown(step: &[&str]) -> Error {
    Error::other(format!("unknown step {step:?}"))
}

fn number<T: std::str::FromStr>(text: &str) -> io::Result<T> {
    text.parse().map_err(|_| Error::other(format!("can't parse {text}")))
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("an argument holds no NUL")
}

/// For a libc function's result.
fn checked(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(Error::last_os_error()) } else { Ok(()) }
}

/// For a raw result, which is the negated error.
fn checked_raw(result: i32) -> io::Result<i32> {
    if result < 0 { Err(Error::from_raw_os_error(-result)) } else { Ok(result) }
}
