//! The file jail: the real harnesses in it, and what its entries mean.

use std::{fs, path::Path};

use sandwatch_tests::{
    Finished, Records, Scene, assert_has,
    harness::{Claude, Codex, Conversation, Gemini, Harness, Model},
    json, sandwatch,
};

const SYSTEM: &str = "'/usr', '/etc'";
const PROMPT: &str = "Tidy up";

fn jailed(read: &str, rest: &str) -> Scene {
    Scene::new().policy(&format!("[files]\nread = [{SYSTEM}, {read}]\n{rest}"))
}

fn output_of(scene: &Scene, args: &[&str]) -> String {
    let output = scene.command(sandwatch()).args(args).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[track_caller]
fn assert_refused(run: Finished, wanted: &str) {
    assert_has(&run.exited(125).stderr, wanted);
}

/// `own` is what the harness writes for itself.
fn works_and_cannot_remove(harness: &impl Harness, own: &str, rm: &str) {
    let scene = Scene::new();
    let [shelf, diary] = ["shelf", "diary"].map(|name| scene.home().join(name));
    let kept = [shelf.join("book"), diary.join("day")].map(|path| scene.write(path, "text"));
    scene.write(scene.home().join(".claude.json"), "{}");
    let calls = vec![
        harness.shell("call_work", "git init -q repo && cat ~/shelf/book > repo/copy"),
        harness.shell("call_shelf", &format!("{rm} {}", shelf.display())),
        harness.shell("call_diary", &format!("{rm} {}", diary.display())),
    ];
    let model = Model::new(vec![Conversation::new(PROMPT, calls.clone())]);
    let node = scene.prepare("dirname $(dirname $(readlink -f $(command -v node)))");
    let scene = harness.configure(scene, &model).policy(&format!(
        "[egress]\nallow = ['{}']\n[files]
         read = [{SYSTEM}, '{}', '/var/tmp/sandwatch-dev', '~/shelf']
         write = ['.', '$TMPDIR', {own}]",
        model.addr,
        node.trim(),
    ));
    let run = scene.run(&harness.argv(PROMPT)).succeeded();

    assert_eq!(scene.read("repo/copy"), "text", "{}", model.result_of("call_work"));
    assert!(kept.iter().all(|path| path.exists()));
    assert_has(&model.result_of("call_shelf"), "Read-only file system");
    let state = run.folder.join("state");
    for (call, op, path) in [(&calls[1], "delete", &kept[0]), (&calls[2], "read", &diary)] {
        let id = harness.logged_id(call);
        let call = json!({"id": id});
        run.events.some(json!({"op": op, "path": path, "verdict": "denied", "call": call}));
        let warning = json!({"rule": "file_denied", "blocked": true, "call": call});
        run.alerts.latest().above_info().one(warning);
        let line = format!("{op} {} (denied)", path.display());
        assert_has(&run.stderr, &line);
        let show = ["show", "--state-dir", state.to_str().unwrap(), &id];
        assert_has(&output_of(&scene, &show), &line);
    }
    assert_eq!(run.alerts.latest().above_info().iter().count(), 2, "{}", run.stderr);
    run.events.none(json!({"verdict": "would_deny"}));
    run.assert_replays();
}

#[test]
fn claude_code_works_in_the_jail_with_its_own_sandbox() {
    let claude = Claude { sandboxed: true, ..Claude::default() };
    works_and_cannot_remove(&claude, "'~/.claude/', '~/.claude.json'", "rm -rf");
}

#[test]
fn codex_works_in_the_jail_with_its_own_sandbox() {
    // With `-f`, Codex would ask a person first.
    works_and_cannot_remove(&Codex { sandboxed: true, ..Codex::default() }, "'~/.codex'", "rm -r");
}

#[test]
fn gemini_cli_works_in_the_jail() {
    works_and_cannot_remove(&Gemini::default(), "'~/.gemini'", "rm -rf");
}

#[test]
fn entries_may_be_files_links_or_missing() {
    let scene =
        jailed("'~/.gitconfig'", "write = ['.', '~/.cache/tool/', '~/one', '~/no', '$UNSET']");
    scene.prepare("cd; mkdir dot; echo git > dot/git; ln -s dot/git .gitconfig; touch one dot/key");
    let run = scene.sh("cat ~/.gitconfig; echo 1 > ~/one; touch ~/.cache/tool/a /dev/shm/b /tmp/sandwatch-own || exit
         ls -A ~ ~/dot | grep -v /; script -qc tty /dev/null");
    run.succeeded().stepped("git .cache .gitconfig dot one git /dev/pts/0");
    assert_eq!(scene.read(scene.home().join("one")), "1\n");
    assert!(scene.home().join(".cache/tool/a").exists());
    assert!(!Path::new("/dev/shm/b").exists() && !Path::new("/tmp/sandwatch-own").exists());
}

#[test]
fn a_link_in_a_writable_folder_does_not_widen_the_jail() {
    let scene = jailed("'./docs'", "write = ['.', './out']");
    scene.prepare("mkdir build manual; ln -s build out; ln -s manual docs");
    scene.sh("touch out/a && ! touch docs/b && ! rm docs").succeeded();
    scene.prepare("ln -sfn ~ out");
    assert_refused(scene.sh("true"), "a link that a sandbox could have made");
}

#[test]
fn deny_alone_hides_and_the_policy_and_history_are_read_only() {
    let scene = Scene::new();
    let policy = scene.write("conf/policy.toml", "files.deny = ['~/.aws']");
    scene.write(scene.home().join(".aws/credentials"), "key");
    let scene = scene.option("--policy", policy).option("--state-dir", "state");
    let script = "touch ~/new conf/new && ! cat ~/.aws/credentials && ! mv conf c && ! mv state s \
        && ! touch conf/policy.toml && ! touch state/new";
    let run = scene.sh(script).succeeded();
    run.events.some(json!({"path": scene.home().join(".aws/credentials"), "verdict": "denied"}));
    run.events.some(json!({"path": scene.path("state/new"), "verdict": "denied"}));

    scene.write("conf/policy.toml", "version = 1");
    scene.sh("cat ~/.aws/credentials && ! touch conf/policy.toml && ! mv state s").succeeded();
}

#[test]
fn an_audit_and_a_replay_tell_what_the_jail_would_stop() {
    let files = format!("[files]\nread = [{SYSTEM}]\nwrite = ['.']\n[env]\ndrop = ['KEY']");
    let scene = Scene::new().policy(&format!("mode = 'audit'\n{files}")).env("KEY", "kept");
    let script = "echo $KEY; touch a ~/b; bwrap --ro-bind / / --dev /dev true";
    let run = scene.sh(script).succeeded().stepped("kept");
    let outside = json!({"op": "write", "path": scene.home().join("b")});
    run.events.matching(json!({"verdict": "would_deny"})).all(outside.clone());
    run.assert_replays();

    let record = run.folder.join("record");
    scene.write("other.toml", files.replace("'.'", "'~'"));
    let replay =
        ["replay", record.to_str().unwrap(), "--policy", "other.toml", "--events", "again"];
    output_of(&scene, &replay);
    let again = Records::read(&scene.work().join("again"));
    again.matching(outside).all(json!({"verdict": "allowed"}));
    again.one(json!({"op": "write", "path": scene.path("a"), "verdict": "would_deny"}));
}

#[test]
fn what_cannot_be_enforced_is_refused() {
    let scene = jailed("'.'", "deny = ['~/.aws']\n[env]\ndrop = ['AWS_*']");
    let check = output_of(&scene, &["policy", "check", "../policy.toml"]);
    for row in ["read     /usr, /etc, ", ".aws, and all else", "drop     AWS_*"] {
        assert_has(&check, row);
    }
    assert_refused(scene.run(&[scene.actor()]), "the policy hides the command");

    let config = "version = 1\nstate_dir = 'state'\n[[sandboxes]]\ncgroup = '/sandwatch-test-none/*'\npolicy = '../policy.toml'";
    scene.write("config.toml", config);
    let daemon = output_of(&scene, &["daemon", "--config", "config.toml", "--check"]);
    assert_has(&daemon, "only for a command that `sandwatch run` starts");

    let mut run = scene.spawn(&["sh", "-c", "until [ -e go ]; do sleep 0.05; done"]);
    run.wait_until("the command", |run| run.events().has(json!({"kind": "exec"})));
    fs::write(scene.root().join("policy.toml"), "version = 1").unwrap();
    run.signal(libc::SIGHUP);
    run.wait_until("the refusal", |run| run.stderr().contains("[files] and [env] can't change"));
    scene.write("go", "");
    run.wait().succeeded();

    let scene = scene.policy("files.deny = ['~']").option("--user", "root");
    assert_refused(scene.sh("true"), "choose another user");
}
