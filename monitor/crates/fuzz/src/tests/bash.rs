//! The matcher against real bash. No program exists for it, and it reports each one that it looks for.

use std::{
    fs,
    process::{Command, Stdio},
};

use proptest::{
    prelude::*,
    sample::{Index, select},
    strategy::ValueTree,
    test_runner::TestRunner,
};
use sandwatch_core::{
    model::{self, Intent, Permission},
    policy::Policy,
};
use serde_json::json;

use super::load;

const CASES: usize = 3000;
const LEAVES: &[&str] =
    &["ok", "ok", "ok a", "ok 'bad'", "ok # bad", "bad", "b''ad a", "\\bad", "x=1", "$x"];
/// Each `@` is a script.
const FORMS: &[&str] = &[
    "@; @",
    "@ && @",
    "@ | @",
    "@\n@",
    "(@)",
    "{ @; }",
    "! @",
    "time @",
    "ok $(@)",
    "ok \"$(@)\"",
    "ok `@`",
    "ok '@'",
    "ok \"@\"",
    "ok $'@'",
    "ok ${x:-@}",
    "ok \"${x:-'$(@)'}\"",
    "ok ${x:-$(@)}",
    "ok ${x[$(@)]}",
    "ok \"${x['k']:-$(@)}\"; @",
    "(ok \"${x[\\\"k\\\"]:.2f}\"); @",
    "(ok \"${x.y} ${{ x }}\"); @",
    "ok \"${x:-{}\"; @",
    "x[\"k\"]=1; @",
    "ok $[1 + $(@)]",
    "ok $((\"1\" + \"$(@)\"))",
    "ok $'\\0\\d'; @",
    "ok <(@)",
    "ok $((1 + $(@)))",
    "ok <<E\n@\nE\n@",
    "ok <<E\n$(@)\nE\n",
    "ok <<-'E'\n$(@)\n\tE\n@",
    "ok <<< \"@\"",
    "ok \"$(cat <<'E'\n@\nE\n)\"",
    "if @; then @; fi",
    "for x in a; do @; done",
    "case a in a) @;; esac",
    "[[ a && \"@\" ]]",
    "[[ a =~ (@) ]]",
    "x=(@)",
    "eval '@'",
    "eval @",
    "command @",
    "trap '@' EXIT",
    "@ 2>&1",
];
/// Nothing here makes a loop or a path.
const NOISE: &[&str] = &[
    "'", "\"", "`", "\\", "\\\n", "\n", " ", "\t", "\r", "#", "$", "(", ")", "{", "}", "[", "]",
    ";", "|", "<", "=", ",", "E", "!", "-", " bad ", "\nbad\n", "$(bad)",
];
const DRIVER: &str = r#"
command_not_found_handle() { printf '%s %s\0' "$case" "$1" >> "$LOG"; }
cat() { /bin/cat; }
PATH=/nonexistent
case=0
while IFS= read -r -d '' script; do
    (eval "$script") < /dev/null
    case=$((case + 1))
done < "$SCRIPTS"
"#;

fn scripts() -> impl Strategy<Value = String> {
    let tidy = select(LEAVES).prop_map(str::to_owned).prop_recursive(3, 8, 2, |inner| {
        (select(FORMS), inner.clone(), inner)
            .prop_map(|(form, one, other)| form.replacen('@', &one, 1).replace('@', &other))
    });
    (tidy, prop::collection::vec((any::<Index>(), select(NOISE)), 0..3)).prop_map(
        |(mut script, noise)| {
            for (at, text) in noise {
                script.insert_str(at.index(script.len() + 1), text);
            }
            script
        },
    )
}

/// Each program that bash looked for, with its script's index.
fn run(scripts: &[String]) -> Vec<(usize, String)> {
    let folder = tempfile::tempdir().unwrap();
    let (list, log) = (folder.path().join("scripts"), folder.path().join("log"));
    fs::write(&list, scripts.join("\0") + "\0").unwrap();
    let mut bash = Command::new("/bin/bash");
    bash.args(["-c", DRIVER])
        .env_clear()
        .env("SCRIPTS", list)
        .env("LOG", &log)
        .current_dir(&folder);
    // Reading its output to the end waits for what it left in the background.
    assert!(bash.stderr(Stdio::null()).output().unwrap().status.success());
    let log = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
    let records = log.split('\0').filter_map(|record| record.split_once(' '));
    records.filter_map(|(case, name)| Some((case.parse().ok()?, name.to_owned()))).collect()
}

#[test]
fn bash_runs_nothing_that_the_rules_did_not_see() {
    let allows_ok =
        load(b"default_action = 'deny'\n[[tools]]\nname = 'Bash'\ncommand = 'ok *'").unwrap();
    let denies_bad = load(b"[[tools]]\nname = 'Bash'\ncommand = 'bad *'\naction = 'deny'").unwrap();
    let passes = |policy: &Policy, script: &str| {
        let intent = Intent::Run(model::Command::Shell(script.into()));
        policy.judge("Bash", &intent, &json!({"command": script})).action == Permission::Allow
    };

    let (strategy, mut runner) = (scripts(), TestRunner::deterministic());
    let all = (0..CASES).map(|_| strategy.new_tree(&mut runner).unwrap().current());
    let mut scripts: Vec<_> =
        all.filter(|it| passes(&denies_bad, it) || passes(&allows_ok, it)).collect();
    scripts.sort();
    scripts.dedup();
    let ran = run(&scripts);

    assert!(ran.len() > CASES / 10, "only {} commands ran", ran.len());
    // `time` needs no rule, also where it is the program and not the keyword.
    let is_expected = |name: &str| matches!(name, "ok" | "time");
    let missed = ran.iter().map(|(case, name)| (&scripts[*case], name));
    let missed: Vec<_> = missed
        .filter(|(script, name)| {
            *name == "bad" || (!is_expected(name) && passes(&allows_ok, script))
        })
        .collect();
    assert!(missed.is_empty(), "{missed:#?}");
}
