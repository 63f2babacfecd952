//! The daemon's kernel side, with nothing but busybox and the actor: this runs in the guests too.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::{fs::PermissionsExt, net::UnixListener, process::CommandExt},
};

use sandwatch_tests::{Daemon, Scene, TcpServer, json};

#[test]
fn cgroups_are_policed_from_their_mkdir_with_the_daemon_up_down_and_back() {
    let [allowed, denied] = ["192.0.2.1", "192.0.2.2"].map(TcpServer::new);
    let policy = format!("version = 1\n[egress]\nallow = ['{}']", allowed.addr);
    let scene = Scene::new().policy(&policy);
    let config = "[[sandboxes]]\ncgroup = '{parent}/agent-*'\npolicy = 'policy.toml'";
    let daemon = Daemon::start(&scene, config);
    let steps = format!("tcp {} , tcp {}", denied.addr, allowed.addr);

    daemon.act("agent-up", &steps).stepped("1 ok");
    daemon.act("neighbour", &steps).stepped("ok ok");
    daemon.wait_for_event(json!({"sandbox": "agent-up", "kind": "exit"}));
    daemon.stop(libc::SIGKILL);
    daemon.act("agent-up", &steps).stepped("1 ok");
    daemon.act("agent-down/inner", &steps).stepped("1 ok");
    daemon.launch();
    daemon.act("agent-back", &steps).stepped("1 ok");

    for name in ["agent-up", "agent-down", "agent-back"] {
        daemon.wait_for_event(json!({"sandbox": name, "exe": scene.actor(), "verdict": "denied"}));
    }
    daemon.events().none(json!({"sandbox": "neighbour"}));
    assert_eq!(denied.connections(), 1);
}

/// Linux 6.7 and the LSM sensor can refuse it. Elsewhere it is reported.
#[test]
fn a_hosted_sandbox_is_refused_the_hosts_name_services_or_that_is_reported() {
    const SOCKETS: [&str; 3] =
        ["/run/systemd/resolve/io.systemd.Resolve", "/run/nscd/socket", "/run/avahi-daemon/socket"];
    sandwatch_tests::mounts::empty("/run");
    let scene = Scene::new().policy("version = 1");
    let services = SOCKETS.map(|path| {
        fs::create_dir_all(path.rsplit_once('/').unwrap().0).unwrap();
        let listener = UnixListener::bind(path).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
        listener.set_nonblocking(true).unwrap();
        listener
    });
    let daemon =
        Daemon::start(&scene, "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'");
    let mut run = daemon.act("one", &SOCKETS.map(|it| format!("unix {it}")).join(" , "));
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> =
        release.split(['.', '-']).take(2).map(|it| it.parse().unwrap()).collect();
    if version >= vec![6, 7] || sandwatch_tests::file_sensor() == "lsm" {
        run.stepped(&vec![libc::ECONNREFUSED.to_string(); 3].join(" "));
        assert!(services.iter().all(|it| it.accept().is_err()));
    } else {
        run.stepped("ok ok ok");
        daemon.wait_for_alert(json!({"rule": "egress_denied", "severity": "warning"}));
    }
}

#[test]
fn the_lsm_sensor_refuses_root_a_packet_socket() {
    let scene = Scene::new().policy("version = 1");
    let daemon =
        Daemon::start(&scene, "[[sandboxes]]\ncgroup = '{parent}/agent'\npolicy = 'policy.toml'");
    let open_in = |name: &str| {
        let procs =
            File::options().write(true).open(daemon.cgroup(name).join("cgroup.procs")).unwrap();
        let open = move || {
            (&procs).write_all(b"0")?;
            // SAFETY: it takes numbers.
            let socket = unsafe { libc::socket(libc::AF_PACKET, libc::SOCK_RAW, 0) };
            if socket < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
        };
        // SAFETY: it only makes system calls.
        let status = unsafe { scene.command("sh").args(["-c", ":"]).pre_exec(open).status() };
        status.err().and_then(|it| it.raw_os_error())
    };
    let refusal = (sandwatch_tests::file_sensor() == "lsm").then_some(libc::EACCES);
    assert_eq!((open_in("agent"), open_in("neighbour")), (refusal, None));
}
