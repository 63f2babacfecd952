//! A sandbox that floods the ring loses its own events, and nobody else's.

mod neighbours;

use sandwatch_tests::{Daemon, json};

use crate::{CHILDREN, catch_up, scene, servers, write_policy};

#[test]
fn floods_cost_a_neighbour_nothing_and_hide_no_change_exec_or_connection() {
    const OPENS: u64 = 5000;
    let scene = scene();
    let [server, _] = servers();
    write_policy(&scene, "policy.toml", &[&server.addr]);
    // A long path fills the ring with few events.
    let long = scene.write(format!("{}file", format!("{}/", "d".repeat(250)).repeat(15)), "");
    let (long, short) = (long.display(), scene.write("short", ""));
    let daemon = Daemon::start(&scene, CHILDREN);

    daemon.signal(libc::SIGSTOP);
    let after = |name| format!("file create {name} , spawn true marker , tcp {}", server.addr);
    for name in ["flood-1", "flood-2"] {
        daemon.act(name, &format!("file flood {OPENS} {long} , {}", after(name))).succeeded();
    }
    daemon.act("execs", &["spawn-padded 120 true end"; 60].join(" , ")).succeeded();
    daemon
        .act("quiet", &format!("file flood 500 {} , {}", short.display(), after("quiet")))
        .succeeded();
    daemon.signal(libc::SIGCONT);
    for name in ["flood-1", "flood-2", "execs"] {
        daemon.wait_for_alert(json!({"sandbox": name, "rule": "event_loss"}));
    }
    catch_up(&daemon, "quiet");

    let events = daemon.events();
    events.none(json!({"sandbox": "quiet", "kind": "loss"}));
    assert_eq!(events.matching(json!({"sandbox": "quiet", "path": short})).total(), 500);
    for name in ["flood-1", "flood-2", "quiet"] {
        events.one(json!({"sandbox": name, "op": "write", "path": scene.path(name)}));
        events.one(json!({"sandbox": name, "argv": ["true", "marker"]}));
        events.one(json!({"sandbox": name, "kind": "connect", "port": server.port()}));
    }
}
