//! The programs, files and hosts of one call.

use std::{
    fmt::{self, Write},
    net::IpAddr,
};

use sandwatch_core::model::{
    Connect, Detail, Event, FileAccess, FileOp, Proto, Verdict, text::printable,
};

use super::{SHOWN_ITEMS, files::Files};
pub use sandwatch_core::model::text::file_name;

const MAX_NAMES: usize = 64;

#[derive(Default)]
pub struct Activity {
    programs: Names,
    files: Files,
    /// Changes that the jail refused, and then looks, which must not crowd them out.
    barred: [Names; 2],
    allowed: Names,
    /// Kept apart, so that no number of allowed hosts can crowd one out.
    refused: Names,
    /// Refused lookups that no connection has followed.
    lookups: Names,
    inbound: Names,
}

impl Activity {
    pub fn add(&mut self, event: &Event) {
        match &event.detail {
            Detail::Exec(_) => {
                self.programs.add(printable(event.exe.as_deref().map_or("?", file_name), 40));
            }
            Detail::File(file) => self.add_file(file, event),
            Detail::Connect(connect) if is_egress(connect) => {
                let peer = judged(&connect.peer(), connect.verdict);
                if connect.verdict == Verdict::Allowed {
                    return self.allowed.add(peer);
                }
                self.refused.add(peer);
                if let Some(domain) = &connect.domain {
                    let lookup = judged(domain, connect.verdict);
                    self.lookups.names.retain(|name| *name != lookup);
                }
            }
            Detail::Connect(connect) if is_visitor(connect) => {
                let port = connect.port.map(|port| format!(" to port {port}")).unwrap_or_default();
                self.inbound.add(judged(&format!("{}{port}", connect.addr), connect.verdict));
            }
            Detail::Dns(dns) if dns.verdict != Verdict::Allowed && !dns.incidental => {
                self.lookups.add(judged(&dns.domain, dns.verdict));
            }
            _ => {}
        }
    }

    fn add_file(&mut self, file: &FileAccess, event: &Event) {
        if file.is_change() {
            self.files.add(file);
        }
        let is_look = file.op == FileOp::Read;
        // Every program probes for its settings, and the harness most of all.
        let is_telling = !event.plumbing && (!is_look || event.call.is_some());
        if file.verdict != Verdict::Allowed && is_telling {
            let action = judged(&format!("{} {}", file.op, file.path), file.verdict);
            self.barred[usize::from(is_look)].add(action);
        }
    }

    pub fn has_effects(&self) -> bool {
        let peers = [&self.allowed, &self.refused, &self.lookups, &self.inbound, &self.barred[0]];
        !self.files.is_empty() || peers.iter().any(|peers| !peers.names.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.has_effects() && self.programs.names.is_empty() && self.barred[1].names.is_empty()
    }

    pub fn write_to(&self, out: &mut String, cwd: &str) -> fmt::Result {
        row(out, "ran", &self.programs.names, self.programs.overflowed)?;
        let (changed, deleted) = self.files.describe(cwd);
        row(out, "changed", &changed, self.files.overflowed())?;
        row(out, "deleted", &deleted, false)?;
        let barred = self.barred.each_ref().map(|it| &it.names[..]).concat();
        row(out, "jail", &barred, self.barred.iter().any(|it| it.overflowed))?;
        let hosts = [&self.refused, &self.lookups, &self.allowed];
        let names = hosts.map(|hosts| &hosts.names[..]).concat();
        row(out, "hosts", &names, hosts.iter().any(|hosts| hosts.overflowed))?;
        row(out, "inbound", &self.inbound.names, self.inbound.overflowed)
    }
}

fn judged(peer: &str, verdict: Verdict) -> String {
    let verdict = match verdict {
        Verdict::Allowed => "allowed",
        Verdict::Denied => "denied",
        Verdict::WouldDeny => "would be denied",
    };
    format!("{} ({verdict})", printable(peer, 120))
}

/// A peer on loopback is most often the sandbox itself, so it is worth a line only if it was refused.
fn is_visitor(connect: &Connect) -> bool {
    let is_remote = connect.addr.parse().is_ok_and(|addr: IpAddr| !addr.is_loopback());
    connect.inbound && connect.local.is_none() && (is_remote || connect.verdict != Verdict::Allowed)
}

fn is_egress(connect: &Connect) -> bool {
    // glibc tries this socket for every look-up of a user, whether or not the daemon exists.
    let name_cache = connect.proto == Proto::Unix && connect.addr.ends_with("/run/nscd/socket");
    connect.local.is_none() && !connect.inbound && !name_cache
}

fn row(out: &mut String, label: &str, items: &[String], overflowed: bool) -> fmt::Result {
    let (shown, more) = items.split_at(items.len().min(SHOWN_ITEMS));
    let rest = match (shown.len(), more.len(), overflowed) {
        (0, _, false) => return Ok(()),
        (0, _, true) => "too many to follow".to_owned(),
        (_, 0, false) => String::new(),
        (_, _, true) => " and more".to_owned(),
        (_, more, false) => format!(" and {more} more"),
    };
    writeln!(out, "      {label:8}{}{rest}", shown.join(", "))
}

/// In order of first appearance.
#[derive(Default)]
struct Names {
    names: Vec<String>,
    overflowed: bool,
}

impl Names {
    fn add(&mut self, name: String) {
        if self.names.contains(&name) {
            return;
        }
        if self.names.len() < MAX_NAMES {
            self.names.push(name);
        } else {
            self.overflowed = true;
        }
    }
}
