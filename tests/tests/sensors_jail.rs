//! The file jail and its denied events, on every kernel.
#![cfg(test)]

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, net::UnixListener, process::CommandExt},
    process::Stdio,
};

use sandwatch_tests::{Scene, UID, json};

const POLICY: &str = "
    [files]
    read = ['/usr', '/bin', '/lib', '/lib64', '/etc', '~/shelf', './.git/hooks', '~/absent']
    write = ['.']
    deny = ['./conf/.env']
    [env]
    drop = ['AWS_*']";

#[test]
fn a_jail_holds_and_tells_what_it_stopped() {
    let scene = Scene::new().policy(POLICY).env("AWS_KEY", "k");
    let home = |name: &str| scene.home().join(name);
    for name in [home("shelf/book"), home("diary/day"), ".git/hooks/a".into(), "conf/.env".into()] {
        scene.write(name, "text");
    }
    let _socket = UnixListener::bind(home("socket")).unwrap();
    fs::set_permissions(home("socket"), Permissions::from_mode(0o666)).unwrap();
    let mut outside = scene.command("cat").uid(UID).gid(UID).stdin(Stdio::piped()).spawn().unwrap();
    let (pid, actor) = (outside.id(), scene.actor());
    fs::hard_link(actor, scene.path("actor")).unwrap();

    let run = scene.sh(&format!(
        "try() {{ if \"$@\" >/dev/null; then echo ok; else echo no; fi; }}
         echo ${{AWS_KEY-dropped}}
         try touch made; try cat ~/shelf/book; try unshare -U true
         try rm ~/shelf/book; try cat ~/diary/day; try cat conf/.env; try touch .git/hooks/b
         try mv .git other; try mkdir ~/new
         try cat /proc/{pid}/root$HOME/diary/day; try cat /proc/{pid}/environ
         cat ~/nothing /nowhere/at/all; rm -f ~/shelf/nothing; no-such-program
         ./actor unix ~/socket"
    ));
    drop(outside.stdin.take());
    outside.wait().unwrap();
    let run = run.stepped("dropped ok ok ok no no no no no no no no 2");

    let denied = run.events.matching(json!({"kind": "file", "verdict": "denied"}));
    for (op, path) in [
        ("delete", home("shelf/book")),
        ("read", home("diary/day")),
        ("read", scene.work().join("conf/.env")),
        ("write", scene.work().join(".git/hooks/b")),
        ("rename", scene.work().join("other")),
        ("mkdir", home("new")),
    ] {
        denied.some(json!({"op": op, "path": path, "unresolved": null}));
    }
    for absent in ["nothing", "nowhere", "no-such-program"] {
        denied.filter(|it| it["path"].as_str().unwrap().contains(absent)).none(json!({}));
    }
    run.events.one(json!({"kind": "connect", "addr": home("socket"), "verdict": "denied"}));
    run.events.none(json!({"verdict": "would_deny"}));
}
