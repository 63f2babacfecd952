//! The example of a harness outside its sandbox, with a real container to send commands to.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use serde_json::{Value, json};

use crate::{Container, Daemon, Process, Scene};

const EXAMPLE: &str = include_str!("../../examples/outside_harness.py");
/// Runs the example on a clock that is off by the seconds in its first argument.
const SKEWED: &str = "import runpy, sys, time
skew, real = float(sys.argv.pop(1)), time.time
time.time = lambda: real() + skew
runpy.run_path(sys.argv.pop(1), run_name='__main__')";

/// An idle container that has the host's `/usr`, and the scene's work folder and HOME at their own paths.
///
/// ```no_run
/// # use sandwatch_tests::{Daemon, Outside, Scene};
/// let scene = Scene::new();
/// let daemon = Daemon::start(&scene, &Outside::config(&scene));
/// let outside = Outside::start(&scene, &daemon, "agent");
/// outside.in_shell(&[("c1", "cd /usr"), ("c2", "ls")]);
/// outside.finish();
/// ```
pub struct Outside<'a> {
    scene: &'a Scene,
    daemon: &'a Daemon<'a>,
    pub container: Container<'a>,
    init: Process,
    /// The example's `--to`.
    pub to: String,
    /// The example's `--sandbox`.
    pub sandbox: String,
    /// How many seconds the example's clock is ahead.
    pub skew: i32,
}

impl<'a> Outside<'a> {
    pub const ADDRESS: &'static str = "127.0.0.1:9443";
    pub const TOKEN: &'static str = "a-token-for-the-tests-0123456789";

    /// Makes `token`, `ca.pem` and a certificate in [`Scene::root`], and gives a config that uses them. It ends
    /// within its one selector.
    pub fn config(scene: &Scene) -> String {
        let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        for rest in [
            "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
            "-subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            let mut openssl = scene.command("openssl");
            openssl.current_dir(scene.root()).args(new.split(' ')).args(rest.split_whitespace());
            let made = openssl.output().unwrap();
            assert!(made.status.success(), "{made:?}");
        }
        fs::write(scene.root().join("token"), Self::TOKEN).unwrap();
        format!(
            "[calls]\nlisten = '{}'\ntoken_file = 'token'\ncert_file = 'node.pem'\nkey_file = 'node.key'\n\
             [[sandboxes]]\ncgroup = '{{parent}}/*'\nposted_calls = true\n\
             executors = ['bash --noprofile --norc']\n",
            Self::ADDRESS
        )
    }

    pub fn start(scene: &'a Scene, daemon: &'a Daemon<'a>, name: &str) -> Self {
        let container = Container::new(scene, daemon, name).with(|spec| {
            let (work, home) = (scene.work(), scene.home());
            let shared = [Path::new("/usr"), Path::new("/etc/alternatives")].map(|it| (it, "ro"));
            for (path, mode) in shared.into_iter().chain([(&*work, "rw"), (&*home, "rw")]) {
                let options = ["rbind", mode];
                let mount =
                    json!({"destination": path, "type": "bind", "source": path, "options": options});
                spec["mounts"].as_array_mut().unwrap().push(mount);
            }
            spec["process"]["cwd"] = json!(work);
            spec["process"]["env"] =
                json!(["PATH=/usr/bin:/bin", format!("HOME={}", home.display())]);
        });
        let mut init = container.sh("echo up; exec /bin/sleep 86400");
        init.wait_for_lines(1);
        let state = Path::new("/run/runc").join(container.id()).join("state.json");
        daemon.wait_until("runc has the container", || state.exists());
        let to = format!("https://{}/v1/calls", Self::ADDRESS);
        Self { scene, daemon, container, init, to, sandbox: name.into(), skew: 0 }
    }

    /// Runs each call, an id and a command, in one bash. Gives each one's `id`, `code` and `output`.
    #[track_caller]
    pub fn in_shell(&self, calls: &[(impl AsRef<str>, impl AsRef<str>)]) -> Vec<Value> {
        answers(&self.spawn(&["--shell"], calls).succeeded())
    }

    /// The same, with one `runc exec` for each.
    #[track_caller]
    pub fn by_exec(&self, calls: &[(impl AsRef<str>, impl AsRef<str>)]) -> Vec<Value> {
        answers(&self.spawn(&[], calls).succeeded())
    }

    /// Starts the example with these further options.
    pub fn spawn(&self, options: &[&str], calls: &[(impl AsRef<str>, impl AsRef<str>)]) -> Process {
        let line = |(id, command): (&str, &str)| json!({"id": id, "command": command}).to_string();
        let lines: Vec<_> = calls.iter().map(|it| line((it.0.as_ref(), it.1.as_ref()))).collect();
        let asks = tempfile::NamedTempFile::new_in(self.scene.root()).unwrap();
        fs::write(&asks, lines.join("\n")).unwrap();
        let mut command = self.example();
        command.args(options).args(["--", "runc", "exec", self.container.id()]);
        self.daemon.start_process(command.stdin(File::open(&asks).unwrap()))
    }

    fn example(&self) -> Command {
        let root = self.scene.root();
        let example = root.join("outside_harness.py");
        if !example.exists() {
            fs::write(&example, EXAMPLE).unwrap();
        }
        let mut command = self.scene.command("python3");
        command.args(["-c", SKEWED, &self.skew.to_string()]).arg(example);
        command.args(["--sandbox", &self.sandbox, "--to", &self.to]);
        if self.to.contains("://") {
            command.arg("--token-file").arg(root.join("token"));
            command.arg("--ca-file").arg(root.join("ca.pem"));
        }
        command
    }

    /// Ends the container, and waits until all its events and alerts are written.
    #[track_caller]
    pub fn finish(self) {
        let Self { daemon, container, mut init, .. } = self;
        let ended = || daemon.stderr().matches("no longer watching").count();
        let before = ended();
        drop(container);
        init.wait();
        daemon.wait_until("the watch ends", || ended() > before);
        // The files are written in order, so a later event shows that they are complete.
        let mut last = daemon.sh("last", ":");
        last.succeeded();
        daemon.wait_for_exit(&last);
    }
}

fn answers(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
