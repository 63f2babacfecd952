mod egress;
mod including;

use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::{harness::tests::SPECS, model::PolicySource};

fn load(bytes: &[u8]) -> Result<Policy, PolicyError> {
    Policy::parse(&decode(bytes)?, SPECS)
}

fn decode(bytes: &[u8]) -> Result<PolicySource, PolicyError> {
    let env =
        [("HOME", "/home/me/"), ("RUN", "/run/user/7"), ("EMPTY", ""), ("BUS", "unix:path=/b")];
    let env = env.map(|(name, value)| (name.into(), value.into()));
    source("policy.toml", bytes, Path::new("/src/[app]"), &env)
}

fn policy(text: &str) -> Policy {
    load(text.as_bytes()).unwrap()
}

fn problem(text: &str) -> String {
    load(text.as_bytes()).unwrap_err().to_string()
}

fn allows(policy: &Policy, peer: &str, who: Who) -> bool {
    let peer: std::net::SocketAddr = peer.parse().unwrap();
    policy.allows(peer.ip(), peer.port(), who)
}

const SAMPLE: &str = r#"version = 1
mode = "audit" # café
[egress]
allow = ["192.0.2.0/24:5432", "[2001:db8::1]:8000-8999", "198.51.100.1", "198.51.100.1/32"]
deny = ["192.0.2.7"]
[harness]
egress = ["203.0.113.1:443", "192.0.2.7"]
"#;

#[test]
fn only_listed_addresses_and_ports_are_allowed() {
    let policy = policy(SAMPLE);
    for peer in ["192.0.2.255:5432", "[2001:db8::1]:8000", "[2001:db8::1]:8999", "198.51.100.1:0"] {
        assert!(allows(&policy, peer, Who::Tool), "{peer}");
    }
    for peer in ["192.0.3.0:5432", "192.0.2.1:5433", "[2001:db8::1]:9000", "127.0.0.1:80"] {
        assert!(!allows(&policy, peer, Who::Harness), "{peer}");
    }
    assert_eq!(policy.address_rules.len(), 6, "the repeated entry counts once");
}

#[test]
fn the_harness_list_is_not_for_tools_and_deny_beats_both() {
    let policy = policy(SAMPLE);
    assert!(allows(&policy, "203.0.113.1:443", Who::Harness));
    assert!(!allows(&policy, "203.0.113.1:443", Who::Tool));
    assert!(!allows(&policy, "192.0.2.7:5432", Who::Harness));
    assert!(!allows(&policy, "[::ffff:192.0.2.7]:5432", Who::Tool));
}

#[test]
fn mapped_addresses_are_ipv4_and_ipv6_ranges_do_not_cover_them() {
    let policy = policy("egress.allow = ['::/0', '[::ffff:192.0.2.0/120]:80']");
    assert_eq!(policy.address_rules[1].net.to_string(), "192.0.2.0/24");
    assert!(allows(&policy, "192.0.2.9:80", Who::Tool));
    assert!(!allows(&policy, "198.51.100.1:80", Who::Tool));
    assert!(!allows(&policy, "[::ffff:198.51.100.1]:80", Who::Tool));
}

#[test]
fn an_entry_prints_as_it_parses() {
    for text in [
        "192.0.2.1",
        "192.0.2.0/24:1-9",
        "2001:db8::1",
        "[2001:db8::/32]:443",
        "::/0",
        "2001:db8::1:0/112",
    ] {
        assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
    }
}

#[test]
fn a_bad_entry_is_named_with_its_line_and_cause() {
    assert_eq!(
        problem("[egress]\nallow = [\n  '::1',\n  'example.com:99999',\n]"),
        r#"policy.toml:4: "example.com:99999": a port is 1 to 65535"#
    );
    for (entry, cause) in [
        ("192.0.2.1:0", "1 to 65535"),
        ("192.0.2.1:", "1 to 65535"),
        ("192.0.2.1:9-1", "1-9"),
        ("192.0.2.7/24", "192.0.2.0/24"),
        ("192.0.2.0/33", "0 to 32"),
        ("192.0.2.010", "not an IP address"),
        ("", "not an IP address"),
        ("2001:db8::1:8000-8999", "needs brackets"),
    ] {
        let problem = problem(&format!("egress.deny = ['{entry}']"));
        assert!(problem.contains(cause), "{problem}");
    }
}

#[test]
fn mistakes_get_a_line_and_a_hint() {
    for (text, expected) in [
        ("[egress]\nalow = []", ":2: unknown key `egress.alow`; did you mean `allow`?"),
        (
            "\n[rules.egres_denied]",
            ":2: unknown key `rules.egres_denied`; did you mean `egress_denied`?",
        ),
        ("# nothing\n", "policy.toml: the policy is empty"),
        ("mode = \u{201c}audit\u{201d}", ":1: not valid TOML: write a straight quote"),
        ("version\u{a0}= 1", "write a plain space in place of the character U+00A0"),
        ("mode = 'Audit'", "did you mean `audit`?"),
        ("[aprovals]", "did you mean `approvals`?"),
        ("[egress]\nmode = 'audit'", ":2: `mode` belongs at the top"),
        ("[egress]\nallow = '::1'", ":2: `egress.allow`: expected a list"),
        ("new = 1\nversion = 2", ":2: policy version 2"),
        ("[egress]\n[egress]", ":2: not valid TOML"),
        ("rules.outlived_call.except = [{ path = '/a' }]", "needs a `reason`"),
        ("rules.outlived_call.except = [{ reason = 'r' }]", "needs a `program`"),
        ("rules.outlived_call.except = [{ program = 'ssh', reason = 'r' }]", "starts with `/`"),
    ] {
        assert!(problem(text).contains(expected), "{}", problem(text));
    }
}

#[test]
fn what_cannot_be_enforced_is_refused() {
    let newer = problem("version = 2");
    assert!(newer.contains("not supported by this version"), "{newer}");
    let defaults = policy("default_action = 'allow'\nrules.egress_denied.response = 'none'");
    assert_eq!(defaults.mode(), Mode::Enforce);
}

#[test]
fn a_bom_crlf_and_utf16_mean_the_same_as_a_clean_file() {
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let little: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [windows.as_bytes(), &little, &big] {
        let loaded = load(bytes).unwrap();
        assert_eq!((loaded.mode(), loaded.entries()), (Mode::Audit, policy(SAMPLE).entries()));
    }
}

#[test]
fn binary_and_oversized_files_are_refused() {
    assert_eq!(load(b"\n# caf\xe9").unwrap_err().line, Some(2));
    assert!(problem("m\0o\0").contains("UTF-8"));
    assert!(problem(&"\n".repeat(MAX_BYTES + 1)).contains("at most 4 MiB"));
}

fn excepted(fields: &str, exe: &str, mut event: Value) -> bool {
    let policy = policy(&format!("rules.outlived_call.except = [{{ {fields}, reason = 'r' }}]"));
    let common = json!({"schema": 1, "id": "e", "time": "2026-01-05T10:00:00Z", "sandbox": "s",
        "exe": exe, "verdict": "allowed"});
    event.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    let event = serde_json::from_value(event).unwrap();
    assert!(!policy.excepts(Rule::UndeclaredEffect, &event));
    policy.excepts(Rule::OutlivedCall, &event)
}

#[test]
fn path_patterns_know_the_starting_folder_and_home() {
    for (pattern, path, expected) in [
        (".", "/src/[app]/a/b", true),
        (".", "/src/a", false),
        (".", "/src/[app]/../x", false),
        ("./*.log", "/src/[app]/a.log", true),
        ("./*.log", "/src/[app]/b/a.log", false),
        ("../lib/", "/src/lib/x", true),
        ("~/.cache/**", "/home/me/.cache/a/b", true),
        ("**/.env", "/a/b/.env", true),
        ("/tmp/a", "/tmp/ab", false),
    ] {
        let event = json!({"kind": "file", "op": "write", "path": path});
        assert_eq!(
            excepted(&format!("path = '{pattern}'"), "/x", event),
            expected,
            "{pattern} {path}"
        );
    }
}

#[test]
fn a_rename_is_excepted_only_if_both_names_are() {
    let rename = |from| json!({"kind": "file", "op": "rename", "path": "/tmp/b", "from": from});
    assert!(excepted("path = '/tmp'", "/x", rename("/tmp/a")));
    assert!(!excepted("path = '/tmp'", "/x", rename("/etc/a")));
}

#[test]
fn every_field_of_an_exception_must_match() {
    let fields = "program = '**/ssh', host = '192.0.2.0/24:22'";
    let connect =
        |port| json!({"kind": "connect", "proto": "tcp", "addr": "192.0.2.1", "port": port});
    assert!(excepted(fields, "/usr/bin/ssh", connect(22)));
    assert!(!excepted(fields, "/usr/bin/ssh", connect(23)));
    assert!(!excepted(fields, "/usr/bin/curl", connect(22)));
    assert!(!excepted(fields, "/usr/bin/ssh", json!({"kind": "exit", "code": 0})));
}

#[test]
fn a_severity_applies_to_its_own_rule() {
    let policy = policy("[rules.egress_denied]\nseverity = 'critical'");
    assert_eq!(policy.severity(Rule::EgressDenied), Some(Severity::Critical));
    assert_eq!(policy.severity(Rule::EventLoss), None);
}

#[test]
fn a_host_exception_covers_a_name_s_lookups_and_connections() {
    let fields = "host = '*.Example.com:443'";
    let lookup = |domain| json!({"kind": "dns", "domain": domain});
    let connect = |domain, port| json!({"kind": "connect", "proto": "tcp", "addr": "192.0.2.1", "port": port, "domain": domain});
    assert!(excepted(fields, "/x", lookup("a.example.com")));
    assert!(excepted(fields, "/x", connect("a.example.com", 443)));
    assert!(!excepted(fields, "/x", connect("a.example.com", 80)));
    assert!(!excepted(fields, "/x", connect("example.com", 443)));
    assert!(!excepted(fields, "/x", lookup(r"a\.example.com")));
    assert!(excepted("host = '192.0.2.1'", "/x", connect("example.com", 443)));
}

#[test]
fn a_bad_detect_rule_is_refused_with_its_cause() {
    for (keys, cause) in [
        ("kind = 'file'", "1: a [[detect]] rule needs a `name`"),
        ("name = 'persistence'; kind = 'file'", "a built-in rule has this name"),
        ("name = 'My Rule'; kind = 'file'", "a-z, 0-9 and `_`"),
        ("name = 'a'; kind = 'files'", "did you mean `file`?"),
        ("name = 'a'; kind = 'exec'; op = 'write'", "4: `op` needs kind = \"file\""),
        ("name = 'a'; kind = 'file'; path = 'db/**'", "4: \"db/**\": a pattern starts with"),
        ("name = 'a'; kind = 'file'; paths = './a'", "did you mean `path`?"),
        ("name = 'a'; kind = 'file'; attack = '1546'", "such as T1546"),
    ] {
        let problem = problem(&format!("[[detect]]\n{}", keys.replace("; ", "\n")));
        assert!(problem.contains(cause), "{keys}: {problem}");
    }
    let policy = policy("[rules.mine]\nresponse = 'kill'\n[[detect]]\nname = 'mine'\nkind = 'dns'");
    assert!(policy.response("mine".parse().unwrap()).is_some());
}
