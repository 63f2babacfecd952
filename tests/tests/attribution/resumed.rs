//! One log that two harness processes write, one after the other.

use sandwatch_tests::{
    Scene,
    harness::{Claude, Conversation, Harness, Model},
    json,
};

#[test]
fn a_session_that_is_resumed_while_the_monitor_lags_keeps_the_calls_of_both_processes() {
    let claude = Claude::default();
    let model = Model::new(vec![
        Conversation::new("Again", vec![claude.shell("call_second", "touch second")]),
        Conversation::new("Begin", vec![claude.shell("call_first", "touch first")]),
    ]);
    let scene = claude.configure(Scene::new(), &model);
    scene.prepare("mkfifo go");
    let [begin, again] = ["Begin", "Again"].map(|prompt| claude.argv(prompt).join(" "));
    let script =
        format!("echo waiting; read -r _ < go; {begin} && {again} --continue && echo resumed");
    let mut run = scene.spawn(&["sh", "-c", &script]);
    run.wait_until("the start", |run| run.stdout().contains("waiting"));

    run.signal_monitor(libc::SIGSTOP);
    std::fs::write(scene.path("go"), "\n").unwrap();
    run.wait_until("both sessions", |run| run.stdout().contains("resumed"));
    run.signal_monitor(libc::SIGCONT);

    let run = run.wait().succeeded();
    for (file, id) in [("first", "call_first"), ("second", "call_second")] {
        run.events.some(json!({"kind": "file", "path": scene.path(file), "call": {"id": id}}));
    }
    let calls = run.events.matching(json!({"kind": "call"}));
    calls.all(json!({"session": calls[0]["session"]}));
    run.alerts.above_info().none(json!({}));
    run.assert_replays();
}
