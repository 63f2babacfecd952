//! Steps that reach for another process, a namespace, a cgroup or the kernel.

use std::{fs::File, io, os::fd::AsRawFd, process::Command, thread};

use crate::{checked, number, unknown};

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const BPF_PROG_LOAD: u64 = 5;

pub fn perform(step: &[&str]) -> io::Result<()> {
    match *step {
        // Unlike an attach, this does not stop the target.
        ["seize", pid] => call(libc::SYS_ptrace, &[libc::PTRACE_SEIZE.into(), number(pid)?]),
        ["seize-child"] => {
            let mut child = Command::new("sleep").arg("600").spawn()?;
            let seized = perform(&["seize", &child.id().to_string()]);
            child.kill().and(child.wait()).and(seized)
        }
        ["peek", pid] => call(libc::SYS_process_vm_readv, &[number(pid)?]),
        ["take-file", pid] => call(libc::SYS_pidfd_getfd, &[pidfd(pid)?, 0]),
        ["enter", path] => enter(&File::open(path)?),
        ["enter-uts-of", pid] => call(libc::SYS_setns, &[pidfd(pid)?, new_uts()]),
        // A thread makes a namespace, goes back to its process's, and enters the new one again.
        ["roam"] => thread::scope(|scope| {
            let roam = || {
                let open = || File::open("/proc/thread-self/ns/uts");
                let home = open()?;
                call(libc::SYS_unshare, &[new_uts()])?;
                let made = open()?;
                enter(&home).and(enter(&made))
            };
            scope.spawn(roam).join().expect("it does not panic")
        }),
        ["fork-into", cgroup] => {
            let (folder, mut arguments) = (File::open(cgroup)?, [0u64; 11]);
            (arguments[0], arguments[4]) = (CLONE_INTO_CGROUP, libc::SIGCHLD.unsigned_abs().into());
            arguments[10] = folder.as_raw_fd().unsigned_abs().into();
            // SAFETY: the array is a `clone_args`, and the child only exits.
            unsafe {
                match libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) {
                    0 => libc::_exit(0),
                    result => checked(result).and_then(|()| checked(libc::wait(&mut 0))),
                }
            }
        }
        ["euid", uid] => {
            call(libc::SYS_setresuid, &[u32::MAX.into(), number(uid)?, u32::MAX.into()])
        }
        // What it starts as root starts another program in turn.
        ["regain"] => {
            perform(&["euid", "0"])?;
            Command::new("sh").args(["-c", "/bin/true; :"]).status().map(drop)
        }
        // With no image, so that nothing can be loaded.
        ["module"] => call(libc::SYS_init_module, &[]),
        // A program that returns 0, and is attached nowhere.
        ["bpf", kind] => {
            let (code, licence) = ([0xb7u64, 0x95], c"MIT");
            let request =
                [number::<u64>(kind)? | 2 << 32, code.as_ptr() as u64, licence.as_ptr() as u64];
            let size = size_of_val(&request) as u64;
            call(libc::SYS_bpf, &[BPF_PROG_LOAD, request.as_ptr() as u64, size])
        }
        _ => Err(unknown(step)),
    }
}

fn new_uts() -> u64 {
    libc::CLONE_NEWUTS.unsigned_abs().into()
}

fn enter(namespace: &File) -> io::Result<()> {
    call(libc::SYS_setns, &[namespace.as_raw_fd().unsigned_abs().into()])
}

fn pidfd(pid: &str) -> io::Result<u64> {
    // SAFETY: takes numbers.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, number::<i32>(pid)?, 0) };
    checked(descriptor).map(|()| descriptor.unsigned_abs())
}

/// The arguments that are left out are 0.
fn call(syscall: libc::c_long, arguments: &[u64]) -> io::Result<()> {
    let all: [u64; 6] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: the only pointers among the arguments are to live memory that the kernel reads.
    checked(unsafe { libc::syscall(syscall, all[0], all[1], all[2], all[3], all[4], all[5]) })
}
