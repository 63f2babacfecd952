//! What the kernel programs and userspace share: record and map layouts, and the parsers that run in the kernel.
#![no_std]
#![allow(
    clippy::inline_always,
    reason = "a BPF call takes five arguments, and all frames share 512 bytes"
)]

pub mod glob;
pub mod layout;
pub mod maps;
pub mod records;
pub mod stream;
pub mod syscalls;
