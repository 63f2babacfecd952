//! Real Podman, with no network, and with storage that only this thread and its children see.

use std::{fs, process::Command};

use crate::{Daemon, Process, Scene, container, json, mounts, sandwatch};

pub struct Podman<'a> {
    scene: &'a Scene,
    daemon: &'a Daemon<'a>,
}

impl<'a> Podman<'a> {
    /// Has busybox.
    pub const IMAGE: &'static str = "localhost/agent:1";

    /// Must come before the daemon's launch, or that would not see the storage.
    pub fn new(scene: &'a Scene, daemon: &'a Daemon<'a>) -> Self {
        for folder in ["/run", "/var/lib", "/dev/shm"] {
            mounts::empty(folder);
        }
        let root = daemon.folder().join("image");
        container::make_root(&root);
        let podman = Self { scene, daemon };
        let pack = "cp /bin/busybox bin && tar -cf ../image.tar .";
        let mut packing = scene.command("sh");
        daemon.start_process(packing.args(["-c", pack]).current_dir(&root)).succeeded();
        let mut import = podman.command();
        import.arg("import").arg(root.with_extension("tar")).arg(Self::IMAGE);
        daemon.start_process(&mut import).succeeded();
        podman
    }

    /// Installs the hook where `--hooks-dir` finds it, and gives that option.
    pub fn hook(&self) -> String {
        let folder = self.daemon.folder().join("hooks");
        let args = json!(["sandwatch", "oci-hook", "--config", self.daemon.config()]);
        let hook = json!({
            "version": "1.0.0",
            "hook": {"path": sandwatch(), "args": args},
            "when": {"always": true},
            "stages": ["createRuntime"],
        });
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("sandwatch.json"), hook.to_string()).unwrap();
        format!("--hooks-dir={}", folder.display())
    }

    /// `podman run`, below the daemon's parent cgroup. The host's libraries are there for `program`,
    /// which is mounted at `/bin/program`.
    pub fn run(&self, options: &[&str], program: &str, arguments: &[&str]) -> Process {
        let mut command = self.command();
        command.args(["run", "--rm", "--pull=never", "--network=none", "--cgroups=no-conmon"]);
        // Podman's defaults may be above this machine's hard limits.
        command.args(["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]);
        command.args(["--cgroup-parent", self.daemon.parent()]);
        for folder in container::libraries() {
            command.arg(format!("--volume={folder}:{folder}:ro"));
        }
        command.arg(format!("--volume={program}:/bin/program:ro"));
        command.args(options).args([Self::IMAGE, "/bin/program"]).args(arguments);
        self.daemon.start_process(&mut command)
    }

    fn command(&self) -> Command {
        let mut command = self.scene.command("podman");
        command.args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--runtime=runc"]);
        command.arg("--events-backend=none");
        command
    }
}
