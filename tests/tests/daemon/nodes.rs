//! Nodes that differ from a plain host.

use std::{fs::File, os::fd::AsRawFd};

use sandwatch_tests::{Daemon, Process, Records, UID, assert_has, json};

use crate::{CHILDREN, scene, servers, write_policy};

/// The first process of a node that is a container, with pids and cgroups of its own, as kind makes them.
const NODE: &str = r#"
    mount -t cgroup2 none cgroups; umount --lazy --recursive /sys/fs/cgroup
    mkdir -p cgroups/init.scope cgroups/daemon.service cgroups/agents/early
    echo 0 > cgroups/init.scope/cgroup.procs
    within() { sh -c 'echo 0 > cgroups/$0/cgroup.procs; exec "$@"' "$@"; }
    agent() { name=$1; shift; within agents/$name setpriv --reuid $USER_ID --regid $USER_ID --clear-groups "$@"; }
    start() {
        rm -f log; within daemon.service sh -c 'echo $$ > daemon; exec $SANDWATCH daemon --config $CONFIG' 2> log &
        until grep -qs ready log; do kill -0 $!; sleep 0.05; done
    }
    stop() { kill $(cat daemon); while [ -e /proc/$(cat daemon) ]; do sleep 0.05; done; }

    agent early sh -c "echo \$\$ > early; until [ -e go ]; do sleep 0.05; done; : > written; $ACTOR $STEPS" &
    early=$!; until [ -s early ]; do sleep 0.05; done
    start; touch go; wait $early; stop
    mkdir cgroups/agents/late; agent late $ACTOR $STEPS
    start; timeout 20 sh -c 'until grep -q "\"late\".*denied" $EVENTS; do sleep 0.05; done'; stop
"#;

#[test]
fn in_a_node_that_is_a_container_it_adopts_and_polices_from_the_start() {
    let scene = scene();
    let [allowed, denied] = servers();
    write_policy(&scene, "policy.toml", &[&allowed.addr]);
    let daemon = Daemon::stopped(&scene, &CHILDREN.replace("{parent}", "/agents"));
    let enter = format!(
        "mkdir cgroups; echo 0 > {}/cgroup.procs; exec unshare --pid --kill-child --mount-proc --cgroup sh -ec \"$0\"",
        daemon.cgroup("node").display()
    );
    let mut node = scene.command("sh");
    node.args(["-ec", &enter, NODE]).env("USER_ID", UID.to_string()).env("CONFIG", daemon.config());
    node.env("SANDWATCH", sandwatch_tests::sandwatch()).env("ACTOR", scene.actor());
    node.env("EVENTS", daemon.state_dir().with_file_name("events"));
    node.env("STEPS", format!("tcp {} , tcp {}", allowed.addr, denied.addr));
    Process::start(&mut node, &scene.root().join("node")).stepped("ok 1 ok 1");

    let (events, early): (Records, u32) =
        (daemon.events(), scene.read("early").trim().parse().unwrap());
    events.some(json!({"sandbox": "early", "pid": early, "path": scene.path("written")}));
    // It was adopted with the program that it ran.
    events.some(json!({"kind": "exec", "pid": early, "sandbox": "early"}));
    events.some(json!({"sandbox": "late", "verdict": "denied"}));
    daemon.alerts().above_info().all(json!({"rule": "egress_denied"}));
}

/// Attaches a program that lets every connect pass, in the old way that excludes all others below.
fn attach_exclusively(cgroup: &File) {
    const SOCK_ADDR: u64 = 18;
    const CONNECT4: u64 = 10;
    let bpf = |command: i32, attributes: &[u64]| {
        // SAFETY: the kernel reads no more than the size given, and what the attributes point at is live.
        let result = unsafe {
            libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
        };
        u64::try_from(result).unwrap_or_else(|_| panic!("{}", std::io::Error::last_os_error()))
    };
    // r0 = 1; exit.
    let code: [u64; 2] = [1 << 32 | 0xb7, 0x95];
    let load = [
        2 << 32 | SOCK_ADDR,
        code.as_ptr() as u64,
        c"MIT".as_ptr() as u64,
        0,
        0,
        0,
        0,
        0,
        CONNECT4 << 32,
    ];
    bpf(8, &[bpf(5, &load) << 32 | u64::try_from(cgroup.as_raw_fd()).unwrap(), CONNECT4]);
}

#[test]
fn an_exclusive_hook_above_is_named_as_the_cause() {
    let scene = scene().policy("version = 1");
    let daemon = Daemon::stopped(&scene, &CHILDREN.replace("/*", "/agents/*"));
    attach_exclusively(&File::open(daemon.cgroup("")).unwrap());
    let refused = daemon.command().output().unwrap();
    let said = String::from_utf8_lossy(&refused.stderr);
    assert_has(&said, "exclusive hook");
    assert!(!refused.status.success() && !said.contains("CAP_"), "{said}");
}
