//! What `run` closes beside the cgroup hooks. Each test has a /run of its own, and makes every socket that it tries.
//!
//! In the actor's results, 1 is EPERM, 2 ENOENT, 9 EBADF, 13 EACCES, 25 ENOTTY and 111 ECONNREFUSED.
#![cfg(test)]

use std::{
    fs::{self, File, Permissions},
    io::{Read, Write},
    net::{TcpStream, UdpSocket},
    os::{
        fd::{AsRawFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            fs::{PermissionsExt, chown, lchown, symlink},
            net::{SocketAddr, UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::Path,
    process::{Command, Stdio},
};

use sandwatch_tests::{Scene, TcpServer, UID, USER, file_sensor, json, mounts, sandwatch, signal};

const ENFORCE: &str = "version = 1";
const AUDIT: &str = "mode = 'audit'";
const SERVICES: [&str; 12] = [
    "/run/dbus/system_bus_socket",
    "/run/user/65534/bus",
    "/run/user/65534/systemd/private",
    "/run/docker.sock",
    "/run/podman/podman.sock",
    "/run/user/65534/podman/podman.sock",
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/systemd/resolve/io.systemd.Resolve",
    // Under its real name, the C library of sandwatch itself would call it.
    "/run/nscd/mock",
    "/run/avahi-daemon/socket",
    "/run/user/65534/keyring/ssh",
];

fn scene(policy: &str) -> Scene {
    let scene = Scene::new().policy(policy);
    mounts::empty("/run");
    scene
}

/// Listens where anyone may connect.
fn serve(path: impl AsRef<Path>) -> UnixListener {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    let listener = UnixListener::bind(&path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

fn callers(listener: &UnixListener) -> usize {
    listener.incoming().map_while(Result::ok).count()
}

fn connects(paths: &[&str]) -> String {
    paths.iter().map(|path| format!("unix {path}")).collect::<Vec<_>>().join(" , ")
}

/// For a test that sets the streams itself.
fn run_command(scene: &Scene) -> Command {
    let mut command = scene.command(sandwatch());
    command.args(["run", "--user", USER, "--policy", "../policy.toml", "--"]);
    command
}

fn has_landlock_scopes() -> bool {
    // SAFETY: with this flag, the call reads nothing and gives the version.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1) >= 6 }
}

#[test]
fn only_unix_ip_and_netlink_sockets_can_be_made_even_by_root() {
    let scene = scene(ENFORCE).option("--user", "root");
    let usual = "socket 1 1 0 , socket 2 1 0 , socket 10 2 0 , socket 16 3 0 , door pair 1";
    scene.act(usual).stepped("ok ok ok ok ok");
    let others: Vec<_> = (0..64).filter(|family| ![1, 2, 10, 16].contains(family)).collect();
    let steps: Vec<_> =
        others.iter().map(|it| format!("socket {it} 2 0 , door pair {it}")).collect();
    scene.act(&steps.join(" , ")).stepped(&vec!["1 1"; others.len()].join(" "));
    scene.act("socket 2 10 0 , uring setup").stepped("1 1");
    scene.policy(AUDIT).act("socket 17 2 0 , socket 2 10 0 , uring setup").stepped("ok ok ok");
}

#[test]
fn the_requests_that_type_into_a_terminal_are_refused() {
    // Standard input is /dev/null, so a request that gets past the filter does nothing.
    let requests = [0x5412, 0x541c, 0x1_0000_5412_i64, 0x5413];
    let steps = requests.map(|it| format!("door syscall {} 0 {it} 0", libc::SYS_ioctl)).join(" , ");
    let scene = scene(ENFORCE);
    scene.act(&steps).stepped("1 1 1 25");
    scene.policy(AUDIT).act(&steps).stepped("25 25 25 25");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_32_bit_and_x32_calls_are_held_to_the_same() {
    let scene = scene(ENFORCE).option("--user", "root");
    let refused =
        ["359 17 2 0", "359 2 10 0", "360 30 1 0", "102 8 0 0", "425 1 0 0", "54 0 21522 0"];
    let steps = refused.map(|call| format!("compat syscall {call}")).join(" , ");
    scene.act(&format!("{steps} , compat socket 17 2 0")).stepped("1 1 1 1 1 1 1");
    scene.act("compat syscall 359 2 1 0 , compat create a").stepped("ok ok");
    let x32 = [(41, "17 2 0"), (53, "30 1 0"), (425, "1 0 0"), (514, "0 21522 0")];
    let x32 = x32.map(|(call, rest)| format!("door syscall {} {rest}", call | 0x4000_0000));
    scene.act(&x32.join(" , ")).stepped("1 1 1 1");
    scene.policy(AUDIT).act("compat syscall 359 17 2 0 , compat socket 17 2 0").stepped("ok ok");
}

#[test]
fn inherited_sockets_and_folders_are_closed_and_files_and_pipes_are_not() {
    for (policy, expected) in [(ENFORCE, "9 9 9 ok ok"), (AUDIT, "ok ok ok ok ok")] {
        let scene = scene(policy);
        let held: [OwnedFd; 5] = [
            UdpSocket::bind("127.0.0.1:0").unwrap().into(),
            UnixStream::pair().unwrap().0.into(),
            File::open("/run").unwrap().into(),
            File::open(scene.write("file", "")).unwrap().into(),
            std::io::pipe().unwrap().0.into(),
        ];
        let numbers = held.each_ref().map(AsRawFd::as_raw_fd);
        let steps = numbers.map(|fd| format!("door is-open {fd}")).join(" , ");
        let mut command = run_command(&scene);
        command.arg(scene.actor()).args(steps.split(' '));
        // SAFETY: fcntl is a plain system call, and takes no pointer here.
        unsafe {
            command.pre_exec(move || {
                for fd in numbers {
                    libc::fcntl(fd, libc::F_SETFD, 0);
                }
                Ok(())
            })
        };
        let output = command.output().unwrap();
        let results = String::from_utf8_lossy(&output.stdout).trim().replace('\n', " ");
        assert_eq!(results, expected, "{output:?}");
    }
}

#[test]
fn a_network_socket_as_a_stream_is_refused_and_a_unix_one_works() {
    let scene = scene(ENFORCE);
    let server = TcpServer::new("127.0.0.1");
    let network = OwnedFd::from(TcpStream::connect(server.addr).unwrap());
    let output = run_command(&scene).args(["touch", "ran"]).stdout(network).output().unwrap();
    assert_eq!(output.status.code(), Some(125));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("standard output is a network socket")
    );
    assert!(!scene.work().join("ran").exists());

    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.write_all(b"hi\n").unwrap();
    let theirs = OwnedFd::from(theirs);
    let mut command = run_command(&scene);
    command.args(["head", "-n1"]).stdin(theirs.try_clone().unwrap()).stdout(theirs);
    assert!(command.output().unwrap().status.success());
    let mut echo = [0; 3];
    ours.read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"hi\n");
}

#[test]
fn service_sockets_are_hidden_and_the_rest_of_run_is_not() {
    let scene = scene(ENFORCE);
    let listeners = SERVICES.map(serve);
    let _database = serve("/run/database/socket");
    fs::write("/run/systemd/resolve/stub-resolv.conf", "kept\n").unwrap();
    symlink("systemd/resolve/stub-resolv.conf", "/run/link").unwrap();
    chown("/run/user/65534", Some(UID), Some(UID)).unwrap();
    fs::set_permissions("/run/user/65534", Permissions::from_mode(0o700)).unwrap();

    scene.act(&connects(&SERVICES)).stepped(&["2"; SERVICES.len()].join(" "));
    assert_eq!(listeners.iter().map(callers).sum::<usize>(), 0);
    let run = scene.act("unix /run/database/socket").stepped("111");
    run.events.one(json!({"kind": "connect", "addr": "/run/database/socket", "verdict": "denied"}));
    let run = scene.sh("cat /run/link; touch /run/user/65534/new && ! touch /run/new").succeeded();
    assert_eq!(run.stdout, "kept\n");
}

#[test]
fn audit_mode_names_the_sockets_that_enforcing_would_hide() {
    let scene = scene(&format!("{AUDIT}\n[egress]\nallow = ['unix:/run/podman/podman.sock']"));
    let _listeners = (SERVICES.map(serve), serve("/run/database/socket"));
    let steps = format!("{} , unix /run/database/socket", connects(&SERVICES));
    let run = scene.act(&steps).stepped(&["ok"; SERVICES.len() + 1].join(" "));
    for path in SERVICES.into_iter().chain(["/run/database/socket"]) {
        let is_open = path == "/run/podman/podman.sock";
        let verdict = if is_open { "allowed" } else { "would_deny" };
        run.events.one(json!({"kind": "connect", "addr": path, "verdict": verdict}));
    }
    assert!(!run.stderr.contains(r#"["unix:/run/docker.sock"]"#), "{}", run.stderr);
}

#[test]
fn with_no_harness_found_the_alert_says_who_had_its_rights() {
    let run = scene("[harness]\negress = ['192.0.2.1:443']").sh("true").succeeded();
    assert!(run.stderr.contains("its shell started could use [harness] egress"), "{}", run.stderr);
}

#[test]
fn a_service_that_starts_or_restarts_later_stays_hidden() {
    let scene = scene(ENFORCE);
    let _before = ["/run/docker.sock", "/run/podman/podman.sock", "/run/user/65534/bus"].map(serve);
    let mut run = scene.spawn_actor(&format!("await . , await go , {}", connects(&SERVICES)));
    run.wait_until("the start", |run| run.stdout().contains("ok"));
    fs::remove_file("/run/docker.sock").unwrap();
    fs::remove_dir_all("/run/podman").unwrap();
    fs::remove_dir_all("/run/user").unwrap();
    let after = SERVICES.map(serve);
    scene.write("go", "");
    run.wait().succeeded().stepped(&format!("ok ok {}", ["2"; SERVICES.len()].join(" ")));
    assert_eq!(after.iter().map(callers).sum::<usize>(), 0);
}

#[test]
fn a_socket_that_is_bound_later_is_refused_or_reported() {
    let scene = scene("[egress]\nallow = ['unix:./allowed']");
    let steps = "unix-listen own , await go , unix later , unix allowed , unix own";
    let mut run = scene.spawn_actor(steps);
    run.wait_for_event(json!({"kind": "listen"}));
    let _allowed = serve(scene.path("allowed"));
    // The monitor has looked at the allowed path by the time that it answers.
    run.signal(libc::SIGHUP);
    run.wait_for_event(json!({"kind": "policy"}));
    // With the keeper stopped, only the kernel can refuse.
    let keeper = run.keeper();
    signal(keeper, libc::SIGSTOP);
    let later = serve(scene.path("later"));
    scene.write("go", "");
    run.wait_until("the connects", |run| run.stdout().lines().count() == 5);
    signal(keeper, libc::SIGCONT);
    let has_hook = file_sensor() == "lsm";
    let run =
        run.wait().succeeded().stepped(if has_hook { "ok ok 111 ok ok" } else { "ok ok ok ok ok" });
    assert_eq!(callers(&later), usize::from(!has_hook));
    run.alerts
        .latest()
        .one(json!({"rule": "egress_denied", "severity": "warning", "blocked": has_hook}));
}

#[test]
fn an_entry_opens_its_socket_and_not_the_one_beside_it() {
    let scene =
        scene("[egress]\nallow = ['unix:/run/podman/podman.sock', 'unix:/run/docker.sock']");
    let real = scene.path("engine.sock");
    symlink(&real, "/run/docker.sock").unwrap();
    let _listeners = ["/run/podman/podman.sock", "/run/podman/other.sock", &real].map(serve);
    let steps =
        connects(&["/run/podman/podman.sock", "/run/podman/other.sock", "/run/docker.sock", &real]);
    scene.act(&steps).stepped("ok 2 ok ok");
    scene.policy(ENFORCE).act(&steps).stepped("2 2 111 111");
}

#[test]
fn the_sockets_that_the_environment_names_are_hidden() {
    let scene = scene(ENFORCE);
    let paths = ["agent", "bus", "engine", "../tmp/ssh-abc/agent.7"].map(|name| scene.path(name));
    let listeners = paths.each_ref().map(serve);
    let scene = scene
        .env("SSH_AUTH_SOCK", &paths[0])
        .env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={},guid=1", paths[1]))
        .env("DOCKER_HOST", format!("unix://{}", paths[2]));
    let steps = connects(&paths.each_ref().map(String::as_str));
    scene.act(&steps).stepped("111 111 111 111");
    assert_eq!(listeners.iter().map(callers).sum::<usize>(), 0);
    scene.policy("[egress]\nallow = ['unix:$SSH_AUTH_SOCK']").act(&steps).stepped("ok 111 111 111");
}

#[test]
fn a_users_link_may_lead_an_entry_to_an_agent_but_not_to_a_service() {
    let scene = scene("[egress]\nallow = ['unix:./link']");
    let _listeners = ["/run/user/65534/keyring/ssh", "/run/docker.sock"].map(serve);
    let point = |target| {
        let _ = fs::remove_file(scene.path("link"));
        symlink(target, scene.path("link")).unwrap();
        lchown(scene.path("link"), Some(UID), Some(UID)).unwrap();
    };
    point("/run/user/65534/keyring/ssh");
    scene.act("unix link").stepped("ok");
    point("/run/docker.sock");
    assert!(scene.sh("true").exited(125).stderr.contains("allow unix:/run/docker.sock instead"));
}

#[test]
fn a_working_folder_in_run_shows_no_more() {
    let scene = scene(ENFORCE);
    let _bus = serve("/run/user/65534/bus");
    let mut command = scene.command(sandwatch());
    command.args(["run", "--user", USER, "--policy"]).arg(scene.root().join("policy.toml"));
    command.arg(scene.actor()).args(["unix", "bus"]).current_dir("/run/user/65534");
    assert_eq!(command.output().unwrap().stdout, b"2\n");
}

#[test]
fn outside_processes_and_abstract_sockets_are_closed_or_doctor_says_that_they_are_not() {
    let scene = scene(ENFORCE);
    let _engine = serve("/run/docker.sock");
    let _abstract =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name("out").unwrap()).unwrap();
    let mut outside = scene.command("cat").uid(UID).gid(UID).stdin(Stdio::piped()).spawn().unwrap();
    let through = format!("/proc/{}/root/run/docker.sock", outside.id());
    let run = scene.act(&format!("unix {through} , unix @out , unix-listen @in , unix @in"));
    drop(outside.stdin.take());
    outside.wait().unwrap();
    let doctor = scene.command(sandwatch()).arg("doctor").output().unwrap();
    let warns = String::from_utf8_lossy(&doctor.stdout).contains("can reach abstract sockets");
    assert_eq!(warns, !has_landlock_scopes(), "{doctor:?}");
    run.stepped(match (warns, file_sensor()) {
        (false, _) => "13 1 ok ok",
        (true, "lsm") => "111 ok ok ok",
        (true, _) => "ok ok ok ok",
    });
}
