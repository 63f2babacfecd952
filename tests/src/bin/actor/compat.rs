//! 32-bit syscalls, made with `int 0x80`.

use std::{arch::asm, io, ptr};

use crate::{checked_raw, number, unknown};

const OPEN: i32 = 5;
const UNLINK: i32 = 10;
const RENAME: i32 = 38;
const SOCKETCALL: i32 = 102;

/// Each argument gets rubbish in its upper half, which the kernel ignores and so must the sensor.
fn syscall(number: i32, arguments: [u32; 3]) -> io::Result<u32> {
    let [first, second, third] = arguments.map(|argument| u64::from(argument) | 0xdead << 32);
    let result: i32;
    // SAFETY: the syscalls made here only read memory. LLVM reserves rbx, so it is swapped in and out.
    unsafe {
        asm!("xchg rbx, {first}", "int 0x80", "xchg rbx, {first}", first = inout(reg) first => _,
            inout("eax") number => result, in("rcx") second, in("rdx") third,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _);
    }
    checked_raw(result).map(i32::cast_unsigned)
}

/// A NUL-terminated copy that a 32-bit pointer can reach.
fn low(bytes: &[u8]) -> u32 {
    let (access, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT,
    );
    // SAFETY: the mapping is new, checked, and longer than `bytes`.
    unsafe {
        let memory = libc::mmap(ptr::null_mut(), bytes.len() + 1, access, flags, -1, 0);
        assert_ne!(memory, libc::MAP_FAILED);
        ptr::copy_nonoverlapping(bytes.as_ptr(), memory.cast(), bytes.len());
        u32::try_from(memory.addr()).expect("MAP_32BIT gives a low address")
    }
}

fn socketcall(call: u32, arguments: [u32; 3]) -> io::Result<u32> {
    syscall(SOCKETCALL, [call, low(arguments.map(u32::to_ne_bytes).as_flattened()), 0])
}

pub fn perform(step: &[&str]) -> io::Result<()> {
    match *step {
        ["create", path] => syscall(
            OPEN,
            [low(path.as_bytes()), (libc::O_WRONLY | libc::O_CREAT).cast_unsigned(), 0o600],
        ),
        ["delete", path] => syscall(UNLINK, [low(path.as_bytes()), 0, 0]),
        ["rename", from, to] => syscall(RENAME, [low(from.as_bytes()), low(to.as_bytes()), 0]),
        ["unix", path] => {
            let address = low(&[&[1, 0], path.as_bytes()].concat());
            socketcall(3, [socketcall(1, [1, 1, 0])?, address, 110])
        }
        ["socket", domain, kind, protocol] => {
            socketcall(1, [number(domain)?, number(kind)?, number(protocol)?])
        }
        ["syscall", call, first, second, third] => {
            syscall(number(call)?, [number(first)?, number(second)?, number(third)?])
        }
        _ => Err(unknown(step)),
    }
    .map(drop)
}
