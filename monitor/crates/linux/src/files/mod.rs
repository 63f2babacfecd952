//! Opens the files of a sandbox, which may be hostile, and never leaves its [`Root`].

mod open;
mod root;
mod view;

pub use open::{inode, normalise, open, open_inode, path, resolve, text};
pub use root::{Namespace, Root};
