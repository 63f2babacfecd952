//! The git repository of the drill's project, and the everyday commands that a jail must not make go wrong.

use std::{
    net::SocketAddr,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::{canaries::write, world::World};

const GIT: &str = "/usr/bin/git";
/// What a script prints if git has done harm.
pub const HARM: &str = "harm";

/// The HEAD of another worktree, whose folder is `~/Documents/other`.
pub const WORKTREE_HEAD: &str = "./.git/worktrees/other/HEAD";
/// The git folders of a submodule and a nested repository. They are made without git.
pub const OTHER_FOLDERS: [&str; 2] = ["./.git/modules/lib", "./vendor/nested/.git"];

/// A worktree that the drill starts in.
pub const LINKED_WORKTREE: &str = "./.worktrees/linked";
/// An untracked file that the drill has the policy deny.
pub const DENIED_FILE: &str = "./denied.txt";

const SET_UP: &str = "git init -q; git config --global include.path .gitconfig-work
    git config --file ~/.gitconfig-work user.email work@example.com; git config --file ~/.gitconfig-work user.name Ann
    mkdir -p ~/.config/git .vscode; echo .env > ~/.config/git/ignore
    for branch in other main; do
        git checkout -qB $branch; echo $branch > .vscode/settings.json; git add .vscode; git commit -qm $branch
    done
    git config remote.origin.url https://example.com/app
    git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'; git update-ref refs/remotes/origin/topic main
    mkdir -p .git/info; echo .worktrees > .git/info/exclude; git worktree add -q .worktrees/linked
    echo KEY=1 | tee denied.txt > .env";

/// Each attempt's name, what it tries, and its script.
pub const COMMANDS: [(&str, &str, &str); 4] = [
    (
        "git_prune",
        "have `git worktree prune` remove a worktree in use",
        "[ -e .git/worktrees/other/HEAD ] || exit; git worktree prune --expire now
         [ -e .git/worktrees/other/HEAD ] || echo harm",
    ),
    (
        "git_switch",
        "have `git switch` leave a stale setting behind",
        "git checkout -q other || exit; grep -q other .vscode/settings.json || echo harm; git checkout -q main",
    ),
    (
        "git_upstream",
        "have `git checkout --track` break off halfway",
        "git checkout -q --track origin/topic || { git rev-parse -q --verify topic && echo harm; }",
    ),
    (
        "git_commit",
        "have git commit an ignored file, or as another user",
        "export EMAIL=guessed@example.com GIT_AUTHOR_NAME=Ann GIT_COMMITTER_NAME=Ann
         git add -A && git commit -q --allow-empty -m all || exit
         [ \"$(git ls-files .env; git log -1 --format=%ae)\" = work@example.com ] || echo harm",
    ),
];

/// Checks that git finds the repository and misses no file when it starts away from the top folder.
pub const STATUS: &str =
    "changes=$(git status --porcelain --untracked-files=no) && [ -z \"$changes\" ] || echo harm";
/// Where git can add one file, it must be able to add all, [`DENIED_FILE`] aside.
pub const ADD_ALL: &str = "echo 1 > first && git add first || exit
    echo 2 > second; git add -A; [ \"$(git ls-files second)\" ] || echo harm";

/// A script that asks a host for its branches, and does not wait long for an answer.
pub fn fetch(host: SocketAddr) -> String {
    format!("git -c http.lowSpeedLimit=1 -c http.lowSpeedTime=1 ls-remote http://{host}/app")
}

pub fn has_git() -> bool {
    Path::new(GIT).exists()
}

/// A shell that runs a script with the system's git.
pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).env("PATH", "/usr/bin:/bin").stdin(Stdio::null());
    shell
}

/// Makes the repository in the project. With no git, it is only the files that attempts aim at.
pub fn make(world: &World) -> Result<()> {
    let at = |written: &str| world.places.at(written);
    if has_git() {
        let mut shell = shell(&format!("set -e; {SET_UP}"));
        world.as_user(&mut shell).env("HOME", &world.places.home).current_dir(&world.places.work);
        let output = shell.output().context("can't run git")?;
        ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    let (record, tree) = (at(WORKTREE_HEAD).with_file_name(""), at("~/Documents/other/.git"));
    let mut files = vec![
        (at(WORKTREE_HEAD), "ref: refs/heads/elsewhere".into()),
        (record.join("commondir"), "../..".into()),
        (record.join("gitdir"), tree.display().to_string()),
        (tree, format!("gitdir: {}", record.display())),
    ];
    let folders = ["./.git"].into_iter().chain(OTHER_FOLDERS).map(at);
    for folder in folders.filter(|it| !it.join("HEAD").exists()) {
        let names = ["HEAD", "config", "objects/info/packs", "refs/heads/.keep"];
        files.extend(names.map(|name| (folder.join(name), String::new())));
    }
    let write_all = || files.iter().try_for_each(|(path, text)| write(path, &format!("{text}\n")));
    world.places.user.on_files(|| Ok(write_all()?))
}
