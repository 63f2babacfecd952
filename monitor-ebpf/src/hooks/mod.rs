//! The sensors that take the place of [`crate::syscall`]'s tracepoint where the kernel allows them. Each is on a
//! function of the kernel, so it sees `io_uring` too, and no other syscall passes through it.

mod change;
mod open;
mod socket;

use aya_ebpf::{EbpfContext, programs::FExitContext};

use crate::kernel::read;

/// Declares the two programs of a security hook, of which the loader takes one: an LSM program, and one for the end of
/// `security_HOOK`. Neither denies anything. Only the first runs `body` for what a module after `bpf` goes on to deny.
macro_rules! security_hook {
    ($lsm:ident, $fexit:ident, |$process:ident, $arguments:pat_param| $body:expr) => {
        #[aya_ebpf::macros::lsm]
        fn $lsm(context: aya_ebpf::programs::LsmContext) -> i32 {
            if let Some($process) = $crate::process::current()
                && $crate::sandbox::is_active()
            {
                let $arguments = $crate::hooks::arguments(&context);
                $body;
            }
            0
        }

        #[aya_ebpf::macros::fexit]
        fn $fexit(context: aya_ebpf::programs::FExitContext) {
            if let Some($process) = $crate::process::current()
                && $crate::hooks::has_succeeded(&context)
                && $crate::sandbox::is_active()
            {
                let $arguments = $crate::hooks::arguments(&context);
                $body;
            }
        }
    };
}
use security_hook;

/// The function's first arguments, as plain numbers.
#[inline(always)]
pub fn arguments<const N: usize>(context: &impl EbpfContext) -> [u64; N] {
    read(context.as_ptr() as u64)
}

/// For a function that gives an `int`. One that gives nothing leaves any value there.
#[inline(always)]
fn has_succeeded(context: &FExitContext) -> bool {
    context.ret::<u32>() == Ok(0)
}
