//! Several members of one kernel struct in one read. Each read is a helper call, and those are most of what a hook
//! costs.

use bytemuck::Pod;

use crate::kernel::{Source, copy, masked};

/// Even with debugging options, no struct that is read this way is larger.
const MASK: usize = 2047;
/// The size of the largest member.
const LARGEST: usize = 32;

#[repr(C, align(8))]
pub struct Snapshot {
    bytes: [u8; MASK + 1 + LARGEST],
}

/// Reads members into a tuple: `members!(snapshot, inode, inode_mode as u16, inode_size as u64)`.
macro_rules! members {
    ($snapshot:expr, $base:expr, $($member:ident as $type:ty),+) => {{
        $(let $member = $crate::kernel::at!(0u64, $member) as usize;)+
        // The verifier knows the offsets, and so keeps one branch of each comparison.
        let first = usize::MAX$(.min($member))+ & !7;
        let end = 0usize$(.max($member + size_of::<$type>()))+;
        $snapshot.take($base.wrapping_add(first as u64), end - first);
        ($($snapshot.member::<$type>($member - first),)+)
    }};
}
pub(crate) use members;

impl Snapshot {
    /// What can't be read is zero.
    #[inline(always)]
    pub fn take(&mut self, address: u64, len: usize) {
        copy::<0, MASK, _>(&mut self.bytes, 0, len, Source::Kernel(address));
    }

    #[inline(always)]
    pub fn member<T: Pod>(&self, at: usize) -> T {
        const { assert!(size_of::<T>() <= LARGEST) }
        // SAFETY: the mask keeps the read inside the bytes, and a member is aligned in them as in its struct.
        unsafe { self.bytes.as_ptr().add(masked::<MASK>(at)).cast::<T>().read() }
    }
}
