//! The baselines: bpftrace and strace, streaming processes, files and connections to a file.

use std::{
    fmt::Write, fs, io::Result, os::unix::fs::MetadataExt, path::Path, process::Command, thread,
    time::Duration,
};

use sandwatch_tests::{Process, Scene};

/// For each CPU. That is 16 MiB, the size of sandwatch's one ring.
const BUFFER_PAGES: &str = "4096";
const QUIET: Duration = Duration::from_millis(150);

/// Each tracepoint, with the format and the arguments of what it adds to the time and the pid.
const PROBES: [(&str, &str, &str); 11] = [
    ("syscalls:sys_enter_openat", "%s %d", "str(args->filename), args->flags"),
    ("syscalls:sys_enter_unlink", "%s", "str(args->pathname)"),
    ("syscalls:sys_enter_unlinkat", "%s", "str(args->pathname)"),
    ("syscalls:sys_enter_rename", "%s %s", "str(args->oldname), str(args->newname)"),
    ("syscalls:sys_enter_renameat2", "%s %s", "str(args->oldname), str(args->newname)"),
    ("syscalls:sys_enter_mkdir", "%s", "str(args->pathname)"),
    ("syscalls:sys_enter_mkdirat", "%s", "str(args->pathname)"),
    ("syscalls:sys_enter_connect", "%d", "args->fd"),
    ("sched:sched_process_fork", "%d", "args->child_pid"),
    ("sched:sched_process_exec", "%s", "str(args->filename)"),
    ("sched:sched_process_exit", "%s", "comm"),
];

/// The start of a command line that has strace record the same operations.
pub fn strace(output: &Path) -> Vec<String> {
    let calls = "--trace=%process,openat,connect,/^(unlink|rename|mkdir)";
    let output = format!("--output={}", output.display());
    ["strace", "-f", "--seccomp-bpf", calls, &output].map(String::from).into()
}

pub struct Tracer(Process);

impl Tracer {
    /// It gets a tracefs in a mount namespace of its own.
    pub fn command(scene: &Scene, cgroup: &Path) -> Result<Command> {
        let id = fs::metadata(cgroup)?.ino();
        let mut program = String::new();
        // arm64 has only the syscalls that take a folder.
        let is_old =
            |probe: &str| ["unlink", "rename", "mkdir"].iter().any(|it| probe.ends_with(it));
        for (probe, format, arguments) in PROBES {
            if cfg!(target_arch = "x86_64") || !is_old(probe) {
                let print = format!(r#"printf("%llu %d {format}\n", nsecs, pid, {arguments})"#);
                let _ = writeln!(program, "tracepoint:{probe} /cgroup == {id}/ {{ {print}; }}");
            }
        }
        // Probes are attached before the first of these fires, which is not so for `BEGIN`.
        program.push_str(r#"interval:ms:50 { printf("tick\n"); }"#);
        let mount =
            "mountpoint -q /sys/kernel/tracing || mount -t tracefs nodev /sys/kernel/tracing";
        let mut command = scene.command("unshare");
        command.args(["--mount", "sh", "-ec", &format!("{mount}; exec \"$@\""), "sh"]);
        command.args(["bpftrace", "-f", "json", "-e", &program]);
        command.env("BPFTRACE_PERF_RB_PAGES", BUFFER_PAGES);
        Ok(command)
    }

    pub fn start(command: &mut Command, files: &Path) -> Self {
        let mut process = Process::start(command, files);
        process.wait_until("bpftrace is attached", |it| it.stdout().contains("tick"));
        Self(process)
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// How many events it wrote, and whether it reported a loss.
    pub fn finish(mut self) -> (u32, bool) {
        // At a signal it drops what its buffers hold, and says nothing of that.
        self.0.wait_until("bpftrace has nothing left but ticks", |it| {
            let before = it.stdout().lines().count();
            thread::sleep(QUIET);
            let text = it.stdout();
            let new: Vec<_> = text.lines().skip(before).collect();
            new.len() >= 2 && new.iter().all(|line| line.contains(r#""tick"#))
        });
        self.0.signal(libc::SIGINT);
        let text = self.0.succeeded();
        let count = u32::try_from(text.lines().filter(|it| !it.contains(r#""tick"#)).count())
            .unwrap_or(u32::MAX);
        (count, text.contains("lost_events"))
    }
}
