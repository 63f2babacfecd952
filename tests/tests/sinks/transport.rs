//! Private CAs, proxies and secrets.

use std::fs;

use sandwatch_tests::Process;

use super::{receiver::OK, *};

const SECURE: &str = "198.51.100.1:8443";

/// Its certificate is from a CA of its own, which is in `ca.pem` beside the config.
fn secure_receiver(scene: &Scene) -> Receiver {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for rest in [
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        "-subj /CN=hook -keyout hook.key -out hook.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:198.51.100.1 -addext basicConstraints=CA:FALSE",
    ] {
        let mut openssl = scene.command("openssl");
        openssl.current_dir(scene.root()).args(new.split(' ')).args(rest.split_whitespace());
        let made = openssl.output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    Receiver::with_tls(SECURE, &scene.root().join("hook.pem"), &scene.root().join("hook.key"))
}

#[test]
fn a_private_ca_is_trusted_only_once_it_is_named() {
    let scene = scene();
    let (hook, url) = (secure_receiver(&scene), format!("https://{SECURE}/"));
    let daemon = Daemon::start(&scene, &config(&sink("webhook", &url, "")));
    let alert = raise(&daemon, 1..2).remove(0);
    daemon.wait_until("the log says what to do", || daemon.stderr().contains("set `ca_file`"));
    assert!(hook.posts().is_empty());
    daemon.reconfigure(&config(&sink("webhook", &url, "ca_file = 'ca.pem'")));
    delivered(&daemon, &hook, &alert);
}

#[test]
fn a_real_proxy_is_used_from_the_config_and_from_the_environment() {
    let scene = scene().env("HTTPS_PROXY", "http://user:word@127.0.0.1:3128");
    let (hook, settings) = (secure_receiver(&scene), scene.root().join("proxy.conf"));
    fs::write(&settings, "Port 3128\nListen 127.0.0.1\nBasicAuth user word\nLogLevel Connect\n")
        .unwrap();
    let mut command = scene.command("tinyproxy");
    let proxy = Process::start(command.arg("-dc").arg(settings), &scene.root().join("proxy"));
    let sinks = [
        ("environment", ""),
        ("config", "proxy = 'http://user:word@127.0.0.1:3128'"),
        ("refused", "proxy = 'http://user:wrong@127.0.0.1:3128'"),
    ]
    .map(|(name, proxy)| {
        let rest = format!("name = '{name}'\nca_file = 'ca.pem'\n{proxy}");
        sink("webhook", &format!("https://{SECURE}/{name}"), &rest)
    });
    let daemon = Daemon::start(&scene, &config(&sinks.concat()));
    raise(&daemon, 1..2);
    let got = |path| hook.posts().iter().any(|post| post.path == path);
    daemon.wait_until("both arrive", || got("/environment") && got("/config"));
    daemon.wait_until("one is refused", || daemon.stderr().contains("the proxy refused"));
    assert!(!got("/refused"));
    assert_eq!(proxy.stdout().matches("Established connection to host").count(), 2);
}

#[test]
fn secrets_come_from_files_can_be_rotated_and_are_kept_nowhere() {
    let scene = scene().env("SANDWATCH_LOG", "trace");
    let write = |name, text: &str| fs::write(scene.root().join(name), text).unwrap();
    write("url", &format!("http://{HOOK}/SECRET-path?key=SECRET-query\n"));
    write("token", "SECRET-old\n");
    write("headers", "# For the gateway.\r\nX-Key: SECRET-header\r\n");
    let hook = Receiver::answering(HOOK, |post, _| {
        if post.headers["authorization"] == "Bearer SECRET-new" { OK } else { "401 Unauthorized" }
    });
    let sink = "[[sinks]]\nkind = 'webhook'\nurl_file = 'url'\n\
        bearer_token_file = 'token'\nheaders_file = 'headers'";
    let daemon = Daemon::start(&scene, &config(sink));
    let alert = raise(&daemon, 1..2).remove(0);
    daemon.wait_until("the log says what to do", || daemon.stderr().contains("check the token"));
    write("token", "SECRET-new");
    let post = delivered(&daemon, &hook, &alert);
    assert_eq!(post.path, "/SECRET-path?key=SECRET-query");
    assert_eq!(post.headers["x-key"], "SECRET-header");
    assert_eq!(post.headers["idempotency-key"], hook.posts()[0].headers["idempotency-key"]);

    let mut kept = daemon.stderr() + &daemon.get("/metrics").1;
    daemon.stop(libc::SIGTERM);
    for file in fs::read_dir(daemon.state_dir()).unwrap() {
        kept += &String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap_or_default());
    }
    assert!(!kept.contains("SECRET"));
}

#[test]
fn a_check_finds_a_missing_token() {
    let scene = scene();
    let sink = sink("webhook", "http://127.0.0.1:1/", "bearer_token_file = 'absent'");
    let checked =
        Daemon::stopped(&scene, &config(&sink)).command().arg("--check").output().unwrap();
    let said = String::from_utf8(checked.stderr).unwrap();
    assert!(!checked.status.success() && said.contains("`bearer_token_file`"), "{said}");
}
