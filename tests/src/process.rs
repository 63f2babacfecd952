//! A program that a test started beside a daemon.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
};

use crate::{text::read_text, wait};

/// Killed, if need be, when it is dropped.
pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    /// Keeps its output in `files` with `.stdout` and `.stderr` added.
    pub fn start(command: &mut Command, files: &Path) -> Self {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| files.with_added_extension(name));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: i32) {
        if self.status().is_none() {
            // SAFETY: kill takes no pointer.
            unsafe { libc::kill(self.pid().cast_signed(), signal) };
        }
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn stdout(&self) -> String {
        read_text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read_text(&self.stderr)
    }

    /// Waits until `condition` holds, and fails at once if the program ends before that.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let held = wait::patiently(|| {
            let ended = self.status().is_some();
            let holds = condition(self);
            (holds || ended).then_some(holds)
        });
        assert!(held == Some(true), "never happened: {what}\n{}{}", self.stdout(), self.stderr());
    }

    /// Waits until it has printed so many lines, as the actor does for its steps.
    #[track_caller]
    pub fn wait_for_lines(&mut self, lines: usize) {
        self.wait_until(&format!("{lines} lines"), |it| it.stdout().lines().count() >= lines);
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let Some(status) = wait::patiently(|| self.status()) else {
            panic!("it did not exit\n{}{}", self.stdout(), self.stderr());
        };
        status
    }

    /// Waits for the end, requires success, and gives the output.
    #[track_caller]
    pub fn succeeded(&mut self) -> String {
        let status = self.wait();
        assert!(status.success(), "{status}\n{}{}", self.stdout(), self.stderr());
        self.stdout()
    }

    /// Waits for the end, and requires that the actor's steps ended so, as in `"ok 1 ok"`.
    #[track_caller]
    pub fn stepped(&mut self, results: &str) {
        let output = self.succeeded();
        let steps: Vec<_> = output.split_whitespace().collect();
        assert_eq!(steps.join(" "), results, "{}", self.stderr());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
