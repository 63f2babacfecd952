//! Record and map layouts that the kernel programs and userspace share.
#![no_std]
