//! Snapshots under `run`, with `diff`, `undo` and `work_lost`.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails it")]

mod diff;
mod harnesses;
mod random;
mod undo;
mod work_lost;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use sandwatch_tests::{Finished, Running, Scene};

/// Runs each script that it is given as a call, with a pause for the model between them.
const HARNESS: &str = r#"exec 3>> ~/calls.jsonl
for script; do
    printf '{"type":"call","id":"c%s","time":%s,"session":"s%s","tool":"shell","input":{"command":"sh %s"}}\n' \
        $((++n)) $EPOCHREALTIME $$ $script >&3
    bash -c "sh $script" 3>&-
    printf '{"type":"result","id":"c%s","time":%s}\n' $n $EPOCHREALTIME >&3
    read -t 0.06 <> <(:)
done; exit 0"#;

/// Each path's mode, owner, and content or target.
type Tree = BTreeMap<PathBuf, (u32, u32, Vec<u8>)>;

fn tree(top: &Path) -> Tree {
    let (mut all, mut ahead) = (Tree::new(), vec![top.to_owned()]);
    while let Some(folder) = ahead.pop() {
        for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let content = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_vec(),
                Err(_) if metadata.is_file() => fs::read(&path).unwrap(),
                Err(_) => Vec::new(),
            };
            all.insert(
                path.strip_prefix(top).unwrap().into(),
                (metadata.mode(), metadata.uid(), content),
            );
            ahead.extend(metadata.is_dir().then_some(path));
        }
    }
    all
}

#[track_caller]
fn assert_tree(top: &Path, expected: &Tree, context: &str) {
    let found = tree(top);
    let wrong: Vec<_> = found
        .keys()
        .chain(expected.keys())
        .filter(|it| found.get(*it) != expected.get(*it))
        .collect();
    assert!(wrong.is_empty(), "these differ: {wrong:?}\n{context}");
}

fn state(scene: &Scene) -> PathBuf {
    scene.root().join("state")
}

fn scene() -> Scene {
    let scene = Scene::new();
    scene.write(scene.home().join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n");
    let state = state(&scene);
    scene.option("--state-dir", state)
}

/// A scene for [`play`], after a script has made its project.
fn project(script: &str) -> Scene {
    let scene = scene();
    let log = scene.write(scene.home().join("calls.jsonl"), "");
    scene.prepare(script);
    scene.option("--tool-log", log)
}

/// A repository with uncommitted work: a changed file, a new one, and ignored settings.
fn repository() -> Scene {
    project(
        "git init -q; mkdir src node_modules; seq 10 > src/main.c; echo clean > README; echo x > node_modules/a
         printf '.env\\nnode_modules\\n*.log\\n' > .gitignore; git add .; git commit -qm start
         echo mine >> src/main.c; seq 20 30 > notes.txt; echo PORT=1 > .env; echo x > old.log",
    )
}

/// The scripts become the calls `c1`, `c2` and so on.
fn spawn(scene: &Scene, scripts: &[impl AsRef<str>]) -> Running {
    let write = |(script, at): (&str, u32)| {
        scene.write(scene.root().join(format!("{at}.sh")), script).display().to_string()
    };
    let files = scripts.iter().map(AsRef::as_ref).zip(1..).map(write);
    scene.spawn(
        &["bash", "-c", HARNESS, "harness"]
            .map(String::from)
            .into_iter()
            .chain(files)
            .collect::<Vec<_>>(),
    )
}

fn play(scene: &Scene, scripts: &[impl AsRef<str>]) -> Finished {
    spawn(scene, scripts).wait().succeeded()
}

fn command(scene: &Scene, words: &str) -> Command {
    let mut command = scene.sandwatch();
    command.args(words.split(' ')).arg("--state-dir").arg(state(scene));
    command
}

/// Gives whether it succeeded, and all that it printed.
fn outcome(command: &mut Command) -> (bool, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.success(), String::from_utf8_lossy(&[stdout, stderr].concat()).into())
}

#[track_caller]
fn ask(scene: &Scene, words: &str) -> String {
    let (has_succeeded, text) = outcome(&mut command(scene, words));
    assert!(has_succeeded, "{words}: {text}");
    text
}

#[track_caller]
fn refusal(scene: &Scene, words: &str) -> String {
    let (has_succeeded, text) = outcome(&mut command(scene, words));
    assert!(!has_succeeded, "{words}: {text}");
    text
}

/// The name of the run, as its summary gives it.
fn name_of(run: &Finished) -> String {
    run.events[0]["sandbox"].as_str().unwrap().into()
}

/// The id in an undo's last words.
fn id_of(said: &str) -> &str {
    said.split_whitespace().find(|it| it.starts_with("undo-")).unwrap()
}
