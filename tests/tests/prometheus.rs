//! A real Prometheus scrapes the daemon, and runs the dashboard's queries and the alert rules.
#![cfg(test)]

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use sandwatch_tests::{Daemon, Process, Scene, Value, json};

const ADDRESS: &str = "127.0.0.1:9090";
const SELECTOR: &str = "[[sandboxes]]\ncgroup = '{parent}/*'\npolicy = 'policy.toml'\n";
/// Nothing listens there, in the test's own network.
const DENIED: &str = "tcp 192.0.2.1:443";

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../dashboards").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(shipped(name)).unwrap()
}

#[track_caller]
fn passes(command: &mut Command) {
    let output = command.output().expect("can't run promtool; `cargo xtask test` installs it");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&said));
}

struct Prometheus<'a> {
    scene: &'a Scene,
    process: Process,
}

impl<'a> Prometheus<'a> {
    /// Returns after the first scrape.
    fn scraping(scene: &'a Scene, daemon: &Daemon) -> Self {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [shipped("alerts.yml")],
            "scrape_configs": [{
                "job_name": "sandwatch",
                "static_configs": [{"targets": [daemon.url("").strip_prefix("http://")]}],
            }],
        });
        let files = scene.root().join("prometheus");
        fs::write(files.with_extension("yml"), config.to_string()).unwrap();
        let mut command = scene.command("prometheus");
        command.arg("--config.file").arg(files.with_extension("yml"));
        command.arg("--storage.tsdb.path").arg(&files).args(["--web.listen-address", ADDRESS]);
        let mut prometheus = Self { scene, process: Process::start(&mut command, &files) };
        prometheus.wait_for("up == 1");
        prometheus
    }

    /// Waits until the query gives series, and gives them.
    #[track_caller]
    fn wait_for(&mut self, query: &str) -> Vec<Value> {
        let mut curl = self.scene.command("curl");
        curl.args(["-s", "--data-urlencode", &format!("query={query}")]);
        curl.arg(format!("http://{ADDRESS}/api/v1/query"));
        let mut series = Vec::new();
        self.process.wait_until(query, |_| {
            // While it starts, it answers in plain text or not at all.
            let reply = serde_json::from_slice(&curl.output().unwrap().stdout);
            let reply: Value = reply.unwrap_or_default();
            assert_ne!(reply["errorType"], "bad_data", "{query}: {reply}");
            series = reply["data"]["result"].as_array().cloned().unwrap_or_default();
            !series.is_empty()
        });
        series
    }

    #[track_caller]
    fn number(&mut self, query: &str) -> f64 {
        self.wait_for(query)[0]["value"][1].as_str().unwrap().parse().unwrap()
    }
}

/// Each query, with its variables filled in as Grafana would.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read("sandwatch.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let ids: BTreeSet<_> = panels.iter().map(|panel| panel["id"].as_u64().unwrap()).collect();
    assert_eq!(ids.len(), panels.len());
    assert_eq!(dashboard["templating"]["list"][0]["name"], "datasource");
    let mut queries = Vec::new();
    for panel in panels.iter().filter(|panel| panel["type"] != "row") {
        assert_eq!(panel["datasource"]["uid"], "${datasource}", "{panel}");
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap().replace("$instance", ".*");
            queries.push(query.replace("$__rate_interval", "5m").replace("$__range", "1h"));
        }
    }
    queries
}

#[test]
fn promtool_passes_the_rules_and_sees_each_fire() {
    let promtool = || Command::new("promtool");
    passes(promtool().args(["check", "rules", "--lint-fatal"]).arg(shipped("alerts.yml")));
    passes(promtool().args(["test", "rules"]).arg(shipped("alerts.test.yml")));
    let (rules, tests) = (read("alerts.yml"), read("alerts.test.yml"));
    let manual = read("../docs/reference/metrics.md");
    let values = |key| rules.lines().filter_map(move |line| line.trim().strip_prefix(key));
    assert!(values("- alert: ").count() > 1);
    for name in values("- alert: ") {
        assert!(tests.contains(&format!("alertname: {name}\n        exp_alerts:")), "{name}");
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
    for cause in values("cause: ") {
        assert!(tests.contains(&format!("cause: {cause}")), "{cause}");
    }
}

#[test]
fn every_query_of_the_dashboard_has_data_and_every_rule_its_series() {
    let scene = Scene::new().policy("version = 1");
    let log = scene.path("calls.jsonl");
    let sink = "[[sinks]]\nkind = 'webhook'\nurls = ['http://127.0.0.1:9093']\n\
                [[sinks]]\nkind = 'otlp'\nurls = ['http://127.0.0.1:4318']\nevents = ['exec']";
    let daemon = Daemon::start(&scene, &format!("{SELECTOR}tool_logs = ['{log}']\n{sink}"));
    let mut prometheus = Prometheus::scraping(&scene, &daemon);
    assert_eq!((daemon.get("/readyz").0, daemon.get("/healthz").0), (200, 200));

    let name = "agent";
    let command = format!("{} {DENIED}", scene.actor());
    let call = json!({"type": "call", "id": "c1", "time": "NOW", "session": "s", "tool": "shell",
        "input": {"command": command}});
    let call = call.to_string().replace(r#""NOW""#, "%s");
    let script = format!(
        "now=$(date +%s.%N); printf '{call}\\n' $now >> {log}; sh -c '{command}'; kill -STOP $$"
    );
    let _agent = daemon.sh(name, &script);
    daemon.wait_for_alert(json!({"rule": "egress_denied", "call": {"id": "c1"}}));
    let isolated = daemon.cli(&["sandbox", "isolate", name, "--state-dir", "{state}"]);
    assert!(isolated.status.success(), "{isolated:?}");

    for query in [
        "sandwatch_calls_total == 1",
        r#"sandwatch_attributions_total{origin="call", method="command"} > 0"#,
        r#"sandwatch_connections_total{verdict="denied"} == 1"#,
        r#"sandwatch_actions_total{action="isolate", status="ok"} == 1"#,
        r#"sandwatch_sandboxes{mode="enforce", state="isolated"} == 1"#,
        &format!(r#"sandwatch_sandbox_state{{sandbox="{name}", state="isolated"}} == 1"#),
        r#"sandwatch_deliveries_total{sink="webhook", status="error"} > 0"#,
        "sandwatch_store_size_bytes > 0",
        "sandwatch_map_entries > 0",
    ] {
        prometheus.wait_for(query);
    }
    for query in dashboard_queries() {
        prometheus.wait_for(&query);
    }
    let rules = read("alerts.yml");
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for metric in words.filter(|word| word.starts_with("sandwatch_")).collect::<BTreeSet<_>>() {
        prometheus.wait_for(metric);
    }
    let page = File::open(scene.write("page", daemon.get("/metrics").1)).unwrap();
    passes(Command::new("promtool").args(["check", "metrics"]).stdin(page));
}

#[test]
fn brief_sandboxes_fire_a_rule_and_leave_no_series_behind() {
    let scene = Scene::new().policy("version = 1");
    let daemon = Daemon::start(&scene, SELECTOR);
    let mut prometheus = Prometheus::scraping(&scene, &daemon);
    prometheus.wait_for("sandwatch_map_entries");
    let all = r#"count({__name__=~"sandwatch_.+"})"#;
    let before = prometheus.number(all);

    let count = 20;
    for name in (0..count).map(|index| format!("brief-{index}")) {
        daemon.act(&name, DENIED).stepped("1");
        daemon.remove_cgroup(&name);
    }
    prometheus.wait_for(
        r#"ALERTS{alertname="SandwatchFinding", rule="egress_denied", alertstate="firing"}"#,
    );
    prometheus.wait_for(&format!(
        "count(max_over_time(sandwatch_sandbox_alerts_total[1h]) > 0) == {count}"
    ));
    prometheus.wait_for(&format!("{all} == {before}"));
    prometheus.wait_for("sum(sandwatch_sandboxes) == 0");
    prometheus.wait_for(&format!("sandwatch_sandboxes_seen_total == {count}"));
    prometheus
        .wait_for(&format!(r#"sum(sandwatch_alerts_total{{rule="egress_denied"}}) == {count}"#));
    let fired = prometheus.wait_for("count by (alertname) (max_over_time(ALERTS[1h]))");
    let fired: Vec<_> = fired.iter().map(|series| &series["metric"]["alertname"]).collect();
    // That one is pending until the first scrape.
    assert!(
        fired.iter().all(|name| *name == "SandwatchFinding" || *name == "SandwatchAbsent"),
        "{fired:?}"
    );

    daemon.stop(libc::SIGKILL);
    prometheus.wait_for(r#"ALERTS{alertname="SandwatchDown"}"#);
}
