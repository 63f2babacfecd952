//! The .deb, installed with dpkg.

use std::{fs, os::unix::net::UnixDatagram, path::Path};

use sandwatch_tests::{Daemon, Process, Scene, TcpServer, cgroups, mounts};

use crate::{host, output, reaches, read, static_binary, uses_every_privilege};

const PROGRAM: &str = "/usr/bin/sandwatch";
const CONFIG: &str = "/etc/sandwatch/config.toml";
const UNIT: &str = "/usr/lib/systemd/system/sandwatch.service";

fn installed() -> Scene {
    let scene = Scene::new();
    host::disposable(&scene);
    host::install(&scene);
    scene
}

#[test]
fn it_installs_runs_the_demo_and_purges_without_a_trace() {
    let scene = installed();
    assert!(output(scene.command(PROGRAM).arg("demo")).contains("it was blocked"));
    assert_eq!(host::dpkg(&scene, &["--verify", "sandwatch"]), "");

    let hook = "/etc/containers/oci/hooks.d/sandwatch.json";
    fs::create_dir_all(Path::new(hook).parent().unwrap()).unwrap();
    std::os::unix::fs::symlink("/usr/share/sandwatch/oci-hook.json", hook).unwrap();
    fs::create_dir_all("/var/lib/sandwatch").unwrap();
    fs::write("/var/lib/sandwatch/history", "").unwrap();
    let said = host::dpkg(&scene, &["--remove", "sandwatch"]);
    assert!(!said.contains("sandwatch: policies"), "{said}");
    assert!(!Path::new(PROGRAM).exists() && !Path::new(hook).is_symlink());
    assert!(Path::new(CONFIG).exists() && Path::new("/var/lib/sandwatch/history").exists());

    host::dpkg(&scene, &["--purge", "sandwatch"]);
    let mut find = scene.command("find");
    assert_eq!(output(find.args(["/run/layers", "-name", "*sandwatch*", "!", "-type", "c"])), "");
}

#[test]
fn the_manual_and_the_completions_work() {
    let scene = installed();
    assert!(output(scene.command("man").arg("sandwatch-run")).contains("--policy"));
    assert!(output(scene.command("man").arg("sandwatch-daemon")).contains("--release"));
    let complete = "source /usr/share/bash-completion/completions/sandwatch
        COMP_WORDS=(sandwatch ''); COMP_CWORD=1; _sandwatch sandwatch '' sandwatch; echo ${COMPREPLY[*]}";
    let offered = output(scene.command("bash").args(["-c", complete]));
    assert!(offered.contains("doctor") && !offered.contains("manual"), "{offered}");
    for file in ["zsh/vendor-completions/_sandwatch", "fish/vendor_completions.d/sandwatch.fish"] {
        assert!(read(format!("/usr/share/{file}")).contains("fail-on"), "{file}");
    }
}

#[test]
fn the_unit_and_the_examples_are_valid() {
    let scene = installed();
    assert_eq!(output(scene.command("systemd-analyze").args(["verify", UNIT])), "");

    let check = || {
        output(scene.command(PROGRAM).args(["daemon", "--config", CONFIG, "--check"]));
        output(scene.command(PROGRAM).args(["policy", "check", "/etc/sandwatch/policy.toml"]));
    };
    check();
    assert!(output(scene.command("sandwatch-runc").arg("--version")).starts_with("runc version"));
    output(scene.command("sh").args(["-c", r"sed -i 's/^#\([^ ]\)/\1/' /etc/sandwatch/*.toml"]));
    assert!(read(CONFIG).contains("\n[[sandboxes]]"));
    check();
}

#[test]
fn podman_calls_the_hook_which_holds_back_only_selected_containers() {
    let scene = installed();
    fs::write(CONFIG, "version = 1\n[[sandboxes]]\ncontainer = 'agent'").unwrap();
    host::build_image(&scene);
    let parent = format!("/{}", scene.root().file_name().unwrap().display());
    let [database, agent] = ["database", "agent"].map(|name| {
        let mut podman = host::podman(&scene);
        podman.args(["--hooks-dir=/usr/share/sandwatch", "run", "--rm", "--network=none"]);
        // Podman's defaults may be above this machine's hard limits.
        podman.args(["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]);
        podman.args(["--cgroups=no-conmon", "--cgroup-parent", &parent, "--name", name]);
        podman.args(["--pull=never", host::IMAGE, "--version"]).output().unwrap()
    });
    cgroups::remove(&parent);
    assert!(database.stdout.starts_with(b"sandwatch"), "{database:?}");
    let said = String::from_utf8_lossy(&agent.stderr);
    assert!(!agent.status.success() && said.contains("the daemon is not running"), "{said}");
}

/// Starts the unit's command with the unit's capabilities, and waits as systemd would.
fn start_unit(scene: &Scene) -> Process {
    let unit = read(UNIT);
    let setting = |name| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let capabilities = setting("CapabilityBoundingSet=").replace("CAP_", ",+").replace(' ', "");
    let manager = UnixDatagram::bind("/run/notify").unwrap();
    manager.set_nonblocking(true).unwrap();
    let mut command = scene.command("setpriv");
    command.arg(format!("--bounding-set=-all{}", capabilities.to_lowercase()));
    command.args(["--inh-caps=-all", "--no-new-privs"]).args(setting("ExecStart=").split(' '));
    let files = scene.root().join("unit");
    let mut service = Process::start(command.env("NOTIFY_SOCKET", "/run/notify"), &files);
    service.wait_until("READY=1", |_| {
        let mut message = [0; 256];
        manager.recv(&mut message).is_ok() && String::from_utf8_lossy(&message).contains("READY=1")
    });
    service
}

#[test]
fn the_service_works_and_its_policy_outlives_an_upgrade_but_not_removal() {
    let scene = installed();
    let systemctl = host::pretend_systemd();
    let daemon = Daemon::stopped(&scene, crate::SELECTOR);
    fs::copy(daemon.config(), CONFIG).unwrap();
    fs::write("/etc/sandwatch/policy.toml", "version = 1").unwrap();
    let server = TcpServer::new("192.0.2.1");

    let mut service = start_unit(&scene);
    uses_every_privilege(&scene, &daemon);
    service.signal(libc::SIGTERM);
    service.succeeded();

    host::install(&scene);
    // No daemon is there to hand over.
    assert_eq!(
        read(systemctl),
        "daemon-reload\n--quiet is-active sandwatch.service\ntry-restart sandwatch.service\n"
    );
    assert_eq!(read(CONFIG), read(daemon.config()));
    assert!(!reaches(&daemon, &server));

    host::dpkg(&scene, &["--remove", "sandwatch"]);
    assert!(read(systemctl).ends_with("stop sandwatch.service\ndaemon-reload\n"));
    assert!(reaches(&daemon, &server));
}

#[test]
fn the_static_binary_finds_a_user_whom_only_an_nss_module_knows() {
    let scene = Scene::new();
    mounts::replace("/etc/nsswitch.conf", "passwd: files extrausers\ngroup: files extrausers\n");
    mounts::empty("/var/lib/extrausers");
    fs::write("/var/lib/extrausers/passwd", "ann:x:7001:7002::/home/ann:/bin/sh\n").unwrap();
    fs::write("/var/lib/extrausers/group", "agents:x:7003:ann\n").unwrap();
    let identity = |user| {
        let script = "echo is $USER $(id -u) $(id -G).";
        let mut run = scene.command(static_binary());
        output(run.args(["run", "--user", user, "--", "sh", "-c", script]))
    };
    for user in ["ann", "7001"] {
        let said = identity(user);
        assert!(said.contains("is ann 7001 7002 7003."), "{said}");
    }
}
