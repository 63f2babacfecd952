//! The syscalls that the sensor watches, and where each has its arguments.

use monitor_common::syscalls::{NONE, NUMBERS, Syscall, Table, op};

/// This ABI has no such syscall.
const X: usize = usize::MAX;

/// Columns of [`WATCHED`] for the native and the 32-bit ABI.
const ABIS: [usize; 2] = if cfg!(target_arch = "x86_64") { [0, 1] } else { [2, 3] };

const fn does(op: u8) -> Syscall {
    Syscall { op, ..Syscall::IGNORED }
}

/// Watched when it is refused, too.
const fn tries(op: u8) -> Syscall {
    Syscall { refused: op, ..does(op) }
}

const fn on(op: u8, dir: u8, path: u8) -> Syscall {
    Syscall { dir, path, refused: op, ..does(op) }
}

const fn following(op: u8, dir: u8, path: u8) -> Syscall {
    Syscall { follows: 1, ..on(op, dir, path) }
}

/// Watched only when it fails.
const fn look(dir: u8, path: u8, follows: u8) -> Syscall {
    Syscall { op: 0, follows, ..on(op::LOOK, dir, path) }
}

const fn from(call: Syscall, from_dir: u8, from_path: u8) -> Syscall {
    Syscall { from_dir, from_path, ..call }
}

const fn flagged(call: Syscall, flags: u8) -> Syscall {
    Syscall { flags, ..call }
}

/// Numbers for x86-64, i386, arm64 and 32-bit Arm.
const WATCHED: &[(&str, [usize; 4], Syscall)] = &[
    ("open", [2, 5, X, 5], flagged(following(op::OPEN, NONE, 0), 1)),
    ("openat", [257, 295, 56, 322], flagged(following(op::OPEN, 0, 1), 2)),
    ("openat2", [437; 4], flagged(following(op::OPEN_HOW, 0, 1), 2)),
    ("open_by_handle_at", [304, 342, 265, 371], flagged(does(op::OPEN), 2)),
    ("creat", [85, 8, X, 8], following(op::CREATE, NONE, 0)),
    ("truncate", [76, 92, 45, 92], following(op::TRUNCATE, NONE, 0)),
    ("truncate64", [X, 193, X, 193], following(op::TRUNCATE, NONE, 0)),
    ("ftruncate", [77, 93, 46, 93], on(op::TRUNCATE, 0, NONE)),
    ("ftruncate64", [X, 194, X, 194], on(op::TRUNCATE, 0, NONE)),
    ("unlink", [87, 10, X, 10], on(op::UNLINK, NONE, 0)),
    ("unlinkat", [263, 301, 35, 328], flagged(on(op::UNLINK, 0, 1), 2)),
    ("rmdir", [84, 40, X, 40], on(op::RMDIR, NONE, 0)),
    ("rename", [82, 38, X, 38], from(on(op::RENAME, NONE, 1), NONE, 0)),
    ("renameat", [264, 302, 38, 329], from(on(op::RENAME, 2, 3), 0, 1)),
    ("renameat2", [316, 353, 276, 382], flagged(from(on(op::RENAME, 2, 3), 0, 1), 4)),
    ("link", [86, 9, X, 9], from(on(op::LINK, NONE, 1), NONE, 0)),
    ("linkat", [265, 303, 37, 330], flagged(from(on(op::LINK, 2, 3), 0, 1), 4)),
    ("symlink", [88, 83, X, 83], from(on(op::SYMLINK, NONE, 1), NONE, 0)),
    ("symlinkat", [266, 304, 36, 331], from(on(op::SYMLINK, 1, 2), NONE, 0)),
    ("mkdir", [83, 39, X, 39], on(op::MKDIR, NONE, 0)),
    ("mkdirat", [258, 296, 34, 323], on(op::MKDIR, 0, 1)),
    ("mknod", [133, 14, X, 14], on(op::MKNOD, NONE, 0)),
    ("mknodat", [259, 297, 33, 324], on(op::MKNOD, 0, 1)),
    ("chmod", [90, 15, X, 15], following(op::CHMOD, NONE, 0)),
    ("fchmod", [91, 94, 52, 94], on(op::CHMOD, 0, NONE)),
    ("fchmodat", [268, 306, 53, 333], following(op::CHMOD, 0, 1)),
    ("fchmodat2", [452; 4], flagged(following(op::CHMOD, 0, 1), 3)),
    ("chown", [92, 182, X, 182], following(op::CHOWN, NONE, 0)),
    ("chown32", [X, 212, X, 212], following(op::CHOWN, NONE, 0)),
    ("lchown", [94, 16, X, 16], on(op::CHOWN, NONE, 0)),
    ("lchown32", [X, 198, X, 198], on(op::CHOWN, NONE, 0)),
    ("fchown", [93, 95, 55, 95], on(op::CHOWN, 0, NONE)),
    ("fchown32", [X, 207, X, 207], on(op::CHOWN, 0, NONE)),
    ("fchownat", [260, 298, 54, 325], flagged(following(op::CHOWN, 0, 1), 4)),
    ("stat", [4, 106, X, 106], look(NONE, 0, 1)),
    ("stat64", [X, 195, X, 195], look(NONE, 0, 1)),
    ("lstat", [6, 107, X, 107], look(NONE, 0, 0)),
    ("lstat64", [X, 196, X, 196], look(NONE, 0, 0)),
    ("fstatat", [262, 300, 79, 327], flagged(look(0, 1, 1), 3)),
    ("statx", [332, 383, 291, 397], flagged(look(0, 1, 1), 2)),
    ("access", [21, 33, X, 33], look(NONE, 0, 1)),
    ("faccessat", [269, 307, 48, 334], look(0, 1, 1)),
    ("faccessat2", [439; 4], flagged(look(0, 1, 1), 3)),
    ("chdir", [80, 12, 49, 12], look(NONE, 0, 1)),
    ("execve", [59, 11, 221, 11], look(NONE, 0, 1)),
    ("execveat", [322, 358, 281, 387], flagged(look(0, 1, 1), 4)),
    ("connect", [42, 362, 203, 283], on(op::CONNECT, NONE, NONE)),
    ("bind", [49, 361, 200, 282], does(op::BIND)),
    ("listen", [50, 363, 201, 284], does(op::LISTEN)),
    ("accept", [43, X, 202, 285], does(op::ACCEPT)),
    ("accept4", [288, 364, 242, 366], does(op::ACCEPT)),
    ("sendto", [44, 369, 206, 290], does(op::SEND_TO)),
    ("sendmsg", [46, 370, 211, 296], does(op::SEND_MESSAGE)),
    ("sendmmsg", [307, 345, 269, 374], does(op::SEND_MESSAGE)),
    ("socketcall", [X, 102, X, X], does(op::SOCKET_CALL)),
    ("setns", [308, 346, 268, 375], tries(op::SETNS)),
    ("unshare", [272, 310, 97, 337], does(op::UNSHARE)),
    ("ptrace", [101, 26, 117, 26], tries(op::PTRACE)),
    ("process_vm_readv", [310, 347, 270, 376], tries(op::PEEK)),
    ("process_vm_writev", [311, 348, 271, 377], tries(op::PEEK)),
    ("pidfd_getfd", [438; 4], tries(op::TAKE_FILE)),
    ("init_module", [175, 128, 105, 128], tries(op::LOAD_MODULE)),
    ("finit_module", [313, 350, 273, 379], tries(op::LOAD_MODULE)),
    ("kexec_load", [246, 283, 104, 347], tries(op::LOAD_KERNEL)),
    ("kexec_file_load", [320, X, 294, 401], tries(op::LOAD_KERNEL)),
    ("bpf", [321, 357, 280, 386], does(op::BPF)),
];

pub fn table() -> Table {
    let mut table = [[Syscall::IGNORED; 2]; NUMBERS];
    for (_, numbers, meaning) in WATCHED {
        for (index, abi) in ABIS.into_iter().enumerate() {
            if let Some(meanings) = table.get_mut(numbers[abi]) {
                meanings[index] = *meaning;
            }
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn no_number_has_two_meanings() {
        for abi in 0..4 {
            let mut names = HashMap::new();
            for (name, numbers, _) in WATCHED.iter().filter(|(_, numbers, _)| numbers[abi] != X) {
                assert!(numbers[abi] < NUMBERS, "{name}");
                assert_eq!(names.insert(numbers[abi], name), None, "{name}");
            }
        }
    }
}
