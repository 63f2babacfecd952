//! The key is added outside the sandbox, for the harness alone.

use sandwatch_tests::{Scene, Squid, assert_has, json};

use crate::{
    KEY, agent,
    api::{Api, URL},
    assert_no_key,
};

pub fn with_model() -> (Scene, Api) {
    Api::serve(
        Scene::new()
            .env("ANTHROPIC_BASE_URL", URL)
            .env("ANTHROPIC_API_KEY", KEY)
            .option("--api", "anthropic"),
    )
}

pub const ASK: &str = r#"
url = os.environ["ANTHROPIC_BASE_URL"]
response = start("POST", url + "/v1/messages", "{}", x_api_key=os.environ["ANTHROPIC_API_KEY"])
print(response.status, response.getheader("x-echo"), response.read().decode())
"#;

#[test]
fn the_server_gets_the_key_and_nothing_in_the_sandbox_does() {
    let (scene, api) = with_model();
    let scene = scene.env("COPY", format!("Bearer {KEY}"));
    let tool = r#"print(sh("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n'; curl -s -d '{}' $ANTHROPIC_BASE_URL/v1/messages"))"#;
    let run = scene.run(&agent(&scene, &format!("{ASK}{tool}"))).succeeded();
    assert_eq!(api.first_lines(), ["POST /v1/messages"]);
    assert_has(&api.seen()[0], &format!("x-api-key: {KEY}"));
    assert_has(&run.stdout, &format!("x-api-key: {}", "*".repeat(KEY.len())));
    assert_has(&run.stdout, "COPY=Bearer sandwatch-placeholder-for-ANTHROPIC_API_KEY");
    assert_has(&run.stdout, "that API is for the harness alone");
    assert_no_key(&run);
    let request = json!({"method": "POST", "path": "/v1/messages"});
    run.events.one(json!({"request": request, "domain": "api.example.com", "verdict": "allowed", "origin": "harness"}));
    run.alerts.one(json!({"rule": "egress_denied", "severity": "warning", "blocked": true}));
    run.assert_replays();
}

#[test]
fn a_login_passes_through_and_tools_cannot_open_it_by_any_name() {
    let (scene, api) = with_model();
    let scene = scene.without_env("ANTHROPIC_API_KEY");
    scene.write(scene.home().join(".claude/.credentials.json"), "old-login");
    let program = format!(
        r#"
login = os.path.expanduser("~/.claude/.credentials.json")
ask("POST", os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", "{{}}", authorization="Bearer " + open(login).read())
print(sh(f"cat {{login}}; ln {{login}} linked; cat linked"))
open(login + ".tmp", "w").write("{KEY}")
os.rename(login + ".tmp", login)
print(sh(f"cat {{login}}; mv {{login}} ~/.claude/other; cat ~/.claude/other; mv ~/.claude/other moved; cat moved"))
print(sh("echo fine > ~/.claude/notes; cat ~/.claude/notes"))
"#
    );
    let run = scene.run(&agent(&scene, &program)).succeeded();
    assert_has(&api.seen()[0], "authorization: Bearer old-login");
    assert_eq!(run.stdout.matches("Operation not permitted").count(), 5, "{}", run.stdout);
    assert_has(&run.stdout, "fine");
    assert_no_key(&run);
    run.alerts.some(json!({"rule": "file_denied", "severity": "warning", "blocked": true}));
}

#[test]
fn it_goes_through_the_hosts_proxy_and_the_sandbox_does_not() {
    let (scene, api) = with_model();
    let squid = Squid::start();
    let scene = scene
        .env("https_proxy", Squid::ADDRESS)
        .env("http_proxy", Squid::ADDRESS)
        .env("no_proxy", "example.net");
    let run = scene.run(&agent(&scene, &format!("{ASK}print(os.environ['NO_PROXY'])"))).succeeded();
    assert_has(&run.stdout, "example.net,127.83.87.1");
    assert_eq!(api.first_lines(), ["POST /v1/messages"]);
    sandwatch_tests::wait_until("the proxy's log", || squid.log().contains("api.example.com:443"));
}

#[test]
fn a_server_that_is_not_trusted_gets_no_key() {
    let (scene, api) = with_model();
    let scene = scene.without_env("SSL_CERT_FILE");
    let run = scene.run(&agent(&scene, ASK)).succeeded();
    assert_has(&run.stdout, "502");
    assert_has(&run.stdout, "can't reach https://api.example.com: invalid peer certificate");
    assert!(api.seen().is_empty());
}

#[test]
fn a_key_that_the_sandbox_would_see_anyway_is_refused() {
    let (scene, _) = with_model();
    assert_has(
        &scene.run(&["echo", KEY]).exited(125).stderr,
        "arguments hold the key in $ANTHROPIC_API_KEY",
    );
    let scene = scene.policy(&format!("[[apis]]\nurl = '{URL}'\nkey_file = '/etc/key'"));
    assert_has(&scene.run(&["true"]).exited(125).stderr, "is for the daemon");
}

#[test]
fn the_key_of_an_entry_that_serves_nothing_stays_outside() {
    let policy = "[[apis]]\nurl_env = 'FORGE'\nkey_env = 'FORGE_TOKEN'\nfor = 'tools'";
    let scene = Scene::new().policy(policy).env("FORGE_TOKEN", KEY);
    let run = scene.sh("env").succeeded();
    assert_no_key(&run);
    assert_has(&run.stderr, "$FORGE_TOKEN is kept from the command");
}
