//! Record and map layouts that the kernel programs and userspace share.
#![no_std]

pub mod glob;
pub mod layout;
pub mod maps;
pub mod records;
pub mod syscalls;
