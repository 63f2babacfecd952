//! Real containers, which runc starts.

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::{Daemon, Network, Process, Scene, UID, sandwatch};

/// Has busybox and `actor` in `/bin`, and runs as [`crate::USER`] in `/work`, which is the scene's
/// work folder. Its pid, mount and network namespaces are its own; the last has only loopback.
pub struct Container<'a> {
    scene: &'a Scene,
    daemon: &'a Daemon<'a>,
    id: String,
    bundle: PathBuf,
    spec: Value,
}

impl<'a> Container<'a> {
    /// In the cgroup `parent/name`.
    pub fn new(scene: &'a Scene, daemon: &'a Daemon<'a>, name: &str) -> Self {
        let random = |_| format!("{:016x}", RandomState::new().hash_one(0));
        let id: String = (0..4).map(random).collect();
        let bundle = daemon.folder().join(&id);
        let root = bundle.join("rootfs");
        make_root(&root);
        let bind = |from: &str, to: &str, mode: &str| {
            let options = ["rbind", mode];
            json!({"destination": to, "type": "bind", "source": from, "options": options})
        };
        let mut mounts = vec![
            json!({"destination": "/proc", "type": "proc", "source": "proc"}),
            json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}),
            json!({"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"}),
            bind(&scene.path(""), "/work", "rw"),
            bind("/bin/busybox", "/bin/busybox", "ro"),
            bind(&scene.actor(), "/bin/actor", "ro"),
        ];
        mounts.extend(libraries().map(|it| bind(it, it, "ro")));
        let namespaces = ["network", "pid", "mount", "ipc", "uts"].map(|it| json!({"type": it}));
        let spec = json!({
            "ociVersion": "1.0.2",
            "root": {"path": root},
            "hostname": "container",
            "process": {
                "user": {"uid": UID, "gid": UID},
                "env": ["PATH=/bin", "HOME=/home/agent"],
                "cwd": "/work",
                "noNewPrivileges": true,
            },
            "mounts": mounts,
            "linux": {"namespaces": namespaces},
        });
        Self { scene, daemon, id, bundle, spec }.cgroup(name)
    }

    /// 64 hex digits, as engines give.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its root folder, as the host sees it.
    pub fn root(&self) -> PathBuf {
        self.bundle.join("rootfs")
    }

    /// Puts it in `parent/name` instead. `{id}` is replaced.
    pub fn cgroup(mut self, name: &str) -> Self {
        let path = format!("{}/{}", self.daemon.parent(), name.replace("{id}", &self.id));
        self.spec["linux"]["cgroupsPath"] = path.into();
        self
    }

    /// Puts it in a network that exists already, as a pod's containers are.
    pub fn network(mut self, network: &Network) -> Self {
        self.spec["linux"]["namespaces"][0]["path"] = network.path().into();
        self
    }

    /// Names a resolver in its own `/etc/resolv.conf`.
    pub fn resolver(self, ip: &str) -> Self {
        fs::write(self.root().join("etc/resolv.conf"), format!("nameserver {ip}\n")).unwrap();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.spec["annotations"][key] = value.into();
        self
    }

    /// Has runc call `sandwatch oci-hook`.
    pub fn hooked(mut self) -> Self {
        let args = json!(["sandwatch", "oci-hook", "--config", self.daemon.config()]);
        let hook = json!({"path": sandwatch(), "args": args});
        self.spec["hooks"] = json!({"createRuntime": [hook]});
        self
    }

    /// Changes anything else in its `config.json`.
    pub fn with(mut self, change: impl FnOnce(&mut Value)) -> Self {
        change(&mut self.spec);
        self
    }

    /// Starts it. The process is runc's, which has the container's output and exit code.
    pub fn spawn(&self, argv: &[&str]) -> Process {
        let mut spec = self.spec.clone();
        spec["process"]["args"] = argv.into();
        fs::write(self.bundle.join("config.json"), spec.to_string()).unwrap();
        self.daemon.start_process(self.runc("run").arg("--bundle").arg(&self.bundle).arg(&self.id))
    }

    /// Runs it to its end, requires success, and gives the output.
    #[track_caller]
    pub fn run(&self, argv: &[&str]) -> String {
        self.spawn(argv).succeeded()
    }

    /// [`Self::spawn`] on a shell script.
    pub fn sh(&self, script: &str) -> Process {
        self.spawn(&["sh", "-c", script])
    }

    /// [`Self::spawn`] on the actor, with steps as [`Scene::act`] takes them.
    pub fn act(&self, steps: &str) -> Process {
        self.spawn(&["actor"].into_iter().chain(steps.split_whitespace()).collect::<Vec<_>>())
    }

    /// Starts another program in it while it runs, as `docker exec` does.
    pub fn exec(&self, argv: &[&str]) -> Process {
        self.daemon.start_process(self.runc("exec").arg(&self.id).args(argv))
    }

    fn runc(&self, verb: &str) -> Command {
        let mut command = self.scene.command("runc");
        command.arg(verb);
        command
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        if Path::new("/run/runc").join(&self.id).exists() {
            let _ = self.runc("delete").args(["--force", &self.id]).output();
        }
    }
}

/// The host's, for the actor, which is not static.
pub fn libraries() -> impl Iterator<Item = &'static str> {
    ["/lib", "/lib64", "/usr/lib"].into_iter().filter(|folder| Path::new(folder).exists())
}

/// Everything but `/bin/busybox` itself.
pub fn make_root(root: &Path) {
    for folder in ["bin", "etc", "home/agent"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    std::os::unix::fs::chown(root.join("home/agent"), Some(UID), Some(UID)).unwrap();
    let list = Command::new("/bin/busybox").arg("--list").output();
    let list = list.expect("can't run busybox; install busybox-static").stdout;
    for name in String::from_utf8_lossy(&list).lines().filter(|name| *name != "busybox") {
        symlink("busybox", root.join("bin").join(name)).unwrap();
    }
    fs::write(root.join("etc/hosts"), "127.0.0.1 localhost\n").unwrap();
    fs::write(root.join("etc/nsswitch.conf"), "hosts: files dns\n").unwrap();
}
