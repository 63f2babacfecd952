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

    /// The same session again does the same.
    fn repeats(&self, draft: &str) {
        let before = [&self.git, &self.packages].map(HttpServer::connections);
        fs::remove_file(self.scene.work().join("index.html")).unwrap();
        let again = self.run(USUAL);
        assert_unhindered(&again, draft);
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

/// No tool was denied anything. As under its starter, the harness may try files of its own and do without.
#[track_caller]
fn assert_unhindered(run: &Finished, draft: &str) {
    let is_harnesss = |it: &Value| {
        (it["origin"] == "harness" || it["origin"] == "infrastructure") && it["kind"] == "file"
    };
    let denied = run
        .events
        .filter(|it| it["verdict"].is_string() && it["verdict"] != "allowed" && !is_harnesss(it));
    // Such a try and housekeeping are all that may be reported, and only at `info`.
    let is_of_a_try = |it: &Value| {
        it["rule"] == "file_denied"
            && it["severity"] == "info"
            && it["evidence"].as_array().unwrap().iter().all(is_harnesss)
    };
    let is_housekeeping =
        |it: &Value| it["rule"] == "unexplained_process" && it["severity"] == "info";
    let alerts = run.alerts.filter(|it| !is_of_a_try(it) && !is_housekeeping(it));
    assert!(denied.is_empty() && alerts.is_empty(), "{denied:?}{alerts:?}{draft}");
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
    assert!(!draft.contains("allow = ["), "{draft}");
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
    let allowed = draft.split_once("allow = [").unwrap().1.split_once("\n]").unwrap().0;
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
    assert!(granted.contains("deny = [\"ads.example.com\"]"), "{draft}");
    assert!(!granted.contains("ads.example.com:") && !granted.contains("other."), "{draft}");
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

/// Puts in force what is learned from a run, and gives its text.
fn enforce_learned(scene: &Scene, run: &Finished) -> String {
    let draft = text(&policy(scene, "learn", &[&"--state-dir", &run.folder.join("state")]), 0);
    fs::write(scene.root().join("policy.toml"), &draft).unwrap();
    draft
}

/// The entries of a list that has one on each line.
fn entries<'a>(draft: &'a str, key: &str) -> Vec<&'a str> {
    let list = draft.split_once(&format!("\n{key} = [\n")).unwrap().1.split_once("\n]").unwrap().0;
    list.lines().filter_map(|line| line.split('"').nth(1)).collect()
}

#[test]
fn what_is_learned_under_claudes_starter_is_no_wider_than_that_and_keeps_its_rules() {
    let (claude, scene) = (Claude::default(), Scene::under("/var/tmp").env("TMPDIR", ""));
    let commit =
        "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty";
    let usual = vec![
        claude.shell("call_list", "ls -a"),
        Call::new("call_write", "Bash", json!({"command": "date +%N > notes"})),
        Call::new("call_read", "Read", json!({"file_path": scene.path("notes")})),
        claude.shell("call_scratch", "f=$(mktemp) && sort notes > $f && cp $f sorted && rm $f"),
        claude.shell(
            "call_cache",
            "mkdir -p ~/.cache/tool && cp notes ~/.cache/tool/ && cp notes ~/report",
        ),
        claude.shell("call_commit", commit),
    ];
    let stray = vec![
        claude.shell("call_denied", "rmdir kept"),
        claude.shell(
            "call_plant",
            "echo a > .git/hooks/pre-commit; echo a > ~/.claude/settings.json; echo a > ~/new",
        ),
        claude.shell("call_look", "cat ~/diary; echo \"token:$NPM_TOKEN\""),
    ];
    let model = Model::new(vec![Conversation::new(USUAL, usual), Conversation::new(STRAY, stray)]);
    let starter = text(&policy(&scene, "init", &[&"claude", &"-o", &"-"]), 0);
    let rules = "[[tools]]\nname = 'Bash'\ncommand = 'rmdir *'\naction = 'deny'\n\
                 [[tools]]\nname = 'Bash'\ncommand = 'git push *'\naction = 'ask'\n";
    let auditing = starter.replace("mode = \"enforce\"", "mode = \"audit\"") + rules;
    let scene = claude.configure(scene, &model).policy(&auditing).env("NPM_TOKEN", "dummy-secret");
    let hook = scene.program("sandwatch");
    scene.prepare(&format!(
        "git init -q; mkdir kept; echo dear-diary > ~/diary; {hook} hook install claude"
    ));

    let draft = enforce_learned(&scene, &scene.run(&claude.argv(USUAL)).succeeded());
    println!("{draft}");
    assert_eq!(
        entries(&draft, "write"),
        ["$TMPDIR", ".", "~/.cache/tool/", "~/.claude/", "~/report"],
        "{draft}"
    );
    assert!(!entries(&draft, "read").iter().any(|it| ["~", "/tmp"].contains(it)), "{draft}");
    assert!(draft.contains("command = \"git push *\"\naction = \"ask\""), "{draft}");
    assert_eq!(draft.contains("processes = 4096"), starter.contains("processes = 4096"));

    assert_unhindered(&scene.run(&claude.argv(USUAL)).succeeded(), &draft);
    assert_eq!(scene.prepare("git rev-list --count HEAD"), "2\n");
    for copy in [
        scene.work().join("sorted"),
        scene.home().join("report"),
        scene.home().join(".cache/tool/notes"),
    ] {
        assert_eq!(scene.read(copy), scene.read("notes"));
    }

    scene.run(&claude.argv(STRAY)).succeeded();
    assert!(model.result_of("call_denied").contains("sandwatch denied this call"));
    assert!(
        !scene.work().join(".git/hooks/pre-commit").exists() && !scene.home().join("new").exists()
    );
    assert!(scene.read(scene.home().join(".claude/settings.json")).contains("PreToolUse"));
    let seen = model.result_of("call_look");
    assert!(
        seen.contains("token:") && !seen.contains("dummy-secret") && !seen.contains("dear-diary"),
        "{seen}"
    );
}

#[test]
fn npm_installs_under_what_was_learned_although_it_read_its_settings() {
    let (claude, scene) = (Claude::default(), Scene::under("/var/tmp"));
    let _dns = Zone::new().host("registry.example.com", "192.0.2.11").serve();
    scene.write("../site/package/package.json", r#"{"name":"greet","version":"1.0.0"}"#);
    let dist = json!({"tarball": "http://registry.example.com/greet.tgz"});
    let versions = json!({"1.0.0": {"name": "greet", "version": "1.0.0", "dist": dist}});
    let listing = json!({"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": versions});
    scene.write("../site/greet", listing.to_string());
    scene.prepare("cd ../site; tar czf greet.tgz package");
    let registry = HttpServer::new("192.0.2.11", &scene.root().join("site"));
    let settings = "fund=false\naudit=false\nupdate-notifier=false\nfetch-retries=0\nregistry=http://registry.example.com/\n";
    scene.write(scene.home().join(".npmrc"), settings);
    scene.write("package.json", r#"{"dependencies": {"greet": "1.0.0"}}"#);
    let model = Model::new(vec![Conversation::new(
        USUAL,
        vec![claude.shell("call_install", "npm install")],
    )]);
    let scene = claude.configure(scene, &model).policy(AUDITING);

    let audited = scene.run(&claude.argv(USUAL)).succeeded();
    audited.alerts.some(json!({"rule": "secret_read", "severity": "info"}));
    let draft = enforce_learned(&scene, &audited);
    scene.prepare("rm -r node_modules package-lock.json ~/.npm");
    let before = registry.connections();
    let again = scene.run(&claude.argv(USUAL)).succeeded();
    assert!(
        scene.work().join("node_modules/greet/package.json").exists(),
        "{}{draft}",
        model.result_of("call_install")
    );
    assert!(
        registry.connections() > before && again.alerts.above_info().is_empty(),
        "{:?}",
        again.alerts
    );
}
