//! Attributed events, as they are written out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Action, CallId, ProcessId, SessionId, Status, Time, Workload};

/// How much of an argv an alert's evidence keeps. The event itself has all of it.
const MAX_ARGV_BYTES: usize = 2048;

/// Declares an enum that is written, and used as a metric label, by the given names.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name() == name)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use named;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub schema: u32,
    pub id: String,
    pub time: Time,
    pub sandbox: Arc<str>,
    #[serde(flatten)]
    pub workload: Arc<Workload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<ProcessId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exe: Option<Arc<str>>,
    /// Absent only from `policy`, `action`, `revert` and `loss`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallRef>,
    /// In place of `call`, when several calls fit equally well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<CallId>,
    /// How many times this happened, if more than once; for `loss`, how many events were lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// The harness's wrapper or sandbox, or the container's runtime, did this on the way to running a command.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plumbing: bool,
    /// Present for what a tool runs, changes or reaches, and for its reads of secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<EffectIntent>,
    #[serde(flatten)]
    pub policy_match: PolicyMatch,
    #[serde(flatten)]
    pub detail: Detail,
}

impl Event {
    /// An event with no process and no call.
    pub fn new(
        id: String,
        time: Time,
        sandbox: Arc<str>,
        workload: Arc<Workload>,
        detail: Detail,
    ) -> Self {
        // `Self::default()` would allocate a workload for every event, and drop it.
        Self {
            schema: super::SCHEMA,
            id,
            time,
            sandbox,
            workload,
            session: None,
            pid: None,
            process: None,
            exe: None,
            origin: None,
            call: None,
            candidates: Vec::new(),
            count: None,
            truncated: false,
            plumbing: false,
            intent: None,
            policy_match: PolicyMatch::default(),
            detail,
        }
    }

    /// With no more of an argv than is kept as evidence.
    #[must_use]
    pub(crate) fn into_evidence(mut self) -> Self {
        if let Detail::Exec(exec) = &mut self.detail {
            let mut room = MAX_ARGV_BYTES;
            exec.argv.retain_mut(|word| {
                let (has_room, end) = (room > 0, word.floor_char_boundary(room));
                self.truncated |= !has_room || end < word.len();
                room = room.saturating_sub(word.len() + 1);
                word.truncate(end);
                word.shrink_to_fit();
                has_room
            });
            exec.argv.shrink_to_fit();
        }
        self
    }
}

/// Which part of a policy bears on an event, or could. The history holds no policy, so this is kept with the event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyMatch {
    /// A connection or a lookup by a process that has the rights of `[harness] egress`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_harness: bool,
    /// A connection or a lookup for a call that a synchronous source reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub announced: bool,
    /// The line of the policy's `deny` that covers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deny_line: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallRef {
    pub id: CallId,
    pub tool: Arc<str>,
    pub method: Method,
}

named! {
    /// Why a process exists.
    Origin {
        Call = "call",
        Harness = "harness",
        Hook = "hook",
        Server = "server",
        Infrastructure = "infrastructure",
        Unexplained = "unexplained",
        /// Written before its origin was decided, because too much was waiting.
        Pending = "pending",
    }
}

named! {
    /// Whether the person who reads a call would expect one of its effects.
    EffectIntent {
        /// The call's own text names the path, a folder that holds it, the host or the program.
        Named = "named",
        /// It stays in the project, a temporary folder or a cache, or is the known work of a program that the call names.
        Ordinary = "ordinary",
        Hidden = "hidden",
    }
}

named! {
    /// How an event was tied to its call, strongest first.
    Method { Id = "id", Command = "command", Path = "path", Window = "window" }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Detail {
    Exec(Exec),
    Exit(Exit),
    File(FileAccess),
    Connect(Connect),
    Dns(Dns),
    Listen(Listen),
    Escape(super::Escape),
    /// The process used something that the sensors can't see into.
    BlindSpot {
        what: String,
        /// The unseen operation. Absent when the means was only set up.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        op: Option<String>,
    },
    Call {
        input: serde_json::Value,
    },
    Result {
        status: Status,
    },
    /// A key is in the conversation, or in the process's environment.
    Key(Box<super::Key>),
    /// Where the call stands with the policy.
    Decision(Box<super::Decided>),
    /// A reload of the policy took effect or was refused, or a person allowed something.
    Policy {
        status: Status,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
        /// What was allowed, as a line of a policy would say it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        allowed: Option<String>,
        /// The id of the alert that was accepted.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        accepted: Option<String>,
    },
    /// Something was done to the whole sandbox.
    Action {
        action: Action,
        /// A person, or the rule whose `response` it was.
        by: String,
        status: Status,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// A change of the sandbox's to a protected path was put back.
    Revert(Box<super::Revert>),
    #[default]
    Loss,
}

impl Detail {
    pub const KINDS: &[&str] = &[
        "exec",
        "exit",
        "file",
        "connect",
        "dns",
        "listen",
        "blind_spot",
        "call",
        "result",
        "policy",
        "action",
        "loss",
        "decision",
        "escape",
        "key",
        "revert",
    ];

    /// Whether this changes stored data or reaches for the network.
    pub(crate) fn is_effect(&self) -> bool {
        match self {
            Self::File(file) => file.is_change(),
            Self::Connect(connect) => !connect.inbound || connect.verdict == Verdict::Allowed,
            Self::Listen(_) => true,
            Self::Dns(dns) => !dns.incidental,
            _ => false,
        }
    }

    /// Whether a tool's event of this kind is given an intent. Plain reads are too many for that.
    pub(crate) fn has_intent(&self) -> bool {
        match self {
            Self::File(file) => file.op != FileOp::Read || file.secret.is_some(),
            _ => matches!(self, Self::Exec(_) | Self::Connect(_) | Self::Dns(_) | Self::Listen(_)),
        }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        match self {
            Self::File(FileAccess { verdict, .. })
            | Self::Connect(Connect { verdict, .. })
            | Self::Escape(super::Escape { verdict, .. })
            | Self::Dns(Dns { verdict, .. }) => Some(*verdict),
            _ => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Exec(_) => "exec",
            Self::Exit(_) => "exit",
            Self::File(_) => "file",
            Self::Connect(_) => "connect",
            Self::Dns(_) => "dns",
            Self::Listen(_) => "listen",
            Self::Escape(_) => "escape",
            Self::BlindSpot { .. } => "blind_spot",
            Self::Call { .. } => "call",
            Self::Key(_) => "key",
            Self::Result { .. } => "result",
            Self::Policy { .. } => "policy",
            Self::Action { .. } => "action",
            Self::Revert(_) => "revert",
            Self::Loss => "loss",
            Self::Decision(_) => "decision",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exec {
    pub argv: Vec<String>,
    pub cwd: String,
    pub ppid: u32,
    pub uid: u32,
    /// No folder holds the program's file: it is a memfd, or was deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// Its standard input is an IPv4 or IPv6 socket.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stdin_socket: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Exit {
    Code { code: u8 },
    Signal { signal: u8 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileAccess {
    pub op: FileOp,
    pub path: String,
    /// The old name of a rename, the existing name of a link, or the text of a symlink.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    pub verdict: Verdict,
    /// Absent for a regular file, and where the operation does not tell.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<FileKind>,
    /// This `write` made the file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub created: bool,
    /// Symlinks in the path could not be followed, so it is partly as the process spelled it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unresolved: bool,
    /// The change is to a file that attribution, the policy or the record rests on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guarded: Option<Guarded>,
    /// The file that was opened is a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Box<Secret>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    /// The secret's own path, by whatever name it was opened: `~…` in a home, `.…` for the work folder's `.env`.
    pub name: String,
    /// The program that opened it is one whose credential it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own: bool,
}

named! {
    Guarded {
        Log = "log",
        /// A harness took up a log that a tool had opened for writing.
        PlantedLog = "planted_log",
        Hooks = "hooks",
        Policy = "policy",
        History = "history",
        /// A harness's login, which only the harness may open.
        Login = "login",
        /// A path at which the change is put back, unless it does no harm.
        Protected = "protected",
    }
}

impl FileAccess {
    /// One that was allowed, with nothing else to say of it.
    pub fn plain(op: FileOp, path: String) -> Self {
        Self {
            op,
            path,
            from: None,
            verdict: Verdict::Allowed,
            kind: None,
            created: false,
            unresolved: false,
            guarded: None,
            secret: None,
        }
    }

    /// Whether this changed stored data. Opening `/dev/null` or a file of `/proc` for writing does not.
    pub fn is_change(&self) -> bool {
        self.verdict != Verdict::Denied
            && self.op != FileOp::Read
            && matches!(self.kind, None | Some(FileKind::Directory))
    }
}

named! {
    FileOp {
        Read = "read",
        Write = "write",
        Truncate = "truncate",
        Delete = "delete",
        Rename = "rename",
        Link = "link",
        Symlink = "symlink",
        Mkdir = "mkdir",
        Mknod = "mknod",
        Chmod = "chmod",
        Chown = "chown",
    }
}

named! {
    FileKind {
        Directory = "directory",
        /// A character device, a FIFO or a socket.
        Special = "special",
        /// A file of procfs, sysfs or cgroupfs.
        Kernel = "kernel",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connect {
    pub proto: Proto,
    /// An IP address, a Unix socket's path, or `@` and an abstract socket's name.
    pub addr: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    pub verdict: Verdict,
    /// Set when this was not egress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local: Option<Local>,
    /// The peer connected to a listener of the sandbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inbound: bool,
    /// Where the client itself named `domain`. Without this, `domain` is the name that it looked up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_in: Option<NamedIn>,
    /// The address and port of the proxy that was asked for this peer. If it was asked by name, `addr` is the proxy's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
    /// Why what the client sent could not be judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<Unreadable>,
    /// What was asked of an API, through the gateway. `proxy` is then the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<super::ApiRequest>>,
}

named! {
    NamedIn { Tls = "tls", Http = "http", Socks = "socks" }
}

named! {
    Unreadable {
        NoName = "no_name",
        Malformed = "malformed",
        Http2 = "http2",
        Quic = "quic",
        LateName = "late_name",
        ZeroCopy = "zero_copy",
        NoTarget = "no_target",
    }
}

impl Connect {
    /// An outbound one, with nothing else to say of it.
    pub fn plain(proto: Proto, addr: String, port: Option<u16>, verdict: Verdict) -> Self {
        let (domain, local, named_in, proxy, unreadable, request) = Default::default();
        Self {
            proto,
            addr,
            port,
            domain,
            verdict,
            local,
            inbound: false,
            named_in,
            proxy,
            unreadable,
            request,
        }
    }

    /// The peer's IP address. None for a Unix socket, and for a name that only a proxy has resolved.
    pub fn address(&self) -> Option<std::net::IpAddr> {
        self.peers_addr()?.parse().ok()
    }

    /// `addr`, unless a proxy was asked for the peer by name: then that is the proxy's.
    pub(crate) fn peers_addr(&self) -> Option<&String> {
        Some(&self.addr).filter(|_| self.proxy.is_none() || self.named_in.is_none())
    }

    /// Whether it is to the socket of a service that looks names up, and so can reach the network.
    pub fn is_to_resolver(&self) -> bool {
        const SOCKETS: [&str; 3] = ["/run/nscd/", "/run/systemd/resolve/", "/run/avahi-daemon/"];
        self.proto == Proto::Unix && SOCKETS.iter().any(|it| self.addr.starts_with(it))
    }

    /// Sets the verdict of a hosted sandbox's connect to a Unix socket. Not every kernel can refuse a resolver's.
    pub fn judge_resolver(&mut self, has_policy: bool) {
        if has_policy
            && self.is_to_resolver()
            && self.local.is_none()
            && self.verdict == Verdict::Allowed
        {
            self.verdict = Verdict::WouldDeny;
        }
    }

    /// Takes the name by which the process knows the peer's address, unless it has named the peer itself. False if
    /// this then says no more than the connection's own event has.
    pub fn take_looked_up(&mut self, name: Option<String>) -> bool {
        if self.named_in.is_none() {
            self.domain = name;
            return true;
        }
        // A search domain may have completed it.
        let is_start = |own: &str| {
            name.as_deref()
                .and_then(|it| it.strip_prefix(own))
                .is_some_and(|rest| rest.starts_with('.') && !own.contains('.'))
        };
        let is_known = self.domain == name
            || self.domain.as_deref().is_some_and(|it| it == "localhost" || is_start(it));
        !is_known || self.proxy.is_some() || self.verdict != Verdict::Allowed
    }

    /// Whether it is to the ingest endpoint or the gateway, and not a request that the gateway was to pass on.
    pub fn is_to_monitor(&self) -> bool {
        self.request.is_none() && self.addr.parse() == Ok(super::INGEST_ADDRESS)
    }

    /// Whether this tells what was sent on a connection, and not of the connection itself.
    pub fn is_of_stream(&self) -> bool {
        self.named_in.is_some() || self.proxy.is_some() || self.unreadable.is_some()
    }

    /// The name, or else the address, of a host that this connection reached out to. None for this machine.
    pub fn outside_host(&self) -> Option<&str> {
        let addr = self.addr.parse::<std::net::IpAddr>().ok()?;
        let is_here = self.local.is_some()
            || self.address().is_some() && addr.is_loopback()
            || self.is_to_monitor()
            || self.request.is_some() && self.domain.as_deref().is_some_and(is_this_machine);
        let is_outside = !self.inbound && !is_here;
        is_outside.then(|| self.domain.as_deref().unwrap_or(&self.addr))
    }

    /// The peer in the form that a policy takes: `192.0.2.1:443`, `[2001:db8::1]:443`, `example.com:443`, `unix:/path`.
    pub fn peer(&self) -> String {
        let host = self.domain.as_ref().unwrap_or(&self.addr);
        match self.port {
            _ if self.proto == Proto::Unix => format!("unix:{host}"),
            Some(port) if self.domain.is_none() && host.contains(':') => format!("[{host}]:{port}"),
            Some(port) => format!("{host}:{port}"),
            None => host.clone(),
        }
    }
}

fn is_this_machine(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost" || address.is_ok_and(|it| it.is_loopback())
}

named! {
    /// Why a connection is not egress.
    Local {
        /// The listener belongs to the same sandbox.
        Own = "own",
        /// Nothing listens on this loopback port.
        Closed = "closed",
    }
}

/// A name was looked up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dns {
    /// In lower case and ASCII, with no trailing dot. Odd bytes are escaped with a backslash.
    pub domain: String,
    pub verdict: Verdict,
    /// The first 16 addresses of the answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addrs: Vec<String>,
    /// A resolver library made this lookup by itself: a search-suffix form, a reverse lookup, or this host's own name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incidental: bool,
    /// The name is below one of the resolver's search domains, and has a private address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
    /// Why a name that the policy allows failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listen {
    pub proto: Proto,
    pub addr: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

named! {
    Proto { Tcp = "tcp", Udp = "udp", Unix = "unix", Icmp = "icmp", Raw = "raw", Other = "other" }
}

named! {
    Verdict { Allowed = "allowed", Denied = "denied", WouldDeny = "would_deny" }
}
