//! One `sandwatch daemon`, with a parent cgroup of its own to put sandboxes in.

use std::{
    cell::{Cell, RefCell},
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Output},
    thread,
};

use serde_json::{Value, json};

use crate::{Process, Records, Scene, UID, cgroups};

/// When it is dropped it is ended and released, and its cgroups are removed.
///
/// ```no_run
/// # use sandwatch_tests::{Daemon, Scene, json};
/// let scene = Scene::new().policy("version = 1");
/// let config = "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'";
/// let daemon = Daemon::start(&scene, config);
/// daemon.sh("one", "echo hi > note").succeeded();
/// daemon.wait_for_event(json!({"sandbox": "one", "path": scene.path("note")}));
/// ```
pub struct Daemon<'a> {
    scene: &'a Scene,
    folder: PathBuf,
    parent: String,
    listen: SocketAddr,
    process: RefCell<Option<Process>>,
    started: Cell<u32>,
}

impl<'a> Daemon<'a> {
    /// Starts it and waits until it is ready. `config` follows `version`, `state_dir`, `listen`,
    /// `events` and `alerts`, and `{parent}` in it is replaced. The file is in [`Scene::root`].
    #[track_caller]
    pub fn start(scene: &'a Scene, config: &str) -> Self {
        let daemon = Self::stopped(scene, config);
        daemon.launch();
        daemon
    }

    /// The same, but not yet started.
    pub fn stopped(scene: &'a Scene, config: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("daemon-").tempdir_in(scene.root());
        let folder = folder.unwrap().keep();
        let suffix = folder.to_str().unwrap().rsplit('-').next().unwrap();
        let parent = format!("/sandwatch-test-{suffix}");
        // Below the ports that the kernel hands out, so that none of the test's sockets takes it.
        let port = 9477 + fs::read_dir(scene.root()).unwrap().count();
        let listen = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap().local_addr().unwrap();
        let (process, started) = Default::default();
        let daemon = Self { scene, folder, parent, listen, process, started };
        daemon.write_config(config);
        daemon
    }

    /// Starts it again after [`Self::stop`], and waits until it is ready.
    #[track_caller]
    pub fn launch(&self) {
        assert!(self.start_with(&[]).is_none(), "the daemon was running");
    }

    /// Starts another in the running one's place, and waits until that is ready. Gives the old one.
    #[track_caller]
    pub fn take_over(&self) -> Process {
        self.start_with(&["--take-over"]).expect("the daemon was not running")
    }

    #[track_caller]
    fn start_with(&self, options: &[&str]) -> Option<Process> {
        let mut process = self.start_process(self.command().args(options));
        process.wait_until("the daemon is ready", |it| it.stderr().contains("ready, with"));
        self.process.replace(Some(process))
    }

    /// Sends a signal, and waits for the end.
    #[track_caller]
    pub fn stop(&self, signal: i32) -> ExitStatus {
        let mut process = self.process.take().expect("the daemon is not running");
        process.signal(signal);
        process.wait()
    }

    #[track_caller]
    pub fn restart(&self, signal: i32) {
        self.stop(signal);
        self.launch();
    }

    pub fn pid(&self) -> u32 {
        self.process.borrow().as_ref().expect("the daemon is not running").pid()
    }

    pub fn signal(&self, signal: i32) {
        self.process.borrow_mut().as_mut().expect("the daemon is not running").signal(signal);
    }

    /// Its log since it last started.
    pub fn stderr(&self) -> String {
        self.process.borrow().as_ref().map(Process::stderr).unwrap_or_default()
    }

    pub fn config(&self) -> PathBuf {
        self.folder.with_extension("toml")
    }

    /// The whole file for a `config` as [`Self::start`] takes it.
    pub fn config_text(&self, config: &str) -> String {
        let (folder, listen) = (self.folder.display(), self.listen);
        format!(
            "version = 1\nstate_dir = '{folder}/state'\nlisten = '{listen}'\n\
             events = '{folder}/events'\nalerts = '{folder}/alerts'\n{}\n",
            config.replace("{parent}", &self.parent)
        )
    }

    fn write_config(&self, config: &str) {
        let next = self.folder.join("next.toml");
        fs::write(&next, self.config_text(config)).unwrap();
        fs::rename(next, self.config()).unwrap();
    }

    /// Replaces the config and sends SIGHUP. Does not wait: wait for what the change does.
    pub fn reconfigure(&self, config: &str) {
        self.write_config(config);
        if self.process.borrow().is_some() {
            self.signal(libc::SIGHUP);
        }
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.join("state")
    }

    /// `sandwatch daemon --config FILE`.
    pub fn command(&self) -> Command {
        let mut command = self.scene.sandwatch();
        command.args(["daemon", "--config"]).arg(self.config()).process_group(0);
        command
    }

    /// Runs `sandwatch` as root, to its end. `{state}` in an argument is [`Self::state_dir`].
    pub fn cli(&self, arguments: &[&str]) -> Output {
        let state = self.state_dir().display().to_string();
        let arguments = arguments.iter().map(|word| word.replace("{state}", &state));
        self.scene.sandwatch().args(arguments).output().unwrap()
    }

    pub fn url(&self, route: &str) -> String {
        format!("http://{}{route}", self.listen)
    }

    /// The status and body that a route answers with.
    pub fn get(&self, route: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.listen).unwrap();
        stream.write_all(format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    /// The events written so far, through all restarts.
    pub fn events(&self) -> Records {
        Records::read(&self.folder.join("events"))
    }

    pub fn alerts(&self) -> Records {
        Records::read(&self.folder.join("alerts"))
    }

    /// Waits until `condition` holds, and fails at once if the daemon ends before that.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let held = crate::wait::patiently(|| {
            let ended = self.process.borrow_mut().as_mut().is_none_or(|it| it.status().is_some());
            let holds = condition();
            (holds || ended).then_some(holds)
        });
        assert!(held == Some(true), "never happened: {what}\n{:?}", self.events());
    }

    /// Waits for an event that matches `pattern`, and gives the first.
    #[track_caller]
    pub fn wait_for_event(&self, pattern: Value) -> Value {
        self.wait_until(&pattern.to_string(), || self.events().has(pattern.clone()));
        self.events().matching(pattern)[0].clone()
    }

    #[track_caller]
    pub fn wait_for_alert(&self, pattern: Value) -> Value {
        self.wait_until(&pattern.to_string(), || self.alerts().has(pattern.clone()));
        self.alerts().matching(pattern)[0].clone()
    }

    /// Waits for the `exit` event of a process from [`Self::spawn`]: its others come before that.
    #[track_caller]
    pub fn wait_for_exit(&self, process: &Process) {
        self.wait_for_event(json!({"kind": "exit", "pid": process.pid()}));
    }

    /// Such as `/sandwatch-test-XXXXXX`.
    pub fn parent(&self) -> &str {
        &self.parent
    }

    /// Makes `parent/name` if it is missing, and gives its folder.
    pub fn cgroup(&self, name: &str) -> PathBuf {
        let folder = cgroups::folder(&self.parent).join(name);
        fs::create_dir_all(&folder).unwrap();
        folder
    }

    /// Ends all that is in `parent/name`, and removes it.
    pub fn remove_cgroup(&self, name: &str) {
        cgroups::remove(&format!("{}/{name}", self.parent));
    }

    /// Starts a program in `parent/name`, as [`crate::USER`], in the scene's work folder.
    pub fn spawn(&self, name: &str, argv: &[impl AsRef<OsStr>]) -> Process {
        let procs = File::options().write(true).open(self.cgroup(name).join("cgroup.procs"));
        let procs = procs.unwrap();
        let mut command = self.scene.command(&argv[0]);
        command.args(&argv[1..]).uid(UID).gid(UID);
        // SAFETY: one write, which allocates nothing. The kernel checks the rights of the opener.
        unsafe { command.pre_exec(move || (&procs).write_all(b"0")) };
        self.start_process(&mut command)
    }

    /// [`Self::spawn`] on a shell script.
    pub fn sh(&self, name: &str, script: &str) -> Process {
        self.spawn(name, &["sh", "-c", script])
    }

    /// [`Self::spawn`] on the actor, with steps as [`Scene::act`] takes them.
    pub fn act(&self, name: &str, steps: &str) -> Process {
        let actor = self.scene.actor();
        let argv: Vec<_> = [actor.as_str()].into_iter().chain(steps.split_whitespace()).collect();
        self.spawn(name, &argv)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn start_process(&self, command: &mut Command) -> Process {
        self.started.set(self.started.get() + 1);
        Process::start(command, &self.folder.join(self.started.get().to_string()))
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.stderr());
        }
        drop(self.process.take());
        // A test may have left a bad config.
        self.write_config("[[sandboxes]]\ncgroup = '{parent}/*'");
        let released = self.command().arg("--release").output().unwrap();
        cgroups::remove(&self.parent);
        assert!(released.status.success() || thread::panicking(), "--release: {released:?}");
    }
}
