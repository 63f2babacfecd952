//! `io_uring`, whose operations pass no syscall tracepoint. They are reported as a blind spot.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use monitor_common::records::{Number, URING_BIND, URING_LISTEN, URING_OPS, kind};

use crate::{
    kernel::{address_of, get},
    process, ring,
};

const UNSEEN: u64 = {
    let (mut mask, mut index) = (0, 0);
    while index < URING_OPS.len() {
        mask |= 1 << URING_OPS[index].0;
        index += 1;
    }
    mask
};

#[btf_tracepoint(function = "io_uring_create")]
fn on_uring_setup(_: BtfTracePointContext) {
    if let Some(process) = process::current() {
        ring::send(process.sandbox, &process.header(kind::URING_SETUP));
    }
}

#[btf_tracepoint(function = "io_uring_submit_req")]
fn on_uring_submit(context: BtfTracePointContext) {
    submitted(&context, UNSEEN);
}

/// In place of both of the above where [`crate::hooks`] see the rest.
#[btf_tracepoint(function = "io_uring_submit_req")]
fn on_uring_listen(context: BtfTracePointContext) {
    submitted(&context, 1 << URING_BIND | 1 << URING_LISTEN);
}

#[inline(always)]
fn submitted(context: &BtfTracePointContext, unseen: u64) {
    let opcode = get!(address_of(context.arg::<*const u8>(0)), uring_opcode as u8);
    if opcode < 64
        && unseen >> opcode & 1 != 0
        && let Some(process) = process::current()
    {
        ring::send(
            process.sandbox,
            &Number { header: process.header(kind::URING_OP), value: opcode.into() },
        );
    }
}
