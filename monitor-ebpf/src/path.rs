//! The absolute path of a dentry. Tracepoints may not call `bpf_d_path`.

use monitor_common::records::{File, Header, PATH_BYTES, flag};

use crate::{
    kernel::{
        Source, at, clear, copy, copy_string, get, load_block, loaded, masked, read, repeat,
        starts_with, store_block, verified_once,
    },
    ring::{self, Rank},
    scratch::{Outgoing, Scratch},
    snapshot::{Snapshot, members},
};

pub const PATH_MASK: usize = PATH_BYTES - 1;
pub const NAME_MASK: usize = 255;
const RECORD_MASK: usize = 4 * PATH_BYTES - 1;

/// A `struct mount` and a dentry in it.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Place {
    pub mount: u64,
    pub dentry: u64,
}

impl Place {
    /// From the address of a `struct path`.
    #[inline(always)]
    pub fn from_path(address: u64) -> Self {
        Self::of(read(address))
    }

    /// From the content of a `struct path`.
    #[inline(always)]
    pub fn of([public, dentry]: [u64; 2]) -> Self {
        Self { mount: public.wrapping_sub(at!(0u64, mount_public)), dentry }
    }

    /// If this is the root of a mount, moves to where that is mounted. False at the top of the namespace.
    #[inline(always)]
    pub fn leave_mount(&mut self) -> bool {
        let parent = get!(self.mount, mount_parent);
        let below_top = parent != self.mount && parent != 0;
        if below_top {
            *self = Self { dentry: get!(self.mount, mount_point), mount: parent };
        }
        below_top
    }

    #[inline(always)]
    pub fn is_mount_root(self) -> bool {
        self.dentry == get!(self.mount, mount_root)
    }
}

/// Written backwards from `text[PATH_MASK]`, which stays NUL. The root folder is the empty text.
#[repr(C)]
pub struct Path {
    place: Place,
    /// Of `place`'s mount: its root, and where it is mounted.
    mount_root: u64,
    above: Place,
    pub snapshot: Snapshot,
    start: u32,
    /// 1 if the walk ended before the root.
    cut: u32,
    /// 1 if the file is in no folder, like a pipe or a memfd.
    pub pathless: u32,
    text: [u8; PATH_BYTES + NAME_MASK + 1],
}

verified_once!(path_walk = Path::walk());

impl Path {
    /// Goes to the top of the mount namespace and not just to the process's root, which it can choose.
    #[inline(always)]
    pub fn build(&mut self, place: Place) {
        self.place = place;
        path_walk(self);
    }

    #[inline(always)]
    fn walk(&mut self) {
        (self.start, self.cut, self.pathless) = (PATH_MASK as u32, 1, 0);
        self.read_mount();
        repeat(PATH_BYTES as u32, self, |path, _| path.step());
    }

    #[inline(always)]
    fn read_mount(&mut self) {
        (self.mount_root, self.above.mount, self.above.dentry) = members!(
            self.snapshot,
            self.place.mount,
            mount_root as u64,
            mount_parent as u64,
            mount_point as u64
        );
    }

    #[inline(always)]
    fn step(&mut self) -> bool {
        if self.place.dentry == self.mount_root {
            let more = self.above.mount != self.place.mount && self.above.mount != 0;
            if more {
                self.place = self.above;
                self.read_mount();
            }
            self.cut = more.into();
            return more;
        }
        let dentry = self.place.dentry;
        let (len, name, parent, short_name) = members!(
            self.snapshot,
            dentry,
            dentry_name_len as u32,
            dentry_name as u64,
            dentry_parent as u64,
            dentry_short_name as [u64; 4]
        );
        let len = len & NAME_MASK as u32;
        if len >= self.start {
            return false;
        }
        self.start -= len + 1;
        let start = self.start as usize;
        if name == at!(dentry, dentry_short_name) && len as usize <= size_of_val(&short_name) {
            // The name came with the dentry. Writing all of its room spoils what follows, which is put back.
            let end = masked::<PATH_MASK>(start + 1 + len as usize);
            let following = load_block(&self.text[end..]);
            store_block(&mut self.text[masked::<PATH_MASK>(start + 1)..], short_name);
            store_block(&mut self.text[end..], following);
        } else {
            copy::<PATH_MASK, NAME_MASK, _>(
                &mut self.text,
                start + 1,
                len as usize,
                Source::Kernel(name),
            );
        }
        self.text[masked::<PATH_MASK>(start)] = b'/';
        self.place.dentry = parent;
        if parent == dentry {
            (self.cut, self.pathless) = (0, 1);
            return false;
        }
        true
    }

    #[inline(always)]
    pub fn source(&self) -> Source {
        Source::Kernel(self.text.as_ptr() as u64 + masked::<PATH_MASK>(self.start as usize) as u64)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        PATH_MASK - self.start as usize
    }

    #[inline(always)]
    pub fn ends_with<const N: usize>(&self, end: [u8; N]) -> bool {
        self.len() >= N && starts_with(&self.text[PATH_MASK - N..], end)
    }
}

impl Outgoing {
    #[inline(always)]
    pub fn begin(&mut self, header: Header, op: u8) {
        clear(&mut self.file);
        (self.file.header, self.file.op) = (header, op.into());
        self.used = 0;
    }

    #[inline(always)]
    pub fn append(&mut self, from: Source, len: usize) -> u16 {
        let len = len & PATH_MASK;
        copy::<RECORD_MASK, PATH_MASK, _>(&mut self.bytes, self.used as usize, len, from);
        self.used += len as u32;
        len as u16
    }

    #[inline(always)]
    pub fn append_path(&mut self, path: &Path) -> u16 {
        self.file.header.flags |= path.cut * flag::TRUNCATED;
        self.append(path.source(), path.len())
    }

    /// Appends a C string.
    #[inline(always)]
    pub fn append_text(&mut self, scratch: &mut Scratch, from: Source) -> u16 {
        let text = &mut scratch.lookup.text;
        let len = copy_string::<0, PATH_BYTES, _>(text, from);
        self.append(Source::Kernel(text.as_ptr() as u64), len.unwrap_or(0) as usize)
    }

    #[inline(always)]
    pub fn send(&self, rank: Rank) {
        if !self.offer(rank) {
            ring::lose(self.file.header.sandbox);
        }
    }

    /// Tries to send the record. If this returns false, the caller must retry or count it as lost.
    #[inline(always)]
    pub fn offer(&self, rank: Rank) -> bool {
        let sandbox = self.file.header.sandbox;
        let len = || size_of::<File>() + masked::<RECORD_MASK>(loaded(&self.used) as usize);
        let is_sent = ring::admit_file(&self.file, rank as u32, len())
            .is_some_and(|wakeup| ring::output(self, len(), wakeup));
        if is_sent {
            ring::count_record(sandbox, 1);
        }
        is_sent
    }
}
