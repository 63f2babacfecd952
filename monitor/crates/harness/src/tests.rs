//! What must hold of every harness in the list.

use std::{
    fs,
    path::{Path, PathBuf},
};

use sandwatch_core::{
    approvals::CallReply,
    model::PolicySource,
    policy::{Policy, secrets::Layout},
};
use serde_json::json;

use crate::{HARNESSES, SPECS, hook, launch_variables};

fn sources(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.file_stem().is_some_and(|it| it == "tests" || it == "target") {
            continue;
        }
        if path.is_dir() {
            sources(&path, found);
        } else if path.extension().is_some_and(|it| it == "rs") {
            found.push(path);
        }
    }
}

/// Whether a word of the line is a harness's command, in any case.
fn names_a_harness(line: &str) -> bool {
    let starts_word = |at: usize| {
        line[at..].starts_with(char::is_uppercase) || !line[..at].ends_with(char::is_alphabetic)
    };
    let lower = line.to_ascii_lowercase();
    let is_word = |(at, name): (usize, &str)| {
        let next = line[at + name.len()..].chars().next().unwrap_or(' ');
        let is_capitals = line[at..].chars().take(2).all(char::is_uppercase);
        let starts =
            if is_capitals { !line[..at].ends_with(char::is_alphabetic) } else { starts_word(at) };
        starts && !(next.is_lowercase() || is_capitals && next.is_uppercase())
    };
    SPECS.each().any(|it| lower.match_indices(it.command).any(is_word))
}

#[test]
fn only_a_harnesss_own_folder_and_the_list_name_it() {
    assert!(["~/.codex", "CLAUDE_PID", "Form::AsGemini"].into_iter().all(names_a_harness));
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut files = Vec::new();
    for top in ["monitor", "monitor-common", "monitor-ebpf"] {
        sources(&own.ancestors().nth(3).unwrap().join(top), &mut files);
    }
    assert!(files.contains(&own.join("src/lib.rs")));
    let is_a_harnesss = |file: &Path| {
        let inside = file.strip_prefix(own.join("src")).ok().and_then(|it| it.iter().next());
        inside.is_some_and(|top| {
            top == "lib.rs" || own.join("src").join(top).join("spec.rs").exists()
        })
    };
    let mut found = Vec::new();
    // These name the vendors' APIs, of which one shares its name with a harness.
    let is_of_apis = |file: &Path| {
        file.ends_with("apis/preset.rs") || file.starts_with(own.join("src/model_api"))
    };
    for file in files.iter().filter(|it| !is_a_harnesss(it) && !is_of_apis(it)) {
        let text = fs::read_to_string(file).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = (1..).zip(product.lines()).filter(|(_, line)| names_a_harness(line));
        found.extend(lines.map(|(number, _)| format!("{}:{number}", file.display())));
    }
    assert!(found.is_empty(), "make these a field of `Harness`, or reword them: {found:#?}");
}

#[test]
fn each_starter_lets_its_harness_work_and_keeps_it_from_the_others_logins() {
    let layout = Layout { work: "/src".into(), homes: vec!["/home/ann".into()] };
    for spec in SPECS.each() {
        let (text, cwd, home) = (spec.starter.into(), "/src".into(), "/home/ann".into());
        let source = PolicySource { text, cwd, home, ..PolicySource::default() };
        let policy = Policy::parse(&source, SPECS).unwrap();
        assert!(policy.has_harness_entries(), "{} has no host", spec.name);
        assert!(policy.may_write(&format!("/home/ann/{}/log", spec.folder)), "{}", spec.name);
        for other in SPECS.each() {
            let login = format!("/home/ann/{}", other.credentials.login);
            assert!(layout.secret_at(&login, &policy.files().secrets).is_some(), "{login}");
            assert_eq!(
                policy.may_read(&login),
                other.name == spec.name,
                "{} and {login}",
                spec.name
            );
            let settings = format!("/src/{}/settings", other.in_project[0]);
            assert!(!policy.may_write(&settings), "{} may write {settings}", spec.name);
        }
    }
}

#[test]
fn each_harness_has_a_shell_tool_and_a_denial_that_the_hook_passes_on() {
    for harness in HARNESSES {
        let (spec, dialect) = (&harness.spec, &harness.hook);
        assert!(!spec.tools.shell.is_empty(), "{}", spec.name);
        assert!(launch_variables().any(|it| it == spec.variable()), "{}", spec.name);
        assert_eq!((dialect.answer)(&CallReply::Go), None);
        let denial = (dialect.answer)(&CallReply::Refused("no".into())).unwrap();
        assert!(hook::says_only(denial.to_string().as_bytes(), "deny"), "{}", spec.name);
        // Even a hook that names the wrong harness must answer in a form that this one obeys.
        let payload = json!({"hook_event_name": dialect.events[0]});
        for named in HARNESSES {
            let answering = hook::before_call(Some(named), &payload).unwrap();
            assert_eq!((answering.answer)(&CallReply::Refused("no".into())).unwrap(), denial);
        }
    }
}
