//! Real Docker and containerd, which only this thread and its children see.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Output},
};

use crate::{Daemon, Process, Scene, container, json, mounts, sandwatch, scene::PATH};

/// Where `cargo xtask test` unpacks them.
const PROGRAMS: &str = "/var/tmp/sandwatch-dev/engines";
/// Keeps the engines from changing the machine, in namespaces that end with them.
const CONFINED: &str = r#"
    for settings in kernel vm fs; do mount -o bind,ro /proc/sys/$settings /proc/sys/$settings; done
    exec unshare --uts --ipc "$@"
"#;

pub struct Engine<'a> {
    scene: &'a Scene,
    daemon: &'a Daemon<'a>,
    /// dockerd, and then containerd.
    servers: Vec<Process>,
}

impl<'a> Engine<'a> {
    /// Has busybox.
    pub const IMAGE: &'static str = "example.com/agent:1";

    /// Must come before the daemon's launch, or that would not see the engines' files. Containers go below the daemon's
    /// parent cgroup, and start through the package's runtime unless they are given `--runtime=runc`.
    pub fn start(scene: &'a Scene, daemon: &'a Daemon<'a>) -> Self {
        assert!(Path::new(PROGRAMS).exists(), "{PROGRAMS} is missing; use `cargo xtask test`");
        for folder in ["/run", "/var/lib", "/opt"] {
            mounts::empty(folder);
        }
        let runtime = daemon.folder().join("sandwatch-runc");
        let script = include_str!("../../deploy/sandwatch-runc")
            .replace("/usr/bin/sandwatch", sandwatch().to_str().unwrap())
            .replace("/etc/sandwatch/config.toml", daemon.config().to_str().unwrap());
        fs::write(&runtime, script).unwrap();
        fs::set_permissions(&runtime, fs::Permissions::from_mode(0o755)).unwrap();
        let settings = json!({
            "runtimes": {"sandwatch": {"path": runtime}},
            "default-runtime": "sandwatch",
            "cgroup-parent": daemon.parent(),
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "storage-driver": "vfs",
            "containerd": "/run/containerd/containerd.sock",
            "shutdown-timeout": 1,
        });
        mounts::add_to_etc(daemon.folder(), "docker/daemon.json", "");
        mounts::empty("/etc/docker");
        fs::write("/etc/docker/daemon.json", settings.to_string()).unwrap();
        let config = daemon.folder().join("containerd.toml");
        fs::write(&config, "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n")
            .unwrap();

        let mut engine = Self { scene, daemon, servers: Vec::new() };
        engine.serve(
            &["containerd", "--config", config.to_str().unwrap()],
            "containerd successfully booted",
        );
        engine.serve(&["dockerd"], "API listen on");
        let root = daemon.folder().join("image");
        container::make_root(&root);
        let import = format!(
            "cp /bin/busybox bin && mkdir -m 1777 tmp && tar -c . | docker import - {}",
            Self::IMAGE
        );
        daemon
            .start_process(engine.command("sh").args(["-c", &import]).current_dir(&root))
            .succeeded();
        engine
    }

    fn serve(&mut self, argv: &[&str], ready: &str) {
        let mut server =
            self.daemon.start_process(self.command("sh").args(["-ec", CONFINED, "sh"]).args(argv));
        server.wait_until(ready, |it| it.stderr().contains(ready));
        self.servers.insert(0, server);
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.scene.command(program);
        command.env("PATH", format!("{PROGRAMS}:{PATH}"));
        command
    }

    /// Starts a shell script as root, with `docker`, `docker-compose` and `ctr`. `$RUNTIME` is the package's runtime,
    /// and `$AGENT` holds the image and the options that give a container the actor and no weakness.
    pub fn spawn(&self, script: &str) -> Process {
        let mut command = self.command("sh");
        let mounts = container::libraries().map(|it| format!("-v {it}:{it}:ro"));
        let (actor, work) = (self.scene.actor(), self.scene.path(""));
        let agent = format!(
            "--cap-drop NET_RAW {} -v {actor}:/bin/actor:ro -v {work}:/work -w /work {}",
            mounts.collect::<Vec<_>>().join(" "),
            Self::IMAGE
        );
        command.env("AGENT", agent).env("IMAGE", Self::IMAGE);
        command.env("RUNTIME", self.daemon.folder().join("sandwatch-runc"));
        self.daemon.start_process(command.args(["-ec", script]))
    }

    /// The same to its end, which must be a success. Gives the output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.spawn(script).succeeded()
    }

    fn quietly(&self, script: &str) -> std::io::Result<Output> {
        self.command("timeout").args(["30", "sh", "-c", script]).output()
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        // A shim outlives its engine unless its container is deleted.
        let _ = fs::write(crate::cgroups::folder(self.daemon.parent()).join("cgroup.kill"), "1");
        let _ = self.quietly(
            "docker ps -aq | xargs -r docker rm -f; ctr task ls -q | xargs -r ctr task rm -f",
        );
        for server in &mut self.servers {
            server.signal(libc::SIGTERM);
            crate::wait::patiently(|| server.status());
        }
    }
}
