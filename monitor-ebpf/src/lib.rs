//! sandwatch's kernel programs. `cargo xtask ebpf` builds them; for any other target this crate is empty.
//!
//! Kernel objects are plain `u64` addresses read through [`kernel::read`], which can't fault. State that a
//! loop changes lives in a map and not on the stack: the 6.1 verifier follows a `bpf_loop` body only once,
//! and would take what it leaves on the stack for a constant. An `extern "C"` function is a global one, which the
//! verifier checks once and not at every call.
#![cfg(target_arch = "bpf")]
#![no_std]
#![feature(asm_experimental_arch)]
#![expect(clippy::needless_pass_by_value, reason = "aya passes a program its context by value")]
#![expect(
    clippy::inline_always,
    reason = "a BPF call takes five arguments, and all frames share 512 bytes"
)]
#![expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "registers are reinterpreted as the kernel does it"
)]

mod cgroup;
mod egress;
mod escape;
mod exec;
mod file;
mod held;
mod hooks;
mod inet;
mod kernel;
mod lifecycle;
mod namespaces;
mod path;
mod process;
mod refusal;
mod resolve;
mod ring;
mod sandbox;
mod scratch;
mod snapshot;
mod socket;
mod syscall;
mod task;
mod uring;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
