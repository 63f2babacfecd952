//! Opens the files of a sandbox, which may be hostile, and whose file systems may never answer.
//!
//! A [`Root`] finds an [`Entry`] and never leaves the sandbox's tree. An entry is held by an `O_PATH` descriptor, and
//! is checked and opened through that descriptor, so its name can't be made to lead to a device in between.
//!
//! The calling thread does only what can't block: a lookup in the kernel's cache, a `statx` of cached attributes, and
//! reads of a [`Reader`] on a local file system. A worker process does the rest, and the caller waits for it within the
//! sandbox's [`Budget`]. An operation that is given up on fails with [`std::io::ErrorKind::TimedOut`].

mod budget;
mod entry;
mod request;
mod root;
#[cfg(test)]
mod tests;
mod view;
mod worker;

pub use budget::{Budget, is_lost};
pub use entry::{Entry, Reader, status_behind};
pub use request::Links;
pub(crate) use request::reopen;
pub(crate) use root::{MAX_SYMLINKS, follow_links};
pub use root::{Namespace, Root};
