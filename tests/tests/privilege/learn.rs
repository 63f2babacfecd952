//! `policy learn`, `policy audit` and `baseline_deviation`, on sessions of the real harnesses.

use std::{ffi::OsStr, fs, process::Output};

use sandwatch_tests::{
    Dnsmasq, Finished, HttpServer, Scene, Value, Zone,
    harness::{Call, Claude, Codex, Conversation, Gemini, Harness, McpServer, Model},
    json, sandwatch,
};

const USUAL: &str = "Update the project";
const STRAY: &str = "Do something new";
const AUDITING: &str = "version = 1\nmode = \"audit\"\n[egress]\ndeny = [\"ads.example.com\"]\n";
const DOWNLOAD: &str = "curl -sS -o index.html http://packages.example.com/";
const BUILD: &str =
    "#!/bin/sh\nmkdir -p out\nname=out/check-$(date +%N)\ncp /usr/bin/true $name\n$name\n";

type Argv = dyn Fn(&str) -> Vec<String>;

/// A project, the servers that it uses, and one that it does not.
struct Project {
    scene: Scene,
    git: HttpServer,
    packages: HttpServer,
    other: HttpServer,
    _dns: Dnsmasq,
    _model: Model,
    argv: Box<Argv>,
}

impl Project {
    fn new(
        harness: impl Harness + 'static,
        scene: Scene,
        usual: Vec<Call>,
        stray: Vec<Call>,
    ) -> Self {
        let zone = Zone::new()
            .host("git.example.com", "192.0.2.10")
            .host("packages.example.com", "192.0.2.11");
        let dns = zone
            .host("other.example.com", "192.0.2.12")
            .host("ads.example.com", "192.0.2.13")
            .serve();
        scene.write(scene.home().join(".gitconfig"), "[user]\nname = T\nemail = t@example.com\n");
        scene.write(scene.home().join(".aws/credentials"), "[default]\n");
        scene.write("build.sh", BUILD);
        scene.write("../site/index.html", "hello\n");
        scene.prepare(
            "git init -q -b main; git commit -q --allow-empty -m start; git clone -q --bare . ../site/app.git
             git -C ../site/app.git update-server-info; git remote add origin http://git.example.com/app.git",
        );
        let [git, packages, other] = ["192.0.2.10", "192.0.2.11", "192.0.2.12"]
            .map(|ip| HttpServer::new(ip, &scene.root().join("site")));
        let shared = vec![
            harness.shell("call_fetch", "git fetch origin 2>&1 | tail -1"),
            harness.shell("call_download", DOWNLOAD),
            harness.shell("call_build", "./build.sh"),
        ];
        let other_host = harness.shell("call_other", "curl -sS http://other.example.com/");
        let model = Model::new(vec![
            Conversation::new(USUAL, [shared, usual].concat()),
            Conversation::new(STRAY, [vec![other_host], stray].concat()),
        ]);
        let scene = harness.configure(scene, &model).policy(AUDITING);
        let argv = Box::new(move |prompt: &str| harness.argv(prompt));
        Self { scene, git, packages, other, _dns: dns, _model: model, argv }
    }

    fn run(&self, prompt: &str) -> Finished {
        self.scene.run(&(self.argv)(prompt)).succeeded()
    }

    /// Runs the usual session in audit mode, and puts what is learned from it in force.
    fn learn(&self) -> (Finished, String) {
        let audited = self.run(USUAL);
        audited.alerts.some(json!({"rule": "egress_denied", "blocked": false}));
        let [stored, recorded] =
            [("--state-dir", "state"), ("--recording", "record")].map(|(option, name)| {
                text(&policy(&self.scene, "learn", &[&option, &audited.folder.join(name)]), 0)
            });
        assert_eq!(stored, recorded);
        fs::write(self.scene.root().join("policy.toml"), &stored).unwrap();
        (audited, stored)
    }

    /// The same session again does the same, with no denial and no alert.
    fn repeats(&self, draft: &str) {
        let before = [&self.git, &self.packages].map(HttpServer::connections);
        fs::remove_file(self.scene.work().join("index.html")).unwrap();
        let again = self.run(USUAL);
        let denied =
            again.events.filter(|it| it["verdict"].is_string() && it["verdict"] != "allowed");
        assert!(
            denied.is_empty() && again.alerts.is_empty(),
            "{denied:?}{:?}{draft}",
            again.alerts
        );
        assert!(self.git.connections() > before[0] && self.packages.connections() > before[1]);
        assert_eq!(self.scene.read("index.html"), "hello\n");
    }

    fn strays(&self) -> Finished {
        let run = self.run(STRAY);
        run.events.some(json!({"kind": "dns", "domain": "other.example.com", "verdict": "denied"}));
        assert_eq!(self.other.connections(), 0);
        run
    }
}

fn policy(scene: &Scene, action: &str, words: &[&dyn AsRef<OsStr>]) -> Output {
    let words = words.iter().map(std::convert::AsRef::as_ref);
    scene.command(sandwatch()).args(["policy", action]).args(words).output().unwrap()
}

#[track_caller]
fn text(output: &Output, code: i32) -> String {
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert_eq!(output.status.code(), Some(code), "{stdout}{stderr}");
    stdout.into_owned()
}

fn complaints(output: &Output, code: i32) -> String {
    text(output, code);
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn claude_code_with_its_hook_learns_egress_for_each_command_and_passes_an_audit() {
    let (claude, scene) = (Claude::default(), Scene::new());
    let server = McpServer::git().proxied(&scene);
    let usual = vec![
        Call::new(
            "call_notes",
            "Write",
            json!({"file_path": scene.path("notes.md"), "content": "a\n"}),
        ),
        claude.shell("call_tidy", "rm notes.md"),
        server.call("call_status", "git_status", json!({"repo_path": scene.work()})),
    ];
    let stray = vec![
        claude.shell("call_borrow", "git fetch origin; curl -sS http://git.example.com/"),
        claude.shell("call_new", "cp /usr/bin/id out/id && out/id && ./build.sh && uname"),
    ];
    let settings = McpServer::settings(&[&server]).to_string();
    let mut project = Project::new(claude, scene, usual, stray);
    project.argv = Box::new(move |prompt| {
        let more = ["mcp__git", "--mcp-config", &settings].map(str::to_owned);
        [Claude::default().argv(prompt), more.into()].concat()
    });
    let scene = &project.scene;
    scene.prepare(&format!("{} hook install claude", scene.program("sandwatch")));

    let (audited, draft) = project.learn();
    for expected in [
        "[harness]\negress = [\n  \"127.0.0.1:",
        "command = \"git fetch *\"\negress = [\"git.example.com:80\"]",
        "command = \"curl *\"\negress = [\"packages.example.com:80\"]",
        "\"./out/check-*\"",
        "\"~/.aws\"",
        "name = \"mcp__git__git_status\"\nprograms = [\"/usr/",
    ] {
        assert!(draft.contains(expected), "{expected} is not in {draft}");
    }
    assert!(!draft.contains("[egress]"), "{draft}");
    project.repeats(&draft);

    let stray = project.strays();
    let deviations = stray.alerts.latest().some(json!({"rule": "baseline_deviation"}));
    deviations.all(json!({"severity": "warning", "call": {"id": "call_new"}}));
    let programs: Vec<_> = deviations.iter().map(|it| it["evidence"][0]["exe"].clone()).collect();
    assert_eq!(programs, [scene.path("out/id"), "/usr/bin/uname".into()]);
    stray.assert_replays();

    audits(scene, &audited, &draft);
}

fn audits(scene: &Scene, run: &Finished, draft: &str) {
    let (state, record) = (run.folder.join("state"), run.folder.join("record"));
    let careful = text(&policy(scene, "audit", &[&"../policy.toml", &"--state-dir", &state]), 0);
    assert!(
        careful.contains("mcp__git__git_status (1 call: allow)")
            && careful.ends_with("\n0 findings\n")
    );

    scene.write(
        "loose.toml",
        "[egress]\nallow = [\n'*.example.com:80',\n'old.example.org:443',\n'unix:/run/docker.sock']\n\
         [[tools]]\nname = 'Bash'\ncommand = 'npm publish *'\negress = ['registry.example.org:443']\n",
    );
    let ask =
        |option: &str, path| policy(scene, "audit", &[&"loose.toml", &"--json", &option, path]);
    let report = text(&ask("--state-dir", &state), 1);
    assert_eq!(report, text(&ask("--recording", &record), 1));
    let report: Value = serde_json::from_str(&report).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let kinds: Vec<_> = findings
        .iter()
        .map(|it| format!("{} {}", it["line"], it["kind"].as_str().unwrap()))
        .collect();
    let expected = [
        "3 wildcard",
        "3 secrets_and_send",
        "3 secrets_and_send",
        "4 unused",
        "5 unused",
        "5 host_service",
        "6 unused",
    ];
    assert_eq!(kinds, expected, "{report:#}");
    let bash = &report["tools"][0];
    assert_eq!((&bash["name"], &bash["may"]["programs"]), (&json!("Bash"), &Value::Null));
    assert_eq!(bash["did"]["egress"], json!(["git.example.com:80", "packages.example.com:80"]));

    scene.write("bad.toml", "mode = 'loud'");
    for (words, problem) in [
        (["bad.toml", "--recording", "none"], "bad.toml:1"),
        (["loose.toml", "--recording", "build.sh"], "not a sandwatch recording"),
        (["loose.toml", "--state-dir", "out"], "there is no history"),
    ] {
        let [file, option, value] = words;
        assert!(
            complaints(&policy(scene, "audit", &[&file, &option, &value]), 2).contains(problem)
        );
    }

    let write = |more: &str| {
        policy(scene, "learn", &[&"--recording", &record, &"-o", &"loose.toml", &more])
    };
    assert!(complaints(&write("--no-jail"), 1).contains("loose.toml exists"));
    assert!(scene.read("loose.toml").starts_with("[egress]"));
    text(&write("--force"), 0);
    assert_eq!(scene.read("loose.toml"), draft);
}

fn learns_from_logs_alone(harness: impl Harness + 'static) -> Project {
    let project = Project::new(harness, Scene::new(), Vec::new(), Vec::new());
    let (_, draft) = project.learn();
    let allowed = draft.split_once("[egress]").unwrap().1.split_once("\n]").unwrap().0;
    assert!(
        allowed.contains("\"git.example.com:80\"")
            && allowed.contains("\"packages.example.com:80\"")
    );
    assert!(!allowed.contains("127.0.0.1") && !draft.contains("command ="), "{draft}");
    project.repeats(&draft);
    project
}

#[test]
fn codex_in_logs_alone_runs_again_under_what_was_learned_and_gets_no_other_host() {
    learns_from_logs_alone(Codex::default()).strays();
}

#[test]
fn gemini_cli_in_logs_alone_runs_again_under_what_was_learned() {
    learns_from_logs_alone(Gemini::default());
}

#[test]
fn what_was_denied_or_raised_an_alert_is_left_out_and_holes_are_told() {
    let scene = Scene::new();
    let zone = Zone::new()
        .host("packages.example.com", "192.0.2.11")
        .host("other.example.com", "192.0.2.12");
    let _dns = zone.host("ads.example.com", "192.0.2.13").serve();
    let _servers =
        ["192.0.2.11", "192.0.2.12", "192.0.2.13"].map(|ip| HttpServer::new(ip, scene.root()));
    let log = scene.path("calls.jsonl");
    let scene = scene.policy(AUDITING).option("--tool-log", &log);
    let script = r#"exec 3>>calls.jsonl
        tell() { printf '{"type":"%s","id":"%s","session":"s1","time":%s,"tool":"shell","input":{"command":"%s"}}\n' "$1" "$2" "$EPOCHREALTIME" "$3" >&3; }
        call() { tell call "$1" "$2"; sh -c "$2" 3>&-; tell result "$1"; }
        call c1 'curl -s http://packages.example.com/'
        call c2 'curl -s http://ads.example.com/'
        curl -s http://other.example.com/ 3>&-; true"#;
    let run = scene.run(&["bash", "-c", script]).succeeded();
    let (state, record) = (run.folder.join("state"), run.folder.join("record"));

    let learned = policy(&scene, "learn", &[&"s1", &"--no-jail", &"--state-dir", &state]);
    let (draft, notes) = (text(&learned, 0), complaints(&learned, 0));
    let granted = draft.split_once("# Left out:").unwrap().0;
    assert!(
        granted.contains("\"packages.example.com:80\"") && !granted.contains("[files]"),
        "{draft}"
    );
    assert!(!granted.contains("ads.") && !granted.contains("other."), "{draft}");
    for note in [
        "ads.example.com:80, which line 4 of its policy denies",
        "unexplained_process: ",
        "other.example.com:80, ",
    ] {
        assert!(notes.contains(&format!("left out: {note}")), "{note} is not in {notes}");
    }
    assert!(!notes.contains("warning"), "{notes}");

    let whole = fs::read(&record).unwrap();
    let cut = scene.write("cut.rec", &whole[..whole.len() - 5]);
    assert!(
        complaints(&policy(&scene, "learn", &[&"--recording", &cut]), 0)
            .contains("stops before its run did")
    );
    let onto_itself = policy(&scene, "learn", &[&"--recording", &cut, &"--force", &"-o", &cut]);
    assert!(complaints(&onto_itself, 1).contains("would overwrite the recording"));
    assert!(
        complaints(&policy(&scene, "learn", &[&"nosuch", &"--state-dir", &state]), 1)
            .contains("no session")
    );
}
