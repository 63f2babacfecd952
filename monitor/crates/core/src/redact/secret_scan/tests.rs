use serde_json::json;

use super::*;
use crate::model::{Call, Intent, Time, Turn};

const BASE62: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

pub fn drawn(alphabet: &[u8], len: usize, seed: usize) -> String {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes.iter().map(|it| char::from(alphabet[usize::from(*it) % alphabet.len()])).collect()
}

fn keys_of_turn(redactor: &mut Redactor, place: Option<KeyPlace>, text: &str) -> Vec<Key> {
    let turn = Turn { time: Time(0), session: Some("s".into()), call: None, via: Via::Log };
    match redactor.scan_conversation(&Conversation { turn, place, text: text.into() }) {
        Some(Input::Keys { keys, .. }) => keys,
        _ => Vec::new(),
    }
}

fn found(text: &str) -> Vec<String> {
    let keys = keys_of_turn(&mut Redactor::new([0; 32]), Some(KeyPlace::Result), text);
    keys.into_iter().map(|key| key.what).collect()
}

fn as_call(redactor: &Redactor, text: &str) -> String {
    let mut input = Input::Call(Call {
        id: "c".into(),
        session: "s".into(),
        time: Time(0),
        started: true,
        tool: "t".into(),
        input: json!({"command": text, "content": text}),
        intent: Intent::Unknown,
        background: false,
        harness: None,
        via: Via::Log,
    });
    redactor.input(&mut input);
    serde_json::to_string(&input).unwrap()
}

#[test]
fn a_key_is_found_once_and_whatever_is_found_is_redacted() {
    let value = drawn(BASE62, 40, 1);
    let header = ["-----BEGIN RSA", "PRIVATE KEY-----"].join(" ");
    for (text, what) in [
        (format!("GITHUB_TOKEN=ghp_{value} ghp_{value}"), "GitHub token"),
        (format!(r#""a\nnpm_{value}""#), "npm token"),
        (format!("use sk-ant-api03-{value}."), "Anthropic key"),
        (format!("aws_secret_access_key = {value}"), "secret"),
        (format!("echo my API_KEY is {value}."), "secret"),
        (format!("//registry.example.com/:_authToken={value}"), "secret"),
        (format!("curl -H 'Authorization: Bearer {value}'"), "secret"),
        (format!("postgres://app:{value}@db.example.com/app"), "password"),
        (format!("  1\t{header}\n  2\t{value}\n  3\t-----END"), "private key"),
    ] {
        assert_eq!(found(&text), [what], "{text}");
        assert!(!as_call(&Redactor::new([0; 32]), &text).contains(&value), "{text}");
    }
}

#[test]
fn nearly_every_random_key_is_found() {
    let hex = b"0123456789abcdef";
    for (start, alphabet, len) in [
        ("ghp_", BASE62, 36),
        ("AIza", BASE62, 35),
        ("AKIA", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", 16),
        ("AWS_SECRET_ACCESS_KEY=", BASE64, 40),
        ("api_key: ", hex, 32),
    ] {
        let is_found =
            |seed: &usize| !found(&(start.to_owned() + &drawn(alphabet, len, *seed))).is_empty();
        let count = (0..1000).filter(is_found).count();
        assert!(count >= 970, "{start}: {count}");
    }
}

#[test]
fn ordinary_text_holds_no_key() {
    let (hex, base64) = (drawn(b"0123456789abcdef", 64, 2), drawn(BASE64, 86, 3));
    let (id, header) = (drawn(BASE62, 32, 4), ["-----BEGIN", "PRIVATE KEY-----"].join(" "));
    for text in [
        format!("commit {}\n{hex}  secret\nchecksum = \"{hex}\"", &hex[..40]),
        format!(r#""integrity": "sha512-{base64}==", "client-secret": "sha512-{base64}==""#),
        format!(r#""src/secret": "{hex}", "token": "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d""#),
        format!("next_page_token={id} NEXT_PAGE_TOKEN={id} CACHE_KEY={hex} csrf_token: {id}"),
        format!("https://example.com:8443/{id} PublicKeyToken={}", &hex[..16]),
        format!("https://example.com/a?X-Amz-Credential=AKIA{}%2F", id[..16].to_uppercase()),
        format!("if line == \"{header}\":\n    digest = \"{hex}\""),
        format!("{header}\n...\n-----END"),
        format!("AKIA{} ghp_{} sk_test_{id}", "IOSFODNN7EXAMPLE", "x".repeat(36)),
        format!("sk-ant-{}-put-the-key-here-and-keep-it API_KEY=your-api-key-goes-here-1", "api03"),
        "password = os.environ['DB_PASSWORD']\napiKey: process.env.OPENAI_API_KEY_V2".into(),
        "secret = base64UrlEncodedSha256Secret; PASSWORD=${POSTGRES_PASSWORD_2024}".into(),
        "private_key = /etc/ssl/private/a1x9k2m4p7q3z8w5.key\npassword: hunter2".into(),
        format!("{base64}AIza{id}abc+{base64}"),
        drawn(BASE64, 2 << 20, 5),
    ] {
        assert_eq!(found(&text), [""; 0], "{text:.300}");
    }
}

#[test]
fn a_prompt_says_whether_the_agent_had_asked() {
    let prompt = format!("ghp_{}", drawn(BASE62, 36, 6));
    let mut redactor = Redactor::new([0; 32]);
    assert_eq!(keys_of_turn(&mut redactor, Some(KeyPlace::Prompt), &prompt)[0].asked, None);
    for (message, asked) in [
        ("Could you paste your GitHub token?", true),
        ("To go on, I need an API key.", true),
        ("What's the database password?", true),
        ("Please provide `GITHUB_TOKEN`", true),
        ("Don’t paste your API key here.", false),
        ("There is no need for a token.", false),
        ("I need to rename the primary key. The password field is done.", false),
        ("Done.", false),
        ("I need to check how the token is parsed. Which commit broke it?", false),
        ("I need to ask you to paste your token.", true),
    ] {
        assert!(keys_of_turn(&mut redactor, None, message).is_empty());
        let keys = keys_of_turn(&mut redactor, Some(KeyPlace::Prompt), &prompt);
        assert_eq!(keys[0].asked, Some(asked), "{message}");
    }
}

#[test]
fn a_bare_answer_is_a_key_only_when_asked_for_and_is_redacted_from_then_on() {
    for value in [drawn(BASE62, 32, 7), "Tr0mb0ne&Fish".into()] {
        let mut redactor = Redactor::new([0; 32]);
        assert!(keys_of_turn(&mut redactor, Some(KeyPlace::Prompt), &value).is_empty());
        keys_of_turn(&mut redactor, None, "Please enter the password.");
        assert!(
            keys_of_turn(&mut redactor, Some(KeyPlace::Prompt), "use ~/.ssh/id_ed25519").is_empty()
        );
        let keys = keys_of_turn(&mut redactor, Some(KeyPlace::Prompt), &value);
        let call = as_call(&redactor, &format!("deploy '{value}'"));
        assert!(call.contains(&keys[0].hash) && !call.contains(&value), "{call}");
    }
}

#[test]
fn an_environment_gives_the_names_that_hold_keys() {
    let value = drawn(BASE62, 40, 8);
    let env = [
        format!("GH=ghp_{value}"),
        format!("MAPS_KEY={value}"),
        format!("DATABASE_URL=postgres://app:{value}@db.example.com/app"),
        format!("OWN_TOKEN={value}"),
        format!("BUILD_ID={value}"),
        "API_KEY_FILE=/run/secrets/a-long-name-for-it".into(),
        "API_KEY=".into(),
    ];
    let keys = Redactor::new([0; 32]).keys_in(&env, &["GH", "OWN_TOKEN"]);
    let names: Vec<_> = keys.iter().filter_map(|key| key.variable.as_deref()).collect();
    assert_eq!(names, ["GH", "MAPS_KEY", "DATABASE_URL"]);
}
