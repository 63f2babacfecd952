//! Judges and reports the host that a connection names.

use aya_ebpf::{
    macros::map,
    maps::{LruHashMap, lpm_trie::Key},
};
use monitor_common::{
    maps::{NAME_KEY_BYTES, NameKey, SHORT_NAME_BYTES, ShortNameKey, effect, mode, tag as mark},
    records::{Header, Named, kind, verdict},
    stream::{Host, HostKind, Opener, Problem, Reader},
    syscalls::op,
};

use super::{lease::leased_effects, local::Ends, rules, tag};
use crate::{
    inet::{Address, TCP},
    kernel::{entry, loaded, masked, now, repeat, verified_once},
    process, ring, sandbox,
};

#[map]
static SHORT_NAMES: LruHashMap<ShortNameKey, NameKey> = LruHashMap::with_max_entries(4096, 0);

/// The last host that a connection has named.
#[repr(C)]
pub struct NamedHost {
    record: Named,
    key: Key<NameKey>,
    short: ShortNameKey,
    /// If a lease allowed it, the effects that it has.
    leased: u64,
    /// The rules by which it was allowed.
    table: u32,
    /// The kernel's own number for the process that connected.
    tgid: u32,
    is_target: bool,
    must_be_allowed: bool,
    /// It differs from the one before.
    is_new: bool,
    has_lapsed: bool,
}

verified_once!(pub host_review = NamedHost::review());
verified_once!(pub host_problem = NamedHost::note_problem(problem: u32));
verified_once!(pub host_report = NamedHost::report());
verified_once!(host_expand = NamedHost::expand());
verified_once!(host_decide = NamedHost::decide(is_flow: u32));

impl NamedHost {
    #[inline(always)]
    pub fn begin(&mut self, user: &Header, ends: &Ends) {
        let peer = &mut self.record.peer;
        (peer.header, peer.addr, peer.port) = (*user, ends.to.0, ends.to_port);
        (peer.header.kind, peer.protocol, peer.op) = (kind::NAMED, TCP, op::CONNECT.into());
        self.tgid = process::current_tgid();
    }

    #[inline(always)]
    pub fn is_refused(&self) -> bool {
        self.record.peer.verdict == verdict::DENIED
    }

    #[inline(always)]
    pub fn may_have_lapsed(&self, table: u32) -> bool {
        self.record.source != 0 && (self.table != table || self.leased != 0)
    }

    /// Judges the host that a reader has found, and gives what has allowed it. A refusal is left to the caller to
    /// report.
    #[inline(always)]
    pub fn judge(&mut self, reader: &Reader) -> Opener {
        let host = &reader.host;
        if !reader.must_be_allowed && (reader.in_tunnel || host.kind != HostKind::Name) {
            return Opener::Address;
        }
        if host.kind == HostKind::Odd {
            host_problem(self, Problem::Malformed as u32);
            return Opener::Address;
        }
        self.copy(host);
        if host.kind == HostKind::Name && !reader.is_target && !reader.in_tunnel {
            host_expand(self);
        }
        (self.record.source, self.record.peer.problem) = (reader.source, 0);
        self.record.is_proxied = (reader.is_target || reader.in_tunnel).into();
        (self.is_target, self.must_be_allowed) = (reader.is_target, reader.must_be_allowed);
        // A tunnel lasts no longer than the lease of its target, whatever is named inside it.
        let of_tunnel = if reader.in_tunnel && !reader.is_target { self.leased } else { 0 };
        let before = self.record.peer.verdict;
        host_decide(self, 0);
        if of_tunnel != 0 {
            self.leased = of_tunnel;
        }
        if (self.is_new || self.record.peer.verdict != before) && !self.is_refused() {
            host_report(self);
        }
        self.opener()
    }

    #[inline(always)]
    fn opener(&self) -> Opener {
        let (record, user) = (&self.record, &self.record.peer.header);
        let is_unchecked = || rules::is_unchecked_name(&self.key, record.port);
        match record.is_address {
            _ if record.peer.verdict != verdict::ALLOWED || self.table == 0 => Opener::Address,
            0 if is_unchecked() => Opener::Address,
            0 => Opener::Name,
            // The proxy may refuse the tunnel and take another request, so reading never stops here.
            _ => match rules::opener(user, self.table, &Address(record.addr), record.port) {
                Opener::Unchecked => Opener::Address,
                opener => opener,
            },
        }
    }

    #[inline(always)]
    fn copy(&mut self, host: &Host) {
        let is_address = host.kind == HostKind::Address;
        let (len, addr) = if is_address { (0, host.address()) } else { (host.len, [0; 4]) };
        let record = &mut self.record;
        self.is_new =
            (record.name_len, record.port) != (len, host.port) || !Address(addr).same(&record.addr);
        (record.name_len, record.port, record.addr) = (len, host.port, addr);
        record.is_address = is_address.into();
        repeat(u32::from(len) + 1, self, |named, index| {
            let (at, len) = (masked::<255>(index as usize), usize::from(named.record.name_len));
            let (from, mut byte) = (masked::<255>(len.wrapping_sub(at + 1)), 0);
            if at < len {
                byte = host.text[from];
                named.is_new |= named.record.name[from] != byte;
                named.record.name[from] = byte;
            }
            if let Some(place) = named.key.data.name.get_mut(loaded(&at)) {
                *place = byte;
            }
            true
        });
        let compared = NAME_KEY_BYTES.min(usize::from(len) + 1);
        self.key.prefix_len = 8 * (size_of::<u32>() + compared) as u32;
    }

    /// Has a name that a search domain has completed judged as the whole one.
    #[inline(always)]
    fn expand(&mut self) {
        let peer = &self.record.peer;
        (self.short.sandbox, self.short.addr) = (peer.header.sandbox, peer.addr);
        repeat(SHORT_NAME_BYTES as u32, self, |named, index| {
            let at = masked::<255>(index as usize);
            let is_in_name = at < usize::from(named.record.name_len);
            let byte = if is_in_name { named.record.name[at] } else { 0 };
            if let Some(place) = named.short.name.get_mut(loaded(&at)) {
                *place = byte;
            }
            true
        });
        if let Some(whole) = entry(SHORT_NAMES.get_ptr_mut(&self.short)) {
            repeat(NAME_KEY_BYTES as u32, self, |named, index| {
                let at = loaded(&masked::<255>(index as usize));
                if let (Some(place), Some(byte)) =
                    (named.key.data.name.get_mut(at), whole.name.get(at))
                {
                    *place = *byte;
                }
                true
            });
            self.key.prefix_len = 8 * size_of::<NameKey>() as u32;
        }
    }

    /// Sets the verdict by the rules in force.
    #[inline(always)]
    fn decide(&mut self, is_flow: u32) {
        let (record, user) = (&self.record, &self.record.peer.header);
        let Some(settings) = sandbox::settings(user.sandbox) else { return };
        (self.table, self.key.data.table) = (settings.table, settings.table);
        let effects = match record.is_address {
            0 => rules::name_effects(&self.key, record.port),
            // A proxy may be asked for the address that a name has opened.
            _ if self.is_target => {
                let time = if is_flow == 0 { now() } else { rules::EVER };
                rules::effects(
                    user.sandbox,
                    settings.table,
                    &Address(record.addr),
                    record.port,
                    time,
                )
            }
            _ => rules::by_address(settings.table, &Address(record.addr), record.port),
        };
        let granted = rules::allow(effects, user, settings.table, is_flow != 0);
        let is_fine = granted != 0 || !self.must_be_allowed && effects & effect::DENY == 0;
        self.leased = if self.must_be_allowed && granted & mark::LEASED != 0 { effects } else { 0 };
        self.record.peer.verdict =
            if is_fine { verdict::ALLOWED } else { rules::refusal(settings) };
    }

    /// Judges an open flow again, after a reload or while it rests on a lease.
    #[inline(always)]
    fn review(&mut self) {
        let user = &self.record.peer.header;
        if sandbox::settings(user.sandbox).is_some_and(|it| it.table != self.table) {
            host_decide(self, 1);
        } else if self.leased & leased_effects(user.lineage, user.sandbox, self.table, 1) == 0 {
            self.record.peer.verdict = verdict::DENIED;
        }
        self.has_lapsed = self.is_refused();
    }

    /// What was sent can't be judged. A refusal is left to the caller to report.
    #[inline(always)]
    fn note_problem(&mut self, problem: u32) {
        let Some(settings) = sandbox::settings(self.record.peer.header.sandbox) else { return };
        (self.record.peer.problem, self.record.peer.verdict) = (problem, rules::refusal(settings));
        if settings.mode == mode::AUDIT {
            host_report(self);
        }
    }

    #[inline(always)]
    fn report(&mut self) {
        let header = &mut self.record.peer.header;
        // The flow is still judged by who connected it, after that process has exited.
        let process = header.process;
        tag::bring_up_to_date(header, self.tgid);
        if self.has_lapsed {
            header.kind = kind::LAPSED;
        }
        ring::send(header.sandbox, &self.record);
        self.record.peer.header.process = process;
    }
}
