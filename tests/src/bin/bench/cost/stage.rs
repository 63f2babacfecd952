//! Runs the same harness under each watcher.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Error, Result, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{self, Command},
};

use rusqlite::{Connection, OpenFlags, Row};
use sandwatch_tests::{Daemon, Scene, cgroups, mounts, sandwatch};

use super::{
    inside,
    tracer::{self, Tracer},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Bare,
    /// The same again, which shows the noise.
    Control,
    Sandwatch,
    Bpftrace,
    Strace,
    /// Outside any sandbox, while the daemon watches one.
    Outside,
}

pub struct Outcome {
    /// For each command: its seconds, and the numbers that it printed.
    pub figures: Vec<Vec<f64>>,
    /// How many events the watcher has a record of.
    pub events: u32,
    pub has_lost: bool,
}

pub struct Stage {
    pub scene: Scene,
    /// Holds the work whenever sandwatch does not.
    cgroup: String,
}

impl Stage {
    pub fn new() -> Result<Self> {
        let cgroup = format!("/sandwatch-bench-{}", process::id());
        fs::create_dir(cgroups::folder(&cgroup))?;
        Ok(Self { scene: Scene::new(), cgroup })
    }

    /// Makes the folder `files`, unless it is there.
    pub fn make_files(&self) -> Result<()> {
        if !self.scene.work().join("files").exists() {
            for path in (0..inside::FILES).map(|it| self.scene.work().join(inside::file(it))) {
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                File::create(path)?;
            }
            self.sync()?;
        }
        Ok(())
    }

    /// So that what was made is not written back during a measurement.
    pub fn sync(&self) -> Result<()> {
        output(self.scene.command("sync").args(["--file-system", "."])).map(drop)
    }

    /// A shell command for a step of [`inside`].
    pub fn step(&self, words: &str) -> String {
        format!("{} inside {words}", self.scene.program("bench"))
    }

    /// A file of the latest run.
    pub fn file(&self, name: &str) -> PathBuf {
        self.scene.root().join("latest").join(name)
    }

    /// The first run makes the history and the first snapshot, and the others find them, as a user's do.
    pub fn state(&self) -> PathBuf {
        self.scene.root().join("state")
    }

    pub fn clear(&self) -> Result<()> {
        let _ = fs::remove_dir_all(self.file(""));
        fs::create_dir(self.file(""))
    }

    /// `sandwatch run`, up to its command. That runs as root, who can reach the Rust toolchain wherever it is.
    pub fn sandwatch_run(&self, options: &[&OsStr]) -> Command {
        let mut command = self.scene.command(sandwatch());
        command.args(["run", "--user", "root", "--state-dir"]).arg(self.state());
        command.arg("--tool-log").arg(self.file("calls.jsonl")).args(options).arg("--");
        command
    }

    pub fn harness(&self, commands: &[String]) -> Vec<String> {
        let log = self.file("calls.jsonl").display().to_string();
        let start = [self.scene.program("bench"), "inside".into(), "harness".into(), log];
        [&start, commands].concat()
    }

    pub fn tracer(&self) -> Result<Command> {
        Tracer::command(&self.scene, &cgroups::folder(&self.cgroup))
    }

    /// Each watcher starts anew: its tracepoints would slow another setting that ran beside it.
    pub fn run(&self, setting: Setting, commands: &[String]) -> Result<Outcome> {
        self.clear()?;
        let argv = self.harness(commands);
        let unwatched = |figures| Outcome { figures, events: 0, has_lost: false };
        match setting {
            Setting::Bare | Setting::Control => self.in_cgroup(&argv).map(unwatched),
            Setting::Sandwatch => self.stored(figures(self.sandwatch_run(&[]).args(argv))?),
            Setting::Bpftrace => {
                let tracer = Tracer::start(&mut self.tracer()?, &self.file("bpftrace"));
                let figures = self.in_cgroup(&argv)?;
                let (events, has_lost) = tracer.finish();
                Ok(Outcome { figures, events, has_lost })
            }
            Setting::Strace => {
                let strace = tracer::strace(&self.file("strace"));
                self.in_cgroup(&[strace, argv].concat()).map(unwatched)
            }
            Setting::Outside => {
                let daemon = Daemon::start(&self.scene, "[[sandboxes]]\ncgroup = '{parent}/*'");
                let idle = daemon.spawn("idle", &["sleep", "600"]);
                daemon.wait_for_event(sandwatch_tests::json!({"kind": "exec", "pid": idle.pid()}));
                self.in_cgroup(&argv).map(unwatched)
            }
        }
    }

    fn in_cgroup(&self, argv: &[String]) -> Result<Vec<Vec<f64>>> {
        let procs = cgroups::folder(&self.cgroup).join("cgroup.procs");
        let procs = File::options().write(true).open(procs)?;
        let mut command = self.scene.command(&argv[0]);
        // SAFETY: one write, which allocates nothing.
        unsafe { command.pre_exec(move || (&procs).write_all(b"0")) };
        figures(command.args(&argv[1..]))
    }

    /// How many opens in a folder of the project the history gives to the calls of the latest run.
    pub fn stored_opens(&self, folder: &str) -> Result<usize> {
        let latest = "SELECT id FROM sandboxes ORDER BY key DESC";
        let (id,): (String,) = self.ask_store(latest)?;
        let mut show = self.scene.command(sandwatch());
        show.args(["show", "--json", "--sandbox", &id, "--path", &self.scene.path(folder)]);
        let events = output(show.arg("--state-dir").arg(self.state()))?;
        let files = events.lines().filter(|it| it.contains(r#""kind":"file""#));
        Ok(files.filter(|it| it.contains(r#""call":{"#)).count())
    }

    fn ask_store<T>(&self, sql: &str) -> Result<T>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        Connection::open_with_flags(
            self.state().join("history.db"),
            OpenFlags::SQLITE_OPEN_READ_ONLY,
        )
        .and_then(|store| store.query_row(sql, [], |it| it.try_into()))
        .map_err(Error::other)
    }

    /// Reads the store's tables, since `show --json` would take longer than the run did.
    fn stored(&self, figures: Vec<Vec<f64>>) -> Result<Outcome> {
        let counts = "SELECT sum(events), sum(lost), sum(calls) FROM sessions
            WHERE sandbox = (SELECT max(key) FROM sandboxes)";
        let (events, lost, calls): (u32, u32, u32) = self.ask_store(counts)?;
        if calls as usize != figures.len() {
            return Err(Error::other(format!("the store has {calls} calls of {}", figures.len())));
        }
        Ok(Outcome { figures, events, has_lost: lost > 0 })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        cgroups::remove(&self.cgroup);
        mounts::unbind(&self.scene.work());
    }
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Error::other(format!("{command:?}: {}\n{said}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn figures(harness: &mut Command) -> Result<Vec<Vec<f64>>> {
    let numbers = |line: &str| line.split_whitespace().flat_map(str::parse).collect();
    Ok(output(harness)?.lines().map(numbers).collect())
}
