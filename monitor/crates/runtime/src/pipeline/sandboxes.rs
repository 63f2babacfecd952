//! The live sandboxes, kept so that the loop's work depends on how many are busy and not on how many there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use sandwatch_linux::kernel::Key;

use super::{
    resting::{ROUND, Rest},
    sandbox::Sandbox,
};

/// Mutable access wakes a sandbox, so none can rest while it has work to do.
#[derive(Default)]
pub struct Sandboxes {
    all: BTreeMap<Key, Box<Sandbox>>,
    /// A path has two keys if its cgroup is made again before the old one's removal has been read.
    by_cgroup: BTreeSet<(PathBuf, Key)>,
    /// The sandboxes that get ticks, each with the number of ticks that it may still skip.
    awake: BTreeMap<Key, u8>,
    /// The sandboxes that may have batches waiting for more of the ring to be read. Each gets the next tick.
    touched: BTreeSet<Key>,
    /// The sandboxes that this round of ticks has yet to visit.
    unvisited: Vec<Key>,
    ticks_left: usize,
}

impl Sandboxes {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn contains(&self, key: Key) -> bool {
        self.all.contains_key(&key)
    }

    pub fn get(&self, key: Key) -> Option<&Sandbox> {
        self.all.get(&key).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Sandbox> {
        let sandbox = self.all.get_mut(&key)?;
        if self.touched.insert(key) {
            self.awake.insert(key, 0);
        }
        Some(sandbox)
    }

    pub fn values(&self) -> impl Iterator<Item = &Sandbox> {
        self.all.values().map(Box::as_ref)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Sandbox> {
        self.awake.extend(self.all.keys().map(|key| (*key, 0)));
        self.touched.extend(self.all.keys());
        self.all.values_mut().map(Box::as_mut)
    }

    pub fn find_mut(&mut self, is_it: impl Fn(&Sandbox) -> bool) -> Option<&mut Sandbox> {
        let key = self.values().find(|it| is_it(it))?.enforcement.key();
        self.get_mut(key)
    }

    pub fn insert(&mut self, sandbox: Sandbox) {
        let key = sandbox.enforcement.key();
        self.remove(key);
        self.by_cgroup.insert((sandbox.enforcement.cgroup.clone(), key));
        self.all.insert(key, Box::new(sandbox));
        self.get_mut(key);
    }

    pub fn remove(&mut self, key: Key) -> Option<Box<Sandbox>> {
        let sandbox = self.all.remove(&key)?;
        self.by_cgroup.remove(&(sandbox.enforcement.cgroup.clone(), key));
        self.awake.remove(&key);
        self.touched.remove(&key);
        Some(sandbox)
    }

    /// Paths sort by their parts, so all below a cgroup follow it directly.
    fn onward(&self, cgroup: &Path) -> impl Iterator<Item = &(PathBuf, Key)> + use<'_> {
        self.by_cgroup.range((cgroup.to_owned(), 0)..)
    }

    pub fn has_one_above(&self, cgroup: &Path) -> bool {
        let is_one = |above: &Path| self.onward(above).next().is_some_and(|it| it.0 == above);
        cgroup.ancestors().skip(1).any(is_one)
    }

    pub fn below(&self, cgroup: &Path) -> Vec<&Sandbox> {
        let within = self.onward(cgroup).take_while(|(path, _)| path.starts_with(cgroup));
        within.filter(|(path, _)| path != cgroup).filter_map(|(_, key)| self.get(*key)).collect()
    }

    /// The sandboxes with batches that wait until more of the ring has been read.
    pub fn waiting(&mut self) -> BTreeSet<Key> {
        let waits = |sandbox: &Sandbox| sandbox.intake.waits_for().is_some();
        self.touched.retain(|key| self.all.get(key).is_some_and(|it| waits(it)));
        self.touched.clone()
    }

    pub fn awake(&self) -> impl Iterator<Item = &Sandbox> {
        self.awake.keys().filter_map(|key| self.get(*key))
    }

    /// Wakes a part of the sandboxes for one tick. Lost events, links of shared state and a log that grows through
    /// a descriptor that was open already come with no record from the kernel.
    fn visit_some(&mut self) {
        if self.ticks_left == 0 {
            (self.unvisited, self.ticks_left) = (self.all.keys().copied().collect(), ROUND.into());
        }
        let part = self.unvisited.len().div_ceil(self.ticks_left);
        for key in self.unvisited.drain(..part).collect::<Vec<_>>() {
            self.get_mut(key).into_iter().for_each(|it| it.observer.calls.poll_next());
        }
        self.ticks_left -= 1;
    }

    /// Counts a tick, and gives the sandboxes that do not skip it.
    pub fn due(&mut self) -> Vec<Key> {
        self.visit_some();
        let due = |(key, skips): (&Key, &mut u8)| {
            (std::mem::replace(skips, skips.saturating_sub(1)) == 0).then_some(*key)
        };
        self.awake.iter_mut().filter_map(due).collect()
    }

    /// For the end of a sandbox's tick: lets it rest if it is idle. Being woken or visited ends the rest.
    pub fn rest(&mut self, key: Key) {
        let Some(sandbox) = self.all.get_mut(&key).filter(|it| it.is_idle()) else { return };
        sandbox.observer.calls.poll_next();
        match sandbox.quiet.next(sandbox.state.revision(), sandbox.owes_checkpoint()) {
            Rest::Skip(0) => return,
            Rest::Skip(ticks) => self.awake.insert(key, ticks),
            Rest::UntilVisited => self.awake.remove(&key),
        };
        self.touched.remove(&key);
    }
}
