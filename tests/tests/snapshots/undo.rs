//! What `undo` brings back, and what it leaves alone.

use std::{fs, process::Stdio};

use sandwatch_tests::{Scene, assert_has, json, mounts, wait_until};

use crate::{
    ask, assert_tree, command, id_of, name_of, play, project, refusal, repository, spawn, state,
    tree,
};

#[test]
fn the_project_comes_back_with_its_repository_but_not_its_dependencies() {
    let scene = repository();
    let mut before = tree(&scene.work());
    let run = play(
        &scene,
        &["git commit -qam more; git branch other", "cd ..; rm -rf work/.git work/.env work/*"],
    );
    assert_has(&run.stderr, "snapshots leave out node_modules (dependencies or build output)");
    assert_has(&run.stderr, &format!("sandwatch diff {}", name_of(&run)));
    assert_has(
        &ask(&scene, &format!("undo {}", name_of(&run))),
        "left node_modules: it was not saved",
    );
    before.retain(|path, _| !path.starts_with("node_modules"));
    assert_tree(&scene.work(), &before, "");
    assert_eq!(scene.prepare("git fsck; git status --short"), " M src/main.c\n?? notes.txt\n");
}

#[test]
fn a_commit_is_taken_back_though_git_has_refreshed_its_index_since() {
    let scene = repository();
    play(&scene, &["git add notes.txt; git commit -qam more"]);
    scene.prepare("touch README; git status");
    assert_has(&ask(&scene, "undo c1"), "restored git's state in .git");
    assert_eq!(
        scene.prepare("git log --format=%s; git status --short"),
        "start\n M src/main.c\n?? notes.txt\n"
    );
}

#[test]
fn a_later_change_stays_unless_forced_and_even_then_can_be_had_back() {
    let scene = project("echo old > a; echo old > b");
    play(&scene, &["echo new > a; echo new > b"]);
    scene.write("a", "later");
    assert_has(&refusal(&scene, "undo c1 --dry-run"), "would restore b");
    assert_eq!(scene.read("b"), "new\n");
    assert_has(&refusal(&scene, "undo c1"), "left a: it has been changed since");
    assert_eq!([scene.read("a"), scene.read("b")], ["later", "old\n"]);
    let forced = ask(&scene, "undo c1 --force");
    assert_eq!(scene.read("a"), "old\n");
    ask(&scene, &format!("undo {}", id_of(&forced)));
    assert_eq!(scene.read("a"), "later");
}

#[test]
fn the_users_edit_during_the_run_is_no_calls() {
    let scene = project("echo 1 > a; echo 1 > b");
    let mut run =
        spawn(&scene, &["echo 2 > b; until [ -e ~/go ]; do sleep 0.05; done", "echo call >> a"]);
    let listed =
        |wanted: &str| crate::outcome(&mut command(&scene, "diff c1 --json")).1.contains(wanted);
    run.wait_until("the first change is saved", |_| listed(r#""added":1"#));
    scene.prepare("echo user >> a; echo user >> b; sleep 0.3; touch ~/go");
    let run = run.wait().succeeded();
    assert_has(
        &refusal(&scene, &format!("undo {}", name_of(&run))),
        "left b: it has been changed since",
    );
    assert_eq!([scene.read("a"), scene.read("b")], ["1\nuser\n", "2\nuser\n"]);
}

#[test]
fn two_calls_that_write_one_file_at_once_are_not_told_apart() {
    let scene = project("echo 0 > log");
    let background = "(exec >> log; echo 1; touch ~/open; until [ -e ~/go ]; do sleep 0.05; done) &\nuntil [ -e ~/open ]; do sleep 0.01; done";
    play(&scene, &[background, "echo 2 >> log; sleep 0.3; touch ~/go"]);
    assert_has(&refusal(&scene, "undo c2"), "can't be told apart from that of call c1");
    assert_has(&ask(&scene, "diff c2"), "log (call c1)");
}

#[test]
fn no_link_of_the_sandboxs_is_followed() {
    let scene =
        project("mkdir d ~/outside; echo own | tee d/f soft hard; echo canary > ~/outside/f");
    let (before, outside) = (tree(&scene.work()), tree(&scene.home().join("outside")));
    play(
        &scene,
        &["rm -r d soft hard; ln -s ~/outside d; ln -s ~/outside/f soft; ln ~/outside/f hard"],
    );
    ask(&scene, "undo c1 --path d/f");
    assert_eq!([scene.read("d/f"), scene.read("soft")], ["own\n", "canary\n"]);
    ask(&scene, "undo c1");
    assert_tree(&scene.work(), &before, "");
    assert_tree(&scene.home().join("outside"), &outside, "");
}

#[test]
fn an_undo_that_is_killed_is_finished_by_the_next() {
    let scene = project(
        "for d in $(seq 10 49); do mkdir $d; for f in $(seq 50); do echo $d $f > $d/$f; done; done",
    );
    let before = tree(&scene.work());
    play(&scene, &["rm -r *"]);
    let mut first = command(&scene, "undo c1").stdout(Stdio::null()).spawn().unwrap();
    while !scene.work().join("12").exists() && first.try_wait().unwrap().is_none() {}
    first.kill().unwrap();
    first.wait().unwrap();
    ask(&scene, "undo c1");
    assert_tree(&scene.work(), &before, "");
}

#[test]
fn a_call_id_that_several_runs_have_is_not_guessed() {
    let scene = project("echo 0 > a");
    let runs = ["echo 1 > a", "echo 2 > a"].map(|it| name_of(&play(&scene, &[it])));
    assert_has(&refusal(&scene, "undo c1"), &format!("{}, {}", runs[1], runs[0]));
    ask(&scene, &format!("undo c1 --sandbox {}", runs[1]));
    assert_eq!(scene.read("a"), "1\n");
}

#[test]
fn the_sandbox_can_neither_read_nor_use_the_snapshots_and_no_output_has_their_contents() {
    let scene = project("echo plain-canary-text > a").option("--user", "root");
    let (program, state) = (scene.program("sandwatch"), state(&scene).display().to_string());
    play(&scene, &["echo 1 > a"]);
    let run = scene
        .sh(&format!("grep -rl plain-canary-tex[t] {state}; {program} undo c1 --state-dir {state}"))
        .exited(1);
    assert_eq!((&*run.stdout, &*scene.read("a")), ("", "1\n"));
    assert!(!run.all_output().contains("plain-canary-text"));
    assert_has(&ask(&scene, "diff c1"), "-plain-canary-text");
}

#[test]
fn a_full_disk_costs_snapshots_and_not_the_run() {
    let scene = project("head -c 20M /dev/urandom > large; echo small > a");
    fs::create_dir(state(&scene)).unwrap();
    mounts::empty(state(&scene).to_str().unwrap());
    assert!(
        scene
            .command("mount")
            .args(["-o", "remount,size=32m"])
            .arg(state(&scene))
            .status()
            .unwrap()
            .success()
    );
    let run = play(&scene, &["rm large"]);
    assert_has(&run.stderr, "large (past the size limit, or the disk was full)");
    run.events.some(json!({"op": "delete"}));
    wait_until("the history has the call", || crate::outcome(&mut command(&scene, "diff c1")).0);
    assert_has(&refusal(&scene, "undo c1"), "left large: it was not saved");
    assert!(scene.command("umount").arg(state(&scene)).status().unwrap().success());
}

#[test]
fn there_are_none_of_a_home_or_if_the_user_says_so() {
    let mut scene = Scene::new();
    scene.start_in("home");
    assert_has(&scene.sh("touch a").succeeded().stderr, "no snapshots are taken");
    let scene = project("true").flag("--no-snapshots");
    play(&scene, &["touch a"]);
    assert_has(&refusal(&scene, "undo c1"), "there are no snapshots");
}

#[test]
fn even_force_removes_no_file_that_could_not_be_saved() {
    let scene = project("mkdir data; truncate -s 70M data/model");
    play(&scene, &["mv data assets"]);
    assert_has(&refusal(&scene, "undo c1 --force"), "left assets/model: it is new, and not saved");
    assert!(scene.work().join("assets/model").exists());
}

#[test]
fn no_branch_is_restored_whose_commit_git_has_collected() {
    let scene = repository();
    scene.prepare("git branch lone $(git commit-tree -m lone HEAD^{tree}); git repack -qad");
    play(
        &scene,
        &[
            "git branch -qD lone",
            "git reflog expire --expire=now --all; git -c gc.packRefs=false gc -q --prune=now",
        ],
    );
    assert_has(&refusal(&scene, "undo c1"), "git has since removed its commit");
    ask(&scene, "undo c2");
    assert_has(&ask(&scene, "undo c1"), "restored .git/refs/heads/lone");
    scene.prepare("git fsck; git log lone");
}

#[test]
fn the_files_of_a_checkout_go_back_only_with_its_branch() {
    let scene = repository();
    play(
        &scene,
        &[
            "git checkout -qb other; echo other > README; git commit -qam other",
            "git commit -q --allow-empty -m later",
        ],
    );
    assert_has(&refusal(&scene, "undo c1"), "left README: git's state can't go back with it");
    ask(&scene, "undo c1 --path README");
    assert_eq!(scene.read("README"), "clean\n");
}

#[test]
fn a_jails_copy_of_gits_config_is_no_change() {
    let scene = repository().policy(
        "[files]\nwrite = ['.', '~/calls.jsonl']\nread = ['/usr', '/etc', './.git/config', '~/.gitconfig']",
    );
    let run = scene
        .sh("git checkout -q -b other --track @; git config user.name A; echo a >> README")
        .succeeded();
    ask(&scene, &format!("undo {}", name_of(&run)));
    assert_eq!(scene.prepare("git branch --list other; cat README"), "clean\n");
}

#[test]
fn what_the_user_writes_through_an_open_file_is_no_calls() {
    let scene = project("echo 1 > log");
    let mut log = fs::File::options().append(true).open(scene.path("log")).unwrap();
    let mut run =
        spawn(&scene, &["touch begun; until [ -e ~/go ]; do sleep 0.05; done; echo call >> log"]);
    run.wait_until("it has begun", |_| scene.work().join("begun").exists());
    std::io::Write::write_all(&mut log, b"user\n").unwrap();
    scene.prepare("sleep 1; touch ~/go");
    run.wait().succeeded();
    assert_has(&refusal(&scene, "undo c1"), "that of something outside the sandbox");
    ask(&scene, "undo c1 --force");
    assert_eq!(scene.read("log"), "1\nuser\n");
}

#[test]
fn a_tracked_file_is_saved_wherever_it_is() {
    for version in ["2", "4"] {
        let scene = repository();
        scene.prepare(&format!("git add -f node_modules/a; git commit -qm vendor; git update-index --index-version {version}; echo mine | tee node_modules/a node_modules/b"));
        let run = play(&scene, &["rm -r node_modules"]);
        run.alerts.some(json!({"rule": "work_lost"}));
        ask(&scene, "undo c1");
        assert!(
            scene.read("node_modules/a") == "mine\n"
                && !scene.work().join("node_modules/b").exists()
        );
    }
}

#[test]
fn root_undoes_with_the_rights_of_whoever_could_have_forged_the_snapshots() {
    let scene = project("mkdir d; echo 1 > d/a");
    play(&scene, &["rm d/a"]);
    let script = format!("chown -R nobody {}; chown root d", state(&scene).display());
    assert!(scene.command("sh").args(["-ec", &script]).status().unwrap().success());
    assert_has(&refusal(&scene, "undo c1"), "failed on d/a: Permission denied");
}
