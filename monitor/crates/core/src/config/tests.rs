use std::path::Path;

use super::*;
use crate::model::{Identity, Metadata, Workload};

const FILE: &str = "/etc/sw/config.toml";

fn read(text: &str) -> Config {
    parse(Path::new(FILE), text).unwrap()
}

fn selector(keys: &str) -> Selector {
    read(&format!("[[sandboxes]]\n{keys}")).sandboxes.remove(0)
}

#[track_caller]
fn refused(text: &str, line: usize, cause: &str) {
    let error = parse(Path::new(FILE), text).unwrap_err();
    assert!(error.line == Some(line) && error.problem.contains(cause), "{text}: {error}");
}

#[test]
fn only_the_version_gives_the_defaults() {
    let config = read("version = 1");
    assert_eq!(config.state_dir, Path::new("/var/lib/sandwatch"));
    assert_eq!(config.listen.as_deref(), Some("127.0.0.1:9477"));
    assert_eq!((config.events, config.alerts, config.node), (None, None, None));
    assert_eq!(read("listen = 'off'").listen, None);
}

#[test]
fn every_key_is_read_however_the_file_was_saved() {
    let text = "state_dir = './state/'\nlisten = '[::]:1'\nnode = 'n1'\nevents = '/log/e'\nalerts = 'a'\n\
        [retention]\ndays = 2\n[[sandboxes]]\ncgroup = '/a/*'\npolicy = 'p.toml'\n\
        tool_logs = ['/logs/']\nprobes = ['cat /ready']\n\
        [[sinks]]\nkind = 'alertmanager'\nurls = ['http://127.0.0.1:9093']\n";
    let config = read(text);
    assert_eq!(config.state_dir.to_str(), Some("/etc/sw/state"));
    assert_eq!(config.events, Some("/log/e".into()));
    assert_eq!(config.alerts, Some("/etc/sw/a".into()));
    assert_eq!((config.retention.age.as_secs(), config.sinks.len()), (2 * 86_400, 1));
    let expected = Selector {
        cgroup: Some("/a/*".into()),
        policy: Some("/etc/sw/p.toml".into()),
        tool_logs: vec!["/logs".into()],
        probes: vec!["cat /ready".into()],
        file: FILE.into(),
        line: 8,
        ..Selector::default()
    };
    assert_eq!(config.sandboxes, [expected]);
    assert_eq!(read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), config);
}

#[test]
fn mistakes_name_their_line_and_cause() {
    refused("version = 2\nfuture = 1", 1, "config version 2");
    refused("\nstatedir = '/x'", 2, "did you mean `state_dir`?");
    refused("state_dir = '~/x'", 1, "not expanded");
    refused("events = ''", 1, "empty");
    refused("listen = ':9477'", 1, "an address and a port");
    refused("listen = '127.0.0.1:99999'", 1, "an address and a port");
    refused("cgroup = '/a/*'", 1, "belongs under [[sandboxes]]");
    refused("[egress]", 1, "belongs in a policy file");
    refused("[sandboxes]\ncgroup = '/a'", 1, "two brackets");
    refused("[[sandboxes]]\ncgroup = '/a'\nlisten = 'off'", 3, "belongs at the top");
    refused("[[sandboxes]]\ncgroup = '/a'\ntool_log = []", 3, "did you mean `tool_logs`?");
    refused("[[sandboxes]]\ncgroup = '/a'\ntool_logs = [\n'logs']", 4, "whole path");
    refused("[[sandboxes]]\ncgroup = '/a'\nprobes = ['*']", 3, "probe's command");
}

#[test]
fn a_selector_of_nothing_or_everything_is_refused() {
    for (keys, line, cause) in [
        ("policy = 'p'", 1, "everything"),
        ("container = '*'\nimage = '**'", 1, "everything"),
        ("cgroup = '/'", 2, "everything"),
        ("cgroup = '/*/a'", 2, "first component"),
        ("cgroup = 'a/*'", 2, "starts with a slash"),
        ("cgroup = '/a/'", 2, "nothing"),
        ("cgroup = '/a/../b'", 2, "nothing"),
        ("cgroup = '/a/**'", 2, "only wildcard"),
        ("cgroup = '/sandwatch/*'", 2, "nothing"),
        ("cgroup = '/sys/fs/cgroup/a'", 2, "mount point"),
        ("cgroup = '/a/b\u{200b}'", 2, "invisible"),
        ("container = ''", 2, "empty"),
        ("container = 'a|b'", 2, "only wildcard"),
        ("container = 'my agent'", 2, "without spaces"),
        ("namespace = 'Agents'", 2, "nothing"),
        ("pod = 'agents/one'", 2, "nothing"),
        ("labels = {}", 2, "empty"),
        ("labels = { example.com = 'a' }", 2, "in quotes if it has a dot"),
        ("labels = { 'a*' = 'a' }", 2, "exact"),
        ("labels = { 'a=b' = '*' }", 2, "exact"),
        ("labels = { a = true }", 2, "text in quotes"),
        ("labels.a = '*'\n[[sandboxes]]\nlabels = { a = 'b', c = 'd' }", 3, "line 1 matches first"),
        ("cgroup = '/a/*'\n[[sandboxes]]\ncgroup = '/a/b-*'", 3, "line 1 matches first"),
        ("namespace = 'a'\n[[sandboxes]]\nnamespace = 'a'\npod = 'b'", 3, "line 1 matches first"),
    ] {
        refused(&format!("[[sandboxes]]\n{keys}"), line, cause);
    }
    let narrow_first = "[[sandboxes]]\ncgroup = '/a/b-*'\n[[sandboxes]]\ncgroup = '/a/*'";
    assert_eq!(read(narrow_first).sandboxes.len(), 2);
}

#[test]
fn sizes_and_encodings_are_bounded() {
    let file = Path::new(FILE);
    let tables: Vec<_> = (0..4097).map(|n| format!("[[sandboxes]]\ncgroup = '/a/{n}'\n")).collect();
    assert_eq!(read(&tables[..4096].concat()).sandboxes.len(), 4096);
    refused(&tables.concat(), 8193, "at most 4096");
    refused(&format!("[[sandboxes]]\ncgroup = '/{}'", "a".repeat(255)), 2, "under 256");
    assert!(parse(file, &"#".repeat(MAX_BYTES + 1)).unwrap_err().problem.contains("1 MiB"));
    assert!(parse(file, "# soon\n").unwrap_err().problem.contains("empty"));
    assert_eq!(decode(file, b"version = 1\n# caf\xe9").unwrap_err().line, Some(2));
    assert_eq!(decode(file, b"v\0e\0").unwrap_err().line, Some(1));
}

#[test]
fn every_key_of_a_selector_must_match() {
    let workload = Workload {
        container_id: Some("abc123".into()),
        container: Some("coder".into()),
        pod: Some("run-7-x".into()),
        namespace: Some("agents".into()),
        image: None,
    };
    for (keys, expected) in [
        ("cgroup = '/k/*'", true),
        ("cgroup = '/k/*'\ncontainer = '*'", true),
        ("cgroup = '/j/*'\ncontainer = 'coder'", false),
        ("namespace = 'agents'\npod = 'run-*-x'", true),
        ("namespace = 'agents'\npod = 'run-*-7-x'", false),
        ("namespace = 'agent'", false),
        ("container = 'abc123'", true),
        ("container = 'a*'", false),
        ("container = 'coder'\nimage = '*'", false),
    ] {
        let identity = Identity { workload: workload.clone(), ..Identity::default() };
        assert_eq!(selector(keys).fit("/k/1", &identity) == Fit::Yes, expected, "{keys}");
    }
}

#[test]
fn what_a_runtime_has_not_told_is_unknown_and_not_absent() {
    let workload = Workload { container_id: Some("c".into()), ..Workload::default() };
    let untold = Identity { workload, ..Identity::default() };
    let labels = Some([("app".into(), "coder".into())].into());
    let metadata = Metadata { labels, images: Some(vec!["agent:1".into()]) };
    let told = Identity { metadata, ..untold.clone() };
    for (keys, if_told, if_untold) in [
        ("labels = { app = 'cod*' }", Fit::Yes, Fit::Unknown("labels")),
        ("labels = { app = 'coder', team = '*' }", Fit::No, Fit::Unknown("labels")),
        ("image = 'agent'", Fit::Yes, Fit::Unknown("image")),
        ("image = 'other'", Fit::No, Fit::Unknown("image")),
        ("image = 'agent'\npod = 'a'", Fit::No, Fit::No),
    ] {
        let fits = [&told, &untold, &Identity::default()].map(|it| selector(keys).fit("/k", it));
        assert_eq!(fits, [if_told, if_untold, Fit::No], "{keys}");
    }
}

#[test]
fn a_fragment_adds_tables_after_the_configs_own_and_nothing_else() {
    let mut config = read("include = ['conf.d/*.toml']\n[[sandboxes]]\nnamespace = 'a'");
    let include = config.includes[0].clone();
    assert_eq!((include.folder.to_str(), include.file()), (Some("/etc/sw/conf.d"), None));
    assert_eq!(
        ["a.toml", ".a.toml", "a.toml~"].map(|it| include.matches(it)),
        [true, false, false]
    );
    let fragment = |text: &str| [("/etc/sw/conf.d/b.toml".into(), text.into())];
    config.add_fragments(&fragment("[[sandboxes]]\r\nnamespace = 'b'\r\npolicy = 'p'")).unwrap();
    let add = |text| config.clone().add_fragments(&fragment(text));
    add("# [[sandboxes]]\n").unwrap();
    for (text, cause) in [
        ("[[sandboxes]]\nnamespace = 'a'\npod = 'b'", "/etc/sw/config.toml:2 matches first"),
        ("listen = 'off'", "b.toml:1: `listen` belongs in the main config"),
        ("", "empty"),
        ("mode = 'audit'", "keep policies where"),
        ("include = []", "belongs in the main config"),
        ("[[sandboxes]]\npod = 'c'\nposted_calls = true", "b.toml:1: `posted_calls` needs"),
    ] {
        let error = add(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(config.sandboxes[1].policy, Some("/etc/sw/conf.d/p".into()));
    refused("include = ['*/a.toml']", 1, "in the file's name");
    refused("include = ['conf.d/']", 1, "conf.d/*.toml");
}

#[test]
fn an_image_matches_however_its_runtime_spells_it() {
    for (pattern, image, expected) in [
        ("python", "docker.io/library/python:3", true),
        ("docker.io/library/python:3*", "python:3.13", true),
        ("team/agent:latest", "team/agent", true),
        ("example.com:5000/agent", "example.com:5000/agent:2@sha256:ab", true),
        ("example.com/agent@sha256:ab", "example.com/agent:2@sha256:ab", true),
        ("example.com/*", "example.com/team/agent:2", true),
        ("agent", "example.com/agent", false),
        ("python", "python-slim", false),
        ("python:3", "python:3.13", false),
    ] {
        let found = Pattern::parse(pattern).unwrap().matches_image(image);
        assert_eq!(found, expected, "{pattern} {image}");
    }
}
