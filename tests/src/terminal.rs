//! A `sandwatch run` on a pseudo-terminal, with a person at the keys.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::{fs::OpenOptionsExt, process::CommandExt},
    },
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use crate::{
    Finished, Running, net,
    screen::{COLUMNS, ROWS, Screen},
    wait,
};

pub struct Terminal {
    /// Its `stdout` and `stderr` are empty: both are on the screen.
    pub run: Running,
    display: Arc<Display>,
}

struct Display {
    device: File,
    screen: Mutex<Screen>,
}

impl Terminal {
    /// Starts any command on a terminal.
    pub fn of(scene: &crate::Scene, command: Command) -> Self {
        Self::start(command, tempfile::tempdir_in(scene.root()).unwrap().keep())
    }

    pub(crate) fn start(mut command: Command, folder: PathBuf) -> Self {
        let device = attach(command.env("TERM", "xterm-256color").env("LANG", "C.UTF-8"));
        let size = libc::winsize {
            ws_row: ROWS.try_into().unwrap(),
            ws_col: COLUMNS.try_into().unwrap(),
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        // SAFETY: `size` is what this request reads.
        unsafe { libc::ioctl(device.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
        let display = Arc::new(Display { device, screen: Mutex::new(Screen::new()) });
        net::keep_polling(Arc::downgrade(&display), |display| drop(display.text()));
        for name in ["stdout", "stderr"] {
            File::create(folder.join(name)).unwrap();
        }
        Self { run: Running::adopt(command.spawn().unwrap(), folder), display }
    }

    /// What is on the screen now.
    pub fn screen(&self) -> String {
        self.display.text()
    }

    pub fn press(&self, keys: &str) {
        (&self.display.device).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the screen shows `wanted`, and fails at once if the run ends before that.
    #[track_caller]
    pub fn expect(&mut self, wanted: &str) {
        self.wait_until(wanted, |it| it.screen().contains(wanted));
    }

    /// Waits until `condition` holds, and shows the screen if it never does.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let held = wait::patiently(|| {
            let ended = self.run.has_ended();
            let holds = condition(self);
            (holds || ended).then_some(holds)
        });
        assert!(held == Some(true), "never happened: {what}\n{}", self.screen());
    }

    /// Enters a line in a harness's input box.
    #[track_caller]
    pub fn enter(&mut self, line: &str) {
        let before = self.screen().matches(line).count();
        // As a marked paste: after keys that come this fast, a harness takes Enter for a new line.
        self.press(&format!("\x1b[200~{line}\x1b[201~"));
        self.wait_until(line, |it| it.screen().matches(line).count() > before);
        self.press("\r");
    }

    /// Waits for the end. `stderr` is then the last screen.
    #[track_caller]
    pub fn wait(self) -> Finished {
        let ended = wait::patiently(|| self.run.has_ended().then_some(()));
        assert!(ended.is_some(), "sandwatch did not exit\n{}", self.screen());
        Finished { stderr: self.screen(), ..self.run.wait() }
    }
}

impl Display {
    fn text(&self) -> String {
        let mut screen = self.screen.lock().unwrap();
        let mut bytes = Vec::new();
        // It ends in an error when there is no more, and when the program has gone.
        let _ = (&self.device).read_to_end(&mut bytes);
        let _ = (&self.device).write_all(screen.feed(&bytes).as_bytes());
        screen.text()
    }
}

/// Has `command` lead a session on a new terminal, and gives that terminal's other side.
pub fn attach(command: &mut Command) -> File {
    let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
    let outer =
        File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx").unwrap();
    // SAFETY: the descriptor is a live terminal, and the one that comes back is new.
    let inner = unsafe {
        libc::unlockpt(outer.as_raw_fd());
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        let inner = libc::ioctl(outer.as_raw_fd(), libc::TIOCGPTPEER, flags);
        assert!(inner >= 0, "{}", io::Error::last_os_error());
        File::from_raw_fd(inner)
    };
    command.stdin(inner.try_clone().unwrap()).stdout(inner.try_clone().unwrap()).stderr(inner);
    // SAFETY: these are plain system calls. The test runner may have been started with signals ignored.
    unsafe {
        command.pre_exec(|| {
            for signal in 1..32 {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::setsid();
            libc::ioctl(0, libc::TIOCSCTTY, 0);
            Ok(())
        })
    };
    outer
}
