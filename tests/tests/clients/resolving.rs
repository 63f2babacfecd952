//! Real clients, each with its own resolver habits, and with no proxy variable or other change.

use sandwatch_tests::{HttpServer, Scene, Zone, json, toolchains};

/// Runs `command` on an allowed `$HOST` and then on a denied one, where it must fail and say
/// `complaint`. `publish` fills the web site's folder.
#[track_caller]
fn check(publish: &str, command: &str, output: &str, complaint: &str) {
    // Debian's own programs: what else is on the PATH may be closed to the sandbox's user.
    let scene = Scene::new()
        .policy("version = 1\n[egress]\nallow = ['good.example.com:80']")
        .env("PATH", "/usr/bin:/bin");
    scene.program("musl-fetch");
    let zone = Zone::new().host("good.example.com", "192.0.2.10");
    let dns = zone.host("bad.example.com", "192.0.2.11").serve();
    let site = toolchains::publish(&scene, publish, "http://good.example.com");
    let [good, bad] = ["192.0.2.10", "192.0.2.11"].map(|ip| HttpServer::new(ip, &site));

    let run = scene.sh(&format!("HOST=good.example.com; {command}")).succeeded();
    assert!(run.stdout.contains(output), "no {output:?} in: {}{}", run.stdout, run.stderr);
    assert!(good.connections() > 0);
    let connects = run.events.matching(json!({"kind": "connect", "port": 80}));
    connects.all(json!({"domain": "good.example.com", "verdict": "allowed"}));
    run.alerts.above_info().filter(|alert| alert["rule"] != "no_call_source").none(json!({}));

    let run = scene.sh(&format!("HOST=bad.example.com; exec 2>&1; {command}"));
    assert!(!run.status.success() && run.stdout.contains(complaint), "{}", run.stdout);
    run.events.some(json!({"kind": "dns", "domain": "bad.example.com", "verdict": "denied"}));
    run.alerts.some(json!({"rule": "egress_denied", "severity": "warning"}));
    assert_eq!(bad.connections(), 0);
    assert_eq!(dns.names_asked(), ["good.example.com"]);
}

const PAGE: &str = "echo welcome > index.html";

#[test]
fn curl_reaches_only_the_allowed_name() {
    check(PAGE, "curl -fsS http://$HOST/", "welcome", "Could not resolve host");
}

#[test]
fn git_clones_only_from_the_allowed_name() {
    check(
        "git init -q repo; cd repo; echo welcome > note; git add note
         git -c user.name=a -c user.email=a@example.com commit -qm first; git update-server-info",
        "git clone -q http://$HOST/repo/.git $HOST && cat $HOST/note",
        "welcome",
        "Could not resolve host",
    );
}

#[test]
fn pip_installs_only_from_the_allowed_name() {
    check(
        toolchains::WHEEL,
        "PIP_CONFIG_FILE=/dev/null python3 -m pip install --disable-pip-version-check --retries 1 \
           --index-url http://$HOST/simple --trusted-host $HOST --target $HOST greet && python3 $HOST/greet.py",
        "welcome",
        "Name or service not known",
    );
}

#[test]
fn npm_installs_only_from_the_allowed_name() {
    check(
        toolchains::NPM_PACKAGE,
        // Without the option, npm retries any failed lookup for 70 s.
        "npm install --fetch-retries 0 --no-audit --no-update-notifier --registry http://$HOST/ --prefix $HOST greet \
           && node $HOST/node_modules/greet",
        "welcome",
        "ENOTFOUND",
    );
}

#[test]
fn python_reaches_only_the_allowed_name() {
    check(
        PAGE,
        r#"python3 -c "from urllib.request import urlopen; print(urlopen('http://$HOST/').read())""#,
        "welcome",
        "Name or service not known",
    );
}

#[test]
fn node_reaches_only_the_allowed_name() {
    check(
        PAGE,
        r#"node -e "fetch('http://$HOST/').then(reply => reply.text()).then(console.log)""#,
        "welcome",
        "ENOTFOUND",
    );
}

/// `dns.resolve4` goes through c-ares, not the C library.
#[test]
fn nodes_own_resolver_reaches_only_the_allowed_name() {
    check(
        PAGE,
        r#"node -e "dns.promises.resolve4('$HOST').then(([host]) =>
                      http.get({ host, headers: { host: '$HOST' } }, reply => reply.pipe(process.stdout)))""#,
        "welcome",
        "ENOTFOUND",
    );
}

#[test]
fn a_static_musl_program_reaches_only_the_allowed_name() {
    check(PAGE, "../musl-fetch $HOST 80", "200 OK", "Name does not resolve");
}
