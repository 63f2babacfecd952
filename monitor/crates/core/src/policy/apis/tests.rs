use super::*;
use crate::{harness::tests::SPECS, policy};

const FORGE: &str = r#"
[[apis]]
url = "https://forge.example.com/v3"
for = "tools"
allow = ["GET /v3/repos/*/issues/**", "post /v3/repos/app/issues/*/comments", "GET /v3/files/*"]
"#;

fn parse(text: &str, env: &[(&str, &str)]) -> Result<Policy, String> {
    let env: Vec<_> = env.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let source = policy::source("p.toml", text.as_bytes(), "/w".as_ref(), &env).unwrap();
    Policy::parse(&source, SPECS).map_err(|it| it.to_string())
}

fn objection(policy: &Policy, request: &str, is_harness: bool) -> Option<Objection> {
    let (method, path) = request.split_once(' ').unwrap();
    let target = &Target::of(&format!("/api/{path}")).unwrap();
    let request = Request { method, target, is_harness, overrides_method: false };
    judge(policy.apis().iter(), &request, policy).1
}

#[test]
fn allow_limits_methods_and_paths_however_they_are_spelled() {
    use Objection::*;
    let policy = parse(FORGE, &[]).unwrap();
    for (request, expected) in [
        ("GET /v3/repos/app/issues", None),
        ("HEAD /v3/repos/app/issues/", None),
        ("GET /v3/repos/app/issues/7/events", None),
        ("GET /v3/repos/%61pp/%69ssues", None),
        ("POST /v3/repos/app/issues/7/comments", None),
        ("GET /v3/files/src%2Fmain.rs", None),
        ("GET /v3/files", Some(NotAllowed)),
        ("DELETE /v3/repos/app", Some(NotAllowed)),
        ("get /v3/repos/app/issues", Some(NotAllowed)),
        ("GET /v3/repos/app/issuesx", Some(NotAllowed)),
        ("GET /v3/repos/app/keys/issues", Some(NotAllowed)),
        ("GET /v3/repos/app%2Fkeys/issues", Some(NotAllowed)),
        ("GET /v3/repos/app%3F/issues", Some(NotAllowed)),
        ("POST /v3/repos/app/issues/7;/comments", Some(NotAllowed)),
        ("POST /v3/repos/app/issues/7/comments/1", Some(NotAllowed)),
        ("GET /v3/repos/app/issues/../keys", Some(OddRequest)),
        ("GET /v3/repos/app/issues/%2e%2E/keys", Some(OddRequest)),
        ("GET /v3/repos/app/issues/%252e%252e/keys", Some(OddRequest)),
        ("GET /v3/repos/app/issues/..%2fkeys", Some(OddRequest)),
        ("GET /v3/repos/app/issues/..;/keys", Some(OddRequest)),
        ("GET /v3/repos/app/issues/..%5ckeys", Some(OddRequest)),
        ("GET /v3/repos/app/issues/%c0%ae%c0%ae/keys", Some(OddRequest)),
        ("GET /v3/repos/app/issues/%00", Some(OddRequest)),
        ("GET /v3/repos//issues", Some(OddRequest)),
        ("TRACE /v3/repos/app/issues", Some(OddRequest)),
        ("GET /v30/repos/app/issues", Some(NoSuchApi)),
        ("GET @evil.example.com/v3/repos/app/issues", Some(NoSuchApi)),
        ("GET :8443/v3/repos/app/issues", Some(NoSuchApi)),
    ] {
        let request = request.replace(' ', " forge.example.com");
        assert_eq!(objection(&policy, &request, false), expected, "{request}");
    }
}

#[test]
fn the_harness_alone_has_its_api_and_a_deny_entry_beats_it() {
    let text = "[[apis]]\npreset = 'openai'";
    let request = "POST api.openai.com/v1/responses";
    let policy = parse(text, &[]).unwrap();
    assert_eq!(objection(&policy, request, true), None);
    assert_eq!(objection(&policy, request, false), Some(Objection::HarnessOnly));
    let policy = parse(&format!("{text}\n[egress]\ndeny = ['*.openai.com']"), &[]).unwrap();
    assert_eq!(objection(&policy, request, true), Some(Objection::DeniedHost));
}

#[test]
fn a_variables_present_value_is_the_url() {
    let addresses = |text: &str, env: &[(&str, &str)]| {
        parse(text, env).unwrap().apis().iter().map(Api::address).collect::<Vec<_>>()
    };
    let env = [("ANTHROPIC_BASE_URL", "http://LLM.example.com:4000/a/"), ("OWN", "https://[::1]")];
    assert_eq!(
        addresses("[[apis]]\npreset = 'anthropic'\n[[apis]]\nurl_env = ['UNSET', 'OWN']", &env),
        ["http://127.83.87.1/api/llm.example.com:4000/a", "http://127.83.87.1/api/[::1]"]
    );
    assert!(addresses("[[apis]]\nurl_env = 'UNSET'", &env).is_empty());
}

#[test]
fn a_mistake_is_named_and_no_key_is_shown() {
    for (keys, expected) in [
        ("for = 'tools'", "needs a `url`"),
        ("url = 'example.com'", "begins with http"),
        ("url = 'https://u:SECRET@example.com'", "no user, password or query"),
        ("url = 'https://example.com'\nkey = 'SECRET'", "does not belong in this file"),
        ("url = 'https://example.com'\nkey_env = 'sk-SECRET'", "a variable's name"),
        ("url = 'https://example.com'\nfor = 'tool'", "did you mean `tools`"),
        ("url = 'https://example.com'\nallow = ['/a']", "a method and a path"),
        ("url = 'https://example.com'\nallow = ['GET /a/**/b']", "only at the end"),
        ("url = 'https://example.com/v1'\nallow = ['GET /a']", "begins with /v1"),
        ("preset = 'openai'\nkey_file = 'key'", "whole path"),
        ("preset = 'claude'", "anthropic, openai, gemini"),
    ] {
        let error = parse(&format!("[[apis]]\n{keys}"), &[]).unwrap_err();
        assert!(error.contains(expected) && !error.contains("SECRET"), "{keys}: {error}");
    }
}

#[test]
fn a_field_that_overrides_the_method_is_found() {
    for text in [
        "_method=DELETE",
        "a=1&+.method=PUT",
        "a=1&%5FMethod=PUT",
        r#"{"_method":"PUT"}"#,
        "name=\"_method\"",
    ] {
        assert!(overrides_method(text.as_bytes()), "{text}");
    }
    for text in [
        "payment_method=card",
        "body=use the _method=PUT field",
        r#"{"body":"see _method in Rails"}"#,
    ] {
        assert!(!overrides_method(text.as_bytes()), "{text}");
    }
}
