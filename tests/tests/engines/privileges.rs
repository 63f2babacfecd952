//! A container that can get round the daemon is not passed off as policed.

use sandwatch_tests::{Daemon, assert_has, json};

use crate::{launch, listed, scene, selecting, unprotected};

#[test]
fn each_weakness_is_reported_with_what_to_change() {
    let (scene, _) = scene();
    let daemon = Daemon::stopped(&scene, &selecting(""));
    let engine = launch(&scene, &daemon);
    engine.sh(
        "docker run -d --network none --name sound $AGENT sleep 1000
         docker run -d --network none --name unable --user 1000 --security-opt no-new-privileges $IMAGE sleep 1000
         docker exec sound true",
    );
    let weak = [
        // `--privileged` itself fails where root lacks any one capability, as in many virtual machines.
        ("privileged", "--cap-add SYS_ADMIN $IMAGE", "without --privileged"),
        ("default", "$IMAGE", "drop NET_RAW"),
        ("admin", "--cap-add NET_ADMIN $AGENT", "drop NET_ADMIN"),
        ("socket", "-v /run/docker.sock:/innocent $AGENT", "it mounts /innocent"),
        ("cgroups", "-v /sys/fs/cgroup:/cg $AGENT", "the host's cgroups"),
        ("folder", "-v /run/containerd:/c:ro $AGENT", "containerd.sock under /c"),
    ];
    for (name, rest, advice) in weak {
        engine.sh(&format!("docker run -d --network none --name {name} {rest} sleep 1000"));
        let alert = daemon.wait_for_alert(json!({"rule": "unprotected_sandbox", "sandbox": name}));
        assert_has(alert["summary"].as_str().unwrap(), advice);
    }
    daemon.restart(libc::SIGTERM);
    for (name, _, advice) in weak {
        assert_has(listed(&daemon, name)["unprotected"].as_str().unwrap(), advice);
    }
    assert!(listed(&daemon, "sound")["unprotected"].is_null());
    assert_eq!(unprotected(&daemon).len(), weak.len());
}
