use std::sync::LazyLock;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{patterns::Field, samples::PLACES, *};
use crate::{model::Command, policy::shell::analyse};

static REDACTOR: LazyLock<Redactor> = LazyLock::new(|| Redactor::new([7; 32]));

fn shell(command: &str) -> String {
    let mut command = command.to_owned();
    REDACTOR.patterns().text(&mut command, Syntax::Shell);
    command
}

fn argv(redactor: &Redactor, words: &[&str]) -> Vec<String> {
    let mut words: Vec<_> = words.iter().map(|&word| word.to_owned()).collect();
    redactor.patterns().argv(&mut words);
    words
}

/// The ways in which harnesses and libraries quote a command.
fn wrap(command: &str, style: u8) -> String {
    match style {
        0 => format!("source x && eval '{}' < /dev/null", command.replace('\'', r#"'"'"'"#)),
        1 => format!("bash -lc '{}'", command.replace('\'', r"'\''")),
        _ => format!("ssh example.com {}", shlex::try_quote(command).unwrap()),
    }
}

/// Every sample is put together here, so that no scanner takes this file for a leak.
fn token(prefix: &str, len: usize) -> String {
    format!("{prefix}{}", &"A1B2C3D4".repeat(12)[..len])
}

#[test]
fn well_known_keys_are_found_with_nothing_around_them() {
    let jwt = format!("{}.{}.{}", token("eyJ", 17), token("eyJ", 30), token("", 43));
    for key in [
        token("sk-ant-api03-", 90),
        token("sk-proj-", 60),
        token("sk-", 48),
        token("ghp_", 36),
        token("github_pat_", 82),
        token("glpat-", 20),
        token("AKIA", 16),
        token("AIza", 35),
        token("xoxb-1-", 30),
        token("sk_live_", 24),
        token("npm_", 36),
        token("pypi-Ag", 60),
        token("hf_", 34),
        jwt,
    ] {
        let mut path = format!("/tmp/{key}/x");
        REDACTOR.patterns().path(&mut path);
        assert_eq!(path, format!("/tmp/{}/x", REDACTOR.marker(key.as_bytes())));
    }
}

#[test]
fn a_private_key_is_found_however_its_lines_are_joined() {
    let [begin, end] = ["BEGIN", "END"].map(|it| format!("-----{it} EC PRIVATE KEY-----"));
    for joint in ["\n", "\r\n", r"\n", " ", "' '"] {
        let key = [&begin, &token("", 64), &token("", 64), "C3D4==", &end].join(joint);
        let redacted = shell(&format!("printf '{key}' > id"));
        assert!(!redacted.contains("C3D4") && redacted.ends_with("KEY-----' > id"), "{redacted}");
    }
    let search = format!("grep -r '{begin}' src");
    assert_eq!(shell(&search), search);
}

#[test]
fn ordinary_commands_stay_as_they_are() {
    for command in [
        "git show 3f786850e387550fdab836ed7e6dc881de23001b",
        "cat /tmp/task-0b7e2c1a-5d3f-4e8a-9c6b-1f2e3d4c5b6a/toolu_01A1B2C3D4A1B2C3D4A1B2C3.output",
        "curl -H \"Authorization: Bearer $TOKEN\" -u \"me:${PW}\" \"https://a:$PW@example.com?token=$T\"",
        "TOKEN=$(cat f) API_KEY=\"$(pass show x)\" PASSWORD=$1 run --token \"$TOKEN\"",
        "TOKEN_FILE=/run/t GOOGLE_APPLICATION_CREDENTIALS=/etc/c.json PWD=/src run --max-tokens 10",
        "grep -rn \"password=\" src; grep 'token: ' \"a b\"",
        "read -p \"Password: \" pw; echo \"done\"",
        "git commit -m 'auth: fix the token refresh'",
        "sort --key=2 -u a:b; docker run -u 1:1 -p 80:80 x; psql --no-password db",
        "git clone ssh://git@example.com:22/r.git",
        "cc -fdisable-pass x.c && echo 'PASS: all'",
        "cargo test auth::token::tests",
        "pytest tests/test_auth.py::test_token",
        "cat <<'E'\ntoken = fetch(user)\nif token == other:\n    password: str\nE",
    ] {
        for text in [command.to_owned(), wrap(command, 0), wrap(command, 2)] {
            assert_eq!(shell(&text), text);
        }
    }
}

#[test]
fn only_the_secret_is_replaced() {
    let marker = REDACTOR.marker(b"hunter2");
    assert_eq!(
        argv(
            &REDACTOR,
            &["sh", "-c", "TOKEN=hunter2;make", "--password", "hunter2", "a?token=hunter2&b"]
        ),
        [
            "sh",
            "-c",
            &format!("TOKEN={marker};make"),
            "--password",
            &marker,
            &format!("a?token={marker}&b")
        ]
    );
    assert_ne!(marker, REDACTOR.marker(b"hunter3"));
    assert_ne!(marker, Redactor::new([8; 32]).marker(b"hunter2"));
}

#[test]
fn the_environments_secrets_are_found_anywhere() {
    let mut redactor = Redactor::new([7; 32]);
    let env = [
        ("MY_TOKEN", "zq7'x$kw9 vv"),
        ("DATABASE_URL", "postgres://app:Zq7Zq7Zq7@example.com/db"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("SSH_AUTH_SOCK", "/run/agent.sock"),
    ];
    redactor.learn(&env.map(|(name, value)| (name.into(), value.into())));
    let wrapped = wrap(r"echo 'zq7'\''x$kw9 vv'", 0);
    let words = argv(&redactor, &[env[0].1, &wrapped, "aZq7Zq7Zq7", "/run/agent.sock", "postgres"]);
    assert!(!["q7", "kw9", "vv"].iter().any(|it| words.concat().contains(it)), "{words:?}");
    assert_eq!(words[3..], ["/run/agent.sock", "postgres"]);
}

#[test]
fn every_field_of_a_call_and_of_an_exec_is_covered() {
    let key = token("ghp_", 36);
    let (command, path) = ("deploy --token hunter2", format!("/{key}"));
    let time = "2026-01-05T10:00:00Z";
    let call = |intent| {
        json!({"call": {"id": "c", "session": "s", "time": time, "started": false, "tool": "t",
            "background": false, "intent": intent, "input": {
                "command": command, &key: [{"apiKey": "hunter2", "password": 31_337_313}],
                "args": ["--token", "hunter2"], "env": [{"name": "A_SECRET", "value": "hunter2"}],
                "content": "[db]\npassword = \"a$hunter2\"\nCookie: a=1; b=hunter2\n"}}})
    };
    let seen = |seen| json!({"kernel": {"time": time, "process": "1", "pid": 1, "seen": seen}});
    let inputs = [
        call(json!({"run": command})),
        call(json!({"run": ["deploy", "--token", "hunter2"]})),
        call(json!({"write": {"paths": [path], "spawns": false}})),
        seen(json!({"exec": {"exe": path, "hints": {"command": command, "scratch": [path]},
            "detail": {"kind": "exec", "argv": ["sh", "-c", command], "cwd": path, "ppid": 0, "uid": 0}}})),
        seen(json!({"act": {"detail":
            {"kind": "file", "op": "rename", "path": path, "from": path, "verdict": "allowed"}}})),
        json!({"revert": {"time": time, "revert": {"path": path, "kept": path,
            "keys": ["url.https://me:hunter2@example.com/.insteadof"]}}}),
    ];
    let redacted = inputs.map(|input| {
        let mut input = serde_json::from_value(input).unwrap();
        REDACTOR.input(&mut input);
        serde_json::to_string(&input).unwrap()
    });
    for text in &redacted {
        assert!(![&key, "hunter2", "31337313"].iter().any(|it| text.contains(it)), "{text}");
    }
    assert_eq!(redacted[0].matches(&shell(command)).count(), 2);
    assert_eq!(redacted[3].matches(&shell(command)).count(), 2);
}

#[test]
fn input_too_deep_to_read_back_is_cut_short() {
    let mut input = (0..200).fold(json!("a"), |inner, _| json!({"a": inner}));
    REDACTOR.patterns().json(&mut input, Field::Other, 0);
    assert_eq!(serde_json::from_str::<Value>(&input.to_string()).unwrap(), input);
}

#[test]
fn text_built_to_be_slow_is_still_redacted() {
    for piece in ["token=", "key=", "\"$(", "${", "<<a\n", "#", "token: (", "://a:", "\\\\", "pass"]
    {
        let text = format!("{}\n\nTOKEN=hunter2", piece.repeat((32 << 10) / piece.len()));
        assert!(!shell(&text).contains("hunter2"), "{piece}");
    }
}

fn outline(command: &str) -> impl PartialEq + std::fmt::Debug + use<> {
    let script = analyse(&Command::Shell(command.into()));
    let words = script.commands.iter().map(|it| it.iter().map(Option::is_some).collect::<Vec<_>>());
    (words.collect::<Vec<_>>(), script.may_write, script.may_connect, script.backgrounds)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn no_secret_survives_in_a_command_its_wrappers_or_its_argv(
        tail in "[A-Za-z0-9_.+-]{6,20}",
        styles in prop::collection::vec(0..3u8, 0..4),
    ) {
        for place in PLACES {
            let mut command = place.replace("@@", &format!("Zq7{tail}"));
            let words = shlex::split(&command).filter(|_| !place.contains(['\n', '$'])).unwrap_or_default();
            let words = argv(&REDACTOR, &words.iter().map(String::as_str).collect::<Vec<_>>());
            prop_assert!(!words.concat().contains(&tail), "{words:?}");
            for style in &styles {
                command = wrap(&command, *style);
            }
            let redacted = shell(&command);
            prop_assert!(!redacted.contains("Zq7") && !redacted.contains(&tail), "{redacted}");
            prop_assert_eq!(outline(&redacted), outline(&command), "{}", redacted);
        }
    }
}

proptest! {
    #[test]
    fn a_script_is_redacted_alike_in_a_call_and_in_argv(
        pieces in prop::collection::vec(prop::sample::select(&[
            "token", "--password", "=", ":", " ", "'", "\"", "\\", "$", "(", ")", "{", "`", "é", "a", "\n", "<<", "#",
        ][..]), 0..24),
    ) {
        let script = pieces.concat();
        let redacted = shell(&script);
        prop_assert!(!redacted.contains(char::REPLACEMENT_CHARACTER));
        prop_assert_eq!(&argv(&REDACTOR, &["bash", "-lc", &script])[2], &redacted);
    }
}

#[test]
fn a_secret_in_a_host_name_is_found_though_its_case_is_lost() {
    let mut redactor = Redactor::new([7; 32]);
    redactor.learn(&[("MY_API_KEY".into(), "Zebra9Quartz".into())]);
    let (long, short) = ("a2".repeat(18), "a2".repeat(8));
    let domain = format!("zebra9quartz.ghp_{long}.akia{short}.aiza{long}.token.example.com");
    let lookup = json!({"kind": "dns", "domain": domain, "verdict": "denied"});
    let connect = json!({"kind": "connect", "proto": "tcp", "addr": "192.0.2.1", "domain": domain,
        "verdict": "denied"});
    let [lookup, connect] = [lookup, connect].map(|detail| {
        let mut detail = serde_json::from_value(detail).unwrap();
        redactor.patterns().detail(&mut detail);
        serde_json::to_value(detail).unwrap()["domain"].as_str().unwrap().to_owned()
    });
    assert_eq!(lookup, connect);
    assert_eq!(lookup.matches(text::REDACTED).count(), 4, "{lookup}");
    assert!(lookup.ends_with("].token.example.com") && !lookup.contains("zebra"), "{lookup}");
}

#[test]
fn a_refused_reload_loses_its_password_and_nothing_else() {
    let redacted = |error: &str| {
        let mut input =
            Input::Reload { by: None, time: crate::model::Time(0), error: Some(error.into()) };
        REDACTOR.input(&mut input);
        let Input::Reload { error: Some(error), .. } = input else { panic!("{input:?}") };
        error
    };
    assert!(!redacted(r#"p.toml:2: "https://me:hunter2@example.com": a URL"#).contains("hunter2"));
    let plain = "p.toml:2: unknown key `egress.alow`; did you mean `allow`?";
    assert_eq!(redacted(plain), plain);
}
