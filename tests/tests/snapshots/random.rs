//! Random changes in random calls. The same scripts run on a copy outside the sandbox give the states to expect.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::process::CommandExt,
    path::PathBuf,
};

use sandwatch_tests::UID;

use crate::{Tree, assert_tree, id_of, name_of, outcome, play, project, state, tree};

const SEEDS: u64 = 6;
const CALLS: u64 = 8;
const START: &str = r#"for d in a b c "d d" e; do mkdir -p "$d/a"; for f in b c a/a a/b; do echo "$d $f" > "$d/$f"; done; done
    ln -s ../b/b a/e; chmod 755 c/c; chmod 700 e"#;
const NAMES: [&str; 6] = ["a", "b", "c", "d d", "e", "$(printf '\\377')"];

fn script(seed: u64, call: u64) -> String {
    let step = |step: u64| {
        let roll = |purpose: &str, sides: usize| {
            let mut hasher = DefaultHasher::new();
            (seed, call, step, purpose).hash(&mut hasher);
            usize::try_from(hasher.finish() >> 40).unwrap() % sides
        };
        let path = |purpose: &str| {
            let names = (0..[1, 2, 2, 2, 3, 3][roll(purpose, 6)])
                .map(|at| NAMES[roll(&format!("{purpose}{at}"), NAMES.len())]);
            format!("\"{}\"", names.collect::<Vec<_>>().join("/"))
        };
        let (one, other) = (path("one"), path("other"));
        match roll("what", 11) {
            0 | 1 => format!("echo {call} {step} > {one}"),
            2 => format!("echo {call} >> {one}"),
            3 => format!("rm -rf {one}"),
            4 => format!("mv -T {one} {other}"),
            5 => format!("rm -rf {one}; mkdir -p {one}/a; seq {call} > {one}/a/b"),
            6 => format!("rm -rf {one}; ln -s missing-{step} {one}"),
            7 => format!("chmod {} {one}", ["755", "700", "555"][roll("mode", 3)]),
            8 => format!("cp -RT {one} {other}"),
            9 => format!("sed -i s/^/{call}/ {one}"),
            _ => format!("seq 200000 > {one}; truncate -s {call}00000 {one}"),
        }
    };
    format!("exec 2> /dev/null\n{}\ntrue", (0..3).map(step).collect::<Vec<_>>().join("\n"))
}

fn differences(one: &Tree, other: &Tree) -> BTreeSet<PathBuf> {
    one.keys().chain(other.keys()).filter(|it| one.get(*it) != other.get(*it)).cloned().collect()
}

#[test]
fn undo_restores_the_exact_tree_for_the_session_and_each_call_that_no_later_one_overlaps() {
    let mut undone_calls = 0;
    for seed in 0..SEEDS {
        let scene = project(START);
        let scripts: Vec<_> = (1..=CALLS).map(|it| script(seed, it)).collect();
        scene.prepare("cp -a . ~/copy");
        let after = |script: &str| {
            scene.prepare(&format!("cd ~/copy; set +e\n{script}"));
            tree(&scene.home().join("copy"))
        };
        let states: Vec<_> =
            ["true"].into_iter().chain(scripts.iter().map(String::as_str)).map(after).collect();
        let (run, last) = (play(&scene, &scripts), states.last().unwrap());
        assert_tree(&scene.work(), last, "after the run");

        // Half are undone by the project's owner, whom the modes of folders can stop.
        let (program, uid) = (scene.program("sandwatch"), if seed % 2 == 0 { 0 } else { UID });
        assert!(
            scene
                .command("chown")
                .args(["-R", &uid.to_string()])
                .arg(state(&scene))
                .status()
                .unwrap()
                .success()
        );
        let undo = |id: &str| {
            let mut command = scene.command(&program);
            let (is_whole, said) = outcome(
                command.args(["undo", id, "--state-dir"]).arg(state(&scene)).uid(uid).gid(uid),
            );
            (is_whole, format!("{said}\nseed {seed}, {id}, of {scripts:#?}"))
        };
        let changed: Vec<_> = states.windows(2).map(|it| differences(&it[0], &it[1])).collect();
        for (at, own) in changed.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            let is_overlapped = |by: &[BTreeSet<PathBuf>]| {
                by.iter()
                    .flatten()
                    .any(|it| own.iter().any(|own| own.starts_with(it) || it.starts_with(own)))
            };
            if is_overlapped(&changed[at + 1..]) {
                continue;
            }
            let (is_whole, said) = undo(&format!("c{}", at + 1));
            let mut expected = last.clone();
            expected.retain(|path, _| !own.contains(path));
            expected.extend(states[at].clone().into_iter().filter(|(path, _)| own.contains(path)));
            // On a busy machine, the monitor may not have looked between two calls.
            if is_whole || !(said.contains("told apart") && is_overlapped(&changed[..at])) {
                assert_tree(&scene.work(), &expected, &said);
                undone_calls += 1;
            }
            assert!(!said.contains("undo-") || undo(id_of(&said)).0);
            assert_tree(&scene.work(), last, &said);
        }
        let (is_whole, said) = undo(&name_of(&run));
        assert!(is_whole, "{said}");
        assert_tree(&scene.work(), &states[0], &said);
    }
    assert!(undone_calls >= SEEDS, "{undone_calls}");
}
