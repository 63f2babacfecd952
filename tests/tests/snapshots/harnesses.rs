//! The edits that real harnesses make in their own process.

use sandwatch_tests::{
    Scene, assert_has,
    harness::{Call, Claude, Codex, Conversation, Gemini, Harness, Model},
    json,
};

use crate::{ask, assert_tree, name_of, scene, tree};

/// `calls` makes a file `new` and changes `old`, with the harness's own tools.
fn undoes(harness: &impl Harness, calls: impl Fn(&Scene) -> [Call; 2]) {
    let scene = scene();
    scene.prepare("git init -q; echo one > old; git add .; git commit -qm start");
    let [new, old] = calls(&scene);
    let ids = [&new, &old].map(|it| harness.logged_id(it));
    let read = Call::new("call_read", "Read", json!({"file_path": scene.path("old")}));
    let reads = (old.tool == "Edit").then_some(read);
    let all = reads.into_iter().chain([new, old, harness.shell("call_shell", "rm new")]).collect();
    let model = Model::new(vec![Conversation::new("Edit", all)]);
    let scene = harness.configure(scene, &model);
    let before = tree(&scene.work());
    let run = scene.run(&harness.argv("Edit")).succeeded();
    run.alerts.none(json!({"rule": "work_lost"}));
    assert_has(&ask(&scene, &format!("diff {}", ids[0])), "+++ b/new");
    assert_has(&ask(&scene, &format!("undo {}", ids[1])), "restored old");
    assert_eq!(scene.read("old"), "one\n");
    ask(&scene, &format!("undo {}", name_of(&run)));
    let mut expected = tree(&scene.work());
    // The harness's `git status` may have refreshed the index.
    expected.retain(|path, _| path.ends_with(".git/index"));
    assert_tree(&scene.work(), &before.into_iter().chain(expected).collect(), "");
}

#[test]
fn claude_codes_are_undone() {
    undoes(&Claude::default(), |scene| {
        let edit =
            json!({"file_path": scene.path("old"), "old_string": "one", "new_string": "two"});
        [
            Call::new(
                "call_new",
                "Write",
                json!({"file_path": scene.path("new"), "content": "two\n"}),
            ),
            Call::new("call_old", "Edit", edit),
        ]
    });
}

#[test]
fn codexs_are_undone() {
    undoes(&Codex::default(), |_| {
        [
            Codex::patch("call_new", "*** Add File: new\n+two"),
            Codex::patch("call_old", "*** Update File: old\n@@\n-one\n+two"),
        ]
    });
}

#[test]
fn gemini_clis_are_undone() {
    let write = |id, path: String| {
        Call::new(id, "write_file", json!({"file_path": path, "content": "two\n"}))
    };
    undoes(&Gemini::default(), |scene| {
        [write("call_new", scene.path("new")), write("call_old", scene.path("old"))]
    });
}
