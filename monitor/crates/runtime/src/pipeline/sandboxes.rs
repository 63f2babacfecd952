//! The live sandboxes, kept so that the loop's work depends on how many are busy and not on how many there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use sandwatch_linux::kernel::Key;

use super::{
    resting::{Quiet, Rest},
    sandbox::Sandbox,
};

/// Mutable access wakes a sandbox, so none can rest while it has work to do.
#[derive(Default)]
pub struct Sandboxes {
    all: BTreeMap<Key, Slot>,
    /// A path has two keys if its cgroup is made again before the old one's removal has been read.
    by_cgroup: BTreeSet<(PathBuf, Key)>,
    /// The sandboxes that get ticks, each with the number of ticks that it may still skip.
    awake: BTreeMap<Key, u8>,
    /// The sandboxes that may have batches waiting for more of the ring to be read.
    touched: BTreeSet<Key>,
}

struct Slot {
    sandbox: Box<Sandbox>,
    /// It is in `touched`, and so gets the next tick.
    is_touched: bool,
    quiet: Quiet,
}

impl Sandboxes {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn contains(&self, key: Key) -> bool {
        self.all.contains_key(&key)
    }

    pub fn get(&self, key: Key) -> Option<&Sandbox> {
        self.all.get(&key).map(|slot| &*slot.sandbox)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Sandbox> {
        let slot = self.all.get_mut(&key)?;
        if !std::mem::replace(&mut slot.is_touched, true) {
            self.touched.insert(key);
            self.awake.insert(key, 0);
        }
        Some(&mut slot.sandbox)
    }

    pub fn values(&self) -> impl Iterator<Item = &Sandbox> {
        self.all.values().map(|slot| &*slot.sandbox)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Sandbox> {
        self.awake.extend(self.all.keys().map(|key| (*key, 0)));
        self.touched.extend(self.all.keys());
        self.all.values_mut().map(|slot| {
            slot.is_touched = true;
            &mut *slot.sandbox
        })
    }

    pub fn find_mut(&mut self, is_it: impl Fn(&Sandbox) -> bool) -> Option<&mut Sandbox> {
        let key = self.values().find(|it| is_it(it))?.enforcement.key();
        self.get_mut(key)
    }

    pub fn insert(&mut self, sandbox: Sandbox) {
        let key = sandbox.enforcement.key();
        self.remove(key);
        self.by_cgroup.insert((sandbox.enforcement.cgroup.clone(), key));
        self.all.insert(
            key,
            Slot { sandbox: Box::new(sandbox), is_touched: false, quiet: Quiet::default() },
        );
        self.get_mut(key);
    }

    pub fn remove(&mut self, key: Key) -> Option<Box<Sandbox>> {
        let sandbox = self.all.remove(&key)?.sandbox;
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
        self.touched.retain(|key| {
            self.all.get_mut(key).is_some_and(|slot| {
                slot.is_touched = slot.sandbox.intake.waits_for().is_some();
                slot.is_touched
            })
        });
        self.touched.clone()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.all.keys().copied().collect()
    }

    pub fn awake(&self) -> Vec<Key> {
        self.awake.keys().copied().collect()
    }

    /// Counts a tick, and gives the sandboxes that do not skip it.
    pub fn due(&mut self) -> Vec<Key> {
        let due = |(key, skips): (&Key, &mut u8)| {
            (std::mem::replace(skips, skips.saturating_sub(1)) == 0).then_some(*key)
        };
        self.awake.iter_mut().filter_map(due).collect()
    }

    /// For the end of a sandbox's tick: lets it rest if it is idle. Being woken or visited ends the rest.
    pub fn rest(&mut self, key: Key, owes_checkpoint: bool) {
        let Some(slot) = self.all.get_mut(&key).filter(|it| it.sandbox.is_idle()) else { return };
        slot.sandbox.observer.calls.poll_next();
        match slot.quiet.next(slot.sandbox.state.revision(), owes_checkpoint) {
            Rest::Skip(0) => return,
            Rest::Skip(ticks) => self.awake.insert(key, ticks),
            Rest::UntilVisited => self.awake.remove(&key),
        };
        slot.is_touched = false;
        self.touched.remove(&key);
    }
}
