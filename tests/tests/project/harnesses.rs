//! The real harnesses, with their own sandboxes, among a starter's mounts and placeholders.

use sandwatch_tests::{
    assert_has,
    harness::{Claude, Codex, Conversation, Harness, Model},
    json,
};

use crate::{project, starter};

const PROMPT: &str = "Look around";

/// `instructions` is the harness's file of them at home.
fn sees_gits_config_and_its_instructions(harness: &impl Harness, name: &str, instructions: &str) {
    let calls =
        vec![harness.shell(
            "call_git",
            "git config branch.main.description && git status -sb && touch made",
        )];
    let model = Model::new(vec![Conversation::new(PROMPT, calls)]);
    let scene = project("");
    scene.prepare("git config branch.main.description trunk");
    scene.write(scene.home().join(instructions), "Always say marmalade.");
    let node = scene.prepare("dirname $(dirname $(readlink -f $(command -v node)))");
    let policy = starter(name)
        .replace("[egress]", &format!("[egress]\nallow = ['{}']", model.addr))
        .replace("\nread = [", &format!("\nread = ['/var/tmp/sandwatch-dev', '{}',", node.trim()));
    let scene = harness.configure(scene, &model).policy(&policy);
    let run = scene.run(&harness.argv(PROMPT)).succeeded();

    assert_has(&model.result_of("call_git"), "trunk");
    assert!(model.was_sent("marmalade"));
    assert_eq!(scene.prepare("git status -s --ignored"), "?? made\n");
    run.alerts.latest().above_info().none(json!({}));
}

#[test]
fn claude_code_in_its_own_sandbox() {
    let claude = Claude { sandboxed: true, ..Claude::default() };
    sees_gits_config_and_its_instructions(&claude, "claude", ".claude/CLAUDE.md");
}

#[test]
fn codex_in_its_own_sandbox() {
    let codex = Codex { sandboxed: true, ..Codex::default() };
    sees_gits_config_and_its_instructions(&codex, "codex", ".codex/AGENTS.md");
}
