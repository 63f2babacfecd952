//! One `sandwatch run`, while it runs and afterwards.

use std::{
    cell::RefCell,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use serde_json::Value;

use crate::{Records, Tail, UID, fixtures, sandwatch, text::read_text, wait};

/// Ended, if need be, when it is dropped.
pub struct Running {
    child: RefCell<Child>,
    folder: PathBuf,
}

impl Running {
    pub(crate) fn start(mut command: Command, folder: PathBuf) -> Self {
        let capture = |name| File::create(folder.join(name)).unwrap();
        command.stdout(capture("stdout")).stderr(capture("stderr")).process_group(0);
        Self::adopt(command.spawn().unwrap(), folder)
    }

    pub(crate) fn adopt(child: Child, folder: PathBuf) -> Self {
        Self { child: child.into(), folder }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.status().is_some()
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child.borrow_mut().try_wait().unwrap()
    }

    /// The path of an output file, once sandwatch has made it or has ended without it.
    fn output(&self, name: &str) -> PathBuf {
        let path = self.folder.join(name);
        wait::wait_until(&format!("the {name} file"), || path.exists() || self.has_ended());
        path
    }

    /// The pid of sandwatch itself.
    pub fn pid(&self) -> u32 {
        self.child.borrow().id()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: kill takes no pointer.
        unsafe { libc::kill(self.pid().cast_signed(), signal) };
    }

    /// The events written so far.
    pub fn events(&self) -> Records {
        Records::read_or_fail_on_use(&self.output("events"))
    }

    /// The events that are written from now on.
    pub fn follow_events(&self) -> Tail {
        Tail::of(&self.folder.join("events"))
    }

    pub fn alerts(&self) -> Records {
        Records::read_or_fail_on_use(&self.output("alerts"))
    }

    pub fn stdout(&self) -> String {
        read_text(&self.folder.join("stdout"))
    }

    pub fn stderr(&self) -> String {
        read_text(&self.folder.join("stderr"))
    }

    /// Waits until `condition` holds, and fails at once if the run ends before that.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let held = wait::patiently(|| {
            let ended = self.has_ended();
            let holds = condition(self);
            (holds || ended).then_some(holds)
        });
        assert!(held == Some(true), "never happened: {what}\n{}{}", self.stdout(), self.stderr());
    }

    /// Waits for an event that matches `pattern`.
    #[track_caller]
    pub fn wait_for_event(&mut self, pattern: Value) {
        self.wait_until(&pattern.to_string(), |run| run.events().has(pattern.clone()));
    }

    #[track_caller]
    pub fn wait(self) -> Finished {
        // A long session on a busy machine gets more time, for as long as it makes headway.
        let (events, mut last) = (self.folder.join("events"), None);
        let ended = (0..3).map_while(|_| {
            let size = Some(fs::metadata(&events).map_or(0, |it| it.len()));
            (std::mem::replace(&mut last, size) != size).then(|| wait::patiently(|| self.status()))
        });
        let Some(status) = ended.flatten().next() else {
            panic!("sandwatch did not exit\n{}{}", self.stdout(), self.stderr());
        };
        fixtures::keep_recording(&self.folder);
        Finished {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
            events: self.events(),
            alerts: self.alerts(),
            folder: self.folder.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // SIGTERM first, so that sandwatch can empty and remove its cgroup.
        for signal in [libc::SIGTERM, libc::SIGCONT, libc::SIGKILL] {
            if matches!(self.child.get_mut().try_wait(), Ok(None)) {
                self.signal(signal);
                let child = self.child.get_mut();
                wait::poll(Duration::from_secs(3), || child.try_wait().ok().flatten());
            }
        }
    }
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    /// The command's, and then the summary.
    pub stderr: String,
    pub events: Records,
    /// Every line; see [`Records::latest`].
    pub alerts: Records,
    /// Holds the files `events`, `alerts` and `record`.
    pub folder: PathBuf,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert!(
            self.status.code() == Some(code),
            "expected exit code {code}, got {}\n{}{}",
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }

    /// Everything that sandwatch wrote, to check that a secret is in none of it.
    pub fn all_output(&self) -> String {
        ["events", "alerts", "record"].map(|name| read_text(&self.folder.join(name))).concat()
            + &self.stderr
    }

    /// Replays the recording without root, and requires the same events and alerts, byte for byte.
    #[track_caller]
    pub fn assert_replays(&self) {
        let again = self.folder.join("replay");
        fs::create_dir_all(&again).unwrap();
        // By `cp`, for the reason that `Scene::program` gives.
        let mut copy = Command::new("cp");
        copy.arg(sandwatch()).arg(self.folder.join("record")).arg(&again);
        assert!(copy.status().unwrap().success());
        for path in [again.join("sandwatch"), again.join("record"), again.clone()] {
            std::os::unix::fs::chown(path, Some(UID), Some(UID)).unwrap();
        }
        let output = Command::new(again.join("sandwatch"))
            .args(["replay", "record", "--events", "events", "--alerts", "alerts"])
            .current_dir(&again)
            .uid(UID)
            .gid(UID)
            .output()
            .unwrap();
        fs::remove_file(again.join("sandwatch")).unwrap();
        assert!(output.status.success(), "replay failed: {output:?}");
        for name in ["events", "alerts"] {
            let [live, replayed] =
                [&self.folder, &again].map(|folder| fs::read_to_string(folder.join(name)).unwrap());
            let difference = live.lines().zip(replayed.lines()).find(|(one, other)| one != other);
            assert!(
                live == replayed,
                "replay gave other {name}: {} lines for {}; first difference: {difference:#?}",
                replayed.lines().count(),
                live.lines().count()
            );
        }
    }
}

impl Finished {
    /// Requires that the actor's steps ended so, as in `"ok 1 ok"`: 1 is EPERM.
    pub fn stepped(self, results: &str) -> Self {
        assert_eq!(
            self.stdout.split_whitespace().collect::<Vec<_>>().join(" "),
            results,
            "{}",
            self.stderr
        );
        self
    }
}

impl Running {
    /// The pid of the child of sandwatch that reads the kernel's events.
    pub fn monitor(&self) -> i32 {
        child_with_a_session(&self.pid().to_string()).expect("sandwatch has no monitor process")
    }

    /// Signals the [monitor](Self::monitor), which must still be there.
    #[track_caller]
    pub fn signal_monitor(&self, signal: i32) {
        self::signal(self.monitor(), signal);
    }

    /// The pid of the monitor's child that puts back what is planted.
    pub fn keeper(&self) -> i32 {
        child_with_a_session(&self.monitor().to_string()).expect("sandwatch has no keeper process")
    }
}

fn child_with_a_session(parent: &str) -> Option<i32> {
    std::fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let (pid, rest) = stat.split_once(" (sandwatch) ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        (fields[1] == parent && fields[3] == pid).then(|| pid.parse().unwrap())
    })
}

/// Signals a process, which must still be there.
#[track_caller]
pub fn signal(pid: i32, signal: i32) {
    // SAFETY: kill takes no pointer.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}
