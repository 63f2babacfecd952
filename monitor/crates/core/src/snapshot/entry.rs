//! What is at a path. Snapshots store these with postcard, so a released field or variant never moves.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A BLAKE3 hash.
pub type Digest = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub content: Content,
    /// All of `st_mode`, with the type.
    pub mode: u32,
    /// The uid and the gid.
    pub owner: (u32, u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Folder,
    Link(Vec<u8>),
    /// Its chunks, in order.
    File(Vec<Digest>),
    /// Even `git status` rewrites the index, so two count as the same if they stage the same.
    GitIndex {
        chunks: Vec<Digest>,
        staged: Digest,
    },
    /// `version` differs once a file has been written to.
    Unsaved {
        why: Omission,
        version: u64,
    },
}

/// Why something is not in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Omission {
    NoRoom,
    Unreadable,
    Large,
    Mounted,
    Ignored,
    Generated,
    Special,
}

impl fmt::Display for Omission {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::NoRoom => "past the size limit, or the disk was full",
            Self::Unreadable => "unreadable",
            Self::Large => "over 64 MiB",
            Self::Mounted => "another file system",
            Self::Ignored => "ignored by git, and large or new",
            Self::Generated => "dependencies or build output",
            Self::Special => "a socket, pipe or device",
        })
    }
}

impl Entry {
    /// Whether it is saved or not.
    pub fn is_folder(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn chunks(&self) -> Option<&[Digest]> {
        match &self.content {
            Content::File(chunks) | Content::GitIndex { chunks, .. } => Some(chunks),
            _ => None,
        }
    }

    pub fn omission(&self) -> Option<Omission> {
        if let Content::Unsaved { why, .. } = self.content { Some(why) } else { None }
    }
}

/// None stands for a path at which nothing is.
pub fn is_same(one: Option<&Entry>, other: Option<&Entry>) -> bool {
    let (Some(one), Some(other)) = (one, other) else { return one == other };
    one.mode == other.mode
        && match (&one.content, &other.content) {
            (Content::GitIndex { staged: one, .. }, Content::GitIndex { staged: other, .. }) => {
                one == other
            }
            (one, other) => one == other,
        }
}
