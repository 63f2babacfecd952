//! Execs, with their argv and environment.

use core::{mem::MaybeUninit, ptr};

use aya_ebpf::{
    bindings::bpf_dynptr,
    helpers::{bpf_get_current_uid_gid, generated as helper},
    macros::btf_tracepoint,
    programs::BtfTracePointContext,
};
use aya_log_ebpf::debug;
use monitor_common::records::{ARGV_BYTES, Exec, flag, kind};

use crate::{
    egress::{dns, lease},
    escape,
    inet::{AF_INET, AF_INET6},
    kernel::{Source, at, copy, current_task, get, masked, open_file},
    path::Place,
    process,
    resolve::S_IFMT,
    ring::{self, Rank},
    sandbox,
    scratch::{self, Outgoing, Owner},
};

const S_IFSOCK: u16 = 0o140_000;
const SIGSTOP: u32 = 19;
const CHUNK: u64 = 8192;
const CHUNK_MASK: usize = 2 * CHUNK as usize - 1;

#[btf_tracepoint(function = "sched_process_exec")]
fn on_exec(context: BtfTracePointContext) {
    let Some(process) = process::current_after_move().filter(|_| sandbox::is_active()) else {
        return;
    };
    let Some((scratch, out)) = scratch::take(Owner::Exec) else { return };
    dns::check_namespace(process);
    let task = current_task();
    let memory = get!(task, task_mm);
    let (argv, env) = (get!(memory, mm_arg_start), get!(memory, mm_env_start));
    let argv_len = get!(memory, mm_arg_end) - argv;

    out.begin(process.header(kind::EXEC), 0);
    if argv_len > ARGV_BYTES {
        out.file.header.flags |= flag::TRUNCATED;
    }
    if lease::must_stop(process) {
        out.file.header.flags |= flag::STOPPED;
    }
    let links = get!(get!(get!(memory, mm_exe), file_inode), inode_links as u32);
    out.file.header.flags |= u32::from(links == 0) * flag::DELETED;
    out.file.header.flags |= u32::from(is_inet_socket(open_file(0))) * flag::STDIN_SOCKET;
    scratch.path.build(Place::from_path(at!(get!(memory, mm_exe), file_path)));
    let exe_len = out.append_path(&scratch.path).into();
    scratch.path.build(Place::from_path(at!(get!(task, task_fs), fs_cwd)));
    let cwd_len = out.append_path(&scratch.path).into();

    // A `File` is larger than an `Exec` and starts with the same header, so its room serves for one.
    const { assert!(size_of::<Exec>() <= size_of::<monitor_common::records::File>()) }
    // SAFETY: see above; both are plain data with the same alignment.
    let record = unsafe { &mut *(&raw mut out.file).cast::<Exec>() };
    record.ppid = process::visible_pid(get!(get!(task, task_parent), task_leader));
    record.uid = bpf_get_current_uid_gid() as u32;
    (record.exe_len, record.cwd_len) = (exe_len, cwd_len);
    record.argv_len = argv_len.min(ARGV_BYTES) as u32;
    record.env_len = (get!(memory, mm_env_end) - env).min(ARGV_BYTES) as u32;
    let (argv_len, env_len) = (record.argv_len, record.env_len);

    ring::count_record(process.sandbox, send(out, (argv, argv_len), (env, env_len)).into());
    escape::executed(process, get!(get!(memory, mm_exe), file_inode));
    debug!(&context, "exec in pid {}", process.pid);
}

#[inline(always)]
fn is_inet_socket(file: u64) -> bool {
    let mode = get!(get!(file, file_inode), inode_mode as u16);
    let family = get!(get!(get!(file, file_private), socket_sock), sock_family as u16);
    mode & S_IFMT == S_IFSOCK && matches!(family, AF_INET | AF_INET6)
}

/// A record this large fits in no per-CPU map, so it is put together on the ring itself.
#[inline(always)]
fn send(out: &mut Outgoing, argv: (u64, u32), env: (u64, u32)) -> bool {
    const FIXED: u32 = size_of::<Exec>() as u32;
    let mut slot = MaybeUninit::<bpf_dynptr>::uninit();
    let slot = slot.as_mut_ptr();
    let ring = ptr::from_ref(&ring::EVENTS).cast_mut().cast();
    let start = FIXED + out.used;
    let len = start + argv.1 + env.1;
    let Some(wakeup) = ring::admit(out.file.header.sandbox, Rank::Other, len as usize) else {
        return false;
    };
    // SAFETY: the helpers check every write against the reservation, which is released on both paths.
    unsafe {
        if helper::bpf_ringbuf_reserve_dynptr(ring, len, 0, slot) != 0 {
            helper::bpf_ringbuf_discard_dynptr(slot, 0);
            return false;
        }
        // Stop the process only once its record is reserved, since that record makes userspace resume it.
        if out.file.header.flags & flag::STOPPED != 0 {
            helper::bpf_send_signal(SIGSTOP);
        }
        let paths = masked::<CHUNK_MASK>(out.used as usize) as u32;
        helper::bpf_dynptr_write(slot, FIXED, out.bytes.as_mut_ptr().cast(), paths, 0);
        append(slot, start, out, argv);
        append(slot, start + argv.1, out, env);
        helper::bpf_dynptr_write(slot, 0, (&raw mut out.file).cast(), FIXED, 0);
        helper::bpf_ringbuf_submit_dynptr(slot, wakeup.0);
    }
    true
}

#[inline(always)]
fn append(slot: *mut bpf_dynptr, at: u32, out: &mut Outgoing, (address, len): (u64, u32)) {
    for chunk in 0..ARGV_BYTES / CHUNK {
        let done = chunk * CHUNK;
        if done >= len.into() {
            break;
        }
        let part = (u64::from(len) - done).min(CHUNK) as usize;
        let whole = copy::<0, CHUNK_MASK, _>(&mut out.bytes, 0, part, Source::User(address + done));
        out.file.header.flags |= u32::from(!whole) * flag::TRUNCATED;
        let part = masked::<CHUNK_MASK>(part) as u32;
        // SAFETY: the helper checks the write against the reservation.
        unsafe {
            helper::bpf_dynptr_write(slot, at + done as u32, out.bytes.as_mut_ptr().cast(), part, 0)
        };
    }
}
