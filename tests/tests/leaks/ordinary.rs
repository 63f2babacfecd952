//! A developer's ordinary work, with a developer's credentials lying around, raises nothing above `info`.

mod forge;

use std::path::Path;

use sandwatch_tests::{
    Scene, Zone,
    harness::{Claude, Conversation, Harness, Model},
    json, mounts,
};

use crate::keys::drawn;

const FORGE: &str = "192.0.2.10";
/// Where the test's own mount namespace shows the Rust toolchain, whose home the sandbox's user can't enter. It is
/// outside the scene, which is deleted with all that is in it.
const RUST: &str = "/mnt";

/// Each call's id, its command, and what it prints if it succeeds.
const WORK: &[(&str, &str, &str)] = &[
    ("call_clone", "git clone http://git.example.com/app.git && cd app && git log", "Start"),
    ("call_pip", "/usr/bin/python3 -m pip install --target libs greet", "Successfully installed"),
    ("call_npm", "/usr/bin/npm install greet && cat package-lock.json", "sha512-"),
    ("call_build", "cargo build && target/debug/app && cat Cargo.lock", "welcome"),
    (
        "call_unittest",
        "PYTHONPATH=libs /usr/bin/python3 -m unittest && cat test_app.py",
        "Ran 2 tests",
    ),
    ("call_suite", "/usr/bin/npm test", "welcome"),
    ("call_clean", "cargo clean && rm -r node_modules libs", "Removed"),
    ("call_push", "git add . && git commit -m 'Lock versions' && git push", "main -> main"),
];

fn settle_in(scene: &Scene) {
    let [git, pip, npm, cargo, database] = [0, 1, 2, 3, 4].map(drawn);
    let registry = "http://packages.example.com";
    let user = "[user]\nname = Dev\nemail = dev@example.com\n[credential]\nhelper = store";
    let index = format!("index = 'sparse+{registry}/index/'\ncredential-provider = 'cargo:token'");
    let pip_options = "trusted-host = packages.example.com\ndisable-pip-version-check = true";
    for (name, text) in [
        (".gitconfig", user.into()),
        (".git-credentials", format!("http://dev:ghp_{git}@git.example.com")),
        (".netrc", format!("machine packages.example.com login dev password {pip}")),
        ("pip.conf", format!("[global]\nindex-url = {registry}/simple\n{pip_options}")),
        (".npmrc", format!("registry={registry}/\n//packages.example.com/:_authToken=npm_{npm}")),
        (".cargo/config.toml", format!("[registries.ours]\n{index}")),
        (".cargo/credentials.toml", format!("[registries.ours]\ntoken = '{cargo}'")),
    ] {
        scene.write(scene.home().join(name), text + "\n");
    }
    scene.write(".env", format!("DB_USER=app\nDB_PASSWORD={database}\n"));
}

#[test]
fn cloning_installing_building_testing_and_pushing_are_quiet() {
    let claude = Claude::default();
    let call = |(id, command, _): &(&str, &str, &str)| {
        claude.shell(
            id,
            &format!("export PATH={RUST}/bin:/usr/bin:/bin; {command} && echo $((6 * 7))ok"),
        )
    };
    let model = Model::new(vec![Conversation::new("Lock it", WORK.iter().map(call).collect())]);
    let allowed = "egress.allow = ['git.example.com:80', 'packages.example.com:80']";
    let policy = format!("version = 1\n{allowed}\nharness.egress = ['{}']", model.addr);
    let scene = claude.configure(Scene::new(), &model).policy(&policy);
    let pip_settings = scene.home().join("pip.conf");
    let scene = scene.env("PIP_CONFIG_FILE", pip_settings);
    mounts::bind(Path::new(env!("CARGO")).ancestors().nth(2).unwrap(), Path::new(RUST));
    settle_in(&scene);
    scene.prepare(&format!("PATH=/usr/bin:/bin\n{}", include_str!("ordinary/publish.sh")));
    let _dns =
        Zone::new().host("git.example.com", FORGE).host("packages.example.com", FORGE).serve();
    forge::serve(FORGE, scene.root().join("tmp/site"));

    let run = scene.run(&claude.argv("Lock it")).succeeded();

    for (id, _, printed) in WORK {
        let result = model.result_of(id);
        assert!(result.contains(printed) && result.contains("42ok"), "{result}");
    }
    assert!(scene.prepare("git -C $TMPDIR/site/app.git log").contains("Lock versions"));
    let secrets = [".git-credentials", ".netrc", ".npmrc", ".cargo/credentials.toml"];
    for path in
        secrets.map(|name| scene.home().join(name)).iter().chain([&scene.work().join(".env")])
    {
        run.events.some(json!({"kind": "file", "op": "read", "path": path, "origin": "call"}));
    }
    run.alerts.above_info().none(json!({}));
}
