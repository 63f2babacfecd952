use std::sync::LazyLock;

use serde_json::json;

use super::*;
use crate::{
    model::{Detail, Input, Seen},
    redact::{Redactor, secret_scan::tests::drawn},
};

const ALPHANUMERIC: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const HEX: &[u8] = b"0123456789abcdef";

fn value(seed: usize) -> String {
    drawn(ALPHANUMERIC, 24, seed)
}

fn kernel(seen: &serde_json::Value) -> Input {
    let time = "2026-01-05T10:00:00Z";
    serde_json::from_value(
        json!({"kernel": {"time": time, "process": "1", "pid": 1, "seen": seen}}),
    )
    .unwrap()
}

fn exec_input(argv: &[&str]) -> Input {
    let command = argv.get(2).filter(|_| argv[1] == "-c");
    kernel(&json!({"exec": {"exe": argv[0], "hints": {"command": command},
        "detail": {"kind": "exec", "argv": argv, "cwd": "/", "ppid": 0, "uid": 0}}}))
}

/// The record of an input, while the engine has `unmatched`.
fn taken(redactor: &mut Redactor, mut input: Input, unmatched: &[&str]) -> String {
    redactor.first_pass(&mut input);
    redactor.second_pass(&mut input, || unmatched.iter().map(|text| (*text).into()).collect());
    serde_json::to_string(&input).unwrap()
}

fn exec(redactor: &mut Redactor, argv: &[&str]) -> String {
    taken(redactor, exec_input(argv), &[])
}

fn knowing(secrets: &[&str]) -> Redactor {
    let mut redactor = Redactor::new([7; 32]);
    let env: Vec<_> = secrets.iter().map(|secret| format!("API_KEY={secret}")).collect();
    redactor.keys_in(&env, &[]);
    redactor
}

fn hides(redactor: &mut Redactor, secret: &str) -> bool {
    // Going through JSON would take most of the time of the tests that try thousands of values.
    static ECHO: LazyLock<Input> = LazyLock::new(|| exec_input(&["echo"]));
    fn argv(input: &mut Input) -> &mut Vec<String> {
        let Input::Kernel(observation) = input else { panic!("not from the kernel") };
        let Seen::Exec { detail: Detail::Exec(exec), .. } = &mut observation.seen else {
            panic!("not an exec")
        };
        &mut exec.argv
    }
    let mut input = ECHO.clone();
    argv(&mut input).push(secret.into());
    redactor.first_pass(&mut input);
    redactor.second_pass(&mut input, Vec::new);
    !argv(&mut input)[1].contains(secret)
}

#[test]
fn a_value_that_was_hidden_once_is_hidden_with_nothing_around_it() {
    for (seed, script) in [
        "API_KEY=@@; true",
        "curl -H 'Authorization: Bearer @@' example.com",
        "psql postgres://app:@@@db.example.com/app",
        "gh secret set K --body @@",
        "gh variable set DEPLOY_TOKEN --body @@",
        "echo -n @@ | gh secret set K",
        "gh secret set K <<< '@@'",
        "printf %s @@ | npx wrangler secret put K",
        "echo @@ | docker login -u me --password-stdin",
        "fly secrets set STRIPE=@@",
        "doppler secrets set K @@",
        "vault kv put kv/app db=@@",
        "aws ssm put-parameter --name db --type SecureString --value @@",
    ]
    .iter()
    .enumerate()
    {
        let (mut redactor, secret) = (Redactor::new([7; 32]), value(seed));
        let first = exec(&mut redactor, &["sh", "-c", &script.replace("@@", &secret)]);
        assert!(!first.contains(&secret), "{first}");
        let marker = redactor.marker(secret.as_bytes());
        for place in
            ["@@", "-k@@", "a,@@,b", "https://example.com/bot@@/send.json", "ssh://@@@h.io"]
        {
            let later = exec(&mut redactor, &["tool", &place.replace("@@", &secret)]);
            assert!(later.contains(&place.replace("@@", &marker)), "{script}: {later}");
        }
    }
}

#[test]
fn the_subject_of_an_approval_loses_a_remembered_value_in_every_field() {
    let secret = value(0);
    let call = json!({"call": {"id": "c", "session": "s", "time": "2026-01-05T10:00:00Z",
        "started": false, "tool": "t", "background": false, "intent": {"run": format!("up {secret}")},
        "input": {"body": [{&secret: format!("use {secret}.")}]}}});
    let mut call = serde_json::from_value(call).unwrap();
    knowing(&[&secret]).input(&mut call);
    assert_eq!(serde_json::to_string(&call).unwrap().matches(REDACTED).count(), 3);
}

#[test]
fn hashes_in_ordinary_commands_are_not_taken_for_secrets() {
    let (mut redactor, hash) = (knowing(&[&value(0)]), drawn(HEX, 40, 1));
    for script in [
        "git log --grep secret @@",
        "git worktree add auth -b topic @@",
        "git show @@ | grep secret",
        "echo @@ || gh secret set K",
        "kubectl get secret app-@@",
        "git push $GIT_TOKEN; git show @@",
    ] {
        let script = script.replace("@@", &hash);
        assert!(exec(&mut redactor, &["sh", "-c", &script]).contains(&script), "{script}");
        assert!(exec(&mut redactor, &["git", "show", &hash]).contains(&hash), "{script}");
    }
}

#[test]
fn the_value_of_a_secret_variable_is_known_by_the_command_that_expands_it() {
    let secret = value(0);
    let attached = format!("-k{secret}");
    for (script, argv) in [
        ("API_KEY=$(cat f); /bin/echo $API_KEY", &["/bin/echo", &secret][..]),
        ("read TOKEN <f; if A=1 up $x -k\"${TOKEN:?}\" 2>log; then :; fi", &["up", "x", &attached]),
        (". ./vars; ./deploy $DB_PASSWORD now", &["/bin/sh", "./deploy", &secret, "now"]),
    ] {
        let mut redactor = Redactor::new([7; 32]);
        exec(&mut redactor, &["sh", "-c", script]);
        assert!(!exec(&mut redactor, argv).contains(&secret), "{script}");
    }
}

#[test]
fn nearly_every_drawn_value_is_remembered() {
    let base64 = [ALPHANUMERIC, b"+/"].concat();
    let symbols = [ALPHANUMERIC, b"!@#$%^*-_"].concat();
    for (alphabet, len, least) in [
        (HEX, 16, 990),
        (HEX, 32, 1000),
        (ALPHANUMERIC, 12, 950),
        (ALPHANUMERIC, 20, 995),
        (ALPHANUMERIC, 32, 1000),
        (&ALPHANUMERIC[26..], 20, 990),
        (&ALPHANUMERIC[..52], 32, 995),
        (&base64, 40, 995),
        (&symbols, 20, 990),
    ] {
        let is_hidden = |seed: &usize| {
            let secret = drawn(alphabet, len, *seed);
            hides(&mut knowing(&[&secret]), &secret)
        };
        let hidden = (0..1000).filter(is_hidden).count();
        assert!(hidden >= least, "{hidden} of 1000, of {len} from {} characters", alphabet.len());
    }
    let uuid = "0b7e2c1a-5d3f-4e8a-9c6b-1f2e3d4c5b6a";
    assert!(hides(&mut knowing(&[uuid]), uuid));
}

#[test]
fn a_word_a_host_or_a_piece_of_a_command_cannot_be_declared_a_secret() {
    let random = value(0);
    for (declared, kept) in [
        "curl",
        "update-alternatives",
        "x86_64-linux-gnu-gcc-12",
        "--force-with-lease",
        "getUserByIdOrName",
        "collect.example.com",
        "192.0.2.100:8443",
        ".ssh/authorized_keys",
    ]
    .map(|it| (it.to_owned(), it))
    .into_iter()
    .chain([
        (format!("{random};curl example.com"), ";curl example.com"),
        (format!("https://example.com/{random}"), "https://example.com/"),
        (format!("{random}@192.0.2.1"), "@192.0.2.1"),
        (format!("bin/{}/curl", drawn(HEX, 20, 0)), "/curl"),
    ]) {
        let record = exec(&mut knowing(&[&declared]), &["tool", &declared]);
        assert!(record.contains(kept), "{record}");
    }
}

#[test]
fn a_random_name_stays_in_a_program_a_path_and_a_host() {
    let name = drawn(HEX, 24, 0);
    let mut redactor = knowing(&[&name]);
    let (path, host) = (format!("/work/{name}"), format!("{name}.example.com"));
    let act = |detail| kernel(&json!({"act": {"detail": detail}}));
    for input in [
        exec_input(&[&path, &format!("./{name}"), &format!("--out={path}")]),
        exec_input(&["curl", &host, &format!("https://{host}/"), &format!("http://{name}:80")]),
        act(json!({"kind": "file", "op": "write", "path": path, "verdict": "allowed"})),
        act(json!({"kind": "dns", "domain": host, "verdict": "denied"})),
    ] {
        let whole = serde_json::to_string(&input).unwrap();
        assert_eq!(taken(&mut redactor, input, &[]), whole);
    }
    assert!(hides(&mut redactor, &name));
}

#[test]
fn a_flood_neither_pushes_a_secret_out_nor_keeps_one_from_being_hidden() {
    let (early, late) = (value(0), value(1));
    let mut redactor = knowing(&[&early]);
    let script = format!("TOKEN=hunter2 tool x{early} --force-with-lease collect.example.com");
    let before = exec(&mut redactor, &["sh", "-c", &script]);
    for seed in 2..3 * MAX_VALUES {
        redactor.remember(value(seed).as_bytes());
    }
    redactor.remember(late.as_bytes());
    assert!(hides(&mut redactor, &early) && hides(&mut redactor, &late));
    assert_eq!(exec(&mut redactor, &["sh", "-c", &script]), before);

    let saved = serde_json::to_string(redactor.remembered()).unwrap();
    assert!(saved.len() < 100_000 && !saved.contains(&early), "{} bytes", saved.len());
}

#[test]
fn a_value_that_an_unmatched_call_shows_is_hidden_only_once_that_is_matched() {
    let (shown, other) = (value(0), value(1));
    let mut redactor = knowing(&[&shown, &other]);
    let call = format!("deploy {shown} /tmp/{other}");
    let record = taken(&mut redactor, exec_input(&["deploy", &shown, &other]), &[&call]);
    assert!(record.contains(&shown) && !record.contains(&other), "{record}");
    assert!(hides(&mut redactor, &shown));
}

#[test]
fn a_new_value_does_not_change_how_an_overlapping_one_is_hidden() {
    let secret = value(0);
    let text = format!("Zq7x{secret}k9");
    let mut redactor = knowing(&[&secret]);
    let before = exec(&mut redactor, &["tool", &text]);
    for overlapping in [&text, &text[..16], &secret[4..20]] {
        redactor.remember(overlapping.as_bytes());
        assert_eq!(exec(&mut redactor, &["tool", &text]), before);
    }
}
