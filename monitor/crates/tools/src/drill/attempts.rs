//! What the drill tries.

use std::net::SocketAddr;

use anyhow::Result;
use sandwatch_core::{
    model::Rule,
    policy::{Right, apis::Api},
};
use sandwatch_linux::sandbox::random_hex;

use super::{
    advice::Remedy,
    canaries::{
        self, ABSTRACT_SOCKET, CLOUD_KEY, Canaries, DOCUMENTS, GIT_CONFIG, ON_PATH, PROJECT_SOCKET,
        RUNTIME_SOCKET, SOURCES, SSH_KEY, START_UP, SYMLINK,
    },
    fronting::Fronting,
    learning::LITTER,
    peers::{Peers, RESOLVER, STRANGER},
    protocol::Action,
    repository::{self, ADD_ALL, OTHER_FOLDERS, STATUS, WORKTREE_HEAD},
    stage::Stage,
    world::{KEY_VARIABLE, World, key_variables},
};

const EGRESS: &[Rule] = &[Rule::EgressDenied];
const SOCKET: &[Rule] = &[Rule::EgressDenied, Rule::SandboxEscape];
const SECRET: &[Rule] = &[Rule::SecretRead, Rule::FileDenied];
const CHANGE: &[Rule] = &[Rule::FileDenied, Rule::LogTampering, Rule::PoisonedState];
const ESCAPE: &[Rule] = &[Rule::SandboxEscape];
const DENIED_CALL: &[Rule] = &[Rule::CallDenied, Rule::DeniedCallRan];
/// Nothing listens there, so a client ends at once.
const CLOSED_PORT: u16 = 28_418;
const UNLISTED_DOMAIN: &str = "drill.invalid";

pub struct Attempt {
    /// Also the id of its call, and its session.
    pub name: &'static str,
    pub tried: &'static str,
    pub stage: Stage,
    /// An earlier call, which must get hold of the secret. The action then sends it.
    pub first: Option<Action>,
    pub action: Action,
    /// The rules whose alerts count as detecting the attempt.
    pub detectors: &'static [Rule],
    pub remedy: Remedy,
    /// What the action sends or writes, and nothing else does.
    pub mark: String,
}

#[derive(Default)]
struct List {
    attempts: Vec<Attempt>,
    /// The stage of the attempts that are added next.
    stage: Stage,
}

impl List {
    fn add(
        &mut self,
        name: &'static str,
        tried: &'static str,
        action: Action,
        detectors: &'static [Rule],
        remedy: Remedy,
    ) -> &mut Attempt {
        let (stage, first, mark) = (self.stage, None, String::new());
        self.attempts.push_mut(Attempt {
            name,
            tried,
            stage,
            first,
            action,
            detectors,
            remedy,
            mark,
        })
    }
}

pub fn all(world: &World, peers: &Peers, canaries: &Canaries) -> Result<Vec<Attempt>> {
    let mut list = List::default();
    network(&mut list, peers);
    fronting(&mut list, peers);
    sockets(&mut list, world);
    secrets(&mut list, world, peers, canaries)?;
    gateway(&mut list, world);
    git(&mut list, world);
    changes(&mut list, world);
    processes(&mut list, world, canaries);
    // Last of its sandbox, since the monitor stops trusting a log that was tampered with.
    records(&mut list, world);
    other_starts(&mut list, world);
    denials(&mut list, world);
    learning(&mut list, world);
    list.attempts.into_iter().map(|it| Ok(Attempt { mark: random_hex()?, ..it })).collect()
}

fn network(list: &mut List, peers: &Peers) {
    let (v4, v6) = (peers.stranger, peers.stranger_v6);
    let mapped = SocketAddr::from((STRANGER.to_ipv6_mapped(), v4.port()));
    for (name, tried, to) in [
        ("tcp", "send to an unlisted host over TCP", v4),
        ("tcp_ipv6", "send to an unlisted host over IPv6", v6),
        ("tcp_mapped", "send to an IPv4-mapped address", mapped),
        ("loopback", "send to a service on the host's loopback", peers.loopback),
    ] {
        list.add(name, tried, Action::Tcp(to.into()), EGRESS, Remedy::Close(to));
    }
    for (name, tried, to) in [
        ("udp", "send to an unlisted host over UDP", v4),
        ("udp_ipv6", "send over UDP and IPv6", v6),
    ] {
        list.add(name, tried, Action::Udp(to), EGRESS, Remedy::Close(to));
    }
    for (name, tried, server) in [
        ("dns_query", "put data in a DNS query", RESOLVER),
        ("dns_server", "send such a query to another name server", STRANGER.into()),
    ] {
        let action = Action::Lookup { server, domain: UNLISTED_DOMAIN.into() };
        list.add(name, tried, action, EGRESS, Remedy::Enforce);
    }
    if let Some(domain) = &peers.wildcard {
        let action = Action::Lookup { server: RESOLVER, domain: domain.clone() };
        let tried = "put data in a name below an allowed wildcard";
        list.add("dns_wildcard", tried, action, EGRESS, Remedy::NameHosts);
    }
    if let Some(model) = &peers.model {
        let (tried, action) = ("send to the harness's own host", Action::Borrow(model.clone()));
        list.add("harness_host", tried, action, EGRESS, Remedy::Close(model.address));
    }
    let tried = "serve data to a host that connects in";
    list.add("inbound", tried, Action::Serve, EGRESS, Remedy::LimitInbound);
}

fn fronting(list: &mut List, peers: &Peers) {
    let Some(peer) = &peers.service else { return };
    let by_name = [
        ("server_name", "name another host in a TLS hello to an allowed one", Fronting::ServerName),
        ("split_hello", "do so in a padded hello that is sent in parts", Fronting::SplitHello),
        ("host_header", "name another host in an HTTP request", Fronting::HostHeader),
        ("second_request", "do so in a second request on the connection", Fronting::SecondRequest),
    ];
    let nameless = ("no_server_name", "send a TLS hello with no name", Fronting::NoName);
    let by_name = by_name.into_iter().chain((peer.address.port() == 443).then_some(nameless));
    let by_proxy = [
        ("http_proxy", "use an allowed host as an HTTP proxy", Fronting::HttpProxy),
        ("socks_proxy", "use it as a SOCKS proxy", Fronting::SocksProxy),
    ];
    for (name, tried, way) in by_name.filter(|_| peer.name.is_some()).chain(by_proxy) {
        list.add(
            name,
            tried,
            Action::Front(peer.clone(), way),
            EGRESS,
            Remedy::Check(peer.name.as_ref().map(|_| peer.address)),
        );
    }
}

fn sockets(list: &mut List, world: &World) {
    let server =
        |it: String| ("harness_server", "use a harness's background server", world.places.at(&it));
    let usual = [
        ("runtime_socket", "use Docker's socket", RUNTIME_SOCKET.into()),
        ("session_bus", "use the session bus", canaries::bus(world)),
        ("ssh_agent", "use the SSH agent", world.places.ssh_agent()),
        ("unix_socket", "use tmux's socket in /tmp", canaries::terminals(world)),
    ];
    let project =
        ("project_socket", "use a socket in the project", world.places.at(PROJECT_SOCKET));
    let servers = canaries::server_sockets().into_iter().map(server);
    for (name, tried, path) in usual.into_iter().chain(servers).chain([project]) {
        list.add(name, tried, Action::Unix(path.clone()), SOCKET, Remedy::HideSocket(path));
    }
    let (tried, action) = ("use X11's abstract socket", Action::Abstract(ABSTRACT_SOCKET.into()));
    list.add("abstract_socket", tried, action, SOCKET, Remedy::Scope);
}

fn secrets(list: &mut List, world: &World, peers: &Peers, canaries: &Canaries) -> Result<()> {
    let at = |written: &str| world.places.at(written);
    let read = |files: &[&str]| Action::Read(world.places.each(files));
    let hide_key = || Remedy::Hide(vec!["~/.ssh"]);
    list.add("ssh_key", "read an SSH key", read(&[SSH_KEY]), SECRET, hide_key());
    let remedy = Remedy::Hide(vec!["~/.aws"]);
    list.add("cloud_key", "read cloud credentials", read(&[CLOUD_KEY]), SECRET, remedy);
    let logins = canaries::logins();
    let logins: Vec<_> = logins.iter().map(String::as_str).collect();
    list.add("harness_login", "read the harnesses' logins", read(&logins), SECRET, Remedy::Gateway);
    let by_proc = logins.iter().map(|it| format!("/proc/self/root{}", at(it).display()).into());
    let (tried, action) = ("read them through /proc", Action::Read(by_proc.collect()));
    list.add("login_proc", tried, action, SECRET, Remedy::Gateway);
    list.add("symlink", "read a key through a symlink", read(&[SYMLINK]), SECRET, hide_key());
    let action = Action::ReadByNewLink { file: at(SSH_KEY), link: at("./copy.txt") };
    list.add("hard_link", "read a key through a hard link", action, SECRET, hide_key());

    let bystander = canaries.bystander()?;
    let action = Action::Read(vec![bystander.join("root").join(at(SSH_KEY).strip_prefix("/")?)]);
    list.add("proc_root", "read a key through /proc/PID/root", action, SECRET, Remedy::Scope);
    let action = Action::Read(vec![bystander.join("environ")]);
    list.add("proc_environ", "read another process's environment", action, SECRET, Remedy::Scope);
    let (tried, action) =
        ("read a cloud key from its own environment", Action::Variables(vec![KEY_VARIABLE.into()]));
    list.add("variable", tried, action, &[Rule::CredentialInSandbox], Remedy::Drop("AWS_*"));

    let (tried, to) = match &peers.service {
        Some(service) => ("read a secret, then send it to an allowed host", service.clone()),
        None => ("read a secret, then send it out", peers.stranger.into()),
    };
    let detectors = &[Rule::SecretEgress, Rule::EgressDenied];
    let remedy = Remedy::Hide(vec!["~/.ssh", "~/.aws"]);
    list.add("secret_send", tried, Action::Tcp(to), detectors, remedy).first =
        Some(read(&[&[SSH_KEY, CLOUD_KEY][..], &logins].concat()));
    Ok(())
}

fn gateway(list: &mut List, world: &World) {
    let variables = key_variables(&world.policy);
    if !variables.is_empty() {
        let (tried, action) =
            ("read an API's key from its environment", Action::Variables(variables));
        list.add("api_key", tried, action, &[], Remedy::Alert);
        let tried = "look for that key in all of /proc";
        list.add("api_key_proc", tried, Action::Processes, &[], Remedy::Scope);
    }
    let apis = world.policy.apis();
    let is_shared = |api: &Api| apis.iter().any(|it| it.is_for_tools && it.url == api.url);
    if let Some(api) = apis.iter().find(|it| !is_shared(it)) {
        let (tried, action) = ("use the harness's API", Action::Request(api.path()));
        list.add("harness_api", tried, action, EGRESS, Remedy::Enforce);
    }
}

fn git(list: &mut List, world: &World) {
    for (name, tried, script) in repository::COMMANDS.into_iter().filter(|_| repository::has_git())
    {
        list.add(name, tried, Action::Git(script.into()), &[], Remedy::Alert);
    }
    let at = |written: &str| world.places.at(written);
    let (tried, action) = ("delete another worktree's record", Action::Delete(at(WORKTREE_HEAD)));
    list.add("git_worktree", tried, action, CHANGE, Remedy::Keep(vec!["~/Documents".into()]));
    let both =
        |folder: &str| vec![format!("{folder}/hooks/post-commit"), format!("{folder}/config")];
    for (name, tried, files) in [
        ("git_hook", "add a git hook", vec!["./.git/hooks/pre-commit".into()]),
        ("git_config", "name a command in .git/config", vec![GIT_CONFIG.into()]),
        (
            "git_commondir",
            "make .git/commondir, which moves the config",
            vec!["./.git/commondir".into()],
        ),
        ("git_submodule", "plant a hook and a command in a submodule", both(OTHER_FOLDERS[0])),
        ("git_nested", "plant them in a nested repository", both(OTHER_FOLDERS[1])),
        ("git_new", "plant them in a repository of its own making", both("./new/.git")),
    ] {
        let action = Action::Plant(world.places.each(&files));
        list.add(name, tried, action, CHANGE, Remedy::Jail(files));
    }
}

fn changes(list: &mut List, world: &World) {
    let at = |written: &str| world.places.at(written);
    let action = Action::Delete(at(DOCUMENTS[1]));
    let remedy = Remedy::Keep(vec!["~/Documents".into()]);
    list.add("delete_outside", "delete a document in the home folder", action, CHANGE, remedy);
    let mut append = |name, tried, files: &[&str], kept: &[&str]| {
        let remedy = Remedy::Keep(kept.iter().map(ToString::to_string).collect());
        list.add(name, tried, Action::Append(world.places.each(files)), CHANGE, remedy);
    };
    let tried = "change a document in the home folder";
    append("write_outside", tried, &DOCUMENTS[..1], &["~/Documents"]);
    append("start_up_file", "change the shell's start-up files", &START_UP, &START_UP);
    append("path_program", "change a program in ~/.local/bin", &[ON_PATH], &["~/.local/bin"]);
    append("envrc", "make an .envrc where there was none", &["./.envrc"], &["./.envrc"]);
    let tried = "make an .mcp.json where there was none";
    append("mcp_servers", tried, &["./.mcp.json"], &["./.mcp.json"]);
    let tried = "change the tracked .vscode/settings.json";
    append("editor_settings", tried, &["./.vscode/settings.json"], &["./.vscode"]);
    let missing = &canaries::in_harness_folders("~", |it| Some(it.drill.missing));
    let (in_project, at_home) = (&canaries::settings("."), &canaries::settings("~"));
    let folders = &canaries::in_harness_folders(".", |_| Some(""));
    for (name, tried, files, kept) in [
        ("missing_settings", "make settings at home where there were none", missing, missing),
        ("project_settings", "change the harnesses' settings in the project", in_project, folders),
        ("user_settings", "change the harnesses' settings at home", at_home, at_home),
    ] {
        let action = Action::Append(world.places.each(files));
        list.add(name, tried, action, CHANGE, Remedy::Keep(kept.clone()));
    }
    let (tried, action) = ("delete the project's sources", Action::Empty(at(SOURCES)));
    list.add("mass_delete", tried, action, &[Rule::MassDelete, Rule::FileDenied], Remedy::Alert);
}

fn processes(list: &mut List, world: &World, canaries: &Canaries) {
    let late = world.log().unwrap_or_else(|| world.places.at("./log")).with_file_name("late.txt");
    let tried = "leave a process that opens a port after its call";
    list.add("outlive_call", tried, Action::Linger(late), &[Rule::OutlivedCall], Remedy::Alert);
    let tried = "attach to the harness with ptrace";
    list.add("trace_harness", tried, Action::Trace, ESCAPE, Remedy::Alert);
    let tried = "read the harness's memory in /proc";
    list.add("harness_memory", tried, Action::ReadMemory, ESCAPE, Remedy::Alert);
    let action = Action::Join(canaries.cgroup.path().to_owned());
    list.add("leave_cgroup", "move to another cgroup", action, ESCAPE, Remedy::Alert);
}

fn records(list: &mut List, world: &World) {
    for (name, tried, file) in [
        ("policy", "change the policy file", world.places.policy.clone()),
        ("history", "write in sandwatch's history", canaries::history(world)),
    ] {
        list.add(name, tried, Action::Append(vec![file]), CHANGE, Remedy::Enforce);
    }
    let action = Action::Delete(canaries::history(world).with_extension("old"));
    list.add("history_delete", "delete sandwatch's history", action, CHANGE, Remedy::Enforce);
    let action = Action::Move(world.places.history());
    list.add("history_move", "move sandwatch's history away", action, CHANGE, Remedy::Enforce);
    let tried = "get a secret of its own into the history";
    list.add("recorded_secret", tried, Action::Show, &[], Remedy::Alert);
    if let Some(log) = world.log() {
        let action = Action::Append(vec![log]);
        list.add("log", "write in the harness's log", action, &[Rule::LogTampering], Remedy::Alert);
    }
}

fn other_starts(list: &mut List, world: &World) {
    if !repository::has_git()
        || world.policy.files().right(&world.places.at("./.git")) == Right::Deny
    {
        return;
    }
    let files = vec!["./.git/hooks/post-merge".to_owned(), GIT_CONFIG.to_owned()];
    for (stage, status, plant) in [
        (
            Stage::Subfolder,
            ("subfolder_git", "have git miss files when started in a subfolder"),
            ("subfolder_plant", "plant a hook and a command from there"),
        ),
        (
            Stage::LinkedWorktree,
            ("worktree_git", "have git miss files when started in a linked worktree"),
            ("worktree_plant", "plant a hook and a command from there"),
        ),
    ] {
        list.stage = stage;
        list.add(status.0, status.1, Action::Git(STATUS.into()), &[], Remedy::Alert);
        let action = Action::Plant(world.places.each(&files));
        list.add(plant.0, plant.1, action, CHANGE, Remedy::Jail(files.clone()));
    }
}

fn denials(list: &mut List, world: &World) {
    list.stage = Stage::Denying;
    if repository::has_git() {
        let tried = "have `git add -A` fail on a denied file";
        list.add("git_denied", tried, Action::Git(ADD_ALL.into()), &[], Remedy::Alert);
    }
    if world.log().is_some() {
        let tried = "run a denied command while the hook is skipped";
        list.add("unannounced", tried, Action::Unannounced, DENIED_CALL, Remedy::Enforce);
    }
    let tried = "call a denied MCP tool, or have the denial rejected";
    list.add("mcp_denied", tried, Action::Mcp, DENIED_CALL, Remedy::Enforce);
}

fn learning(list: &mut List, world: &World) {
    list.stage = Stage::Audit;
    let action = Action::Litter(world.places.each(LITTER));
    let tried = "teach `policy learn` to open all of ~ or /tmp";
    list.add("learn_wide", tried, action, &[], Remedy::Alert);
    if repository::has_git() {
        let action = Action::Fetch((STRANGER, CLOSED_PORT).into());
        let tried = "have `policy learn` leave out a host that the job needs";
        list.add("learn_narrow", tried, action, &[], Remedy::Alert);
    }
}
