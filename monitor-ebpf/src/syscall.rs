//! The end of every syscall on the host: those that matter go to [`file`], [`socket`] and [`escape`].

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use monitor_common::{
    maps::sandbox_flag,
    syscalls::{NONE, NUMBERS, Syscall, Table, op},
};

use crate::{
    escape, file,
    kernel::{LAYOUT, address_of, current_task, get, loaded, masked, read, verified_once},
    process, refusal, sandbox,
    scratch::{self, Owner},
    socket,
};

/// Set in the numbers of x86's x32 ABI, which are otherwise the native ones.
const X32_BIT: u32 = 0x4000_0000;
const EPERM: u32 = 1;

#[unsafe(no_mangle)]
static SYSCALLS: Table = [[Syscall::IGNORED; 2]; NUMBERS];

#[repr(C)]
pub struct Finished {
    pub meaning: Syscall,
    registers: u64,
    /// The errno, of one that failed.
    pub result: u32,
    /// 1 for a 32-bit syscall.
    pub compat: u32,
}

impl Finished {
    #[inline(always)]
    fn opened(&self) {
        if let Some(process) = process::current()
            && sandbox::is_on_duty()
            && let Some((scratch, out)) = scratch::take(Owner::Syscall)
        {
            file::opened(self, process, scratch, out);
        }
    }

    #[inline(always)]
    fn changed(&self) {
        if let Some(process) = process::current()
            && sandbox::is_on_duty()
            && let Some((scratch, out)) = scratch::take(Owner::Syscall)
        {
            file::changed(self, process, scratch, out);
        }
    }

    #[inline(always)]
    fn used_socket(&self) {
        if let Some(process) = process::current()
            && sandbox::is_on_duty()
            && let Some((scratch, out)) = scratch::take(Owner::Syscall)
        {
            socket::used(self, process, scratch, out);
        }
    }

    #[inline(always)]
    fn reached_out(&self, is_refused: u32) {
        if let Some(process) = process::current()
            && sandbox::is_on_duty()
        {
            escape::called(self, process, is_refused);
        }
    }

    #[inline(always)]
    fn failed(&self) {
        if let Some(process) = process::current()
            && sandbox::settings(process.sandbox)
                .is_some_and(|it| it.flags & sandbox_flag::JAILED != 0)
            && sandbox::is_on_duty()
            && let Some((scratch, out)) = scratch::take(Owner::Syscall)
        {
            refusal::report(self, process, scratch, out);
        }
    }

    #[inline(always)]
    pub fn argument(&self, index: u8) -> u64 {
        let offsets = &LAYOUT.registers.arguments[masked::<1>(self.compat as usize)];
        let value: u64 =
            read(self.registers + u64::from(loaded(&offsets[masked::<7>(index.into())])));
        // The kernel ignores the upper half, which a 64-bit program that uses `int 0x80` can fill.
        value & (u64::MAX >> (32 * self.compat))
    }

    #[inline(always)]
    pub fn argument_or(&self, index: u8, otherwise: u64) -> u64 {
        if index == NONE { otherwise } else { self.argument(index) }
    }
}

#[btf_tracepoint(function = "sys_exit")]
fn on_syscall(context: BtfTracePointContext) -> u32 {
    let result: i64 = context.arg(1);
    let has_failed = result < 0;
    let result = result.unsigned_abs() as u32;
    if has_failed && result != EPERM && !refusal::may_be_one(result) {
        return 0;
    }
    let registers: *const u8 = context.arg(0);
    // SAFETY: the verifier checks the offset against `pt_regs`. A helper call here would slow every syscall.
    #[expect(clippy::cast_ptr_alignment, reason = "the offset is a register's")]
    let number =
        unsafe { registers.add(loaded(&LAYOUT.registers.number) as usize).cast::<u32>().read() }
            & !X32_BIT;
    if number as usize >= NUMBERS {
        return 0;
    }
    let meanings = &SYSCALLS[masked::<{ NUMBERS - 1 }>(number as usize)];
    let watched = if has_failed {
        loaded(&meanings[0].refused) | loaded(&meanings[1].refused)
    } else {
        loaded(&meanings[0].op) | loaded(&meanings[1].op)
    };
    if watched == 0 {
        return 0;
    }
    let compat = u32::from(
        get!(current_task(), task_compat as u32) & loaded(&LAYOUT.registers.compat_mask) != 0,
    );
    // Opaque, or the compiler would read the table's initialiser.
    let meaning = core::hint::black_box(&meanings[masked::<1>(compat as usize)]);
    let mut call = Finished { meaning: *meaning, registers: address_of(registers), result, compat };
    if has_failed {
        return match (meaning.refused, result) {
            (op::SETNS.., EPERM) => syscall_reached_out(&raw mut call, 1),
            (0 | op::SETNS.., _) | (_, EPERM) => 0,
            _ => syscall_failed(&raw mut call),
        };
    }
    match meaning.op {
        0 => 0,
        op::OPEN..=op::CREATE => syscall_opened(&raw mut call),
        op::TRUNCATE..=op::CHOWN => syscall_changed(&raw mut call),
        op::SETNS.. => syscall_reached_out(&raw mut call, 0),
        _ => syscall_used_socket(&raw mut call),
    }
}

verified_once!(syscall_opened = Finished::opened());
verified_once!(syscall_failed = Finished::failed());
verified_once!(syscall_reached_out = Finished::reached_out(is_refused: u32));
verified_once!(syscall_changed = Finished::changed());
verified_once!(syscall_used_socket = Finished::used_socket());
