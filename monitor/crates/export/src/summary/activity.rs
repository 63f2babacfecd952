//! The programs, files and hosts of one call.

use std::{
    fmt::{self, Formatter},
    net::IpAddr,
};

use sandwatch_core::model::{
    Connect, Detail, Event, FileAccess, FileOp, Proto, Verdict,
    text::{file_name, printable},
};
use sandwatch_history::describe;

use super::{Few, SHOWN_ITEMS, files::Files};

const MAX_NAMES: usize = 64;

type Names = Few<MAX_NAMES>;

#[derive(Default)]
pub struct Activity {
    programs: Names,
    files: Files,
    /// Changes that the jail refused. Kept apart, so that refused reads can't crowd them out.
    refused_changes: Names,
    refused_reads: Names,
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
                let peer = with_verdict(&connect.peer(), connect.verdict);
                if connect.verdict == Verdict::Allowed {
                    return self.allowed.add(peer);
                }
                self.refused.add(peer);
                if let Some(domain) = &connect.domain {
                    let lookup = with_verdict(domain, connect.verdict);
                    self.lookups.items.retain(|name| *name != lookup);
                }
            }
            Detail::Connect(connect) if is_visitor(connect) => {
                let port = connect.port.map(|port| format!(" to port {port}")).unwrap_or_default();
                self.inbound.add(with_verdict(&format!("{}{port}", connect.addr), connect.verdict));
            }
            Detail::Dns(dns) if dns.verdict != Verdict::Allowed && !dns.incidental => {
                self.lookups.add(with_verdict(&dns.domain, dns.verdict));
            }
            _ => {}
        }
    }

    fn add_file(&mut self, file: &FileAccess, event: &Event) {
        if file.is_change() {
            self.files.add(file);
        }
        let is_read = file.op == FileOp::Read;
        // Every program probes for its settings, and the harness most of all.
        let is_notable = !is_read || event.call.is_some();
        if file.verdict != Verdict::Allowed && is_notable {
            let action = with_verdict(&format!("{} {}", file.op, file.path), file.verdict);
            if is_read { &mut self.refused_reads } else { &mut self.refused_changes }.add(action);
        }
    }

    pub fn has_effects(&self) -> bool {
        let peers =
            [&self.allowed, &self.refused, &self.lookups, &self.inbound, &self.refused_changes];
        !self.files.is_empty() || peers.iter().any(|peers| !peers.items.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.has_effects() && self.programs.items.is_empty() && self.refused_reads.items.is_empty()
    }

    pub fn write_to(&self, out: &mut Formatter, cwd: &str) -> fmt::Result {
        joined_row(out, "ran", &[&self.programs])?;
        let (changed, deleted) = self.files.describe(cwd);
        row(out, "changed", &changed, self.files.overflowed)?;
        row(out, "deleted", &deleted, false)?;
        joined_row(out, "jail", &[&self.refused_changes, &self.refused_reads])?;
        joined_row(out, "hosts", &[&self.refused, &self.lookups, &self.allowed])?;
        joined_row(out, "inbound", &[&self.inbound])
    }
}

fn with_verdict(peer: &str, verdict: Verdict) -> String {
    format!("{} ({})", printable(peer, 120), describe::verdict(verdict))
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

fn joined_row(out: &mut Formatter, label: &str, lists: &[&Names]) -> fmt::Result {
    let items: Vec<_> = lists.iter().flat_map(|list| list.items.clone()).collect();
    row(out, label, &items, lists.iter().any(|list| list.more > 0))
}

fn row(out: &mut Formatter, label: &str, items: &[String], overflowed: bool) -> fmt::Result {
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
