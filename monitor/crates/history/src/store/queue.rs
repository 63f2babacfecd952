//! The records that wait for the writer. Each kind has its own limit, so a flood of one never displaces another.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rusqlite::Transaction;
use sandwatch_core::{
    config::Retention,
    model::{Alert, Detail, Event, FileOp, Output, SandboxInfo, StoreHealth, Time},
    sync::lock,
};

use super::{rows::now, series::Series};

/// The most rows that one transaction takes from a lane. This bounds how long an alert waits behind events.
pub const BATCH: usize = 4096;
const BATCH_BYTES: usize = LANE_BYTES / 16;
const LANE_BYTES: usize = 64 << 20;
/// How many of a lane's latest series an event may join. Processes that run at once take turns.
const OPEN_SERIES: usize = 16;
const SPARE_BYTES: usize = LANE_BYTES / 8;
/// The most urgent records of each kind. They pile up only while the store can't be written at all.
const MAX_URGENT: usize = 16_384;
/// How long the writer lets records gather into a batch, unless an alert or a job is waiting.
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// How long a flush waits for the writer. Only a disk that hangs takes this long.
const FLUSH_TIMEOUT: Duration = Duration::from_mins(1);

pub type Job = Box<dyn FnOnce(&Transaction) -> rusqlite::Result<()> + Send>;
pub type Sandbox = Arc<SandboxInfo>;

/// Records that are retried until they are stored, unlike ordinary events, which are dropped on a failure.
#[derive(Default)]
pub struct Urgent {
    /// A sandbox's beginning and end, and what was done to it.
    pub notes: Vec<(Sandbox, Output)>,
    pub alerts: HashMap<String, (Sandbox, Alert)>,
    pub checkpoints: HashMap<String, Option<Vec<u8>>>,
    /// For each sandbox, the `loss` event that counts its dropped events.
    pub holes: HashMap<String, (Sandbox, Event)>,
    pub retention: Option<Retention>,
    pub jobs: Vec<Job>,
}

impl Urgent {
    pub fn is_empty(&self) -> bool {
        self.holes.is_empty() && !self.has_records()
    }

    pub fn has_records(&self) -> bool {
        !(self.notes.is_empty()
            && self.alerts.is_empty()
            && self.checkpoints.is_empty()
            && self.retention.is_none()
            && self.jobs.is_empty())
    }

    fn add_hole(&mut self, sandbox: &Sandbox, time: Time, count: u64) {
        if let Some((_, loss)) = self.holes.get_mut(&sandbox.id) {
            *loss.count.get_or_insert(0) += count;
        } else if self.holes.len() < MAX_URGENT {
            let SandboxInfo { id, name, workload, .. } = &**sandbox;
            let own_id = format!("{id}-h{}", now().0);
            let loss = Event::new(own_id, time, name.clone(), workload.clone(), Detail::Loss);
            self.holes.insert(id.clone(), (sandbox.clone(), Event { count: Some(count), ..loss }));
        }
    }
}

#[derive(Default)]
struct Lane {
    events: VecDeque<(Sandbox, Series)>,
    bytes: usize,
    /// Each sandbox's part of `bytes`, by its address, which its waiting events keep from being reused.
    shares: BTreeMap<usize, usize>,
}

fn address(sandbox: &Sandbox) -> usize {
    Arc::as_ptr(sandbox).addr()
}

impl Lane {
    /// Past `limit`, a sandbox may use the spare room only while it has less queued than remains there, so a flood
    /// leaves room for its neighbours.
    fn has_room(&self, sandbox: &Sandbox, limit: usize) -> bool {
        let share = || self.shares.get(&address(sandbox)).unwrap_or(&0);
        self.bytes < limit || self.bytes + share() < limit + SPARE_BYTES
    }

    fn push(&mut self, sandbox: Sandbox, event: Event) {
        let share = self.shares.entry(address(&sandbox)).or_default();
        let open = self.events.iter_mut().rev().take(OPEN_SERIES);
        let mut own = open.filter(|(it, _)| Arc::ptr_eq(it, &sandbox));
        let joined = own.find_map(|(_, series)| series.push(&event, &sandbox.id));
        let bytes = joined.unwrap_or_else(|| weight(&event));
        if joined.is_none() {
            let series = Series::new(event, &sandbox.id);
            self.events.push_back((sandbox, series));
        }
        *share += bytes;
        self.bytes += bytes;
    }

    fn take(&mut self, into: &mut Vec<(Sandbox, Series)>) {
        let mut taken = 0;
        for _ in 0..BATCH {
            let Some(entry) = self.events.pop_front() else { break };
            let (owner, bytes) =
                (address(&entry.0), weight(&entry.1.first) + entry.1.encoded_bytes());
            if let Some(share) = self.shares.remove(&owner).filter(|it| *it > bytes) {
                self.shares.insert(owner, share - bytes);
            }
            taken += bytes;
            into.push(entry);
            if taken > BATCH_BYTES {
                break;
            }
        }
        self.bytes = self.bytes.saturating_sub(taken);
        if self.events.is_empty() {
            self.events.shrink_to(BATCH);
        }
    }
}

/// Roughly the memory that an event takes.
fn weight(event: &Event) -> usize {
    fn of_json(value: &serde_json::Value) -> usize {
        32 + match value {
            serde_json::Value::String(text) => text.len(),
            serde_json::Value::Array(items) => items.iter().map(of_json).sum(),
            serde_json::Value::Object(map) => map.iter().map(|(k, v)| k.len() + of_json(v)).sum(),
            _ => 0,
        }
    }
    size_of::<Event>()
        + match &event.detail {
            Detail::File(file) => file.path.len() + file.from.as_ref().map_or(0, String::len),
            Detail::Exec(exec) => {
                exec.cwd.len() + exec.argv.iter().map(|word| 32 + word.len()).sum::<usize>()
            }
            Detail::Call { input } => of_json(input),
            _ => 256,
        }
}

pub struct Batch {
    pub urgent: Urgent,
    pub events: Vec<(Sandbox, Series)>,
    /// The number of the latest flush, if this batch completes it.
    pub completes_flush: Option<u64>,
    pub is_closing: bool,
}

#[derive(Default)]
pub struct State {
    sandboxes: HashMap<String, Sandbox>,
    pub urgent: Urgent,
    calls: Lane,
    rest: Lane,
    pub health: StoreHealth,
    /// How many of the dropped records `take_losses` has reported.
    reported: u64,
    /// Why something was last dropped.
    cause: Option<String>,
    /// Why the database was last replaced, until the monitor's loop takes it.
    pub replacement_for_loop: Option<String>,
    /// The same, until `Store::finish` takes it.
    pub replacement_for_finish: Option<String>,
    /// The numbers of the latest flush that was requested, and of the latest that was completed.
    flushes_requested: u64,
    flushes_completed: u64,
    /// Whether the latest completed flush left no record unwritten.
    was_whole: bool,
    pub is_closing: bool,
}

impl State {
    fn backlog(&self) -> usize {
        self.calls.events.len() + self.rest.events.len()
    }

    fn is_awaited(&self) -> bool {
        self.is_closing || self.flushes_requested > self.flushes_completed
    }

    fn needs_writing_now(&self) -> bool {
        self.is_awaited()
            || self.backlog() >= BATCH
            || self.rest.bytes > BATCH_BYTES
            || !(self.urgent.alerts.is_empty() && self.urgent.jobs.is_empty())
    }

    fn is_idle(&self) -> bool {
        !self.is_awaited() && self.backlog() == 0 && !self.urgent.has_records()
    }

    fn share(&mut self, sandbox: &SandboxInfo) -> Sandbox {
        // Consecutive events are mostly from one sandbox, and a comparison costs less than a hash lookup.
        if let Some((latest, _)) =
            self.rest.events.back().filter(|(latest, _)| **latest == *sandbox)
        {
            return latest.clone();
        }
        if let Some(known) = self.sandboxes.get(&sandbox.id).filter(|known| ***known == *sandbox) {
            return known.clone();
        }
        if self.sandboxes.len() >= MAX_URGENT {
            self.sandboxes.clear();
        }
        let shared = Arc::new(sandbox.clone());
        self.sandboxes.insert(sandbox.id.clone(), shared.clone());
        shared
    }

    /// Whether there is room for one more urgent record beside `count` of its kind.
    fn admits(&mut self, count: usize) -> bool {
        self.health.dropped += u64::from(count >= MAX_URGENT);
        count < MAX_URGENT
    }

    fn note(&mut self, sandbox: Sandbox, note: Output) {
        if self.admits(self.urgent.notes.len()) {
            self.urgent.notes.push((sandbox, note));
        }
    }

    fn alert(&mut self, sandbox: Sandbox, alert: Alert) {
        if self.urgent.alerts.contains_key(&alert.id) || self.admits(self.urgent.alerts.len()) {
            self.urgent.alerts.insert(alert.id.clone(), (sandbox, alert));
        }
    }

    pub fn checkpoint(&mut self, id: &str, saved: Option<Vec<u8>>) {
        if self.urgent.checkpoints.contains_key(id) || self.admits(self.urgent.checkpoints.len()) {
            self.urgent.checkpoints.insert(id.to_owned(), saved);
        }
    }

    /// Returns the job if there is no room for it.
    pub fn job(&mut self, job: Job) -> Option<Job> {
        if !self.admits(self.urgent.jobs.len()) {
            return Some(job);
        }
        self.urgent.jobs.push(job);
        None
    }

    pub fn write(&mut self, sandbox: &SandboxInfo, output: Output) {
        let shared = self.share(sandbox);
        match output {
            Output::Event(event) => self.event(shared, event),
            Output::Alert(alert) => self.alert(shared, alert),
            Output::Began(_) => self.note(shared, output),
            Output::Ended(_) => {
                self.sandboxes.remove(&sandbox.id);
                self.note(shared, output);
            }
            _ => {}
        }
    }

    fn event(&mut self, sandbox: Sandbox, event: Event) {
        let (lane, limit) = match &event.detail {
            Detail::Action { .. } | Detail::Policy { .. } | Detail::Loss => {
                return self.note(sandbox, Output::Event(event));
            }
            Detail::Call { .. } | Detail::Result { .. } => (&mut self.calls, LANE_BYTES / 2),
            Detail::Decision(_) => (&mut self.calls, LANE_BYTES),
            // Reads give way to changes, and both to processes and connections.
            Detail::File(file) if file.op == FileOp::Read => (&mut self.rest, LANE_BYTES / 2),
            Detail::File(_) => (&mut self.rest, LANE_BYTES / 4 * 3),
            _ => (&mut self.rest, LANE_BYTES),
        };
        if lane.has_room(&sandbox, limit) {
            lane.push(sandbox, event);
        } else {
            self.health.dropped += 1;
            self.urgent.add_hole(&sandbox, event.time, 1);
        }
    }

    /// How many records were dropped since the last call, and why.
    pub fn take_losses(&mut self) -> (u64, String) {
        let count = self.health.dropped - mem::replace(&mut self.reported, self.health.dropped);
        let cause = self.cause.take().or_else(|| self.health.error.clone());
        (count, cause.unwrap_or_else(|| "they came faster than they could be written".into()))
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    work: Condvar,
    flushed: Condvar,
}

impl Queue {
    /// The state, for a change that need not wake the writer.
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Wakes the writer only when that changes what it waits for, since a wake-up is a system call.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let wait_state =
            |state: &State| (state.is_idle(), state.needs_writing_now(), state.is_awaited());
        let before = wait_state(&state);
        let result = change(&mut state);
        if before != wait_state(&state) {
            self.work.notify_one();
        }
        result
    }

    /// Waits until the writer has tried every queued record, and returns whether none is left to retry.
    pub fn flush(&self) -> bool {
        let ticket = self.change(|state| {
            state.flushes_requested += 1;
            state.flushes_requested
        });
        let waits = |state: &mut State| state.flushes_completed < ticket;
        let waited = self.flushed.wait_timeout_while(self.state(), FLUSH_TIMEOUT, waits);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.flushes_completed >= ticket && state.was_whole
    }

    /// Waits at most `idle` for work. After a failure, first waits for `backoff`.
    pub fn take(&self, backoff: Duration, idle: Duration) -> Batch {
        let wait = |state, limit, condition: fn(&mut State) -> bool| {
            let waited = self.work.wait_timeout_while(state, limit, condition);
            waited.unwrap_or_else(PoisonError::into_inner).0
        };
        let mut state = wait(self.state(), backoff, |state| !state.is_awaited());
        state = wait(state, idle, |state| state.is_idle());
        state = wait(state, BATCH_DELAY.min(idle), |state| !state.needs_writing_now());
        let mut events = Vec::with_capacity(state.backlog().min(BATCH));
        state.calls.take(&mut events);
        state.rest.take(&mut events);
        let is_last = state.backlog() == 0;
        Batch {
            urgent: mem::take(&mut state.urgent),
            events,
            completes_flush: (is_last && state.flushes_requested > state.flushes_completed)
                .then_some(state.flushes_requested),
            is_closing: is_last && state.is_closing,
        }
    }

    /// Queues again what could not be stored. Where a newer version of a record has arrived since, that wins.
    pub fn put_back(&self, older: Urgent) {
        let mut state = self.state();
        // While the writer held the older records, they did not count against the limits.
        let newer = mem::replace(&mut state.urgent, older);
        newer.notes.into_iter().for_each(|(sandbox, note)| state.note(sandbox, note));
        newer.alerts.into_values().for_each(|(sandbox, alert)| state.alert(sandbox, alert));
        let _refused: Vec<_> = newer.jobs.into_iter().filter_map(|job| state.job(job)).collect();
        state.urgent.checkpoints.extend(newer.checkpoints);
        state.urgent.retention = newer.retention.or(state.urgent.retention);
        for (sandbox, loss) in newer.holes.values() {
            state.urgent.add_hole(sandbox, loss.time, loss.count.unwrap_or(0));
        }
        // Unlocks before `_refused` is dropped, since a job may hold a handle on the store.
        drop(state);
    }

    /// Counts events and jobs that the writer has given up on.
    pub fn give_up(&self, events: &[(Sandbox, Series)], jobs: usize, cause: &str) {
        let mut state = self.state();
        for (sandbox, series) in events {
            state.urgent.add_hole(sandbox, series.first.time, series.events());
            state.health.dropped += series.events();
        }
        if events.len() + jobs > 0 {
            state.health.dropped += jobs as u64;
            state.cause = Some(cause.to_owned());
        }
    }

    pub fn has_urgent(&self) -> bool {
        !self.state().urgent.is_empty()
    }

    pub fn report(&self, bytes: u64, error: Option<String>) {
        let health = &mut self.state().health;
        (health.bytes, health.error) = (bytes, error);
    }

    pub fn report_replacement(&self, replacement: String) {
        let mut state = self.state();
        // The delivery queues rewrite their copies in the store when this count grows.
        state.health.dropped += 1;
        state.replacement_for_loop = Some(replacement.clone());
        state.replacement_for_finish = Some(replacement);
    }

    pub fn complete_flush(&self, ticket: u64, was_whole: bool) {
        let mut state = self.state();
        (state.flushes_completed, state.was_whole) = (ticket, was_whole);
        self.flushed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_reads_leaves_room_for_a_neighbours() {
        let path = "/long".repeat(800);
        let detail = Detail::File(sandwatch_core::model::FileAccess::plain(FileOp::Read, path));
        let read = |id| Output::Event(Event { id, detail: detail.clone(), ..Event::default() });
        let queue = Queue::default();
        for (id, count) in [("flood", 20_000), ("quiet", 900)] {
            let sandbox = SandboxInfo { id: id.into(), ..SandboxInfo::default() };
            (1..=count).for_each(|it| queue.state().write(&sandbox, read(format!("{id}-{it}"))));
        }
        assert_eq!(lock(&queue.state).urgent.holes.keys().collect::<Vec<_>>(), ["flood"]);
    }
}
