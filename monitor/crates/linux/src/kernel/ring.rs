//! The ring buffer that the kernel's records come on.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{MapData, RingBuf},
};
use memmap2::{MmapOptions, MmapRaw};
use rustix::{
    event::{Timespec, epoll},
    param::page_size,
};

pub struct Ring {
    records: RingBuf<MapData>,
    /// The map itself is readable whenever a record waits. This is readable only when the kernel has asked for a
    /// wake-up.
    notifier: OwnedFd,
    /// The map's first two pages, which start with the consumer's and the producer's position. aya does not show them.
    positions: MmapRaw,
}

impl Ring {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        let map = object.take_map("EVENTS").context("the embedded object has no ring")?;
        let records = RingBuf::try_from(map).context("can't map the ring")?;
        let positions = MmapOptions::new().len(2 * page_size()).map_raw_read_only(&records);
        let positions = positions.context("can't map the ring's positions")?;
        let notifier = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let on_edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&notifier, &records, epoll::EventData::new_u64(0), on_edges)
            .context("can't wait for the ring")?;
        Ok(Self { records, notifier, positions })
    }

    /// Whether the kernel has asked for a wake-up since this was last called. It asks for none while only a few file
    /// records wait.
    pub fn has_rung(&self) -> bool {
        let mut room = [MaybeUninit::uninit()];
        epoll::wait(&self.notifier, &mut room, Some(&Timespec::default()))
            .is_ok_and(|(events, _)| !events.is_empty())
    }

    /// Hands over the next record, if there is one.
    pub fn next<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.records.next().map(|record| read(&record))
    }

    /// Copies out the records that wait now, and at most a few later ones.
    pub fn take_unread(&mut self) -> Vec<Vec<u8>> {
        let (mut left, mut records) = (self.unread(), Vec::new());
        while left > 0
            && let Some(record) = self.next(<[u8]>::to_vec)
        {
            left = left.saturating_sub(record.len());
            records.push(record);
        }
        records
    }

    /// How many bytes wait to be read.
    pub fn unread(&self) -> usize {
        let [consumed, produced] = [0, page_size()].map(|offset| {
            // SAFETY: the word is mapped and starts a page, and a relaxed load of it does not write.
            unsafe { AtomicUsize::from_ptr(self.positions.as_mut_ptr().add(offset).cast()) }
                .load(Ordering::Relaxed)
        });
        produced.wrapping_sub(consumed)
    }
}

/// Readable from a wake-up until the next call of [`Ring::has_rung`].
impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.notifier.as_fd()
    }
}
