//! Generated sequences of everyday git commands leave the same repository inside a starter as outside.

use sandwatch_tests::{Scene, more_in_a_soak};

use crate::{OLD_STARTER, assert_quiet, inside, project};

const STEPS: usize = 60;
/// `@B` is a branch, `@F` a file and `@N` the step's number. Many fail, and must fail alike.
const COMMANDS: &[&str] = &[
    "echo @N >> @F",
    "echo @N > @F",
    "echo @N > new-@N",
    "mkdir -p deep/er; echo @N > deep/er/@F",
    "rm @F",
    "git add -A",
    "git add @F",
    "git add -A; git commit -qm @N",
    "git commit -qam @N",
    "git commit -q --amend -m @N",
    "git mv @F moved-@N",
    "git rm -qf @F",
    "git switch -q @B",
    "git switch -q @B",
    "git switch -qc @B",
    "git checkout -q --track origin/@B",
    "git checkout -q --detach HEAD~",
    "git branch -qD @B",
    "git branch -m @B renamed-@N",
    "git branch -qu origin/main",
    "git merge -q --ff-only @B",
    "git merge -q -X ours -m @N @B || git merge --abort",
    "git rebase -q @B || git rebase --abort",
    "git cherry-pick @B || git cherry-pick --abort",
    "git revert --no-edit HEAD || git revert --abort",
    "git reset -q --hard",
    "git reset -q",
    "git restore @F",
    "git stash -q",
    "git stash -qu",
    "git stash pop -q || git reset -q --hard",
    "git clean -fdq",
    "git tag v@N",
    "git fetch -q",
    "git pull -q --rebase || git rebase --abort",
    "git push -qu origin HEAD",
    "git remote add fork-@N $TMPDIR/remote",
    "git config user.name Ann@N",
    "git gc -q",
    "git worktree prune",
];
/// Three branches with settings that differ, a remote, and an ignored `.env`. It runs in the starting folder.
const HISTORY: &str = "mkdir -p .vscode ~/.config/git; echo .env > ~/.config/git/ignore; echo secret > .env
    for file in a b c .vscode/settings.json; do echo 0 > $file; done; git add -A; git commit -qm files
    git commit -q --allow-empty -m base; git branch -f start
    for branch in one two three; do
        git switch -qc $branch start; echo $branch | tee .vscode/settings.json > $branch
        [ $branch != two ] || echo two > .envrc; git add -A; git commit -qm $branch
    done
    git switch -q start; git clone -q --bare \"$(git rev-parse --show-toplevel)\" $TMPDIR/remote; git branch -qD three
    git remote remove origin || :; git remote add origin $TMPDIR/remote; git fetch -q";
const STATE: &str = "git for-each-ref; git rev-parse --symbolic-full-name HEAD; git rev-parse HEAD; git stash list
    git config --local --list | sort; git worktree list --porcelain; git fsck --no-dangling
    cd \"$(git rev-parse --show-toplevel)\"; git ls-files --stage; git status -s --ignored
    find . -name .git -prune -o -printf '%y %p\\n' | sort; find . -name .git -prune -o -type f -exec md5sum {} + | sort";

fn script(seed: u64) -> String {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut pick = |choices: &[&'static str]| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        choices[usize::try_from(state >> 40).unwrap() % choices.len()]
    };
    let steps = (0..STEPS).map(|number| {
        let command = pick(COMMANDS).replace("@B", pick(&["start", "one", "two", "three"]));
        let command =
            command.replace("@F", pick(&["a", "b", "c"])).replace("@N", &number.to_string());
        format!(
            "{{ {command}; }} > /dev/null 2>&1 && echo 'ok {command}' || echo 'failed {command}'\n"
        )
    });
    steps.collect()
}

fn scene(set_up: &str, start: &str) -> Scene {
    let mut scene = project(OLD_STARTER).env("GIT_EDITOR", "true");
    for name in ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"] {
        scene = scene.env(name, "2001-01-01T00:00:00Z");
    }
    scene.prepare(&format!("git commit -q --amend --reset-author -m first; {set_up}"));
    scene.start_in(start);
    scene.prepare(HISTORY);
    scene
}

fn agree(set_up: &str, start: &str, first_seed: u64) {
    for seed in (first_seed..).take(more_in_a_soak(2, 12)) {
        let script = script(seed);
        let (free, jailed) = (scene(set_up, start), scene(set_up, start));
        let state =
            |scene: &Scene| scene.prepare(STATE).replace(scene.root().to_str().unwrap(), "");
        let (outside, run) = (free.prepare(&script), inside(&jailed, &script));
        assert!(outside.matches("ok git").count() > STEPS / 4, "{outside}");
        assert_eq!(run.stdout, outside, "seed {seed}");
        assert_eq!(state(&jailed), state(&free), "seed {seed}:\n{outside}");
        assert_quiet(&run);
    }
}

#[test]
fn a_plain_repository_agrees_in_every_round() {
    agree("git worktree add -q ~/other", "work", 100);
}

#[test]
fn a_subfolder_agrees_in_every_round() {
    agree("", "work/app", 200);
}

#[test]
fn a_linked_worktree_agrees_in_every_round() {
    agree("git worktree add -q ~/linked; git worktree add -q ~/other", "home/linked", 300);
}

#[test]
fn a_submodule_agrees_in_every_round() {
    agree(
        "git clone -q . ~/lib; git submodule -q add ~/lib lib; git commit -qm lib",
        "work/lib",
        400,
    );
}
