//! A shell or an interpreter takes its commands from a peer outside the sandbox.
//!
//! The kernel says whether a program's input is a network socket. A program that relays between a socket and a shell is
//! known by being the shell's parent, or by being a tool such as `nc` in the same call. Either half may come first.

use std::{collections::VecDeque, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{Check, Finding, Scene, words};
use crate::model::{
    Connect, Detail, Event, INGEST_ADDRESS, Local, ProcessId, Proto, Rule, Severity, Verdict,
    program::Code,
};

const RELAYS: [&str; 8] =
    ["nc", "nc.openbsd", "nc.traditional", "ncat", "netcat", "openssl", "socat", "telnet"];
const MAX_KEPT: usize = 64;
const DNS_PORT: u16 = 53;

#[derive(Default, Serialize, Deserialize)]
pub struct RemoteShell {
    /// Running programs that read their code from their input. Latest first, as are the other lists.
    readers: VecDeque<Reader>,
    /// Each process's latest connection to an outside peer.
    links: VecDeque<Link>,
    /// The loopback ports at which the sandbox has connected to itself.
    own_ports: VecDeque<u16>,
}

#[derive(Serialize, Deserialize)]
struct Reader {
    lineage: ProcessId,
    event: Event,
    is_shell: bool,
    starter: String,
}

#[derive(Serialize, Deserialize)]
struct Link {
    lineage: ProcessId,
    event: Event,
    is_relay: bool,
    has_exited: bool,
}

impl Reader {
    fn is_fed_by(&self, link: &Link) -> bool {
        let (Detail::Exec(exec), Detail::Connect(connect)) =
            (&self.event.detail, &link.event.detail)
        else {
            return false;
        };
        let is_relayed = link.is_relay
            || self.is_shell && connect.proto == Proto::Tcp && link.event.pid == Some(exec.ppid);
        self.lineage == link.lineage && (exec.stdin_socket || is_relayed && !link.has_exited)
    }

    fn finding(&self, link: Option<&Link>, scene: &Scene) -> Finding {
        let peer = match link.map(|it| &it.event.detail) {
            Some(Detail::Connect(it)) if it.inbound => words::shown(&it.addr),
            Some(Detail::Connect(it)) => words::shown(&it.peer()),
            _ => "a network peer".into(),
        };
        let Self { event, starter, .. } = self;
        let (program, calls) = (words::program(event), words::calls(event, scene));
        // No event says when a socket is closed, or what a parent passes on.
        let is_sure = matches!(&event.detail, Detail::Exec(it) if it.stdin_socket)
            || link.is_some_and(|it| it.is_relay);
        let (severity, verb) =
            if is_sure { (Severity::Critical, "let") } else { (Severity::Warning, "may have let") };
        let summary = format!(
            "{starter} {verb} {peer} send commands to {program}, for {calls}; it was not blocked."
        );
        Finding {
            severity,
            chain: link.map(|it| it.event.clone()).into_iter().collect(),
            ..Finding::warning(
                Rule::RemoteShell,
                event,
                format!("{} {peer}", scene.calls_key()),
                summary,
            )
        }
    }
}

fn keep<T>(list: &mut VecDeque<T>, item: T) {
    list.push_front(item);
    list.truncate(MAX_KEPT);
}

impl RemoteShell {
    fn is_outside(&self, connect: &Connect) -> bool {
        let addr = connect.addr.parse::<IpAddr>().ok();
        // An accepted connection does not say whose its other end is.
        let is_own = || {
            addr.is_some_and(|it| it.is_loopback())
                && connect.port.is_some_and(|it| self.own_ports.contains(&it))
        };
        (connect.proto == Proto::Tcp
            || connect.proto == Proto::Udp && connect.port != Some(DNS_PORT))
            && connect.verdict != Verdict::Denied
            && connect.local.is_none()
            && addr != Some(INGEST_ADDRESS.into())
            && !(connect.inbound && is_own())
    }
}

impl Check for RemoteShell {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        if matches!(event.detail, Detail::Exec(_) | Detail::Exit(_)) {
            self.readers.retain(|it| it.event.process != event.process);
            let own = self.links.iter_mut().filter(|it| it.event.process == event.process);
            own.for_each(|it| it.has_exited |= matches!(event.detail, Detail::Exit(_)));
        }
        let (Some(_), Some(lineage), Some(program)) =
            (scene.judged, scene.lineage, scene.program())
        else {
            return;
        };
        let lineage = lineage.root;
        match &event.detail {
            Detail::Exec(exec) if program.code == Code::Stdin => {
                let reader = Reader {
                    lineage,
                    event: event.clone(),
                    is_shell: program.is_shell(),
                    starter: words::starter(scene),
                };
                let link = self.links.iter().find(|it| reader.is_fed_by(it));
                // Other connections may have pushed this one out of the list.
                let may_be_forgotten = exec.stdin_socket && self.links.len() == MAX_KEPT;
                if link.is_some() || may_be_forgotten {
                    found.push(reader.finding(link, scene));
                } else {
                    keep(&mut self.readers, reader);
                }
            }
            Detail::Connect(Connect { local: Some(Local::Own), port: Some(port), .. })
                if !self.own_ports.contains(port) =>
            {
                keep(&mut self.own_ports, *port);
            }
            Detail::Connect(connect) if self.is_outside(connect) => {
                let is_relay = RELAYS.contains(&program.binary());
                let link = Link { lineage, event: event.clone(), is_relay, has_exited: false };
                let fed = self.readers.iter().filter(|it| it.is_fed_by(&link));
                found.extend(fed.map(|it| it.finding(Some(&link), scene)));
                self.links.retain(|it| it.event.process != event.process);
                keep(&mut self.links, link);
            }
            _ => {}
        }
    }
}
