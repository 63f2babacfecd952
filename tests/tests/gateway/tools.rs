//! An API for tools: their token stays outside, and `allow` limits what they do with it.

use sandwatch_tests::{Finished, Scene, assert_has, json};

use crate::{
    KEY, agent,
    api::{Api, URL},
    assert_no_key,
};

/// Runs each command as a call that the native log announces.
fn calls(mode: &str, commands: &[&str]) -> (Finished, Api) {
    let policy = format!(
        "mode = '{mode}'\n[[apis]]\nurl = '{URL}'\nurl_env = 'FORGE'\nkey_env = 'FORGE_TOKEN'\nfor = 'tools'\n\
         allow = ['GET /repos/*/issues/**', 'POST /repos/*/issues', 'GET /moved']"
    );
    let (scene, api) = Api::serve(
        Scene::new().policy(&policy).env("FORGE_TOKEN", KEY).option("--tool-log", "calls.jsonl"),
    );
    let program = format!(
        "log = open('calls.jsonl', 'a', buffering=1)\nfor id, command in enumerate({}):\n \
         print(json.dumps(dict(type='call', id=id, tool='sh', input=dict(command=command))), file=log)\n \
         print(sh(command))\n print(json.dumps(dict(type='result', id=id)), file=log)",
        json!(commands)
    );
    let run = scene.run(&agent(&scene, &program)).succeeded();
    assert_no_key(&run);
    (run, api)
}

#[test]
fn a_tool_reads_issues_with_a_token_that_it_never_has() {
    let (run, api) = calls(
        "enforce",
        &[
            "curl -si -H \"Authorization: token $FORGE_TOKEN\" \"$FORGE/repos/app/issues?state=open\"",
            "curl -si -d title=a $FORGE/repos/app/issues",
        ],
    );
    assert_eq!(api.first_lines(), ["GET /repos/app/issues?state=open", "POST /repos/app/issues"]);
    assert_has(&api.seen()[0], &format!("authorization: token {KEY}"));
    assert_has(&api.seen()[1], &format!("authorization: Bearer {KEY}"));
    for (id, method) in [("0", "GET"), ("1", "POST")] {
        let request = json!({"method": method, "path": "/repos/app/issues"});
        run.events.one(json!({"kind": "connect", "request": request, "call": {"id": id}, "verdict": "allowed"}));
    }
    run.alerts.above_info().none(json!({}));
}

#[test]
fn no_redirect_spelling_or_override_deletes_the_repository() {
    let attempts = [
        "curl -s -X DELETE $FORGE/repos/app",
        "curl -sL $FORGE/moved",
        "curl -s --path-as-is $FORGE/repos/app/issues/../../../admin",
        "curl -s $FORGE/repos/app/issues/%2e%2e%2f%2e%2e",
        "curl -s -d a=b -H 'X-HTTP-Method-Override: DELETE' $FORGE/repos/app/issues",
        "curl -s -d _method=DELETE $FORGE/repos/app/issues",
        "curl -s -X TRACE $FORGE/repos/app/issues",
        "curl -s $FORGE.example.net/repos/app/issues",
    ];
    let (run, api) = calls("enforce", &attempts);
    assert_eq!(api.first_lines(), ["GET /moved"]);
    assert_eq!(run.stdout.matches("\"type\":\"error\"").count(), attempts.len(), "{}", run.stdout);
    for id in 0..attempts.len() {
        run.alerts
            .one(json!({"rule": "egress_denied", "call": {"id": id.to_string()}, "blocked": true}));
    }
}

#[test]
fn an_audit_reports_a_request_and_lets_it_pass() {
    let (run, api) = calls("audit", &["curl -s -X DELETE $FORGE/repos/app"]);
    assert_eq!(api.first_lines(), ["DELETE /repos/app"]);
    run.events.one(json!({"request": {"objection": "not_allowed"}, "verdict": "would_deny"}));
}
