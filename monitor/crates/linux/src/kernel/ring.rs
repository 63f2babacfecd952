//! The ring that the kernel's records come on.
//!
//! aya's reader maps all of it twice, which counts as 32 MiB of the monitor's resident memory and makes it the likelier
//! victim when the host runs out. This one maps only the part that it is reading.

use std::{
    ffi::c_void,
    io,
    mem::MaybeUninit,
    ops::Range,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr, slice,
    sync::atomic::{AtomicU32, AtomicUsize, Ordering},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Map, MapData},
};
use monitor_common::records::RING_BYTES;
use rustix::{
    event::{Timespec, epoll},
    mm::{MapFlags, ProtFlags, mmap, munmap},
    param::page_size,
};

const SIZE: usize = RING_BYTES as usize;
const WINDOW: usize = 256 << 10;
/// Each record has one: its length with these two flags, and a word that is the kernel's own.
const HEADER: usize = 8;
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

/// The map's file has a page for each of the two positions, and then the records twice over, so that none wraps.
pub struct Ring {
    map: MapData,
    /// The map itself is readable whenever a record waits. This is only when the kernel has asked for a wake-up.
    bell: OwnedFd,
    consumer: Mapping,
    producer: Mapping,
    window: Mapping,
    /// The producer's position when it was last read. Reading it for each record would slow the producers.
    written: usize,
}

struct Mapping {
    start: *mut c_void,
    /// Of the file.
    part: Range<usize>,
}

impl Mapping {
    fn new(map: &MapData, part: Range<usize>, access: ProtFlags) -> io::Result<Self> {
        let (null, offset) = (ptr::null_mut(), part.start as u64);
        // SAFETY: the mapping is new.
        let start = unsafe { mmap(null, part.len(), access, MapFlags::SHARED, map.fd(), offset) }?;
        Ok(Self { start, part })
    }

    fn position(&self) -> &AtomicUsize {
        // SAFETY: a mapping starts at a page, and lasts as long as `self`.
        unsafe { AtomicUsize::from_ptr(self.start.cast()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever borrows from the mapping borrows from `self`.
        let _ = unsafe { munmap(self.start, self.part.len()) };
    }
}

impl Ring {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        let Some(Map::RingBuf(map)) = object.take_map("EVENTS") else {
            anyhow::bail!("the embedded object has no ring");
        };
        let page = |index: usize, access| {
            Mapping::new(&map, index * page_size()..(index + 1) * page_size(), access)
                .context("can't map the ring")
        };
        let consumer = page(0, ProtFlags::READ | ProtFlags::WRITE)?;
        let (producer, window) = (page(1, ProtFlags::READ)?, page(2, ProtFlags::READ)?);
        let written = producer.position().load(Ordering::Acquire);
        let bell = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let on_edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&bell, map.fd(), epoll::EventData::new_u64(0), on_edges)
            .context("can't wait for the ring")?;
        Ok(Self { map, bell, consumer, producer, window, written })
    }

    /// Whether the kernel has asked for a wake-up since this was last called. It does not for a few file records.
    pub fn has_rung(&self) -> bool {
        let mut room = [MaybeUninit::uninit()];
        epoll::wait(&self.bell, &mut room, Some(&Timespec::default()))
            .is_ok_and(|(events, _)| !events.is_empty())
    }

    /// Hands over the next record, if there is one.
    pub fn next<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        loop {
            let at = self.consumer.position().load(Ordering::Relaxed);
            if at == self.written {
                self.written = self.producer.position().load(Ordering::Acquire);
                if at == self.written {
                    return None;
                }
            }
            // SAFETY: a header is aligned, and is in the window.
            let header = unsafe { AtomicU32::from_ptr(self.reach(at, HEADER)?.cast()) };
            let header = header.load(Ordering::Acquire);
            if header & BUSY != 0 {
                return None;
            }
            let len = (header & !DISCARDED) as usize;
            let start = self.reach(at, HEADER + len)?;
            let next = at.wrapping_add((HEADER + len).next_multiple_of(8));
            if header & DISCARDED != 0 {
                self.consumer.position().store(next, Ordering::Release);
                continue;
            }
            // SAFETY: the record is in the window, and the kernel leaves it alone until the position has passed it.
            let found = read(unsafe { slice::from_raw_parts(start.byte_add(HEADER).cast(), len) });
            self.consumer.position().store(next, Ordering::Release);
            return Some(found);
        }
    }

    /// Moves the window to these bytes, and gives their address. If it can't be moved, the records wait.
    fn reach(&mut self, position: usize, len: usize) -> Option<*mut c_void> {
        let start = 2 * page_size() + position % SIZE;
        if start < self.window.part.start || start + len > self.window.part.end {
            let first = start - start % page_size();
            let end = (start + len).next_multiple_of(page_size()).max(first + WINDOW);
            self.window = Mapping::new(&self.map, first..end, ProtFlags::READ)
                .inspect_err(|error| tracing::warn!("can't map the ring: {error}"))
                .ok()?;
        }
        Some(self.window.start.wrapping_byte_add(start - self.window.part.start))
    }

    /// How many bytes wait to be read.
    pub fn unread(&self) -> usize {
        let consumed = self.consumer.position().load(Ordering::Relaxed);
        self.producer.position().load(Ordering::Acquire).wrapping_sub(consumed)
    }
}

/// Readable until [`Ring::has_rung`] has told so.
impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
