//! An interactive bash on a real pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    os::fd::AsRawFd,
    process::{Child, Command},
    time::{Duration, Instant},
};

use sandwatch_tests::{terminal, wait_until};

use crate::text;

pub const PROMPT: &str = "ready> ";

pub struct Shell {
    terminal: File,
    bash: Child,
    unread: String,
}

impl Shell {
    /// `bash` is a command for that program, with no arguments yet.
    pub fn start(mut bash: Command) -> Self {
        bash.args(["--norc", "--noediting", "-i"]).env("PS1", PROMPT).env("TERM", "dumb");
        let terminal = terminal::attach(&mut bash);
        let mut shell = Self { terminal, bash: bash.spawn().unwrap(), unread: String::new() };
        shell.resize(24, 80);
        shell.expect(PROMPT);
        shell
    }

    pub fn pid(&self) -> u32 {
        self.bash.id()
    }

    pub fn press(&mut self, keys: &str) {
        self.terminal.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: `size` is what this request reads.
        unsafe { libc::ioctl(self.terminal.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
    }

    /// Waits for `wanted` on the screen, and gives what came between the last match and it.
    #[track_caller]
    pub fn expect(&mut self, wanted: &str) -> String {
        let start = Instant::now();
        wait_until(wanted, || {
            let mut bytes = Vec::new();
            let _ = self.terminal.read_to_end(&mut bytes);
            self.unread += &text(&bytes).replace('\r', "");
            self.unread.contains(wanted) || start.elapsed() > Duration::from_secs(30)
        });
        let Some((before, after)) = self.unread.split_once(wanted) else {
            panic!("no {wanted:?} on the terminal:\n{}", self.unread);
        };
        let before = before.to_owned();
        self.unread = after.to_owned();
        before
    }

    /// Waits for the prompt, and gives `$?`.
    #[track_caller]
    pub fn status(&mut self) -> String {
        self.expect(PROMPT);
        self.press("echo \"status\"=$?\n");
        self.expect("status=");
        self.expect(PROMPT).trim().to_owned()
    }
}

impl Drop for Shell {
    /// The terminal closes next, which hangs up on whatever is left.
    fn drop(&mut self) {
        let _ = self.bash.kill();
        let _ = self.bash.wait();
    }
}
