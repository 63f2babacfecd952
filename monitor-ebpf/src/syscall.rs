//! The ends of syscalls: those that matter go to [`file`], [`socket`] and [`escape`].

use aya_ebpf::{
    helpers::generated::bpf_task_pt_regs,
    macros::{btf_tracepoint, fexit},
    programs::{BtfTracePointContext, FExitContext},
};
use monitor_common::syscalls::{NONE, NUMBERS, Syscall, Table, op};

use crate::{
    escape, file,
    kernel::{LAYOUT, Typed, loaded, masked, read, verified_once},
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
    /// The return value, or the errno if the syscall failed.
    pub result: u32,
    /// 1 for a 32-bit syscall.
    pub compat: u32,
}

impl Finished {
    #[inline(always)]
    fn opened(&self) {
        if let Some(process) = process::current()
            && sandbox::is_active()
            && let Some((scratch, out)) = scratch::take(Owner::Syscall)
        {
            file::opened_by(self, process, scratch, out);
        }
    }

    #[inline(always)]
    fn changed(&self) {
        if let Some(process) = process::current()
            && sandbox::is_active()
            && let Some((scratch, out)) = scratch::take(Owner::Syscall)
        {
            file::changed(self, process, scratch, out);
        }
    }

    #[inline(always)]
    fn used_socket(&self) {
        if let Some(process) = process::current()
            && sandbox::is_active()
            && let Some((scratch, out)) = scratch::take(Owner::Syscall)
        {
            socket::used(self, process, scratch, out);
        }
    }

    #[inline(always)]
    fn listened(&self) {
        if let Some(process) = process::current()
            && sandbox::is_active()
        {
            socket::used_to_listen(self, process);
        }
    }

    #[inline(always)]
    fn reached_out(&self, is_refused: u32) {
        if let Some(process) = process::current()
            && sandbox::is_active()
        {
            escape::called(self, process, is_refused);
        }
    }

    #[inline(always)]
    fn failed(&self) {
        if let Some(process) = process::current()
            && refusal::is_wanted(self, process)
            && sandbox::is_active()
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

/// Which syscalls a program reports.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    All,
    /// What [`crate::hooks`] leave out: new listeners, and ways out of the sandbox.
    Unhooked,
    /// Those that a sandbox's mounts may have made fail.
    Refused,
}

#[btf_tracepoint(function = "sys_exit")]
fn on_syscall(context: BtfTracePointContext) {
    ended(Scope::All, Typed(context.arg(0)), context.arg(1));
}

#[btf_tracepoint(function = "sys_exit")]
fn on_refusal(context: BtfTracePointContext) {
    ended(Scope::Refused, Typed(context.arg(0)), context.arg(1));
}

/// The end of one syscall's own function, or of the one that all 32-bit syscalls pass through.
#[fexit]
fn on_one_syscall(context: FExitContext) -> u32 {
    context.ret().map_or(0, |result| ended(Scope::Unhooked, current_registers(), result))
}

/// What the syscall that the current thread is in does: one of [`op`], or 0.
#[inline(always)]
pub fn current_op() -> u8 {
    meanings(current_registers()).map_or(0, |it| loaded(&it[masked::<1>(compat() as usize)].op))
}

#[inline(always)]
fn current_registers() -> Typed {
    // SAFETY: the helper takes a task.
    Typed(unsafe { bpf_task_pt_regs(Typed::current_task().0.cast_mut().cast()) } as *const u8)
}

#[inline(always)]
fn meanings(registers: Typed) -> Option<&'static [Syscall; 2]> {
    let number = registers.word(&LAYOUT.registers.number) & !X32_BIT;
    ((number as usize) < NUMBERS).then(|| &SYSCALLS[masked::<{ NUMBERS - 1 }>(number as usize)])
}

#[inline(always)]
fn compat() -> u32 {
    let status = Typed::current_task().word(&LAYOUT.offsets.task_compat);
    u32::from(status & loaded(&LAYOUT.registers.compat_mask) != 0)
}

#[inline(always)]
fn ended(scope: Scope, registers: Typed, result: i64) -> u32 {
    let has_failed = result < 0;
    let result = result.unsigned_abs() as u32;
    if if has_failed {
        result != EPERM && !refusal::may_be_refusal(result)
    } else {
        scope == Scope::Refused
    } {
        return 0;
    }
    let Some(meanings) = meanings(registers) else { return 0 };
    let watched = if has_failed {
        loaded(&meanings[0].refused) | loaded(&meanings[1].refused)
    } else {
        loaded(&meanings[0].op) | loaded(&meanings[1].op)
    };
    if watched == 0 {
        return 0;
    }
    let compat = compat();
    // Opaque, or the compiler would read the table's initialiser.
    let meaning = core::hint::black_box(&meanings[masked::<1>(compat as usize)]);
    let mut call = Finished { meaning: *meaning, registers: registers.address(), result, compat };
    if has_failed {
        return match (scope, meaning.refused, result) {
            (Scope::All | Scope::Unhooked, op::SETNS.., EPERM) => {
                syscall_reached_out(&raw mut call, 1)
            }
            (Scope::Unhooked, ..) | (_, 0 | op::SETNS.., _) | (.., EPERM) => 0,
            _ => syscall_failed(&raw mut call),
        };
    }
    match (scope, meaning.op) {
        (_, op::SETNS..) => syscall_reached_out(&raw mut call, 0),
        (Scope::All, op::OPEN..=op::CREATE) => syscall_opened(&raw mut call),
        (Scope::All, op::TRUNCATE..=op::CHOWN) => syscall_changed(&raw mut call),
        (Scope::All, op::CONNECT..) => syscall_used_socket(&raw mut call),
        (Scope::Unhooked, op::CONNECT..) => syscall_listened(&raw mut call),
        _ => 0,
    }
}

verified_once!(syscall_opened = Finished::opened());
verified_once!(syscall_failed = Finished::failed());
verified_once!(syscall_reached_out = Finished::reached_out(is_refused: u32));
verified_once!(syscall_changed = Finished::changed());
verified_once!(syscall_used_socket = Finished::used_socket());
verified_once!(syscall_listened = Finished::listened());
