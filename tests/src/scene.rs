//! The folders, user and settings of one test.

use std::{
    cell::{Cell, RefCell},
    env,
    ffi::{OsStr, OsString},
    fs::{self, Permissions},
    io::Write,
    os::unix::{
        fs::{DirBuilderExt, PermissionsExt, chown, fchown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use tempfile::TempDir;

use crate::{Finished, Running, Terminal, net};

/// Who runs the command in the sandbox.
pub const USER: &str = "nobody";
/// That user's uid, and the gid of its group.
pub const UID: u32 = 65534;
pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A binary of this workspace, in `SANDWATCH_TEST_BIN` or else where cargo built this test.
pub fn built(name: &str) -> PathBuf {
    let folder = env::var_os("SANDWATCH_TEST_BIN").map_or_else(
        || env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned(),
        PathBuf::from,
    );
    let path = folder.join(name);
    assert!(path.exists(), "{} is not built; use `cargo xtask test`", path.display());
    path
}

/// The binary under test.
pub fn sandwatch() -> PathBuf {
    built("sandwatch")
}

/// The binary of the last release, which `cargo xtask test --upgrade` builds.
pub fn last_release() -> PathBuf {
    let path = env::var_os("SANDWATCH_TEST_RELEASE");
    path.expect("SANDWATCH_TEST_RELEASE is not set; use `cargo xtask test --upgrade`").into()
}

/// A work folder and a HOME that [`USER`] owns, in a private network. Kept if the test fails.
pub struct Scene {
    root: TempDir,
    options: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    runs: Cell<u32>,
    work: PathBuf,
    /// Takes the place of the binary under test.
    binary: RefCell<Option<PathBuf>>,
}

impl Scene {
    #[allow(clippy::new_without_default, reason = "it changes the calling thread's network")]
    pub fn new() -> Self {
        Self::under("/tmp")
    }

    /// The same, in another folder than /tmp.
    pub fn under(parent: &str) -> Self {
        net::isolate();
        let parent = Path::new(parent).canonicalize().unwrap();
        let root = tempfile::Builder::new().prefix("sandwatch-test-").tempdir_in(parent).unwrap();
        fs::set_permissions(root.path(), Permissions::from_mode(0o755)).unwrap();
        let work = root.path().join("work");
        let (options, env, runs, binary) = Default::default();
        let scene = Self { root, options, env, runs, work, binary };
        let home = scene.home();
        for folder in [&home, &scene.work(), &scene.root().join("tmp")] {
            make_folder(folder);
        }
        let tmp = scene.root().join("tmp");
        // Keeps a command line with no `--state-dir` out of this machine's own history.
        let state = scene.root().join("state-home");
        fs::create_dir(&state).unwrap();
        fs::set_permissions(&state, Permissions::from_mode(0o1777)).unwrap();
        scene.env("XDG_STATE_HOME", state).env("PATH", PATH).env("HOME", home).env("TMPDIR", tmp)
    }

    /// The same, where commands that ask every monitor on the node find only this test's.
    pub fn alone() -> Self {
        const CONTROL: &str = "/run/sandwatch/control";
        fs::DirBuilder::new().recursive(true).mode(0o700).create(CONTROL).unwrap();
        crate::mounts::empty(CONTROL);
        Self::new()
    }

    /// Sets the text of `--policy`, which is kept at `policy.toml` in [`Self::root`].
    pub fn policy(self, text: &str) -> Self {
        let path = self.root().join("policy.toml");
        let is_first = !path.exists();
        fs::write(&path, text).unwrap();
        if is_first { self.option("--policy", path) } else { self }
    }

    /// Adds an option of `sandwatch run`.
    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.options.extend([name.into(), value.as_ref().into()]);
        self
    }

    /// Adds an option of `sandwatch run` that takes no value.
    pub fn flag(mut self, name: &str) -> Self {
        self.options.push(name.into());
        self
    }

    /// Sets a variable. Commands start with only PATH, HOME, TMPDIR and `XDG_STATE_HOME`.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.retain(|(other, _)| other != name);
        self
    }

    /// Has later runs, daemons and their commands use another build of sandwatch.
    pub fn use_binary(&self, path: PathBuf) {
        self.binary.replace(Some(path));
    }

    /// The sandwatch that this scene uses, as a [`Self::command`].
    pub fn sandwatch(&self) -> Command {
        self.command(self.binary.borrow().clone().unwrap_or_else(sandwatch))
    }

    /// Holds everything else. [`USER`] can read it but not write to it.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Where commands start.
    pub fn work(&self) -> PathBuf {
        self.work.clone()
    }

    /// Makes another folder of [`Self::root`] the work folder.
    pub fn start_in(&mut self, folder: &str) {
        self.work = self.root().join(folder);
    }

    /// Names another file for a `--policy` that has been set.
    pub fn use_policy(&mut self, path: &str) {
        let option = self.options.iter().position(|it| it == "--policy").unwrap();
        self.options[option + 1] = path.into();
    }

    pub fn home(&self) -> PathBuf {
        self.root().join("home")
    }

    /// A name in the work folder, as events spell it.
    pub fn path(&self, name: &str) -> String {
        self.work().join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file that [`USER`] owns, with its folders. A relative name is in the work folder.
    /// Content that starts with `#!` is made executable.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work().join(name);
        make_folder(path.parent().unwrap());
        // By its descriptor, since a sandbox that waits for the file may remove it at once.
        let mut file = fs::File::create(&path).unwrap();
        file.write_all(content.as_ref()).unwrap();
        let mode = if content.as_ref().starts_with(b"#!") { 0o755 } else { 0o644 };
        file.set_permissions(Permissions::from_mode(mode)).unwrap();
        fchown(&file, Some(UID), Some(UID)).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.work().join(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// A copy of a [`built`] binary that [`USER`] can run; the checkout may be closed to that user.
    pub fn program(&self, name: &str) -> String {
        let copy = self.root().join(name);
        if !copy.exists() {
            // Were it written by this process, another test's fork could hold it open: ETXTBSY.
            assert!(Command::new("cp").arg(built(name)).arg(&copy).status().unwrap().success());
            fs::set_permissions(&copy, Permissions::from_mode(0o755)).unwrap();
        }
        copy.to_str().unwrap().to_owned()
    }

    /// The helper program that makes the system calls which a shell can't.
    pub fn actor(&self) -> String {
        self.program("actor")
    }

    /// Any program, as root, in the scene's folder and environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().cloned());
        command.current_dir(self.work()).stdin(Stdio::null());
        command
    }

    /// Runs a shell script as [`USER`] outside any sandbox. It must succeed; gives its output.
    #[track_caller]
    pub fn prepare(&self, script: &str) -> String {
        let output = self.command("sh").args(["-ec", script]).uid(UID).gid(UID).output().unwrap();
        assert!(output.status.success(), "`{script}` failed: {output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Starts `sandwatch run` on `argv`, with events, alerts and a recording.
    pub fn spawn(&self, argv: &[impl AsRef<OsStr>]) -> Running {
        let (command, folder) = self.sandwatch_run(argv);
        Running::start(command, folder)
    }

    /// The same on a terminal.
    pub fn spawn_on_terminal(&self, argv: &[impl AsRef<OsStr>]) -> Terminal {
        let (command, folder) = self.sandwatch_run(argv);
        Terminal::start(command, folder)
    }

    fn sandwatch_run(&self, argv: &[impl AsRef<OsStr>]) -> (Command, PathBuf) {
        self.runs.set(self.runs.get() + 1);
        let folder = self.root().join(format!("run-{}", self.runs.get()));
        fs::create_dir(&folder).unwrap();
        let mut command = self.sandwatch();
        command.arg("run").args(&self.options);
        if !self.options.iter().any(|option| option == "--user") {
            command.args(["--user", USER]);
        }
        if !self.options.iter().any(|option| option == "--state-dir") {
            command.arg("--state-dir").arg(folder.join("state"));
        }
        for output in ["events", "alerts", "record"] {
            command.arg(format!("--{output}")).arg(folder.join(output));
        }
        command.arg("--").args(argv);
        (command, folder)
    }

    /// [`Self::spawn`], then waits for the end.
    #[track_caller]
    pub fn run(&self, argv: &[impl AsRef<OsStr>]) -> Finished {
        self.spawn(argv).wait()
    }

    /// [`Self::run`] on a shell script.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Finished {
        self.run(&["sh", "-c", script])
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if thread::panicking() {
            self.root.disable_cleanup(true);
            eprintln!("this test's files are kept in {}", self.root().display());
        }
    }
}

fn make_folder(path: &Path) {
    if !path.exists() {
        make_folder(path.parent().unwrap());
        fs::create_dir(path).unwrap();
        chown(path, Some(UID), Some(UID)).unwrap();
    }
}

impl Scene {
    /// Runs the actor on steps given as `"tcp 192.0.2.1:80 , listen [::]:81"`.
    pub fn act(&self, steps: &str) -> Finished {
        self.spawn_actor(steps).wait().succeeded()
    }

    /// Runs the actor's steps in one sandbox, and requires the result that stands beside each.
    #[track_caller]
    pub fn expect(&self, steps: &[(impl AsRef<str>, &str)]) -> Finished {
        let script: Vec<_> = steps.iter().map(|(step, _)| step.as_ref()).collect();
        let run = self.act(&script.join(" , "));
        let results: Vec<_> = run.stdout.lines().collect();
        assert_eq!(results.len(), steps.len(), "{}{}", run.stdout, run.stderr);
        let wrong: Vec<_> = (script.iter().zip(steps).zip(results))
            .filter(|((_, (_, wanted)), got)| wanted != got)
            .map(|((step, (_, wanted)), got)| format!("`{step}` gave {got}, not {wanted}"))
            .collect();
        assert!(wrong.is_empty(), "{}\n{}", wrong.join("\n"), run.stderr);
        run
    }

    pub fn spawn_actor(&self, steps: &str) -> Running {
        let actor = self.actor();
        self.spawn(
            &[actor.as_str()].into_iter().chain(steps.split_whitespace()).collect::<Vec<_>>(),
        )
    }
}
