//! Cgroups that are made and removed. One that a selector matches is a sandbox before any process can enter it.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST},
    macros::{btf_tracepoint, map},
    maps::{HashMap, PerCpuArray},
    programs::BtfTracePointContext,
};
use monitor_common::{
    glob::{self, Matcher},
    maps::{Counters, SELECTOR_BANK, Selector},
    records::{Cgroup, Number, flag, kind},
};

use crate::{
    kernel::{Source, address_of, copy_string, entry, get, increment, masked, repeat},
    ring,
    sandbox::{self, COUNTERS, SANDBOXES},
};

/// Two banks, so that a new list can be written beside the one in force.
#[map]
static SELECTORS: HashMap<u32, Selector> =
    HashMap::with_max_entries(2 * SELECTOR_BANK, BPF_F_NO_PREALLOC);
#[map]
static SEARCHES: PerCpuArray<Search> = PerCpuArray::with_max_entries(1, 0);

/// Kept off the stack.
static ZERO_COUNTERS: Counters = Counters::ZERO;

#[repr(C)]
struct Search {
    record: Cgroup,
    matcher: Matcher,
    selector: u32,
    is_found: u32,
}

impl Search {
    /// Compares one byte. Returns false once a selector has matched or none is left.
    #[inline(always)]
    fn step(&mut self) -> bool {
        let Some(selector) = entry(SELECTORS.get_ptr_mut(self.selector)) else { return false };
        let byte = |text: &[u8; glob::BYTES], at| text[masked::<{ glob::BYTES - 1 }>(at as usize)];
        let path = &self.record.path;
        match self.matcher.step(|at| byte(&selector.pattern, at), |at| byte(path, at)) {
            Some(true) => self.is_found = 1,
            Some(false) => (self.selector, self.matcher) = (self.selector + 1, Matcher::default()),
            None => {}
        }
        self.is_found == 0
    }
}

#[btf_tracepoint(function = "cgroup_mkdir")]
fn on_cgroup_made(context: BtfTracePointContext) {
    let cgroup = address_of(context.arg::<*const u8>(0));
    let (Some(node), Some(search)) = (sandbox::node(), entry(SEARCHES.get_ptr_mut(0))) else {
        return;
    };
    // What a sandbox makes below itself is part of it.
    if !is_unified(cgroup) || sandbox::of_cgroup(cgroup).is_some() {
        return;
    }
    let path = Source::Kernel(address_of(context.arg::<*const u8>(1)));
    let length = copy_string::<0, { glob::BYTES }, _>(&mut search.record.path, path);
    let key = sandbox::key(cgroup);
    search.record.header = ring::header(kind::CGROUP_MADE, key);
    (search.matcher, search.selector, search.is_found) = (Matcher::default(), node.selectors, 0);
    if length.is_some_and(|length| (length as usize) < glob::BYTES - 1) {
        repeat(1 << 20, search, |search, _| search.step());
    } else {
        search.record.header.flags = flag::TRUNCATED;
    }
    if search.is_found != 0
        && let Some(selector) = entry(SELECTORS.get_ptr_mut(search.selector))
    {
        // If either is full, userspace finds that out when it tries the same.
        #[expect(
            clippy::needless_borrows_for_generic_args,
            reason = "a copy would be on the stack"
        )]
        let _ = COUNTERS.insert(key, &ZERO_COUNTERS, BPF_NOEXIST.into());
        let _ = SANDBOXES.insert(key, selector.settings, BPF_NOEXIST.into());
    }
    if !ring::output(&search.record, size_of::<Cgroup>(), ring::Wakeup::NOW) {
        increment(if search.is_found == 0 { &mut node.unseen } else { &mut node.lost });
    }
}

#[btf_tracepoint(function = "cgroup_rmdir")]
fn on_cgroup_removed(context: BtfTracePointContext) {
    let cgroup = address_of(context.arg::<*const u8>(0));
    let key = sandbox::key(cgroup);
    if !is_unified(cgroup) || SANDBOXES.remove(key).is_err() {
        return;
    }
    let lost = sandbox::counters(key).map_or(0, |counters| counters.lost);
    let _ = COUNTERS.remove(key);
    let record = Number { header: ring::header(kind::CGROUP_GONE, key), value: lost };
    if !ring::output(&record, size_of::<Number>(), ring::Wakeup::NOW)
        && let Some(node) = sandbox::node()
    {
        increment(&mut node.lost);
    }
}

/// The tracepoints also fire for version 1 hierarchies, whose ids are counted apart.
#[inline(always)]
pub fn is_unified(cgroup: u64) -> bool {
    get!(get!(cgroup, cgroup_root), root_hierarchy as u32) == 0
}
