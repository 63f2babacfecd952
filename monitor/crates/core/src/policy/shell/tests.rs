use proptest::prelude::*;

use super::*;

fn of(text: &str) -> Script {
    analyse(&Command::Shell(text.into()))
}

fn assert_effects(commands: &[&str], expected: (bool, bool)) {
    let wrong: Vec<_> =
        commands.iter().filter(|it| (of(it).may_write, of(it).may_connect) != expected).collect();
    assert!(wrong.is_empty(), "not {expected:?}: {wrong:#?}");
}

#[test]
fn reading_commands_neither_write_nor_connect() {
    assert_effects(
        &[
            "",
            "ls -la # rm x",
            "cd src && cat *.rs | grep -n 'a > b' | head -5",
            "/usr/bin/wc -l < notes.txt 2>/dev/null",
            "echo \"in $(pwd)\" >&2 2>&1",
            "find . -name '*.py' -type f",
            "LC_ALL=C rg -n TODO",
            "sed -n '1,200p' a.rs; sed -e 's/a\\/b/c/g' -e '/^#/d' b",
            "awk -F: '{print $1}' /etc/passwd",
            "for f in a b; do [ -f \"$f\" ] && cat \"${f}\"; done",
            "diff <(ls a) <(ls b)",
            "command -v git",
        ],
        (false, false),
    );
}

#[test]
fn file_changers_write_but_do_not_connect() {
    assert_effects(
        &[
            "mkdir -p a && touch a/b; rm -rf \"$dir\"",
            "echo hi > out",
            "> out",
            "ls &>> log",
            "ls >& log",
            "echo $(cp a b)",
            "echo `cp a b`",
            "cat <<'E'\nhi\nE",
            "grep a <<< b",
            "ls | sort",
            "find . -delete",
            "find . 2>/dev/null -delete",
            "sed -i 's/a/b/' f",
        ],
        (true, false),
    );
}

#[test]
fn what_is_not_understood_may_do_anything() {
    assert_effects(
        &[
            "git status",
            "./ls",
            "$cmd",
            "ls; curl example.com",
            "cat <<E\n$(curl example.com)\nE",
            "cat <<E\n`curl example.com`\nE",
            "cat <<E | sh\nls\nE",
            "PATH=. ls",
            "LD_PRELOAD=x.so; ls",
            "export A=1; ls",
            "ls() { cat x; }; ls",
            "cat < /dev/tcp/192.0.2.1/80",
            "echo > \"$where\"",
            "find . -exec ls {} +",
            "find $args",
            "rg --pre=x a",
            "sed 'w out' f",
            "sed 's/a/b/e' f",
            "awk '{print > \"f\"}'",
            "sort --compress-program=x",
            "printf -v PATH .",
            "sh -c ls",
            "ls 'unclosed",
            "ls (",
        ],
        (true, true),
    );
}

#[test]
fn huge_and_deep_commands_may_do_anything() {
    let long = "ls;".repeat(MAX_BYTES);
    let deep = format!("{}ls{}", "echo $(".repeat(10_000), ")".repeat(10_000));
    assert!([long, deep].iter().map(|it| of(it)).all(|it| it.may_write && it.may_connect));
}

#[test]
fn text_that_the_lexer_goes_over_again_and_again_is_given_up_on_and_long_text_is_not() {
    assert!(
        parse(&format!("s{}udo <(ls) {} x", "]#".repeat(20_000), "<".repeat(20_000))).is_none()
    );
    let document = format!("cat <<'E'\n{}E\n", "a line of prose, é €\n".repeat(5000));
    for long in [document, "ls -l 'é' | wc; ".repeat(500), format!("ls {}", "a/é ".repeat(5000))]
    {
        assert!(!of(&long).may_connect, "{}", long.lines().next().unwrap());
    }
}

#[test]
fn text_full_of_syntax_errors_is_given_up_on_and_long_text_with_a_few_is_not() {
    for errors in ["`; };; e ", "${ ", "[[ ; ", ") ", "if ; "] {
        // At the smaller size no other bound is near.
        for bytes in [4 << 10, 64 << 10] {
            let text = format!("ls; {}", errors.repeat(bytes / errors.len()));
            assert_eq!(of(&text), Script::unknown(), "{errors}");
        }
    }
    let script = of(&format!("{}) ", "ls -l; ".repeat(500)).repeat(3));
    assert!(script.may_connect && script.commands.len() > 1000);
}

#[test]
fn a_pipeline_is_parsed_only_up_to_a_length() {
    assert!(!of(&format!("{}wc", "cat|".repeat(MAX_PIPES))).may_connect);
    assert!(parse(&format!("{}cat a|b) f()", "*|".repeat(MAX_PIPES))).is_none());
}

#[test]
fn a_job_that_nothing_waits_for_is_a_background_request() {
    for text in [
        "npm start &",
        "nohup x > log 2>&1 & sleep 1",
        "(x &); wait",
        "{ x & }",
        "cd a && x &\necho started",
        "for i in 1 2; do x & done",
        "wait; x &",
        "server & check & wait $!",
        "x & disown; wait",
    ] {
        assert!(of(text).backgrounds, "{text}");
    }
    for text in [
        "a && b 2>&1 &> f",
        "a & b & wait",
        "(a & wait)",
        "a & wait $!",
        "sh -c 'x &'",
        "echo $((1 & 2)) a\\&",
        "setsid -f x",
        "cat <<E\nx &\nE",
    ] {
        assert!(!of(text).backgrounds, "{text}");
    }
}

#[test]
fn a_job_is_found_beside_what_rules_cannot_follow() {
    for text in ["\"$PYTHON\" server.py &", "sudo --new-option x &", "ls !(a); x &", "cat x | sh &"]
    {
        assert!(of(text).backgrounds, "{text}");
    }
    for text in ["echo $(x &)", "echo `x &`", "f() { x & }"] {
        assert!(!of(text).backgrounds, "{text}");
    }
}

#[test]
fn arithmetic_only_reads_unless_it_could_run_quoted_code() {
    assert_effects(&["for i in 1 2; do echo $((i + 1)); done"], (false, false));
    assert_effects(&["i='a[$(curl example.com)]'; echo $((i + 1))"], (true, true));
    // Standard error may be a file, which this opens again.
    assert_effects(&["echo a > /dev/stderr"], (true, false));
}

#[test]
fn words_lose_their_quotes_and_expansions_are_marked() {
    let script = of(r#"A=1 git commit -m "a \"b\""' c'\ d $X *.rs HEAD~1 >f -q | "wc" $(id -u)"#);
    let words: Vec<Vec<_>> = script
        .commands
        .iter()
        .map(|it| it.iter().map(|w| w.as_deref().unwrap_or("?")).collect())
        .collect();
    assert_eq!(
        words,
        [
            vec!["git", "commit", "-m", "a \"b\" c d", "?", "?", "HEAD~1", "-q"],
            vec!["wc", "?"],
            vec!["id", "-u"]
        ]
    );
}

#[test]
fn an_argv_is_one_command_unless_it_hands_a_script_to_a_shell() {
    let argv =
        |words: &[&str]| analyse(&Command::Argv(words.iter().map(|&it| it.into()).collect()));
    let plain = argv(&["echo", ">", "x", "&"]);
    assert!(!plain.may_write && !plain.backgrounds);
    let script = argv(&["bash", "-c", "touch x &"]);
    assert!(script.may_write && !script.may_connect && script.backgrounds);
    assert!(argv(&[]).may_connect);
}

proptest! {
    #[test]
    fn an_unknown_program_is_not_hidden_by_what_follows(rest in "[a-c $(){}<>|&;'\"`\\\\\n#é]{0,40}") {
        let script = of(&format!("curl x\n{rest}"));
        prop_assert!(script.may_connect);
    }
}
