//! The ring that the kernel's records come on.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{MapData, RingBuf},
};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::maps::take;

pub struct Ring(RingBuf<MapData>);

impl Ring {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        take(object, "EVENTS").map(Self)
    }

    /// Hands over the next record, if there is one.
    pub fn next<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.0.next().map(|record| read(&record))
    }

    /// How many bytes wait to be read.
    pub fn unread(&self) -> Result<usize> {
        // The ring's first two pages start with the consumer's and the producer's position.
        let position = |page: usize| -> Result<usize> {
            let size = rustix::param::page_size();
            let (null, offset) = (std::ptr::null_mut(), (page * size) as u64);
            // SAFETY: the mapping is new, is a page long, and is not used after it is removed.
            unsafe {
                let start = mmap(null, size, ProtFlags::READ, MapFlags::SHARED, self, offset)?;
                let position = start.cast::<usize>().read_volatile();
                munmap(start, size)?;
                Ok(position)
            }
        };
        let consumed = position(0)?;
        Ok(position(1)?.wrapping_sub(consumed))
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
