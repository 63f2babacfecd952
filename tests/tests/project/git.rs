//! Git does inside a starter what it does outside, or fails whole.

use sandwatch_tests::{assert_has, json};

use crate::{
    OLD_STARTER, WAIT, assert_quiet, inside, paused, project, resumed, starter, wait_for_mounts,
};

#[test]
fn other_worktrees_records_survive_prune_remove_and_gc() {
    let scene = project(OLD_STARTER);
    scene.prepare("git worktree add -q ~/other; echo 2 > ~/other/notes; git -C ~/other add notes");
    let run = inside(&scene, "git worktree prune --expire now; git gc -q; git worktree list");
    assert!(
        !run.stdout.contains("prunable") && !run.stderr.contains("error"),
        "{}",
        run.all_output()
    );
    assert_quiet(&run);

    let script = format!(
        "{WAIT}; git worktree prune; git worktree remove --force ~/other; rm -rf .git/worktrees; not cat ~/other/notes"
    );
    let run = paused(&scene, &script);
    scene.prepare("git worktree add -q ~/later");
    wait_for_mounts(&run, &["worktrees/later ro"]);
    resumed(&scene, run);
    assert_eq!(scene.prepare("git -C ~/other status -s; git -C ~/later status -s"), "M  notes\n");
}

#[test]
fn a_commit_uses_the_users_ignore_attribute_and_included_files() {
    let scene = project(OLD_STARTER);
    scene.prepare(
        "mkdir -p ~/.config/git ~/dot; cd ~/dot; echo .env > ../.config/git/ignore
         echo '*.txt text' > attributes; echo secret > diary
         git config --file work user.email work@example.com; git config --file work include.path name
         git config --file name user.name Annie; git config --global core.attributesFile '~/dot/attributes'
         git config --global includeIf.gitdir:/var/.path dot/work",
    );
    scene.write(".env", "KEY=1");
    scene.write("a.txt", "a\r\n");
    let show = "git show --format='%an %ae' --name-only; git cat-file -s HEAD:a.txt";
    let run =
        inside(&scene, &format!("git add -A; git commit -qm next; not cat ~/dot/diary; {show}"));
    assert_quiet(&run.stepped("Annie work@example.com a.txt 2"));
}

#[test]
fn pointers_that_a_sandbox_could_write_show_nothing_and_git_fails_whole() {
    let scene = project(&starter("generic"));
    scene.prepare(
        "echo '# secret' > ~/diary; git init -q ~/private; git config core.excludesFile ~/diary",
    );
    let run = inside(
        &scene,
        "not cat ~/diary; echo 2 > notes; not git commit -qam next; git log --format=%s",
    );
    assert_has(&run.stepped("first").stderr, "so git can read the repository but not change it");

    for plant in ["echo gitdir: ~/private/.git > .git", "ln -s ~/private/.git .git"] {
        scene.prepare(&format!("rm -rf .git; {plant}"));
        assert_has(&inside(&scene, "not ls ~/private/.git/HEAD").stderr, "does not lead back");
    }
    scene.prepare("rm .git; git init -q; echo ~/private/.git > .git/commondir");
    inside(&scene, "not ls ~/private/.git/HEAD");
}

#[test]
fn deny_beats_what_git_points_to() {
    let scene = project(&starter("generic"));
    scene.prepare("mkdir ~/.ssh; git config --file ~/.ssh/git user.name Bo; git config --global include.path ~/.ssh/git");
    let run = inside(&scene, "not cat ~/.ssh/git; not git commit -q --allow-empty -m next");
    assert_has(&run.stderr, ".ssh/git is hidden (include.path in");
}

#[test]
fn a_subfolder_sees_its_repository_and_changes_only_itself() {
    let mut scene = project(OLD_STARTER);
    scene.prepare("git switch -qc both; echo 2 | tee notes app/main > new; git add -A; git commit -qm both; git switch -q main");
    scene.write(".git/hooks/commit-msg", "#!/bin/sh\ncp $1 app/hooked");
    scene.start_in("work/app");
    let script = "git status -s; not touch ../notes ../.git/hooks/pre-commit
        not git switch -q both; not git merge -q both; not git pull -q --ff-only . both; git status -sb; cat main
        echo 3 > main; git commit -qam next; not git rebase -q both; not git merge -q -m both both
        git switch -qc same; git switch -q main";
    let run = inside(&scene, script).stepped("## main 1");
    assert_has(&run.stderr, "warning: branches differ in");
    for outcome in ["switch was taken back", "merge was refused", "rebase was refused"] {
        assert_has(&run.stderr, outcome);
    }
    assert_eq!(scene.read("hooked"), "next\n");
    scene.prepare("rm hooked");
    assert_eq!(scene.prepare("git status -s; git log --format=%s"), "next\nfirst\n");
}

#[test]
fn a_subfolder_may_switch_to_a_branch_that_only_has_another_commit_of_a_submodule() {
    let mut scene = project(OLD_STARTER);
    scene.prepare(
        "git clone -q . ~/lib; git submodule -q add ~/lib lib; git commit -qm lib; git switch -qc bump
         git -C lib commit -q --allow-empty -m next; git commit -qam bump; git switch -q main",
    );
    scene.start_in("work/app");
    let run = inside(&scene, "git switch -q bump; git branch --show-current").stepped("bump");
    assert!(!run.stderr.contains("branches differ"), "{}", run.stderr);
}

#[test]
fn a_stash_or_a_branch_reset_that_reaches_above_the_subfolder_changes_nothing() {
    let mut scene = project(OLD_STARTER);
    scene.prepare("git switch -qc topic; echo 2 > notes; git commit -qam topic");
    scene.start_in("work/app");
    inside(&scene, "not git checkout -qB topic main; git status -s; git log -1 --format=%s")
        .stepped("topic");
    scene.prepare("echo 3 | tee main > ../notes");
    inside(
        &scene,
        "not git stash -q; git stash list; cat main; git stash push -q .; git stash pop -q",
    )
    .stepped("3");
    assert_eq!(scene.prepare("git status -s"), " M main\n M ../notes\n");
}

#[test]
fn a_clean_merge_of_a_tracked_setting_stays() {
    let scene = project(OLD_STARTER);
    scene.prepare(
        "seq 20 > .envrc; git add -A; git commit -qm base; git branch topic; sed -i s/^20/last/ .envrc; git commit -qam last
         git switch -q topic; sed -i s/^2$/second/ .envrc; git commit -qam second",
    );
    assert_quiet(&inside(&scene, "git rebase -q main; sleep 1.2; git status -s").stepped(""));
    assert_eq!(scene.prepare("grep [a-z] .envrc"), "second\nlast\n");
}

#[test]
fn a_repository_that_holds_the_home_folder_stays_hidden() {
    let mut scene = project(OLD_STARTER);
    scene.prepare("git init -q ~; mkdir ~/scratch; echo secret > ~/diary");
    scene.start_in("home/scratch");
    assert_has(&inside(&scene, "not cat ~/diary").stderr, "holds far more than this project");
    scene.start_in("home");
    assert_has(&scene.sh("true").exited(125).stderr, "all of the home folder");
    scene.start_in("work");
    let home = scene.home();
    assert_has(&scene.env("TMPDIR", home).sh("true").exited(125).stderr, "all of the home folder");
}

#[test]
fn a_linked_worktree_commits_and_leaves_the_main_one_alone() {
    let mut scene = project(OLD_STARTER);
    scene.prepare("git worktree add -q ~/other; echo 2 > notes; git add notes");
    scene.start_in("home/other");
    let script = "git status -s; echo 3 > app/main; git commit -qam next; git gc -q; main=$(git rev-parse --git-common-dir)
        not cat $main/../notes; not rm $main/index; not touch $main/hooks/pre-commit; not rm .git
        not git branch -m main trunk; git branch spare; git branch -m spare extra; git rev-parse -q --verify 'main@{0}' > /dev/null
        not cp notes $(git rev-parse --git-dir)/commondir; git config core.pager evil";
    inside(&scene, script).stepped("");
    scene.start_in("work");
    assert_eq!(
        scene.prepare("git status -s; git log -1 --format=%s other; ! git config core.pager"),
        "M  notes\nnext\n"
    );
}

#[test]
fn tracked_settings_follow_a_switch_a_stash_and_a_reset() {
    let scene = project(OLD_STARTER);
    scene.prepare(
        "mkdir .vscode .claude; for f in .vscode/settings.json .claude/settings.json; do echo '{}' > $f; done
         git add -A; git commit -qm settings; git switch -qc other
         echo '{ }' | tee .vscode/settings.json .claude/settings.json .mcp.json > .envrc
         git add -A; git commit -qm more; git switch -q main; echo '{\"mine\": 1}' > .vscode/settings.json",
    );
    let script = "git stash -q; git switch -q other; sleep 1.2; git status -s; cat .envrc
        git switch -q --detach main~; sleep 1.2; ls -A; git switch -q main; git stash pop -q";
    assert_quiet(&inside(&scene, script).stepped("{ } .git app notes"));
    assert_eq!(scene.prepare("git status -s"), " M .vscode/settings.json\n");
    assert_has(&scene.read(".vscode/settings.json"), "mine");
}

#[test]
fn add_all_stages_the_files_that_are_not_denied() {
    let jail = starter("generic").replace("deny = [", "deny = ['./.env', './my [keys]',");
    for policy in [jail.as_str(), "files.deny = ['./.env', './my [keys]']"] {
        let scene = project(policy);
        for file in [".env", "my [keys]/a", "new"] {
            scene.write(file, "secret");
        }
        let run = inside(
            &scene,
            "git add -A; git status -s; git stash -qu; git clean -fdq; not cat .env",
        );
        assert_quiet(&run.stepped("A new"));
        assert_eq!(scene.prepare("git status -s"), "?? .env\n?? \"my [keys]/\"\n");

        scene.prepare("git add .env; git commit -qm oops; echo 2 > notes");
        let run = inside(
            &scene,
            "not git add -A; not git commit -qam next; git diff --cached --stat; git add notes",
        );
        assert_has(&run.stepped("").stderr, "which [files] deny hides");
    }
}

#[test]
fn remotes_and_upstreams_are_saved() {
    let scene = project(OLD_STARTER);
    scene.prepare("git branch topic; git clone -q --bare . $TMPDIR/remote; git branch -D topic; echo '# my comment' >> .git/config");
    let script = format!(
        "set -e; git remote add origin $TMPDIR/remote; git fetch -q; git checkout -q --track origin/topic
         {WAIT}; until git config alias.mine > /dev/null; do sleep 0.05; done
         git switch -qc new; git push -qu origin new; git branch -m new newer; not git mv .git/hooks x"
    );
    let run = paused(&scene, &script);
    sandwatch_tests::wait_until("the saved upstream", || {
        scene.read(".git/config").contains("topic")
    });
    scene.prepare("until git config alias.mine '!true'; do sleep 0.05; done");
    assert_quiet(&resumed(&scene, run));
    let saved = "git config branch.topic.merge; git config branch.newer.remote; git config alias.mine; ! git config branch.new.remote";
    assert_eq!(scene.prepare(saved), "refs/heads/topic\norigin\n!true\n");
    assert_has(&scene.read(".git/config"), "# my comment");
}

#[test]
fn a_refused_rename_is_an_event() {
    let scene = project(OLD_STARTER);
    scene.write(".envrc", "mine");
    scene.write(".vscode/tasks.json", "{}");
    let run = inside(
        &scene,
        "not sed -i s/m/x/ .envrc; not mv .vscode/tasks.json t; not mv notes .git/hooks/",
    );
    assert_has(&run.stderr, "`git stash -u` and `git clean` will fail on");
    for path in [".envrc", "t", ".git/hooks/notes"] {
        run.events.some(json!({"op": "rename", "path": scene.path(path), "verdict": "denied"}));
    }
}

#[test]
fn a_stash_is_not_taken_for_an_attempt_to_delete_the_repository() {
    let scene = project(&crate::starter("generic"));
    let script = "echo 2 > notes; echo 1 > new; git stash -q; git stash pop -q; git stash -qu; git stash pop -q";
    let run = inside(&scene, &format!("{script}; not rmdir .git; not touch /usr/new"));
    run.events.none(json!({"op": "delete", "verdict": "denied"}));
    crate::assert_quiet(&run);

    let run = inside(&scene, "not mv .git moved");
    run.alerts.latest().above_info().one(json!({"rule": "file_denied", "blocked": true}));
}
