//! Prometheus metrics. No label takes a value that the sandbox chose.

use std::{
    collections::VecDeque,
    io,
    net::{Shutdown, TcpListener, TcpStream},
    os::fd::AsFd,
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use axum::{Router, http::header::CONTENT_TYPE, routing::get, serve::ListenerExt};
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry, TEXT_FORMAT, TextEncoder};

use super::{Sink, recent::RecentIds};
use crate::model::{
    Alert, Detail, Event, Method, Origin, Output, Rule, SandboxInfo, Severity, Status, Verdict,
};

const MAX_CONNECTIONS: usize = 32;
const NO_METHOD: &str = "none";
const RELOADED: &str = "ok";
const REFUSED: &str = "error";

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    events: IntCounterVec,
    attributions: IntCounterVec,
    connections: IntCounterVec,
    lookups: IntCounterVec,
    reloads: IntCounterVec,
    alerts: IntCounterVec,
    calls: IntCounter,
    lost_events: IntCounter,
    bad_log_lines: IntCounter,
    unreadable_logs: IntCounter,
    counted: Arc<Mutex<RecentIds>>,
}

impl Metrics {
    pub fn new() -> anyhow::Result<Self> {
        let registry = Registry::new_custom(Some("sandwatch".into()), None)?;
        let family = |name, help, labels: &[&str]| -> prometheus::Result<_> {
            let family = IntCounterVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(family.clone()))?;
            Ok(family)
        };
        let counter = |name, help| -> prometheus::Result<_> {
            let counter = IntCounter::new(name, help)?;
            registry.register(Box::new(counter.clone()))?;
            Ok(counter)
        };
        let build =
            Opts::new("build_info", "Always 1.").const_label("version", env!("CARGO_PKG_VERSION"));
        let build = IntGauge::with_opts(build)?;
        build.set(1);
        registry.register(Box::new(build))?;
        let metrics = Self {
            events: family("events_total", "Events, by kind.", &["kind"])?,
            attributions: family(
                "attributions_total",
                "Kernel events, by their origin and by how they were tied to a call.",
                &["origin", "method"],
            )?,
            connections: family(
                "connections_total",
                "Attempts at egress, by verdict.",
                &["verdict"],
            )?,
            lookups: family("dns_lookups_total", "Lookups of names, by verdict.", &["verdict"])?,
            reloads: family(
                "policy_reloads_total",
                "Reloads of the policy, by status.",
                &["status"],
            )?,
            alerts: family(
                "alerts_total",
                "Alerts, without their repeats.",
                &["rule", "severity"],
            )?,
            calls: counter("calls_total", "Tool calls.")?,
            lost_events: counter("lost_events_total", "Events that the kernel had to drop.")?,
            bad_log_lines: counter(
                "bad_log_lines_total",
                "Lines of tool-call logs that were skipped.",
            )?,
            unreadable_logs: counter("unreadable_logs_total", "Failures to read a tool-call log.")?,
            counted: Arc::default(),
            registry,
        };
        metrics.start_at_zero();
        Ok(metrics)
    }

    /// `increase()` misses the first step of a series that was absent before it.
    fn start_at_zero(&self) {
        for kind in Detail::KINDS {
            self.events.with_label_values(&[kind]);
        }
        for origin in Origin::ALL {
            self.attributions.with_label_values(&[origin.name(), NO_METHOD]);
        }
        for method in Method::ALL {
            self.attributions.with_label_values(&[Origin::Call.name(), method.name()]);
        }
        for verdict in Verdict::ALL {
            self.connections.with_label_values(&[verdict.name()]);
            self.lookups.with_label_values(&[verdict.name()]);
        }
        for status in [RELOADED, REFUSED] {
            self.reloads.with_label_values(&[status]);
        }
        for rule in Rule::ALL {
            for severity in Severity::ALL {
                self.alerts.with_label_values(&[rule.name(), severity.name()]);
            }
        }
    }

    /// Answers `GET /metrics` on a thread of its own, for as long as the process lives.
    pub fn serve(&self, listener: TcpListener) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        // Idle clients must not use up the monitor's descriptors, so the oldest makes way for the newest.
        let mut clients = VecDeque::new();
        let listener = listener.tap_io(move |client| {
            clients.extend(client.as_fd().try_clone_to_owned().map(TcpStream::from));
            if clients.len() > MAX_CONNECTIONS
                && let Some(oldest) = clients.pop_front()
            {
                let _ = oldest.shutdown(Shutdown::Both);
            }
        });
        let metrics = self.clone();
        let page = move || std::future::ready(([(CONTENT_TYPE, TEXT_FORMAT)], metrics.render()));
        let routes = Router::new().route("/metrics", get(page));
        let serve = move || runtime.block_on(async { axum::serve(listener, routes).await });
        thread::Builder::new().name("metrics".into()).spawn(serve).map(drop)
    }

    fn render(&self) -> String {
        // Encoding fails only for a family with no name or no series, and `new` makes none such.
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    fn event(&self, event: &Event) {
        self.events.with_label_values(&[event.detail.kind()]).inc();
        let count = event.count.unwrap_or(1);
        match &event.detail {
            Detail::Call { .. } => return self.calls.inc(),
            Detail::Loss => return self.lost_events.inc_by(count),
            Detail::Result { .. } => return,
            Detail::Policy { status, .. } => {
                let status = if *status == Status::Ok { RELOADED } else { REFUSED };
                return self.reloads.with_label_values(&[status]).inc();
            }
            Detail::Dns(dns) if !dns.incidental => {
                self.lookups.with_label_values(&[dns.verdict.name()]).inc_by(count);
            }
            Detail::Connect(connect) if connect.local.is_none() && !connect.inbound => {
                self.connections.with_label_values(&[connect.verdict.name()]).inc_by(count);
            }
            _ => {}
        }
        if let Some(origin) = event.origin {
            let method = event.call.as_ref().map_or(NO_METHOD, |call| call.method.name());
            self.attributions.with_label_values(&[origin.name(), method]).inc();
        }
    }

    fn alert(&self, alert: &Alert) {
        if self.counted.lock().unwrap_or_else(PoisonError::into_inner).insert(&alert.id) {
            self.alerts.with_label_values(&[alert.rule.name(), alert.severity.name()]).inc();
        }
    }
}

impl Sink for Metrics {
    fn write(&mut self, _: &SandboxInfo, output: &Output) -> io::Result<()> {
        match output {
            Output::Event(event) => self.event(event),
            Output::Alert(alert) => self.alert(alert),
            Output::Log(news) if news.line.is_some() => self.bad_log_lines.inc(),
            Output::Log(_) => self.unreadable_logs.inc(),
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use regex::Regex;
    use serde_json::{Value, json};

    use super::*;
    use crate::output::samples::{alert, call, connect, event, exec, lookup, reload};

    fn served(metrics: &Metrics) -> std::net::SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let addr = listener.local_addr().unwrap();
        metrics.serve(listener).unwrap();
        addr
    }

    fn scrape(addr: std::net::SocketAddr) -> String {
        let mut stream = TcpStream::connect(addr).unwrap();
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: example.com\r\nConnection: close\r\n\r\n")
            .unwrap();
        io::read_to_string(stream).unwrap()
    }

    #[test]
    fn a_scrape_shows_what_was_written() {
        let mut metrics = Metrics::new().unwrap();
        let addr = served(&metrics);
        for output in [
            call("c1", "curl"),
            exec("c1", "/usr/bin/curl"),
            connect("c1", "192.0.2.1", "denied"),
            lookup("c1", "example.com", "denied"),
            reload(Some("bad")),
            alert("a", "warning", 1),
            alert("b", "warning", 4),
            alert("a", "warning", 9),
            event("", &json!({"kind": "loss", "count": 17, "origin": null})),
        ] {
            metrics.write(&SandboxInfo::default(), &output).unwrap();
        }
        let page = scrape(addr);
        for series in [
            r#"events_total{kind="exec"} 1"#,
            r#"events_total{kind="listen"} 0"#,
            r#"attributions_total{method="command",origin="call"} 3"#,
            r#"dns_lookups_total{verdict="denied"} 1"#,
            r#"policy_reloads_total{status="error"} 1"#,
            r#"policy_reloads_total{status="ok"} 0"#,
            r#"connections_total{verdict="denied"} 1"#,
            r#"alerts_total{rule="egress_denied",severity="warning"} 2"#,
            r#"alerts_total{rule="event_loss",severity="critical"} 0"#,
            "calls_total 1",
            "lost_events_total 17",
            "bad_log_lines_total 0",
        ] {
            assert!(page.contains(&format!("\nsandwatch_{series}\n")), "{series} is not in {page}");
        }
    }

    #[test]
    fn the_dashboard_queries_only_series_that_exist() {
        let page = Metrics::new().unwrap().render();
        let dashboard: Value =
            serde_json::from_str(include_str!("../../../dashboards/sandwatch.json")).unwrap();
        let pattern = |text| Regex::new(text).unwrap();
        let (metric, grouping) = (pattern(r"sandwatch_\w+"), pattern(r"by \((.*?)\)"));
        let matcher = pattern(r#"(\w+)!?=("\w+")"#);
        let targets = dashboard["panels"].as_array().unwrap().iter().map(|panel| &panel["targets"]);
        for target in targets.flat_map(|targets| targets.as_array().unwrap()) {
            let query = target["expr"].as_str().unwrap();
            let name = metric.find(query).expect(query).as_str();
            let of_metric = |line: &&str| line.split(['{', ' ']).next() == Some(name);
            let series: String = page.lines().filter(of_metric).collect();
            assert!(!series.is_empty() && metric.find_iter(query).count() == 1, "{query}");
            for label in grouping.captures(query).iter().flat_map(|found| found[1].split(", ")) {
                assert!(series.contains(&format!("{label}=")), "{query}");
            }
            for found in matcher.captures_iter(query) {
                assert!(series.contains(&format!("{}={}", &found[1], &found[2])), "{query}");
            }
        }
    }

    #[test]
    fn the_manual_lists_every_metric() {
        let manual = include_str!("../../../docs/metrics.md");
        for family in Metrics::new().unwrap().registry.gather() {
            assert!(manual.contains(&format!("`{}`", family.name())), "{}", family.name());
        }
    }

    #[test]
    fn idle_clients_make_way_for_a_scrape() {
        let addr = served(&Metrics::new().unwrap());
        let mut idle: Vec<_> =
            (0..MAX_CONNECTIONS).map(|_| TcpStream::connect(addr).unwrap()).collect();
        assert!(scrape(addr).starts_with("HTTP/1.1 200"));
        assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    }
}
