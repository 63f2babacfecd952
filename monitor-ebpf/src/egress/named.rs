//! Judges and reports the host that a connection names.

use core::ptr;

use aya_ebpf::{
    macros::map,
    maps::{LruHashMap, lpm_trie::Key},
};
use monitor_common::{
    maps::{
        NAME_KEY_BYTES, NameKey, SHORT_NAME_BYTES, ShortNameKey, TREATMENTS, effect, mode,
        tag as mark, treatment,
    },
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
    /// Its set of ports in that table, if an entry has its name.
    set: u32,
    has_set: bool,
    /// A search domain may have completed its name.
    may_be_short: bool,
    /// The kernel's own number for the process that connected.
    tgid: u32,
    is_target: bool,
    must_be_allowed: bool,
    /// It differs from the one before.
    is_new: bool,
    has_lapsed: bool,
}

verified_once!(host_review = NamedHost::conclude_review(is_new_table: u32));
verified_once!(pub host_problem = NamedHost::note_problem(problem: u32));
verified_once!(pub host_report = NamedHost::report());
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

    /// Takes the host that a reader has found. False if there is nothing to judge.
    #[inline(always)]
    pub fn take(&mut self, reader: &mut Reader) -> bool {
        let host = &reader.host;
        if !reader.must_be_allowed && (reader.in_tunnel || host.kind != HostKind::Name) {
            return false;
        }
        if host.kind == HostKind::Odd {
            reader.refuse(Problem::Malformed);
            return false;
        }
        self.copy(host);
        self.may_be_short = host.kind == HostKind::Name && !reader.is_target && !reader.in_tunnel;
        self.copy_short();
        true
    }

    /// Finds the name in the rules in force. Linux 6.1 takes no key through a function's argument, so this can't be in
    /// one that is verified once.
    #[inline(always)]
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take stack")]
    pub fn look_up(&mut self) {
        if core::mem::take(&mut self.may_be_short)
            && let Some(whole) = entry(SHORT_NAMES.get_ptr_mut(&self.short))
        {
            let [to, from] =
                [&raw mut self.key.data, ptr::from_mut(whole)].map(<*mut NameKey>::cast::<u32>);
            for word in 0..size_of::<NameKey>() / 4 {
                // SAFETY: the word is inside both keys.
                unsafe { to.add(word).write_volatile(from.add(word).read_volatile()) };
            }
            self.key.prefix_len = 8 * size_of::<NameKey>() as u32;
        }
        let table =
            sandbox::settings(self.record.peer.header.sandbox).map_or(self.table, |it| it.table);
        (self.table, self.key.data.table) = (table, table);
        let set = rules::set_of_name(&self.key);
        (self.set, self.has_set) = (set.unwrap_or(0), set.is_some());
    }

    /// Judges the host that has been looked up, and gives what has allowed it. A refusal is left to the caller to report.
    #[inline(always)]
    pub fn judge(&mut self, reader: &Reader) -> Opener {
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
        let is_unchecked = || self.by_name(TREATMENTS) & u64::from(treatment::UNCHECKED) != 0;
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

    #[inline(always)]
    fn copy_short(&mut self) {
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
    }

    /// What the entries with its name say of its port. `kind` is 0 or [`TREATMENTS`].
    #[inline(always)]
    fn by_name(&self, kind: u32) -> u64 {
        if self.has_set { rules::by_port(self.table, self.set | kind, self.record.port) } else { 0 }
    }

    /// Sets the verdict by the rules in force.
    #[inline(always)]
    fn decide(&mut self, is_flow: u32) {
        let (record, user) = (&self.record, &self.record.peer.header);
        let Some(settings) = sandbox::settings(user.sandbox) else { return };
        let (table, addr) = (self.table, Address(record.addr));
        let effects = match record.is_address {
            0 => self.by_name(0),
            // A proxy may be asked for the address that a name has opened.
            _ if self.is_target => {
                let time = if is_flow == 0 { now() } else { rules::EVER };
                rules::effects(user.sandbox, table, &addr, record.port, time)
            }
            _ => rules::by_address(table, &addr, record.port),
        };
        let granted = rules::allow(effects, user, table, is_flow != 0);
        let is_fine = granted != 0 || !self.must_be_allowed && effects & effect::DENY == 0;
        self.leased = if self.must_be_allowed && granted & mark::LEASED != 0 { effects } else { 0 };
        self.record.peer.verdict =
            if is_fine { verdict::ALLOWED } else { rules::refusal(settings) };
    }

    /// Judges an open flow again, after a reload or while it rests on a lease.
    #[inline(always)]
    pub fn review(&mut self) {
        let before = self.table;
        self.look_up();
        host_review(self, (self.table != before).into());
    }

    #[inline(always)]
    fn conclude_review(&mut self, is_new_table: u32) {
        let user = &self.record.peer.header;
        if is_new_table != 0 {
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
        ring::send_judged(header.sandbox, &self.record, self.record.peer.verdict);
        self.record.peer.header.process = process;
    }
}
