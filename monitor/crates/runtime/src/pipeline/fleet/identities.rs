//! Learns which container each new cgroup is, since a runtime may say so only after it has made the cgroup.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use sandwatch_core::model::{Identity, Metadata, Time};
use sandwatch_linux::{kernel::Key, sandbox::identity};

/// How long a new cgroup's container runtime is polled for its identity. After that, only a survey asks.
const IDENTITY_WAIT: Duration = Duration::from_secs(10);
/// For this long after the cgroup is made, its first program may be about to start.
const START_WINDOW: Duration = Duration::from_millis(500);
/// The loop waits for the answer.
const CONTAINERD_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_UNIDENTIFIED: usize = 1024;

#[derive(Default)]
pub struct Identities {
    /// Where the cgroup hierarchy is mounted.
    hierarchy: PathBuf,
    unidentified: BTreeMap<Key, Unidentified>,
    /// What containerd has told, so that it is asked once for each container.
    answers: BTreeMap<Key, Metadata>,
    /// The containers that have had an alert, because a selector can't be judged for them.
    doubted: BTreeSet<Key>,
    /// The containers that nothing has selected so far. One may yet be renamed, or its image tagged.
    passed_over: BTreeSet<Key>,
    /// A container that is not identified yet may be about to start its first program.
    pub expects_start: bool,
}

struct Unidentified {
    cgroup: String,
    since: Time,
    next_try: Time,
}

impl Identities {
    pub fn new(hierarchy: PathBuf) -> Self {
        Self { hierarchy, ..Self::default() }
    }

    /// Has [`Self::poll`] look for a new cgroup's container.
    pub fn expect(&mut self, key: Key, cgroup: &str, now: Time) {
        if identity::may_be_container(cgroup) && self.unidentified.len() < MAX_UNIDENTIFIED {
            self.unidentified
                .insert(key, Unidentified { cgroup: cgroup.into(), since: now, next_try: now });
        }
    }

    /// `known` saves a look at the runtimes' files.
    pub fn find(&mut self, key: Key, cgroup: &str, known: Option<Identity>) -> Option<Identity> {
        let found = known.or_else(|| identity::identify(&self.hierarchy, cgroup))?;
        self.unidentified.remove(&key);
        Some(found)
    }

    /// Gives the expected cgroups that have been identified since the last call.
    pub fn poll(&mut self, now: Time) -> Vec<(Key, String, Identity)> {
        let mut found = Vec::new();
        self.unidentified.retain(|key, it| {
            if now < it.next_try {
                return true;
            }
            it.next_try = now + now.since(it.since) / 16;
            let identity = identity::identify(&self.hierarchy, &it.cgroup);
            let is_over = identity.is_some() || now >= it.since + IDENTITY_WAIT;
            found.extend(identity.map(|identity| (*key, it.cgroup.clone(), identity)));
            !is_over
        });
        self.expects_start = self.unidentified.values().any(|it| now < it.since + START_WINDOW);
        found
    }

    /// Adds the labels and the image that only containerd's database has.
    pub fn complete(&mut self, key: Key, identity: &mut Identity) {
        let Some(record) = &identity.containerd else { return };
        match self
            .answers
            .get(&key)
            .cloned()
            .map_or_else(|| identity::ask_containerd(record, CONTAINERD_TIMEOUT), Ok)
        {
            Ok(metadata) => {
                self.answers.insert(key, metadata.clone());
                identity.metadata = metadata;
            }
            Err(_) if self.doubted.contains(&key) => {}
            Err(error) => {
                tracing::warn!("can't learn about the container {}: {error:#}", record.id);
            }
        }
    }

    /// True the first time for each container.
    pub fn doubt(&mut self, key: Key) -> bool {
        self.doubted.insert(key)
    }

    pub fn pass_over(&mut self, key: Key) {
        self.passed_over.insert(key);
    }

    pub fn was_passed_over(&self, key: Key) -> bool {
        self.passed_over.contains(&key)
    }

    pub fn keep_only(&mut self, live: &BTreeSet<Key>) {
        self.answers.retain(|key, _| live.contains(key));
        self.passed_over.retain(|key| live.contains(key));
        self.doubted.retain(|key| live.contains(key));
    }
}
