//! An interactive bash on a real pseudo-terminal.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::{fs::OpenOptionsExt, process::CommandExt},
    },
    process::{Child, Command},
    time::{Duration, Instant},
};

use sandwatch_tests::wait_until;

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
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let terminal =
            File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx").unwrap();
        // SAFETY: the descriptor is a live terminal, and the one that comes back is new.
        let inner = unsafe {
            libc::unlockpt(terminal.as_raw_fd());
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            let inner = libc::ioctl(terminal.as_raw_fd(), libc::TIOCGPTPEER, flags);
            assert!(inner >= 0, "{}", io::Error::last_os_error());
            File::from_raw_fd(inner)
        };
        bash.args(["--norc", "--noediting", "-i"]).env("PS1", PROMPT).env("TERM", "dumb");
        bash.stdin(inner.try_clone().unwrap()).stdout(inner.try_clone().unwrap()).stderr(inner);
        // SAFETY: these are plain system calls. The test runner may have been started with signals ignored.
        unsafe {
            bash.pre_exec(|| {
                for signal in 1..32 {
                    libc::signal(signal, libc::SIG_DFL);
                }
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            })
        };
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
