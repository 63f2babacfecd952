//! Follows the path that a syscall was given through the dentry cache, where the syscall has just left it.
//!
//! A delete or a rename leaves no open file to ask, and by the time userspace could look, the symlinks, the
//! descriptor or the whole mount namespace may be gone. What can't be followed here is passed on as spelled.

use monitor_common::records::{Name, PATH_BYTES};

use crate::{
    kernel::{
        LAYOUT, Source, at, copy, copy_string, current_task, get, loaded, masked, open_file, read,
        repeat, starts_with, verified_once,
    },
    path::{NAME_MASK, PATH_MASK, Place},
    scratch::{Outgoing, Scratch},
};

pub const AT_FDCWD: u32 = -100i32 as u32;
pub const AT_SYMLINK_NOFOLLOW: u64 = 0x100;
const TEXT_MASK: usize = 2 * PATH_BYTES - 1;
/// Cached entries of one folder that are searched; the newest come first.
const SIBLINGS: u32 = 8192;
const STEPS: u32 = 512;
const LINK_BYTES: usize = 256;
pub const S_IFMT: u16 = 0o170_000;
const S_IFLNK: u16 = 0o120_000;
const TMPFS_MAGIC: u32 = 0x0102_1994;

#[repr(C)]
pub struct Lookup {
    place: Place,
    root: Place,
    /// The list node being looked at, and the list's head.
    node: u64,
    head: u64,
    found: u64,
    /// What is left to follow is `text[start..end]`, and its first name is `len` long.
    start: u32,
    end: u32,
    len: u32,
    /// Where the name after that starts.
    next: u32,
    same: u32,
    number: u32,
    follows: u32,
    stuck: u32,
    more: u32,
    /// The path goes in the second half, so that a symlink's text can be put in front of what is left.
    pub text: [u8; 3 * PATH_BYTES],
    name: [u8; LINK_BYTES],
}

/// A path argument.
pub struct PathArgument {
    pub dir: u32,
    pub follows: bool,
    /// Null or empty for the file `dir` itself.
    pub address: u64,
}

/// Appends a path argument to the record.
#[inline(always)]
pub fn append(scratch: &mut Scratch, out: &mut Outgoing, spelled: &PathArgument) -> Name {
    let lookup = &mut scratch.lookup;
    lookup_run(lookup, spelled.dir, spelled.follows.into(), spelled.address);
    scratch.path.build(lookup.place);
    let resolved_len = out.append_path(&scratch.path);
    let rest = Source::Kernel(
        lookup.text.as_ptr() as u64 + masked::<TEXT_MASK>(lookup.start as usize) as u64,
    );
    Name {
        resolved_len,
        rest_len: out.append(rest, (lookup.end - lookup.start) as usize),
        stuck: lookup.stuck,
    }
}

verified_once!(lookup_run = Lookup::run(dir: u32, follows: u32, address: u64));
verified_once!(lookup_step = Lookup::take_step());
verified_once!(lookup_measure = Lookup::measure());
verified_once!(lookup_enter_descriptor = Lookup::enter_descriptor());
verified_once!(lookup_go_up = Lookup::go_up());
verified_once!(lookup_find_child = Lookup::find_child());
verified_once!(lookup_enter_mounts = Lookup::enter_mounts());

impl Lookup {
    /// Whether a jail may hide what the last path names. A jail is a tmpfs with the host's folders mounted in it. What
    /// is missing from one of those is missing on the host too, as in nearly every search for a program or a library.
    #[inline(always)]
    pub fn may_be_hidden(&self) -> bool {
        let inode = get!(self.place.dentry, dentry_inode);
        get!(get!(inode, inode_super), super_magic as u32) == TMPFS_MAGIC
            || (self.stuck != 0 && self.found != 0)
    }

    #[inline(always)]
    fn run(&mut self, dir: u32, follows: u32, address: u64) {
        let len = copy_string::<PATH_BYTES, PATH_BYTES, _>(&mut self.text, Source::User(address));
        self.start = PATH_BYTES as u32;
        self.end = self.start + len.unwrap_or(0);
        self.follows = follows;
        let folders = get!(current_task(), task_fs);
        self.root = Place::from_path(at!(folders, fs_root));
        let base =
            if dir == AT_FDCWD { at!(folders, fs_cwd) } else { at!(open_file(dir), file_path) };
        self.place = Place::from_path(base);
        self.stuck = 1;
        if len.is_some() || address == 0 {
            repeat(STEPS, self, |lookup, _| {
                lookup_step(lookup);
                lookup.more != 0
            });
        }
    }

    #[inline(always)]
    fn byte(&self, index: u32) -> u8 {
        self.text[masked::<TEXT_MASK>(index as usize)]
    }

    #[inline(always)]
    fn skip<const N: usize>(&mut self, prefix: [u8; N]) -> bool {
        let start = masked::<TEXT_MASK>(self.start as usize);
        let found = starts_with(&self.text[start..start + N], prefix);
        if found {
            self.start += N as u32;
        }
        found
    }

    #[inline(always)]
    fn take_step(&mut self) {
        self.more = self.step().into();
    }

    /// Follows one name. False when there is no more to do, with `stuck` cleared if that is the proper end.
    #[inline(always)]
    fn step(&mut self) -> bool {
        if self.start >= self.end {
            self.stuck = 0;
            return false;
        }
        // Only at the front of a path or of a link's text: `measure` passes over the slashes between names.
        if self.byte(self.start) == b'/' {
            self.place = self.root;
            if self.skip(*b"/proc/self/fd/")
                || self.skip(*b"/proc/thread-self/fd/")
                || self.skip(*b"/dev/fd/")
            {
                lookup_enter_descriptor(self);
            } else {
                self.start += 1;
            }
            return true;
        }
        lookup_measure(self);
        let dots = self.byte(self.start) == b'.' && self.byte(self.start + self.len - 1) == b'.';
        if dots && self.len <= 2 {
            if self.len == 2 {
                lookup_go_up(self);
            }
            self.start = self.next;
            return true;
        }
        if self.next >= self.end && self.follows == 0 {
            self.stuck = 0;
            return false;
        }
        lookup_find_child(self);
        if self.found == 0 {
            return false;
        }
        let inode = get!(self.found, dentry_inode);
        if get!(inode, inode_mode as u16) & S_IFMT == S_IFLNK {
            return self.splice_link(get!(inode, inode_link));
        }
        self.place.dentry = self.found;
        self.start = self.next;
        lookup_enter_mounts(self);
        true
    }

    #[inline(always)]
    fn measure(&mut self) {
        (self.len, self.next) = (0, self.start);
        repeat(PATH_BYTES as u32, self, |lookup, _| {
            if lookup.next >= lookup.end {
                return false;
            }
            if lookup.byte(lookup.next) != b'/' {
                if lookup.start + lookup.len != lookup.next {
                    return false;
                }
                lookup.len += 1;
            }
            lookup.next += 1;
            true
        });
    }

    /// The number after `/proc/self/fd/`.
    #[inline(always)]
    fn enter_descriptor(&mut self) {
        lookup_measure(self);
        self.number = 0;
        repeat(self.len, self, |lookup, index| {
            let digit = lookup.byte(lookup.start + index).wrapping_sub(b'0');
            lookup.number = lookup.number.wrapping_mul(10).wrapping_add(digit.into());
            true
        });
        self.place = Place::from_path(at!(open_file(self.number), file_path));
        self.start = self.next;
    }

    #[inline(always)]
    fn go_up(&mut self) {
        repeat(STEPS, self, |lookup, _| {
            if lookup.place == lookup.root {
                return false;
            }
            if lookup.place.is_mount_root() {
                return lookup.place.leave_mount();
            }
            lookup.place.dentry = get!(lookup.place.dentry, dentry_parent);
            false
        });
    }

    /// Moves to the next node. Serves both `list_head`, which ends at its head, and `hlist`, which ends at null.
    #[inline(always)]
    fn advance(&mut self) -> bool {
        self.node = read(self.node);
        self.node != 0 && self.node != self.head
    }

    #[inline(always)]
    fn find_child(&mut self) {
        self.head = at!(self.place.dentry, dentry_children);
        (self.node, self.found) = (self.head, 0);
        repeat(SIBLINGS, self, |lookup, _| {
            if !lookup.advance() {
                return false;
            }
            let child = lookup.node.wrapping_sub(at!(0u64, dentry_sibling));
            if get!(child, dentry_name_len as u32) != lookup.len {
                return true;
            }
            let name = Source::Kernel(get!(child, dentry_name));
            copy::<0, NAME_MASK, _>(&mut lookup.name, 0, lookup.len as usize, name);
            lookup.same = 0;
            repeat(lookup.len, lookup, |lookup, index| {
                let same = lookup.name[masked::<NAME_MASK>(index as usize)]
                    == lookup.byte(lookup.start + index);
                lookup.same += u32::from(same);
                same
            });
            // A deleted file that is still open keeps its name in the list, but not in the hash table.
            if lookup.same == lookup.len
                && get!(child, dentry_hashed) != 0
                && get!(child, dentry_inode) != 0
            {
                lookup.found = child;
                return false;
            }
            true
        });
    }

    #[inline(always)]
    fn list_mounts(&mut self) -> bool {
        self.head = at!(self.place.mount, mount_children);
        self.node = self.head;
        get!(self.place.dentry, dentry_flags as u32) & loaded(&LAYOUT.dentry_mounted) != 0
    }

    #[inline(always)]
    fn enter_mounts(&mut self) {
        if !self.list_mounts() {
            return;
        }
        repeat(SIBLINGS, self, |lookup, _| {
            if !lookup.advance() {
                return false;
            }
            let mount = lookup.node.wrapping_sub(at!(0u64, mount_sibling));
            if get!(mount, mount_point) != lookup.place.dentry {
                return true;
            }
            lookup.place = Place { mount, dentry: get!(mount, mount_root) };
            lookup.list_mounts()
        });
    }

    /// Puts a symlink's text in place of its name. The inode holds the text only of short links, on some
    /// file systems.
    #[inline(always)]
    fn splice_link(&mut self, link: u64) -> bool {
        let Some(len) = copy_string::<0, LINK_BYTES, _>(&mut self.name, Source::Kernel(link))
        else {
            return false;
        };
        let after = self.start + self.len;
        if len == 0
            || len as usize >= NAME_MASK
            || len > after
            || (self.end - after + len) as usize > PATH_MASK
        {
            return false;
        }
        self.start = after - len;
        copy::<TEXT_MASK, NAME_MASK, _>(
            &mut self.text,
            self.start as usize,
            len as usize,
            Source::Kernel(link),
        )
    }
}
