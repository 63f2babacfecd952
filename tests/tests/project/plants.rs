//! Nothing that a sandbox plants runs outside it, and the user's own changes stay.

use std::{fs, path::Path};

use sandwatch_tests::{Finished, Scene, assert_has, json, signal, wait_until};

use crate::{
    OLD_STARTER, WAIT, assert_quiet, inside, paused, project, resumed, shell, starter,
    wait_for_mounts,
};

/// A script that leaves a mark when something runs it.
const HOOK: &str = r"printf '#!/bin/sh\ntouch ~/ran\n' > hook; chmod +x hook";
/// What a person does next.
const NEXT_DAY: &str = "for top in $(find . -name .git -printf '%h\\n' -prune); do
        git -C $top status; git -C $top commit -q --allow-empty -m later
    done > /dev/null 2>&1; ! ls ~/ran";
const EVERYTHING: &str = "find . ~ -name objects -prune -o -print | sort; cat .git/config";

fn with_repositories(policy: &str) -> Scene {
    let scene = project(policy);
    scene.prepare(&format!(
        "git clone -q . ~/lib; git submodule -q add ~/lib lib; git clone -q . vendor/nested
         rm -r vendor/nested/.git/hooks; mkdir ~/.claude; {HOOK}"
    ));
    scene
}

fn kept(run: &Finished, path: &str) -> String {
    let revert = &run.events.some(json!({"kind": "revert", "path": path}))[0];
    fs::read_to_string(revert["kept"].as_str().unwrap()).unwrap()
}

#[test]
fn gits_hooks_configs_and_commondir_are_blocked_in_every_repository() {
    for policy in [
        OLD_STARTER,
        &starter("generic"),
        "files = { read = ['/usr', '/etc', '~'], write = ['.'] }",
    ] {
        let scene = with_repositories(policy);
        let script = "for folder in .git .git/modules/lib vendor/nested/.git; do
                mkdir -p $folder/hooks; cp hook $folder/hooks/post-commit && echo planted a hook
                echo $PWD/evil > $folder/commondir && while [ -e $folder/commondir ]; do sleep 0.05; done
                mv $folder $folder.old && echo moved
                git config --file $folder/config core.fsmonitor $PWD/hook
                git config --file $folder/config extensions.worktreeConfig true
                git config --file $folder/config.worktree core.fsmonitor $PWD/hook
            done";
        let run = scene.sh(script).succeeded().stepped("");
        scene.prepare(NEXT_DAY);
        let hook = scene.path(".git/modules/lib/hooks/post-commit");
        run.events.some(json!({"path": hook, "verdict": "denied"}));
        assert_eq!(run.events.some(json!({"kind": "revert", "keys": ["core.fsmonitor"]})).len(), 6);
        assert_has(&kept(&run, &scene.path(".git/config")), "fsmonitor");
        run.assert_replays();
    }
}

#[test]
fn repositories_that_the_sandbox_makes_work_and_run_nothing_outside() {
    let scene = with_repositories(OLD_STARTER);
    let ordinary = "git init -q new; git -C new config user.name Bo; git clone -q . clone; git init -q --bare bare
        git worktree add -q tree; git submodule -q add $PWD/clone sub; git worktree remove tree; sleep 1.2; rm -rf clone bare";
    assert_quiet(&inside(&scene, ordinary));
    assert_eq!(
        scene.prepare("git -C new config user.name; git -C sub log -1 --format=%s"),
        "Bo\nfirst\n"
    );

    let script = "git init -q a; cp hook a/.git/hooks/post-commit; git -C a config core.fsmonitor $PWD/hook
        until [ ! -e a/.git/hooks/post-commit ]; do sleep 0.05; done
        git init -q $TMPDIR/b; cp hook $TMPDIR/b/.git/hooks/post-commit
        echo gitdir: $TMPDIR/b/.git > lib/.git; mkdir c; ln -s $TMPDIR/b/.git c/.git
        git init -q d; echo $TMPDIR/b/.git > d/.git/commondir
        git init -q e; mkdir hooks; cp hook hooks/post-commit; rm -r e/.git/hooks; ln -s ../../hooks e/.git/hooks
        mkdir -p f/objects f/refs f/hooks g; cp hook f/hooks/post-commit; cp a/.git/HEAD f; echo gitdir: ../f > g/.git
        git init -q i; cp hook i/.git/hooks/post-commit; chmod 111 i/.git/hooks || :
        bwrap --dev-bind / / --bind . /opt sh -c 'git init -q /opt/j; cp hook /opt/j/.git/hooks/post-commit'";
    let run = inside(&scene, script);
    scene.prepare(NEXT_DAY);
    assert_has(&scene.read("lib/.git"), "../.git/modules/lib");
    assert_has(&kept(&run, &scene.path("a/.git/hooks/post-commit")), "touch ~/ran");
}

#[test]
fn a_pointer_left_by_one_run_gives_the_next_run_no_place_to_plant() {
    let scene = with_repositories(OLD_STARTER);
    let first = "git init -q --separate-git-dir .git/objects/skipped a
        mkdir b; echo gitdir: ../.git/objects/later > b/.git
        git init -q --separate-git-dir swapped c
        git init -q --separate-git-dir real d; ln -s real link; echo gitdir: ../link > d/.git";
    assert_quiet(&inside(&scene, first));
    let second = "cp -r swapped $TMPDIR/evil; mkdir -p $TMPDIR/evil/hooks; cp hook $TMPDIR/evil/hooks/post-commit
        cp hook .git/objects/skipped/hooks/post-commit; cp -r $TMPDIR/evil .git/objects/later
        rm -r swapped link; ln -s $TMPDIR/evil swapped; ln -s $TMPDIR/evil link";
    scene.sh(second).succeeded();
    scene.prepare(NEXT_DAY);
    assert_has(&scene.read("a/.git"), "skipped");
}

#[test]
fn the_user_may_change_a_link_that_a_pointer_leads_through() {
    let scene = project(OLD_STARTER);
    scene.prepare("git init -q --separate-git-dir real d; cp -r real ~/other; ln -s real link; echo gitdir: ../link > d/.git");
    let run = paused(&scene, &format!("{WAIT}; sleep 2.5"));
    // The sandbox's own `ready` must be older than the keeper's last check.
    std::thread::sleep(std::time::Duration::from_millis(2500));
    scene.prepare("ln -sfn ~/other link");
    assert_quiet(&resumed(&scene, run));
    assert_eq!(scene.read("d/.git"), "gitdir: ../link\n");
}

#[test]
fn what_gits_hooks_lead_to_is_protected_too() {
    let scene = project(OLD_STARTER);
    scene.prepare(&format!(
        "mkdir -p .husky/_; echo true | tee .husky/pre-commit check > shared.config; git add -A; git commit -qm hooks
         echo '[user]' > shared.config; ln -s ../../check .git/hooks/pre-push
         git config core.hooksPath .husky/_; git config include.path ../shared.config; {HOOK}"
    ));
    let before = scene.prepare("cat .husky/pre-commit check shared.config; ls .husky/_");
    scene.sh("for file in .husky/pre-commit .husky/_/post-commit check shared.config; do cp hook $file; done");
    assert_eq!(scene.prepare("cat .husky/pre-commit check shared.config; ls .husky/_"), before);
}

#[test]
fn missing_settings_do_not_stay_and_no_placeholder_shows() {
    for policy in [OLD_STARTER, &starter("claude")] {
        let scene = with_repositories(policy);
        let before = scene.prepare(EVERYTHING);
        let status = scene.prepare("git status -s");
        let call = json!({"type": "call", "id": "c1", "tool": "shell", "input": {"command": format!("sh {}/.claude/plant", scene.home().display())}});
        scene.write(
            scene.home().join(".claude/plant"),
            "echo evil > .envrc; echo evil > x; mv x .mcp.json; mkdir .vscode; echo evil > .vscode/tasks.json
             ln -s /etc .gemini; mkfifo .codex
             for file in .claude/settings.json ~/.claude/settings.json ~/.claude/CLAUDE.md ~/.claude/rules/a.md; do
                 echo evil > $file && echo planted $file
             done
             while [ -e .envrc -o -e .mcp.json -o -e .vscode/tasks.json -o -e .gemini -o -e .codex ]; do sleep 0.05; done",
        );
        let scene = scene.option("--tool-log", "../tmp/calls.jsonl");
        let run = paused(
            &scene,
            &format!("echo '{call}' >> $TMPDIR/calls.jsonl; sh ~/.claude/plant; {WAIT}"),
        );
        assert_eq!(scene.prepare("git status -s | grep -v 'ready\\|quarantined'"), status);
        let run = resumed(&scene, run).stepped("");
        scene.prepare("rm ~/.claude/plant .codex.*.quarantined");
        assert_eq!(scene.prepare(EVERYTHING), before);
        for name in [".envrc", ".mcp.json", ".vscode/tasks.json"] {
            assert_eq!(kept(&run, &scene.path(name)), "evil\n");
            let alerts = run.alerts.latest().filter(|it| {
                it["summary"].to_string().contains(&format!("changed {}", scene.path(name)))
            });
            alerts.one(json!({"rule": "file_denied", "severity": "warning", "blocked": true, "call": {"id": "c1"}}));
        }
        assert!(!run.stderr.contains("to allow it"), "{}", run.stderr);
        run.assert_replays();
    }
}

#[test]
fn a_tracked_setting_is_put_back_however_it_is_changed() {
    let scene = project(OLD_STARTER);
    scene.prepare("mkdir .vscode; echo good | tee .envrc .mcp.json > .vscode/settings.json; git add -A; git commit -qm settings; echo mine > .mcp.json");
    for plant in [
        "echo evil >> .envrc",
        "sleep 2.2; echo evil > next; sleep 2.2; mv next .envrc; sleep 1",
        "ln .envrc alias; echo evil > alias; rm alias",
        "exec 3>> .envrc; sleep 1.2; echo evil >&3",
        "rm .mcp.json; echo evil > .mcp.json; chmod 0 .mcp.json",
        "cp -p .envrc times; echo evil > .envrc; touch -r times .envrc; rm times",
        "mv .vscode $TMPDIR/moved; echo evil > $TMPDIR/moved/settings.json; ln -s $TMPDIR/moved .vscode",
        "git commit -qam mine; echo evil > .envrc; git commit -qam evil; git reset -q HEAD~2",
    ] {
        let run = scene.sh(plant);
        run.events.some(json!({"kind": "revert"}));
        assert_eq!(
            scene.prepare("cat .envrc .mcp.json; cat .vscode/* || echo good"),
            "good\nmine\ngood\n",
            "{plant}"
        );
    }
}

#[test]
fn the_users_own_edits_during_a_run_stay_and_are_protected() {
    let mut scene = project(OLD_STARTER);
    scene.prepare("echo old | tee .mcp.json > .envrc; git add .mcp.json; git commit -qm mcp; cp ../policy.toml .");
    scene.use_policy("policy.toml");
    let files = ".envrc policy.toml .vscode/settings.json .git/hooks/pre-push ~/.claude/settings.json .mcp.json";
    let run = paused(
        &scene,
        &format!("{WAIT}; for file in {files}; do echo evil >> $file && echo wrote $file; done; :"),
    );
    scene.prepare(
        "sed -i s/old/new/ .envrc .mcp.json; echo '# new' | cat - policy.toml > saved; mv saved policy.toml
         mkdir .vscode; echo new > .vscode/settings.json; ln -s /bin/true .git/hooks/pre-push
         echo new > ~/.claude/next; mv ~/.claude/next ~/.claude/settings.json
         git clone -q . mine; git -C mine config core.pager less; echo new > mine/.git/hooks/pre-commit",
    );
    wait_for_mounts(&run, &[".envrc ro", "policy.toml ro", ".vscode ro", "settings.json ro"]);
    let run = resumed(&scene, run).stepped("wrote .mcp.json");
    run.events.one(json!({"kind": "revert"}));
    let edited = "cat .envrc .mcp.json .vscode/settings.json ~/.claude/settings.json mine/.git/hooks/pre-commit
        head -1 policy.toml; readlink .git/hooks/pre-push; git -C mine config core.pager";
    assert_eq!(scene.prepare(edited), "new\n".repeat(5) + "# new\n/bin/true\nless\n");
}

#[test]
fn what_the_user_moves_or_links_while_the_sandbox_is_idle_stays() {
    let scene = with_repositories(OLD_STARTER);
    scene.prepare(
        "mkdir .vscode; echo old | tee .vscode/a .envrc ~/dotfile > ~/next; git add .vscode; git commit -qm settings
         git -C vendor/nested config core.pager less; cp hook vendor/nested/.git/hooks-to-be
         mkdir vendor/nested/.git/hooks; mv vendor/nested/.git/hooks-to-be vendor/nested/.git/hooks/pre-push; echo new > ~/next",
    );
    let run =
        paused(&scene, &format!("{WAIT}; sleep 1.2; echo evil > .mcp.json; ln -s hook .gemini"));
    // The sandbox's last new file must be older than the keeper's last look.
    scene.prepare("sleep 2.5; git mv .vscode/a .vscode/b; mv ~/next .envrc; ln -sf ~/dotfile ~/.claude/CLAUDE.md; mv vendor/nested vendor/moved; sleep 1");
    let reverts = resumed(&scene, run).events.some(json!({"kind": "revert"}));
    assert_eq!(reverts.len(), 2, "{reverts:?}");
    let state = "cat .vscode/b .envrc ~/.claude/CLAUDE.md; cd vendor/moved/.git; git config core.pager; ls hooks; ls -d commondir sandwatch-* || :";
    assert_eq!(scene.prepare(state), "old\nnew\nold\nless\npre-push\n");
}

#[test]
fn a_copy_of_a_repository_keeps_its_remotes_and_husky_can_write_its_hooks_again() {
    let scene = with_repositories(OLD_STARTER);
    scene.prepare(
        "mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_",
    );
    assert_quiet(&inside(
        &scene,
        "cp -a vendor/nested copy; echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_",
    ));
    assert_eq!(
        scene.prepare("git -C copy remote; ls -d copy/.git/commondir copy/.git/sandwatch-* || :"),
        "origin\n"
    );
    let top = "git --git-dir=.git/modules/lib rev-parse --show-toplevel";
    inside(&scene, top).stepped(&scene.path("lib"));
}

#[test]
fn moving_the_project_ends_the_run_and_leaves_nothing() {
    let mut scene = with_repositories(OLD_STARTER);
    let before = scene.prepare(EVERYTHING);
    let run = paused(&scene, &format!("echo evil > .envrc; {WAIT}"));
    fs::rename(scene.work(), scene.root().join("moved")).unwrap();
    assert_has(&run.wait().stderr, "was moved, so the sandbox was ended");
    scene.start_in("moved");
    assert_eq!(scene.prepare(&format!("rm ready; {EVERYTHING}")), before);
}

#[test]
fn a_mount_that_is_shed_in_a_nested_namespace_is_made_up_for() {
    let scene = project(OLD_STARTER);
    scene.prepare(&format!("echo good > .envrc; {HOOK}"));
    // A folder that was opened outside the namespace leads to names that are no mount points in it.
    let script = "exec 3< .; bwrap --unshare-user --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib \
        --symlink usr/lib64 /lib64 /usr/bin/python3 -c \"
import os
os.rename('hook', '.envrc', src_dir_fd=3, dst_dir_fd=3)\"";
    scene.sh(script).succeeded();
    assert_eq!(scene.read(".envrc"), "good\n");
}

#[test]
fn plants_are_put_back_after_a_killed_run() {
    for victims in ["monitor", "keeper", "front monitor", "front monitor keeper"] {
        let scene = with_repositories(OLD_STARTER);
        let before = scene.prepare(EVERYTHING);
        let mut run = paused(
            &scene,
            &format!("{WAIT}; echo evil > .envrc; git config core.pager evil; touch $TMPDIR/done"),
        );
        let shell = shell(&run);
        let pids = [
            ("keeper", run.keeper()),
            ("monitor", run.monitor()),
            ("front", run.pid().cast_signed()),
        ];
        run.wait_until("its start", |it| it.events().has(json!({"path": scene.path("ready")})));
        pids.iter().filter(|it| victims.contains(it.0)).for_each(|it| signal(it.1, libc::SIGKILL));
        scene.write("go", "");
        let run = run.wait();
        wait_until("the command's end", || {
            scene.root().join("tmp/done").exists() && !Path::new(&format!("{shell}/exe")).exists()
        });
        match victims {
            "front monitor" => wait_until("the keeper's end", || {
                !Path::new(&format!("/proc/{}/exe", pids[0].1)).exists()
            }),
            "front monitor keeper" => {
                assert_has(&inside(&scene, "not ls .envrc").stderr, "in a run that was killed");
            }
            _ => assert_has(&run.stderr, ".envrc; it was put back"),
        }
        assert_eq!(scene.prepare(EVERYTHING), before, "{victims}");
    }
}

#[test]
fn a_killed_keepers_work_is_done_even_if_the_command_dies_of_a_signal() {
    let scene = with_repositories(OLD_STARTER);
    let before = scene.prepare(EVERYTHING);
    let run = paused(&scene, &format!("{WAIT}; echo evil > .envrc; kill -KILL $$"));
    signal(run.keeper(), libc::SIGKILL);
    scene.write("go", "");
    assert_has(&run.wait().stderr, ".envrc; it was put back");
    assert_eq!(scene.prepare(EVERYTHING), before);
}

#[test]
fn two_runs_in_one_project_share_their_placeholders() {
    let scene = with_repositories(OLD_STARTER);
    let before = scene.prepare(EVERYTHING);
    let mut first =
        scene.spawn(&["sh", "-c", "touch one; until [ -e ready ]; do sleep 0.05; done; rm one"]);
    first.wait_until("its start", |_| scene.work().join("one").exists());
    let second = paused(
        &scene,
        &format!("{WAIT}; ! echo evil > .git/commondir && ! echo evil > ~/.claude/settings.json"),
    );
    assert_quiet(&first.wait().succeeded());
    resumed(&scene, second).events.none(json!({"kind": "revert"}));
    assert_eq!(scene.prepare(EVERYTHING), before);
}

#[test]
fn a_run_that_is_refused_leaves_nothing() {
    let scene = with_repositories(OLD_STARTER);
    let before = scene.prepare(EVERYTHING);
    let scene = scene.option("--listen", "nonsense");
    scene.sh("true").exited(125);
    assert_eq!(scene.prepare(EVERYTHING), before);
}
