//! sandwatch's kernel programs. `cargo xtask ebpf` builds them; for any other target this crate is empty.
#![cfg(target_arch = "bpf")]
#![no_std]

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
