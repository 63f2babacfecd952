//! The patch, for git and for a person.

use sandwatch_tests::{Records, Terminal, assert_has, json};

use crate::{ask, assert_tree, command, play, project, tree};

#[test]
fn git_applies_the_patch_in_both_directions() {
    let scene = project(
        "seq 100 > text; printf 'a\\n\\nb' > unended; printf '\\0a' > binary; echo x | tee gone mode kind > 'a \"b\"'; touch empty
         printf 'a\\r\\nb\\r\\n' > dos; ln -s text link; cp -a . ~/copy",
    );
    scene.prepare("seq 40000 | tee ~/copy/table > table");
    let before = tree(&scene.work());
    play(
        &scene,
        &[
            "sed -i s/50/fifty/ text; printf c >> unended; head -c 3000 /dev/urandom >> binary; rm gone empty kind; chmod +x mode",
            "seq 40000 | rev > table; ln -s text kind; ln -sfn mode link; echo y >> 'a \"b\"'; mkdir d; touch d/none; echo é > \"d/$(printf 'é\\n\\377')\"; printf '\\0' > d/zero; sed -i s/b/c/ dos",
        ],
    );
    scene.write(scene.home().join("patch"), command(&scene, "diff").output().unwrap().stdout);
    scene.prepare("cd ~/copy; git apply ~/patch");
    assert_tree(&scene.home().join("copy"), &tree(&scene.work()), "");
    scene.prepare("cd ~/copy; git apply --reverse ~/patch");
    assert_tree(&scene.home().join("copy"), &before, "");

    let listed = Records::parse(&command(&scene, "diff c1 --json").output().unwrap().stdout);
    listed.one(json!({"path": "text", "change": "modified", "added": 1, "removed": 1, "calls": ["c1"], "shared": false}));
    listed.one(json!({"path": "kind", "change": "deleted"}));
    assert_has(&ask(&scene, "diff c1 --stat"), "7 files changed, +2 -4");
}

#[test]
fn on_a_terminal_it_is_paged_with_no_key_and_nothing_that_steers() {
    let scene = project("echo PORT=1 > .env").env("PAGER", "sed s/^/paged:/");
    play(
        &scene,
        &["printf 'API_KEY=ghp_%s\\n\\033[2Jend\\n' a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8 >> .env"],
    );
    let mut terminal = Terminal::of(&scene, command(&scene, "diff"));
    terminal.expect("paged:+\\u{1b}[2Jend");
    assert_has(&terminal.screen(), "+API_KEY=[redacted:");
    assert!(!terminal.screen().contains("a1B2") && ask(&scene, "diff").contains("a1B2"));
}

#[test]
fn the_morning_after_sessions_and_show_tell_what_happened_and_little_else() {
    let scene = crate::repository();
    play(
        &scene,
        &["echo 1 > a; echo 1 > b; git add a", "rm b; echo 1 > node_modules/c; echo 1 >> README"],
    );
    let listed = Records::parse(&command(&scene, "sessions --json").output().unwrap().stdout);
    listed.one(json!({"project": scene.work(), "exit": {"code": 0}, "files": 2, "calls": 2}));
    assert_has(&ask(&scene, "diff --stat"), "2 files changed");
    assert_has(&ask(&scene, "sessions"), "  work  ");
    let [folded, all] = ["show", "show --all"].map(|it| ask(&scene, it));
    assert_has(&folded, &format!("create {}", scene.path("a")));
    for routine in [".git/objects", "node_modules/c", "calls.jsonl", "bash -c 'sh "] {
        assert!(all.contains(routine) && !folded.contains(routine), "{folded}");
    }
}

#[test]
fn an_odd_path_is_taken_as_it_is_printed() {
    let scene = project("touch other");
    play(&scene, &[r#"echo 1 > other; echo 1 > "$(printf 'a\tb\033\377')""#]);
    let printed = r"a\tb\u{1b}\xff";
    for words in ["diff --stat", "undo c1 --dry-run", "show"] {
        let said = ask(&scene, &format!("{words} --path {printed}"));
        assert!(
            said.contains(printed) && !said.contains("work/other") && !said.contains(" other"),
            "{said}"
        );
    }
}
