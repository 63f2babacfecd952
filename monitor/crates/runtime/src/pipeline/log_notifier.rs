//! Wakes the monitor at each write to a log whose records have no time, since those are dated when they are read.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    mem::{self, MaybeUninit},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags};
use sandwatch_linux::{files::Reader, kernel::Key};

/// The size of one read from inotify.
const BUFFER_BYTES: usize = 4096;
/// Twice what the kernel queues by default, so that no log's notice waits behind another's flood.
const MAX_NOTICES: usize = 32 << 10;

/// The descriptor by which a log is read, and its inode.
type Log = (RawFd, u64);
/// inotify's number for a file, which is the same for all who follow it.
type Watch = i32;

#[derive(Default)]
pub struct LogNotifier {
    /// Made on first use, since closing one can take milliseconds.
    inotify: Option<OwnedFd>,
    /// Each sandbox's logs. One that inotify could not watch has no `Watch`, and is read only at ticks.
    logs: BTreeMap<Key, Vec<(Log, Option<Watch>)>>,
    followers: BTreeMap<Watch, Vec<Key>>,
    written: BTreeSet<Key>,
    has_warned: bool,
}

impl LogNotifier {
    /// Listens to these logs of a sandbox, each with its inode, in place of its earlier ones.
    pub fn follow<'a>(&mut self, key: Key, logs: impl Iterator<Item = (&'a Reader, u64)>) {
        let mut old = self.logs.remove(&key).unwrap_or_default();
        let mut new = Vec::new();
        for (file, inode) in logs {
            let log = (file.as_raw_fd(), inode);
            let known = old.iter().position(|it| it.0 == log).map(|at| old.swap_remove(at));
            new.push(known.unwrap_or_else(|| (log, self.add(key, file))));
        }
        for watch in old.into_iter().filter_map(|it| it.1) {
            self.remove(key, watch);
        }
        if !new.is_empty() {
            self.logs.insert(key, new);
        }
    }

    /// Forgets the sandboxes that are no longer live.
    pub fn keep(&mut self, is_live: impl Fn(Key) -> bool) {
        let gone: Vec<_> = self.logs.keys().copied().filter(|key| !is_live(*key)).collect();
        for key in gone {
            self.follow(key, std::iter::empty());
        }
    }

    fn add(&mut self, key: Key, file: &Reader) -> Option<Watch> {
        let watch = self.watch(file).inspect_err(|error| {
            if !mem::replace(&mut self.has_warned, true) {
                tracing::warn!(
                    "can't watch a log with inotify ({error}); give its records a `time`, or they will be dated late"
                );
            }
        });
        let watch = watch.ok()?;
        self.followers.entry(watch).or_default().push(key);
        Some(watch)
    }

    fn watch(&mut self, file: &Reader) -> io::Result<Watch> {
        let inotify = match &mut self.inotify {
            Some(inotify) => inotify,
            none => none.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
        };
        file.watch(OwnedFd::as_fd(inotify))
    }

    fn remove(&mut self, key: Key, watch: Watch) {
        let Some(keys) = self.followers.get_mut(&watch) else { return };
        if let Some(at) = keys.iter().position(|it| *it == key) {
            keys.swap_remove(at);
        }
        if let (true, Some(inotify)) = (keys.is_empty(), &self.inotify) {
            self.followers.remove(&watch);
            // This fails for a deleted file, whose watch the kernel has dropped already.
            let _ = inotify::remove_watch(inotify, watch);
        }
    }

    /// Readable when [`Self::take_notices`] has something to take.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().filter(|_| !self.followers.is_empty()).map(AsFd::as_fd)
    }

    /// Whether a log has been written to since this was last called.
    pub fn take_notices(&mut self) -> bool {
        let Some(inotify) = self.inotify.as_ref().filter(|_| !self.followers.is_empty()) else {
            return false;
        };
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut notices = inotify::Reader::new(inotify, &mut buffer);
        let mut has_any = false;
        for _ in 0..MAX_NOTICES {
            let Ok(notice) = notices.next() else { break };
            has_any = true;
            if notice.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.written.extend(self.logs.keys());
            }
            self.written.extend(self.followers.get(&notice.wd()).into_iter().flatten());
        }
        has_any
    }

    /// The sandboxes whose logs have been written to.
    pub fn take_written(&mut self) -> BTreeSet<Key> {
        mem::take(&mut self.written)
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, iter::once};

    use sandwatch_linux::files::{Budget, Root};
    use tempfile::NamedTempFile;

    use super::*;

    fn log() -> (NamedTempFile, Reader) {
        let file = NamedTempFile::new().unwrap();
        let reader = Root::own(&Budget::default()).open(&file.path().canonicalize().unwrap());
        (file, reader.unwrap())
    }

    fn notified_by(notifier: &mut LogNotifier, log: &(NamedTempFile, Reader)) -> Vec<Key> {
        log.0.as_file().write_all(b"\n").unwrap();
        notifier.take_notices();
        notifier.take_written().into_iter().collect()
    }

    #[test]
    fn a_write_names_each_sandbox_for_as_long_as_it_follows_that_log() {
        let [shared, own] = [(); 2].map(|()| log());
        let mut notifier = LogNotifier::default();
        notifier.follow(1, once((&shared.1, 10)));
        for _ in 0..2 {
            notifier.follow(2, [(&shared.1, 10), (&own.1, 11)].into_iter());
        }
        assert_eq!(notified_by(&mut notifier, &shared), [1, 2]);
        assert_eq!(notified_by(&mut notifier, &own), [2]);
        assert!(!notifier.take_notices());

        notifier.follow(2, once((&own.1, 11)));
        assert_eq!(notified_by(&mut notifier, &shared), [1]);
        notifier.keep(|key| key == 2);
        assert!(notified_by(&mut notifier, &shared).is_empty());
        notifier.keep(|_| false);
        assert!(notifier.fd().is_none() && notifier.logs.is_empty());
    }

    #[test]
    fn a_flood_of_writes_hides_no_other_logs_whether_or_not_the_queue_overflows() {
        let [one, two, other] = [(); 3].map(|()| log());
        let mut notifier = LogNotifier::default();
        notifier.follow(1, [(&one.1, 10), (&two.1, 11)].into_iter());
        notifier.follow(2, once((&other.1, 12)));
        for writes in [BUFFER_BYTES, MAX_NOTICES] {
            // The kernel merges only notices that repeat the last.
            for mut file in [&one.0, &two.0].into_iter().cycle().take(writes) {
                file.write_all(b"\n").unwrap();
            }
            assert_eq!(notified_by(&mut notifier, &other), [1, 2]);
        }
    }
}
