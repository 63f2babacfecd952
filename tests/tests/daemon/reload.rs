//! A changed config or policy takes effect on sandboxes that are running.

use std::{fs, os::unix::fs::symlink, path::Path};

use sandwatch_tests::{Daemon, Zone, json};

use crate::{CHILDREN, allowing, catch_up, scene, servers, write_policy};

#[test]
fn a_changed_policy_reloads_by_itself_and_ends_the_flows_that_it_denies() {
    let scene = scene();
    let [old, new] = servers();
    write_policy(&scene, "policy.toml", &[&old.addr]);
    let daemon = Daemon::start(&scene, CHILDREN);
    let mut run = daemon.act(
        "one",
        &format!("flow tcp f {0} , flow read f , await go , tcp {0} , tcp {1}", old.addr, new.addr),
    );
    run.wait_for_lines(1);
    daemon.wait_for_event(json!({"kind": "connect"}));

    write_policy(&scene, "policy.toml", &[&new.addr]);
    daemon.wait_for_event(json!({"sandbox": "one", "kind": "policy", "status": "ok"}));
    scene.write("go", "");
    run.stepped(&format!("ok {} ok 1 ok", libc::ECONNABORTED));
    daemon.act("two", &format!("tcp {} , tcp {}", old.addr, new.addr)).stepped("1 ok");
}

/// Updates a folder as the kubelet does a `ConfigMap`: no file that is named ever changes.
fn publish(folder: &Path, version: &str, files: &[(&str, &str)]) {
    fs::create_dir(folder.join(version)).unwrap();
    for (name, text) in files {
        fs::write(folder.join(version).join(name), text).unwrap();
        if !folder.join(name).is_symlink() {
            let _ = fs::remove_file(folder.join(name));
            symlink(Path::new("..data").join(name), folder.join(name)).unwrap();
        }
    }
    let old = fs::read_link(folder.join("..data"));
    symlink(version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    if let Ok(old) = old {
        fs::remove_dir_all(folder.join(old)).unwrap();
    }
}

#[test]
fn a_config_maps_symlink_swap_reloads_the_config_and_the_policy() {
    let scene = scene();
    let [old, new] = servers();
    let daemon = Daemon::stopped(&scene, "");
    let config = daemon.config();
    let swap = |version, cgroups, policy: String| {
        let text = daemon.config_text(&CHILDREN.replace('*', cgroups));
        let name = config.file_name().unwrap().to_str().unwrap();
        publish(scene.root(), version, &[(name, &text), ("policy.toml", &policy)]);
    };
    swap("..1", "a-*", allowing(&[&old.addr]));
    daemon.launch();
    let steps = format!("tcp {0} , flow await-denial {0} , tcp {1}", old.addr, new.addr);
    let mut runs = ["a-1", "b-1"].map(|name| daemon.act(name, &steps));
    for run in &mut runs {
        run.wait_for_lines(1);
    }

    swap("..2", "*", allowing(&[&new.addr]));
    for run in &mut runs {
        run.stepped("ok ok ok");
    }
}

#[test]
fn a_bad_policy_or_config_leaves_the_old_in_force_until_a_good_one_comes() {
    let scene = scene();
    let [old, new] = servers();
    write_policy(&scene, "policy.toml", &[&old.addr]);
    let daemon = Daemon::start(&scene, CHILDREN);
    let steps = format!("tcp {} , tcp {}", old.addr, new.addr);
    daemon.act("one", &steps).stepped("ok 1");

    write_policy(&scene, "policy.toml", &[&new.addr, &"192.0.2.9:99999"]);
    daemon.wait_until("the policy's error", || daemon.stderr().contains("policy.toml:3"));
    daemon.act("one", &steps).stepped("ok 1");
    daemon.act("two", &steps).stepped("ok 1");

    daemon.reconfigure("[[sandboxes]]\ncgruop = '{parent}/*'");
    daemon.wait_until("the config's error", || daemon.stderr().contains("cgruop"));
    daemon.act("three", &steps).stepped("ok 1");

    write_policy(&scene, "policy.toml", &[&new.addr]);
    daemon.reconfigure(CHILDREN);
    daemon
        .act("one", &format!("flow await-denial {} , tcp {}", old.addr, new.addr))
        .stepped("ok ok");
}

#[test]
fn a_selector_that_is_removed_lets_its_sandboxes_go() {
    let scene = scene().policy("version = 1");
    let [server, _] = servers();
    let _dns = Zone::new().host("a.example.com", "192.0.2.1").serve();
    let [leaving, staying] = ["a-*", "b-*"].map(|cgroups| CHILDREN.replace('*', cgroups));
    let daemon = Daemon::start(&scene, &format!("{leaving}{staying}"));
    let steps = format!("tcp {} , dns reach a.example.com:{}", server.addr, server.port());
    for name in ["a-1", "b-1"] {
        daemon.act(name, &steps).stepped("1 unresolved");
    }

    daemon.reconfigure(&staying);
    daemon.wait_until("a-1 is let go", || daemon.act("a-1", &steps).succeeded() == "ok\nok\n");
    for name in ["a-1", "a-2"] {
        let mut free = daemon.act(name, &steps);
        free.stepped("ok ok");
        catch_up(&daemon, "b-1");
        daemon.events().none(json!({"pid": free.pid()}));
    }
    for name in ["b-1", "b-2"] {
        daemon.act(name, &steps).stepped("1 unresolved");
    }
}
