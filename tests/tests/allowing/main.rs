//! From `sandwatch init` to a block that a person lifts.
#![cfg(test)]

mod allow;
mod init;
mod telling;

use sandwatch_tests::Scene;

/// Runs sandwatch as root, and gives its exit code and all that it printed.
fn cli(scene: &Scene, words: &str) -> (i32, String) {
    let output = scene.sandwatch().args(words.split_whitespace()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.code().unwrap(), text)
}

#[track_caller]
fn said(scene: &Scene, words: &str) -> String {
    let (code, text) = cli(scene, words);
    assert_eq!(code, 0, "`{words}`: {text}");
    text
}

#[track_caller]
fn refused(scene: &Scene, words: &str, cause: &str) {
    let (code, text) = cli(scene, words);
    assert!(code != 0 && text.contains(cause), "`{words}` gave {code}: {text}");
}

/// A scene outside the /tmp that a jail replaces, whose commands meet only its own monitors.
fn scene() -> Scene {
    std::fs::create_dir_all("/run/sandwatch").unwrap();
    sandwatch_tests::mounts::empty("/run/sandwatch");
    let scene = Scene::under("/var/tmp");
    // A jail shows the program that runs it, so the hook must be that one.
    scene.use_binary(scene.program("sandwatch").into());
    scene
}
