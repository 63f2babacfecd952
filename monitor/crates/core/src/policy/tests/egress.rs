//! Names, sockets, inbound peers and proxies. Nothing here opens a socket.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use super::{decode, policy, problem};
use crate::policy::{Effect, Endpoint, Target, Who};
use crate::policy::{Policy, Resolved, proxy};

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn a_name_is_the_same_however_it_is_spelled() {
    for (written, meant) in [
        ("Example.COM.:443", "example.com:443"),
        ("*.BÜCHER.example", "*.xn--bcher-kva.example"),
        ("faß。example。", "xn--fa-hia.example"),
        ("_ldap._tcp.my_host.example:1-9", "_ldap._tcp.my_host.example:1-9"),
        ("r3---sn.1.example.com", "r3---sn.1.example.com"),
        ("db:5432", "db:5432"),
    ] {
        assert_eq!(written.parse::<Endpoint>().unwrap().to_string(), meant);
    }
}

#[test]
fn a_wildcard_covers_every_depth_below_and_nothing_else() {
    let policy = policy("egress.allow = ['*.example.com:443', 'example.net']");
    for name in ["a.example.com", "a.b.c.example.com", "example.net", r"a\\.example.com"] {
        assert!(policy.allows_name(name, Who::Tool), "{name}");
    }
    for name in [
        "example.com",
        "badexample.com",
        "a.example.com.example.org",
        "a.example.net",
        ".example.com",
        "",
        r"a\.example.com",
        r"a\\\.example.com",
        r"a\056example.com",
        r"a.example\.com",
        r"example\.net",
    ] {
        assert!(!policy.allows_name(name, Who::Harness), "{name}");
    }
}

#[test]
fn a_mistaken_name_is_told_what_to_write() {
    for (entry, advice) in [
        ("https://Example.com/a?b=c:1", r#"write "example.com:443""#),
        ("http://me:pw@example.com:8080", r#"write "example.com:8080""#),
        ("https://[2001:db8::1]/", r#"write "[2001:db8::1]:443""#),
        ("https://*.example.com", r#"write "*.example.com:443""#),
        ("example.com/simple/", r#"write "example.com""#),
        ("192.0.2.1:80/", r#"write "192.0.2.1:80""#),
        ("git@example.com:me/r.git", r#"write "example.com:22""#),
        ("localhost:3000", r#"write "127.0.0.1:3000" and "[::1]:3000""#),
        ("http://LOCALHOST./", r#"write "127.0.0.1:80""#),
        (".example.com", r#"write "*.example.com""#),
        ("*", "a wildcard needs a domain"),
        ("*:443", "a wildcard needs a domain"),
        ("a.*.example.com", "whole first label"),
        ("*example.com", "whole first label"),
        ("192.0.2.*", "write a range"),
        ("a..example.com", "before each dot"),
        ("a.example,b.example", "can't hold `,`"),
        ("0x7f000001", "not an IP address"),
        (&"a".repeat(64), "63 between"),
    ] {
        let problem = problem(&format!("egress.allow = ['{entry}']"));
        assert!(problem.contains(advice), "{problem}");
    }
}

#[test]
fn an_error_does_not_repeat_a_url_s_credentials() {
    for url in ["https://me:hunter2@example.com/", "https://hunter2@example.com/a?sig=hunter2"] {
        let problem = problem(&format!("egress.allow = ['{url}']"));
        assert!(
            problem.contains("https://…@example.com/") && !problem.contains("hunter2"),
            "{problem}"
        );
    }
}

const NAMES: &str = "[egress]
allow = ['*.example.com:400-500', 'a.example.com:501']
deny = ['a.example.com:443', '192.0.2.7',
  '*.old.example.com',
  'b.example.com:1-1000']
[harness]
egress = ['model.example.net:443']";

fn opened(policy: &Policy, name: &str, addr: &str) -> Vec<(std::ops::RangeInclusive<u16>, Effect)> {
    let grants = policy.name_grants(name, ip(addr), Resolved::Publicly);
    grants.into_iter().map(|it| (it.ports, it.effect)).collect()
}

#[test]
fn denied_names_and_ports_are_taken_out_of_a_grant() {
    let policy = policy(NAMES);
    let grants = |name| opened(&policy, name, "192.0.2.1");
    assert_eq!(grants("a.example.com"), [(400..=442, Effect::Allow), (444..=501, Effect::Allow)]);
    for name in ["b.example.com", "x.old.example.com"] {
        assert!(grants(name).is_empty() && !policy.allows_name(name, Who::Harness));
    }
    assert_eq!(grants("model.example.net"), [(443..=443, Effect::AllowHarness)]);
    assert!(policy.allows_name("model.example.net", Who::Harness));
    assert!(!policy.allows_name("model.example.net", Who::Tool));
}

#[test]
fn a_denied_address_beats_an_allowed_name_and_a_denial_knows_its_line() {
    let policy = policy(NAMES);
    let allows = |addr, name| policy.allows_peer(ip(addr), 443, name, Who::Tool);
    assert!(allows("192.0.2.1", Some("c.example.com")));
    assert!(!allows("192.0.2.7", Some("c.example.com")) && !allows("192.0.2.1", None));
    let line = |addr: Option<&str>, port, name| {
        policy.denied_by(addr.map(ip), port, Some(name)).map(|entry| entry.line)
    };
    assert_eq!(line(Some("192.0.2.7"), Some(443), "c.example.com"), Some(3));
    assert_eq!(line(Some("192.0.2.1"), Some(80), "a.example.com"), None);
    assert_eq!(line(None, None, "x.old.example.com"), Some(4));
    assert_eq!(line(None, None, "b.example.com"), Some(5));
    assert_eq!(line(None, None, "example.org"), None);
}

#[test]
fn a_name_opens_no_loopback_or_link_local_address_unless_that_is_allowed_too() {
    let by_name = policy("egress.allow = ['example.com']");
    for addr in [
        "127.0.0.1",
        "127.9.9.9",
        "::1",
        "::ffff:127.0.0.1",
        "169.254.7.7",
        "100.100.100.200",
        "fd00:ec2::254",
        "::ffff:169.254.7.7",
        "fe80::7",
        "0.0.0.0",
        "::",
        "224.0.0.7",
        "ff02::7",
        "255.255.255.255",
    ] {
        assert_eq!(opened(&by_name, "example.com", addr), [], "{addr}");
        assert!(!by_name.allows_peer(ip(addr), 80, Some("example.com"), Who::Harness), "{addr}");
        let both = policy(&format!("egress.allow = ['example.com', '{addr}']"));
        assert!(both.allows_peer(ip(addr), 80, Some("example.com"), Who::Tool), "{addr}");
    }
    assert!(by_name.allows_peer(ip("10.0.0.1"), 80, Some("example.com"), Who::Tool));
}

#[test]
fn each_of_ten_thousand_entries_holds() {
    let name = |n| format!("host{n}.example.com");
    let entries: Vec<_> = (1..=10_000).map(|n| format!("'*.{}:{n}'", name(n))).collect();
    let policy = policy(&format!("egress.allow = [{}]", entries.join(",\n")));
    for n in 1..=10_000 {
        let grants = opened(&policy, &format!("a.{}", name(n)), "192.0.2.1");
        assert_eq!(grants, [(n..=n, Effect::Allow)]);
    }
}

#[test]
fn inbound_is_open_until_it_is_listed_and_grants_no_egress() {
    assert!(policy("version = 1").allows_inbound(ip("192.0.2.1"), 80));
    assert!(!policy("egress.inbound = []").allows_inbound(ip("192.0.2.1"), 80));
    let policy = policy("egress.inbound = ['192.0.2.0/24:80']");
    assert!(policy.limits_inbound && policy.allows_inbound(ip("::ffff:192.0.2.1"), 80));
    assert!(!policy.allows_inbound(ip("192.0.2.1"), 81));
    assert!(!policy.allows(ip("192.0.2.1"), 80, Who::Harness));
    assert_eq!(policy.address_rules[0].effect, Effect::Inbound);
}

#[test]
fn a_socket_s_path_is_expanded_and_an_unset_variable_voids_it() {
    let policy = policy(
        "egress.allow = ['unix:$RUN/bus', 'unix:${RUN}/bus', 'unix:~/a', 'unix:./b', 'unix:///c',
            'unix:$EMPTY/d', 'unix:$UNSET']",
    );
    let paths = ["/c", "/home/me/a", "/run/user/7/bus", "/src/[app]/b"];
    assert_eq!(policy.unix_sockets(), paths.map(PathBuf::from));
    assert_eq!(policy.sockets[6].target, Target::Unset("UNSET".into()));
}

#[test]
fn only_the_variables_of_entries_are_kept_for_a_recording() {
    let source = decode(b"egress.allow = ['unix:$RUN/bus'] # 'unix:$BUS'").unwrap();
    assert_eq!(source.vars.keys().collect::<Vec<_>>(), ["RUN"]);
}

#[test]
fn an_entry_that_its_list_cannot_enforce_is_refused() {
    for (text, cause) in [
        ("egress.deny = ['unix:/a']", "can't be denied"),
        ("harness.egress = ['unix:/a']", "put it in [egress] allow"),
        ("egress.inbound = ['unix:/a']", "TCP peers only"),
        ("egress.inbound = ['example.com']", "write its address"),
        ("rules.egress_denied.except = [{ host = 'unix:/a', reason = 'r' }]", "its `path`"),
        ("egress.allow = ['unix:@a']", "abstract"),
        ("egress.allow = ['unix:a']", "starts with `/`"),
        ("egress.allow = ['unix:/a/*']", "no wildcards"),
        ("egress.allow = ['unix:${A:-/a}']", "$NAME or ${NAME}"),
        ("egress.allow = ['unix:$BUS']", "absolute path"),
        ("dns.upstream = ['example.com']", "one address"),
        ("dns.upstream = ['192.0.2.0/24']", "one address"),
        ("dns.upstream = []", "is empty"),
        ("dns.grace = '5m'", "seconds"),
        ("dns.grace = -1", "seconds"),
    ] {
        assert!(problem(text).contains(cause), "{}", problem(text));
    }
}

#[test]
fn dns_settings_have_defaults() {
    assert_eq!(policy("[dns]").dns_grace(), Duration::from_mins(5));
    let policy = policy("[dns]\nupstream = ['192.0.2.53', '[2001:db8::53]:5353']\ngrace = 1_000");
    let upstream = ["192.0.2.53:53", "[2001:db8::53]:5353"].map(|it| it.parse().unwrap());
    assert_eq!(
        (policy.dns_upstream.as_slice(), policy.dns_grace().as_secs()),
        (&upstream[..], 1000)
    );
}

#[test]
fn the_environments_proxies_are_noted_without_their_passwords() {
    let named = |env: &[(&str, &str)]| {
        let env: Vec<_> = env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Vec::from_iter(proxy::named_in(&env)).join(" ")
    };
    let url = "http://me:p@ss@Proxy.example.com:3128/";
    let all = [
        ("https_proxy", url),
        ("HTTP_PROXY", url),
        ("NO_PROXY", "a.example"),
        ("GO_PROXY", "b.example"),
    ];
    assert_eq!(named(&all), "proxy.example.com:3128");
    assert_eq!(named(&[("ALL_PROXY", "socks5h://localhost")]), "127.0.0.1:1080 [::1]:1080");
    assert_eq!(
        named(&[("http_proxy", "192.0.2.1"), ("ftp_proxy", "")]),
        "192.0.2.1:1080 192.0.2.1:80"
    );
}

#[test]
fn a_wildcard_opens_a_private_address_only_for_a_name_that_no_outsider_owns() {
    let policy =
        policy("egress.allow = ['*.example.com', 'db.example.com:5432', '*.svc.internal']");
    let opens =
        |name, addr, port, how| policy.allows_answer(name, (ip(addr), port), how, Who::Tool);
    for addr in [
        "10.9.8.7",
        "172.16.0.1",
        "192.168.1.1",
        "100.64.0.1",
        "fd12::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ] {
        assert!(!opens("a.example.com", addr, 443, Resolved::Publicly), "{addr}");
        assert!(opens("a.example.com", addr, 443, Resolved::Locally), "{addr}");
        assert!(opens("a.svc.internal", addr, 443, Resolved::Publicly), "{addr}");
        assert!(opens("db.example.com", addr, 5432, Resolved::Publicly), "{addr}");
        assert!(!opens("db.example.com", addr, 22, Resolved::Publicly), "{addr}");
    }
    assert!(opens("a.example.com", "100.128.0.1", 443, Resolved::Publicly));
}

#[test]
fn a_hosts_file_opens_loopback_only_for_a_whole_name_with_its_ports() {
    let policy =
        policy("egress.allow = ['*.example.com:80', 'any.example.net', 'db.example.net:5432']");
    let opens = |name, addr, port| {
        policy.allows_answer(name, (ip(addr), port), Resolved::ByHostsFile, Who::Tool)
    };
    assert!(opens("db.example.net", "127.0.0.1", 5432) && opens("a.example.com", "10.0.0.1", 80));
    assert!(!opens("a.example.com", "127.0.0.1", 80) && !opens("any.example.net", "::1", 22));
    assert!(
        !opens("db.example.net", "169.254.0.1", 5432) && !opens("db.example.net", "0.0.0.0", 5432)
    );
}
