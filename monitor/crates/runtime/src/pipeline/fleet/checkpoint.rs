//! What a daemon leaves for the next one, beside what the kernel's pinned maps hold.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use sandwatch_core::{
    engine::Engine,
    model::{Identity, Output, PolicySource, SandboxInfo, Time},
    secrets::Trail,
    sync::lock,
};
use sandwatch_harness::model_api::Exchanges;
use sandwatch_linux::{egress::Saved, kernel::Key, sensor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    logs::Calls,
    pipeline::{
        event_loop::EventLoop,
        sandbox::{Bookmark, Sandbox, SandboxFactory},
        sandboxes::Sandboxes,
    },
};

const VERSION: u32 = 1;
const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// A large checkpoint is taken less often, so that it costs at most one part in this many of the daemon's time.
const TIME_SHARE: u32 = 50;
/// All busy sandboxes' checkpoints together may take one part in this many of the daemon's time. Past that each is
/// taken less often, down to once in [`MAX_INTERVAL`].
const TOTAL_TIME_SHARE: u32 = 20;
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// How long one tick may spend on checkpoints.
const MAX_TIME_PER_TICK: Duration = Duration::from_millis(5);
/// In microseconds. Two daemons' clocks differ by less unless the wall clock has stepped.
const MIN_CLOCK_STEP: u64 = 100;

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    /// Identifies the pinned maps that the checkpoint belongs to, which differ after a reboot.
    maps: String,
    /// The boot time of the clock that the checkpoint's times go by.
    boot: Option<Time>,
    pub key: Key,
    pub info: SandboxInfo,
    pub notes: Notes,
    #[serde(default)]
    pub remembered: std::sync::Arc<sandwatch_core::redact::Remembered>,
    pub engine: Value,
    pub calls: Value,
    pub host_logs: Value,
    pub gate: Saved,
    /// Its policy, if `sandwatch allow` has added to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub widened: Option<PolicySource>,
    /// The daemon read no record after this checkpoint.
    pub is_last: bool,
}

/// What a restart keeps of a sandbox's parts outside the core.
#[derive(Serialize, Deserialize)]
pub struct Notes {
    taken: u64,
    reported_lost: u64,
    folders: Option<(String, String)>,
    unprotected: Option<String>,
    #[serde(default)]
    pub identity: Option<Identity>,
    shared: Bookmark,
    secrets: Trail,
    /// A release that did not follow the name files has not noted changes to them.
    #[serde(default)]
    trusts_name_files: bool,
    #[serde(default)]
    exchanges: Exchanges,
}

impl Notes {
    fn of(sandbox: &Sandbox) -> Self {
        Self {
            taken: sandbox.intake.taken,
            reported_lost: sandbox.intake.reported_lost,
            folders: sandbox.observer.folders.clone(),
            unprotected: sandbox.enforcement.unprotected.clone(),
            identity: sandbox.identity.clone(),
            shared: sandbox.history.bookmark,
            trusts_name_files: !sandbox.observer.name_files.is_tainted,
            secrets: sandbox.observer.secrets.trail.clone(),
            exchanges: lock(&sandbox.exchanges).clone(),
        }
    }

    pub fn restore(self, sandbox: &mut Sandbox) {
        sandbox.intake.taken = self.taken;
        sandbox.intake.reported_lost = self.reported_lost;
        sandbox.observer.folders = self.folders;
        sandbox.enforcement.unprotected = self.unprotected;
        sandbox.identity = self.identity;
        sandbox.history.bookmark = self.shared;
        sandbox.observer.name_files.is_tainted = !self.trusts_name_files;
        sandbox.observer.secrets.trail = self.secrets;
        *lock(&sandbox.exchanges) = self.exchanges;
    }
}

impl Checkpoint {
    /// Converts the saved times to this daemon's clock, which differs if the wall clock was set since the last start.
    fn on_clock_of(mut self, boot: Time) -> Self {
        let by = self.boot.map_or(0, |earlier| boot.0.saturating_sub(earlier.0));
        if by.unsigned_abs() >= MIN_CLOCK_STEP {
            self.engine = Engine::shift_checkpoint(self.engine, by);
            self.calls = Calls::shift_checkpoint(self.calls, by);
            self.info.adopted = self.info.adopted.map(|time| time.shifted(by));
        }
        self
    }
}

/// Identifies the pinned maps.
fn maps_id(factory: &SandboxFactory) -> String {
    blake3::hash(&factory.secret).to_hex()[..16].into()
}

/// Takes the checkpoints that are due, the most overdue first.
pub fn take_due(factory: &SandboxFactory, sandboxes: &Sandboxes) {
    let now = factory.now();
    let next = |it: &Sandbox| it.checkpointed.get().map(|it| it.1).unwrap_or_default();
    let mut owed: Vec<_> = sandboxes.awake().filter(|it| it.owes_checkpoint()).collect();
    let busy_count = u32::try_from(owed.len()).unwrap_or(u32::MAX);
    owed.retain(|it| now >= next(it) && it.intake.waits_for().is_none());
    owed.sort_unstable_by_key(|it| next(it));
    for sandbox in owed.into_iter().take_while(|it| it.now() < now + MAX_TIME_PER_TICK) {
        take(factory, sandbox, false, busy_count);
    }
}

/// `busy_count` is how many sandboxes need one.
pub fn take(factory: &SandboxFactory, sandbox: &Sandbox, is_last: bool, busy_count: u32) {
    let Some(store) = &sandbox.history.store else { return };
    let (began, engine, redactor) =
        (Instant::now(), sandbox.state.engine(), sandbox.state.redactor());
    let checkpoint = Checkpoint {
        version: VERSION,
        maps: maps_id(factory),
        boot: Some(factory.clock.borrow().boot()),
        key: sandbox.enforcement.key(),
        info: sandbox.info().clone(),
        notes: Notes::of(sandbox),
        remembered: redactor.remembered().clone(),
        engine: if is_last { engine.last_checkpoint() } else { engine.checkpoint() },
        calls: sandbox.observer.calls.checkpoint(),
        host_logs: sandbox.observer.host_logs.checkpoint(),
        gate: sandbox.enforcement.gate.save(|name| redactor.leaves_name(name)),
        widened: sandbox
            .enforcement
            .policy
            .source
            .as_ref()
            .filter(|it| !it.allowed.is_empty())
            .cloned(),
        is_last,
    };
    store.checkpoint(&checkpoint.info.id, serde_json::to_vec(&checkpoint).ok());
    let took = began.elapsed();
    let when_busy = (took * TOTAL_TIME_SHARE).saturating_mul(busy_count).min(MAX_INTERVAL);
    let next = sandbox.now() + MIN_INTERVAL.max(took * TIME_SHARE).max(when_busy);
    sandbox.checkpointed.set(Some((sandbox.state.revision(), next)));
}

/// Loads the checkpoints that belong to the pinned maps, and deletes the others, whose sandboxes ended with a
/// reboot or a release.
pub fn recall(factory: &SandboxFactory) -> Vec<Checkpoint> {
    let Some(store) = factory.out.borrow().store.clone() else { return Vec::new() };
    let (mut usable, clock) = (Vec::new(), factory.clock.borrow());
    let saved = store.checkpoints().inspect_err(|error| tracing::warn!("{error:#}"));
    for (id, bytes) in saved.unwrap_or_default() {
        match serde_json::from_slice::<Checkpoint>(&bytes) {
            Ok(it) if it.version == VERSION && it.maps == maps_id(factory) => {
                usable.push(it.on_clock_of(clock.boot()));
                continue;
            }
            Ok(it) => factory.out.borrow_mut().write(&it.info, Output::Ended(clock.now())),
            // If its sandbox still runs, that is adopted, and all that it has sent counts as lost.
            Err(error) => tracing::warn!("can't resume the sandbox {id}: {error}"),
        }
        store.checkpoint(&id, None);
    }
    usable
}

/// Moves the ring's records to the backlog, and gives how many records each sandbox had sent before those. Any of that
/// number that no checkpoint accounts for were read by a daemon that died.
pub fn sent_before_backlog(events: &mut EventLoop) -> HashMap<Key, u64> {
    let EventLoop { dataplane, factory, ring, backlog, .. } = events;
    let (maps, clock) = (&dataplane.borrow().maps, &factory.clock.borrow());
    let sent = |key| Some((key, (maps.counters.get(key)?.sent, clock.now())));
    let mut sent: HashMap<_, _> = maps.sandboxes.keys().into_iter().filter_map(sent).collect();
    // A record is counted once it is on the ring, so all of those are among these.
    backlog.extend(ring.take_unread());
    for subject in backlog.iter().filter_map(|it| sensor::counted_subject(it)) {
        if let Some((count, time)) = sent.get_mut(&subject.0.sandbox)
            && subject.time(clock) <= *time
        {
            *count = count.saturating_sub(1);
        }
    }
    sent.into_iter().map(|(key, (count, _))| (key, count)).collect()
}
