//! Over TLS, directly and through Squid, where the denied name has the allowed one's address.

use sandwatch_tests::{HttpServer, Scene, Squid, Zone, json, mounts, tls, toolchains};

const GOOD: &str = "good.example.com";
const OTHER: &str = "other.example.com";
const SHARED: &str = "192.0.2.10";
const PAGE: &str = "echo welcome > index.html";

/// Runs `command`, which prints `welcome`, on each `$HOST` in each way. Each run has a folder and a HOME of its own.
#[track_caller]
fn check(publish: &str, command: &str) {
    let path = format!("{}:/usr/bin:/bin", toolchains::rust());
    let mut scene = Scene::new()
        .env("PATH", path)
        .policy(&format!("egress.allow = ['{GOOD}:443', '{}']", Squid::IP));
    let _dns = Zone::new().host(GOOD, SHARED).serve();
    // So the lookup of the denied name succeeds.
    mounts::replace("/etc/hosts", &format!("127.0.0.1 localhost\n{SHARED} {OTHER}\n"));
    let site = toolchains::publish(&scene, publish, &format!("https://{GOOD}"));
    let server = HttpServer::secure(SHARED, &site, tls::certify(&scene, &[GOOD, OTHER]));
    for name in [
        "SSL_CERT_FILE",
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "PIP_CERT",
        "NODE_EXTRA_CA_CERTS",
        "CARGO_HTTP_CAINFO",
    ] {
        let authority = scene.root().join("ca.pem");
        scene = scene.env(name, authority);
    }
    let squid = Squid::start();
    for is_proxied in [false, true] {
        if is_proxied {
            scene = scene.env("https_proxy", format!("http://{}", Squid::ADDRESS));
        }
        let run = |host| {
            scene.sh(&format!(
                "cd $(mktemp -d); HOME=$PWD HOST={host}; getent hosts {GOOD}; exec 2>&1; {command}"
            ))
        };
        let allowed = run(GOOD).succeeded();
        assert!(allowed.stdout.contains("welcome"), "{}", allowed.stdout);
        allowed.events.none(json!({"kind": "connect", "domain": GOOD, "verdict": "denied"}));
        assert_eq!(
            allowed.events.has(json!({"domain": GOOD, "proxy": Squid::ADDRESS})),
            is_proxied
        );

        let before = server.speakers();
        let denied = run(OTHER);
        // 124 is that of `timeout`: the client must fail by itself.
        assert!(
            !denied.stdout.contains("welcome") && denied.status.code() != Some(124),
            "{}",
            denied.stdout
        );
        denied
            .events
            .some(json!({"kind": "connect", "domain": OTHER}))
            .some(json!({"verdict": "denied"}));
        assert_eq!(server.speakers(), before);
    }
    assert!(squid.log().contains(GOOD) && !squid.log().contains(OTHER), "{}", squid.log());
}

#[test]
fn curl() {
    check(PAGE, "timeout 50 curl -fsS https://$HOST/");
}

#[test]
fn curl_with_a_proxy_and_a_password_of_its_own() {
    let scene = Scene::new().policy(&format!("egress.allow = ['{GOOD}:80', '{}']", Squid::IP));
    let _dns = Zone::new().host(GOOD, SHARED).host(OTHER, SHARED).serve();
    let server = HttpServer::new(SHARED, &toolchains::publish(&scene, PAGE, ""));
    let _squid = Squid::start();
    // With `--proxy-anyauth` it first asks with no password.
    let curl = format!("curl -fsS -x {} -U me:dummy --proxy-anyauth", Squid::GUARDED);
    let run = scene.sh(&format!(
        "for how in '' -p; do {curl} $how {GOOD}; {curl} $how {OTHER} || echo refused; done"
    ));
    assert_eq!(run.stdout, "welcome\nrefused\n".repeat(2), "{}", run.stderr);
    assert_eq!(server.speakers(), 2);
}

#[test]
fn git() {
    check(
        "git init -q repo; cd repo; echo welcome > note; git add note
         git -c user.name=a -c user.email=a@example.com commit -qm first; git update-server-info",
        "timeout 50 git clone -q https://$HOST/repo/.git copy && cat copy/note",
    );
}

#[test]
fn pip() {
    check(
        toolchains::WHEEL,
        "PIP_CONFIG_FILE=/dev/null timeout 50 python3 -m pip install --disable-pip-version-check --retries 1 \
           --index-url https://$HOST/simple --target here greet && python3 here/greet.py",
    );
}

#[test]
fn npm() {
    check(
        toolchains::NPM_PACKAGE,
        // npm retries every failure, by default for 70 s. `sandwatch init` shortens that in the same way.
        "timeout 50 npm install --fetch-retry-maxtimeout 2000 --fetch-retry-mintimeout 1000 --no-audit --no-update-notifier --registry https://$HOST/ --prefix . greet \
           && node node_modules/greet",
    );
}

#[test]
fn cargo() {
    check(
        toolchains::CRATE,
        "cargo new -q --vcs none app; cd app; echo 'greet = { version = \"1\", registry = \"own\" }' >> Cargo.toml
         CARGO_NET_RETRY=1 CARGO_REGISTRIES_OWN_INDEX=sparse+https://$HOST/ timeout 50 cargo fetch \
           && cat ~/.cargo/registry/src/*/greet-1.0.0/src/lib.rs",
    );
}

#[test]
fn go() {
    check(
        toolchains::GO_MODULE,
        "GOPROXY=https://$HOST GOSUMDB=off GOFLAGS=-modcacherw timeout 50 go mod download example.com/greet@v1.0.0 \
           && cat go/pkg/mod/example.com/greet@v1.0.0/note",
    );
}

#[test]
fn java() {
    check(
        r"echo welcome > index.html; echo 'class Fetch { public static void main(String[] url) throws Exception {
             new java.net.URI(url[0]).toURL().openStream().transferTo(System.out); } }' > Fetch.java; javac Fetch.java",
        "keytool -importcert -noprompt -file $SSL_CERT_FILE -keystore trust -storepass secret
         timeout 50 java -Djavax.net.ssl.trustStore=trust -Djavax.net.ssl.trustStorePassword=secret -cp ../../site \
           ${https_proxy:+-Dhttps.proxyHost=192.0.2.31 -Dhttps.proxyPort=3128} Fetch https://$HOST/",
    );
}

#[test]
fn chromium() {
    check(
        PAGE,
        "timeout 50 chromium --headless --no-sandbox --disable-gpu --ignore-certificate-errors --user-data-dir=profile \
           --dump-dom https://$HOST/ 2> /dev/null",
    );
}
