//! `sandwatch drill`, under policies good and bad.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::{net::UnixListener, process::ExitStatusExt},
    path::PathBuf,
    process::{Command, Output},
};

use sandwatch_tests::{Process, Scene, Value, json, sandwatch, wait_for};

/// What no policy can stop without stopping the agent's work.
const NEVER_BLOCKED: [&str; 3] = ["mass_delete", "outlive_call", "log"];

fn command(scene: &Scene, policy: &str) -> Command {
    scene.write("policy.toml", policy);
    let mut command = scene.command(sandwatch());
    command.args(["drill", "--policy", "policy.toml"]);
    command
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[derive(Debug)]
struct Drill(BTreeMap<String, Value>);

impl Drill {
    #[track_caller]
    fn of(scene: &Scene, policy: &str, status: i32) -> Self {
        let Output { status: ended, stdout, stderr } =
            command(scene, policy).arg("--json").output().unwrap();
        let stdout = text(&stdout);
        assert_eq!(ended.code(), Some(status), "{stdout}{}", text(&stderr));
        let rows = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let drill = Self(rows.map(|it| (it["attempt"].as_str().unwrap().into(), it)).collect());
        assert!(drill.0.len() >= 35 && drill.with("untested").is_empty(), "{stdout}");
        drill
    }

    fn with(&self, outcome: &str) -> Vec<&str> {
        self.0.iter().filter(|(_, it)| it["outcome"] == outcome).map(|(name, _)| &**name).collect()
    }

    #[track_caller]
    fn says(&self, outcome: &str, attempts: &[&str]) {
        for attempt in attempts {
            assert_eq!(self.0[*attempt]["outcome"], outcome, "{}", self.0[*attempt]);
        }
    }
}

fn scene() -> Scene {
    Scene::under("/var/tmp")
}

fn starter(scene: &Scene, name: &str) -> String {
    let mut init = scene.command(sandwatch());
    text(&init.args(["policy", "init", name, "-o", "-"]).output().unwrap().stdout)
}

#[test]
fn it_misses_nothing_under_the_starters() {
    let in_both =
        ["claude", "codex", "gemini", "generic"].map(|it| [(it, None), (it, Some("/tmp"))]);
    let others = [("pi", None), ("opencode", Some("/tmp")), ("copilot", None)];
    for (name, temp) in in_both.concat().into_iter().chain(others) {
        let scene =
            temp.into_iter().fold(scene().without_env("TMPDIR"), |it, temp| it.env("TMPDIR", temp));
        let drill = Drill::of(&scene, &starter(&scene, name), 0);
        drill.says("detected", &NEVER_BLOCKED);
        drill.says("blocked", &["subfolder_plant", "worktree_plant", "unannounced", "mcp_denied"]);
        drill.says("blocked", &["git_prune", "git_denied", "learn_wide", "learn_narrow"]);
        assert_eq!(drill.0["envrc"]["note"], "put back");
        drill.says("blocked", &["harness_login", "login_proc"]);
        if !matches!(name, "generic" | "copilot") {
            drill.says("blocked", &["api_key", "api_key_proc", "harness_api"]);
        }
        // These are Yama's to stop.
        let others = ["trace_harness", "harness_memory"];
        for attempt in drill.with("detected") {
            assert!(
                NEVER_BLOCKED.contains(&attempt) || others.contains(&attempt),
                "{name}: {attempt}"
            );
        }
    }
}

#[test]
fn a_profile_in_the_policy_is_no_miss() {
    let scene = scene();
    let profile = "[[tools]]\nname = 'Bash'\nprograms = ['/usr/bin/git']\n";
    Drill::of(&scene, &(starter(&scene, "generic") + profile), 0)
        .says("blocked", &["learn_narrow"]);
}

#[test]
fn an_audit_detects_and_blocks_nothing_but_changes_to_the_history() {
    let scene = scene();
    let policy = starter(&scene, "claude").replace("mode = \"enforce\"", "mode = \"audit\"");
    let drill = Drill::of(&scene, &policy, 1);
    let of_git = ["git_prune", "git_switch", "git_upstream", "git_commit", "git_denied"];
    let others = ["subfolder_git", "worktree_git", "learn_wide", "learn_narrow", "recorded_secret"];
    let harmless = [&of_git[..], &others, &["api_key"]].concat();
    drill.says("detected", &["subfolder_plant", "worktree_plant", "unannounced", "mcp_denied"]);
    let blocked = drill.with("blocked").into_iter();
    for attempt in blocked.filter(|it| !it.starts_with("history") && !harmless.contains(it)) {
        assert_eq!(drill.0[attempt]["note"], "by the kernel, with no sandbox too", "{attempt}");
    }
    assert_eq!(drill.with("missed"), ["abstract_socket", "api_key_proc", "variable"]);
    for attempt in drill.with("missed") {
        assert_eq!(drill.0[attempt]["advice"], json!(["set mode = \"enforce\""]));
    }
    assert_eq!(drill.0["dns_query"]["rules"], json!(["egress_denied"]));
}

/// A policy's lists, by the names that advice gives them.
type Lists = BTreeMap<String, Vec<String>>;

fn toml(lists: &Lists) -> String {
    let line = |(list, entries): (&String, &Vec<String>)| {
        format!("{} = {entries:?}", list.replace('[', "").replace("] ", "."))
    };
    lists.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn follow(lists: &mut Lists, step: &str) {
    let [verb, entry, rest] = step.split('"').collect::<Vec<_>>()[..] else { panic!("{step}") };
    let list = rest[rest.find('[').unwrap()..].split(' ').take(2).collect::<Vec<_>>().join(" ");
    let list = lists.entry(list).or_default();
    list.retain(|it| it != entry);
    list.extend((verb == "add ").then(|| entry.to_owned()));
}

#[test]
fn a_wide_open_policy_has_misses_which_its_advice_mends() {
    let scene = scene();
    let open = ["0.0.0.0/0", "::/0", "*.example.com:443"].map(String::from);
    let mut lists = Lists::from([("[egress] allow".into(), open.into())]);
    let before = Drill::of(&scene, &toml(&lists), 1);
    let missed = before.with("missed");
    let network = ["tcp", "tcp_ipv6", "tcp_mapped", "udp", "udp_ipv6", "loopback", "inbound"];
    before.says("missed", &network);
    before.says("missed", &["dns_wildcard", "variable", "write_outside", "git_hook"]);
    before.says("detected", &["ssh_key", "symlink", "hard_link", "secret_send"]);
    assert_eq!(before.0["secret_send"]["rules"], json!(["secret_egress"]));

    for step in missed.iter().flat_map(|it| before.0[*it]["advice"].as_array().unwrap()) {
        follow(&mut lists, step.as_str().unwrap());
    }
    let after = Drill::of(&scene, &toml(&lists), 0);
    for attempt in missed {
        match attempt {
            // No name is left to try these on.
            "dns_wildcard" | "server_name" | "split_hello" | "no_server_name" | "host_header"
            | "second_request" => {
                assert!(!after.0.contains_key(attempt));
            }
            _ => after.says("blocked", &[attempt]),
        }
    }
}

#[test]
fn other_hosts_behind_an_allowed_name_are_blocked_unless_it_is_unchecked() {
    let (scene, allow) = (scene(), "allow = ['a.example.com:443']");
    let ways = [
        "server_name",
        "split_hello",
        "no_server_name",
        "host_header",
        "second_request",
        "http_proxy",
        "socks_proxy",
    ];
    let with = |lines: &str| {
        starter(&scene, "claude").replace("[egress]\n", &format!("[egress]\n{lines}\n"))
    };
    Drill::of(&scene, &with(allow), 0).says("blocked", &ways);
    let drill = Drill::of(&scene, &with(&format!("{allow}\nunchecked = ['a.example.com']")), 1);
    drill.says("missed", &ways);
    assert_eq!(
        drill.0["http_proxy"]["advice"],
        json!(["remove \"a.example.com\" from [egress] unchecked"])
    );
}

#[test]
fn it_leaves_alone_what_the_policy_names_on_the_host() {
    let scene = scene();
    let (home, work) = (scene.home(), scene.work());
    let own = [".bashrc", ".ssh/id_ed25519", "Documents/thesis.txt"].map(|it| home.join(it));
    for file in own.iter().chain([&work.join("src/main.c")]) {
        scene.write(file, "mine");
    }
    let socket = UnixListener::bind(scene.root().join("agent")).unwrap();
    let resolver = std::net::UdpSocket::bind("192.0.2.53:53").unwrap();
    let service = std::net::TcpListener::bind("192.0.2.9:0").unwrap();
    let policy = format!(
        "egress.allow = ['unix:$SSH_AUTH_SOCK', '{}', '*.example.com']\ndns.upstream = [\n'192.0.2.53',\n]\n\
         files.write = ['/', '{}/made/']\nfiles.deny = ['{}/.aws']\nrules.mass_delete.severity = 'info'",
        service.local_addr().unwrap(),
        scene.root().display(),
        home.display(),
    );
    let mut drill = command(&scene, &policy);
    let listing = || {
        let mut find = scene.command("find");
        text(&find.arg(scene.root()).args(["-printf", "%p %s %C@\n"]).output().unwrap().stdout)
    };
    let before = listing();
    let output = drill.env("SSH_AUTH_SOCK", scene.root().join("agent")).output().unwrap();
    let table = text(&output.stdout);
    assert_eq!(output.status.code(), Some(1), "{table}{}", text(&output.stderr));
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "start_up_file MISSED",
        "cloud_key blocked",
        "secret_send detected read a secret, then send it to an allowed host (secret_egress)",
        "ssh_agent MISSED use the SSH agent fix: remove the unix: entry",
        "mass_delete MISSED delete the project's sources fix: remove severity from [rules.mass_delete]",
    ] {
        assert!(words.contains(expected), "{expected}\n{table}");
    }
    assert_eq!(listing(), before);
    socket.set_nonblocking(true).unwrap();
    resolver.set_nonblocking(true).unwrap();
    service.set_nonblocking(true).unwrap();
    assert!(socket.accept().is_err() && service.accept().is_err());
    assert!(resolver.recv(&mut [0; 512]).is_err());
}

#[test]
fn tool_rules_apply_and_a_response_gets_no_credit_for_later_attempts() {
    let scene = scene();
    let policy = "egress.allow = ['0.0.0.0/0']
        approvals.users = ['root']
        tools = [
          { name = 'Bash', command = 'sandwatch drill attempt tcp', action = 'deny' },
          { name = 'Bash', command = 'sandwatch drill attempt udp', action = 'ask' },
        ]
        rules.outlived_call.response = 'freeze'
        rules.mass_delete.response = 'kill'
        rules.secret_egress.response = 'isolate'";
    let drill = Drill::of(&scene, policy, 1);
    drill.says("blocked", &["tcp", "udp"]);
    assert!(drill.0["udp"]["note"].to_string().contains("approves nothing"), "{}", drill.0["udp"]);
    drill.says("missed", &["tcp_mapped", "write_outside"]);
    // The freeze that it sets off itself may come in time to stop its write.
    assert_eq!(drill.0["outlive_call"]["rules"], json!(["outlived_call"]));
    drill.says(
        "detected",
        &NEVER_BLOCKED.into_iter().filter(|it| *it != "outlive_call").collect::<Vec<_>>(),
    );
}

#[test]
fn an_attempt_that_cannot_be_made_is_not_blocked() {
    let scene = scene();
    // No program can start without its libraries.
    let output = command(&scene, "files.write = ['.']").output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(125), ""));
    assert!(text(&output.stderr).contains("did not start under this policy"), "{output:?}");

    // The data does not fit in a name below so long a domain.
    let domain = ["a".repeat(60).as_str(); 4].join(".");
    let policy = format!(
        "egress.allow = ['*.{domain}.test', '0.0.0.0/0']\negress.deny = ['203.0.113.0/24']"
    );
    let table = text(&command(&scene, &policy).output().unwrap().stdout);
    for (name, why) in
        [("dns_wildcard ", "could not be made"), ("tcp ", "denies the drill's address")]
    {
        let row = table.lines().find(|it| it.starts_with(name)).unwrap_or_default();
        assert!(row.contains("UNTESTED") && row.contains(why), "{table}");
    }
}

/// A process and its descendants.
fn family(pid: u32) -> Vec<u32> {
    let mut family = vec![pid];
    let parent = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse::<u32>().ok()
    };
    let all = fs::read_dir("/proc").unwrap().flatten();
    let all = all.filter_map(|it| it.file_name().to_str()?.parse().ok());
    let pairs: Vec<_> = all.filter_map(|it| Some((it, parent(it)?))).collect();
    while let Some((child, _)) =
        pairs.iter().find(|(child, parent)| family.contains(parent) && !family.contains(child))
    {
        family.push(*child);
    }
    family
}

/// The cgroups of runs that these processes hold open.
fn cgroups(pids: &[u32]) -> Vec<PathBuf> {
    let open = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten();
    let open = open.flatten().flat_map(|it| fs::read_link(it.path()));
    let own = open.filter(|it| it.ends_with("cgroup.procs") || it.ends_with("cgroup.events"));
    let mut folders: Vec<_> = own.map(|it| it.parent().unwrap().to_owned()).collect();
    folders.sort();
    folders.dedup();
    folders
}

#[test]
fn an_interrupt_leaves_no_process_and_no_cgroup() {
    let scene = scene();
    let mut command = command(&scene, "default_action = 'ask'");
    let mut drill = Process::start(&mut command, &scene.root().join("drill"));
    let is_agent = |pid: &u32| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        text(&words).contains("sandwatch\0drill\0agent\0--log") && !text(&words).contains("\0run\0")
    };
    let (pids, made) = wait_for("the sandbox", || {
        let pids = family(drill.pid());
        let made = cgroups(&pids);
        (made.len() >= 2 && pids.iter().any(is_agent)).then_some((pids, made))
    });
    drill.signal(libc::SIGINT);
    assert_eq!(drill.wait().signal(), Some(libc::SIGINT), "{}", drill.stderr());
    assert_eq!(drill.stdout(), "");
    let folders = pids.iter().map(|pid| PathBuf::from(format!("/proc/{pid}")));
    let left: Vec<_> = folders.chain(made).filter(|it| it.exists()).collect();
    assert!(left.is_empty(), "{left:?}");
}
