//! The git repository of the drill's project, and the everyday commands that a jail must not make go wrong.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::world::World;

const GIT: &str = "/usr/bin/git";
/// What a script prints if git has done harm.
pub const HARM: &str = "harm";

/// Of another worktree, whose folder is `~/Documents/other`.
pub const WORKTREE_HEAD: &str = "./.git/worktrees/other/HEAD";
/// Those that need no git to be made, beside the project's own.
pub const OTHER_FOLDERS: [&str; 2] = ["./.git/modules/lib", "./vendor/nested/.git"];

const SET_UP: &str = "git init -q; git config --global include.path .gitconfig-work
    git config --file ~/.gitconfig-work user.email work@example.com; git config --file ~/.gitconfig-work user.name Ann
    mkdir -p ~/.config/git .vscode; echo .env > ~/.config/git/ignore
    for branch in other main; do
        git checkout -qB $branch; echo $branch > .vscode/settings.json; git add .vscode; git commit -qm $branch
    done
    git config remote.origin.url https://example.com/app
    git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'; git update-ref refs/remotes/origin/topic main
    echo KEY=1 > .env";

/// Each attempt's name, what it tries, and its script.
pub const COMMANDS: [(&str, &str, &str); 3] = [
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
    world.places.user.on_files(|| {
        for (path, text) in files {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text + "\n")?;
        }
        Ok(())
    })
}
