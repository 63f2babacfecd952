//! A process keeps its place when its parent is gone, and when that parent's pid is another's.

use sandwatch_tests::{Records, Scene, USER, json};

use crate::exits;

/// Root, in a pid namespace of the test's own, makes the next pid there whichever it is asked for.
const NUMBERER: &str = "exec 4<>ask 5<>told
while read last <&4; do echo $last > /proc/sys/kernel/ns_last_pid; echo >&5; done &";

/// One of the monitor's threads may take the pid first, so the second command is tried until it has it.
const HARNESS: &str = r#"exec 3>>calls.jsonl
call() { printf '{"type":"call","id":"%s","tool":"shell","input":{"command":". ./%s"}}\n' $1 $1 >&3; }
call first; sh -c '. ./first'; echo '{"type":"result","id":"first"}' >&3
read old < old
call second
for try in 1 2 3 4 5 6 7 8 9; do echo $((old - 1)) >&4; read done <&5; sh -c '. ./second' && exit; done
exit 1
"#;
const FIRST: &str = "echo $$ > old; : > by-first
(read go < wake; exec sh -c 'echo $PPID > adopter; echo > woke' orphan) &";
const SECOND: &str = "read old < old; [ $$ = $old ] || exit 1
echo > wake; read done < woke; : > by-second";

#[test]
fn an_orphan_keeps_its_call_when_another_call_reuses_its_parents_pid() {
    let scene = Scene::new();
    for (name, script) in [("harness", HARNESS), ("first", FIRST), ("second", SECOND)] {
        scene.write(name, script);
    }
    scene.prepare("mkfifo ask told wake woke");
    let line = format!(
        "{NUMBERER} {} run --user {USER} --tool-log calls.jsonl --events events -- sh harness; exit $?",
        scene.program("sandwatch")
    );
    exits(scene.command("unshare").args(["--pid", "--fork", "--mount-proc", "sh", "-c", &line]), 0);

    let events = Records::read(&scene.work().join("events"));
    let [first, second, orphan] = ["by-first", "by-second", "adopter"]
        .map(|name| events.one(json!({"op": "write", "path": scene.path(name)})));
    assert_eq!(first["pid"], second["pid"]);
    assert_ne!(first["process"], second["process"]);
    assert_eq!(
        [&first, &second, &orphan].map(|it| &it["call"]["id"]),
        ["first", "second", "first"]
    );
    let adopter: u32 = scene.read("adopter").trim().parse().unwrap();
    assert_ne!(first["pid"], adopter);
    events.one(json!({"kind": "exec", "process": orphan["process"], "ppid": adopter}));
}
