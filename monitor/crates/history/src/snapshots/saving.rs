//! Puts what is at one path into the vault.

use std::{
    fs::{File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io::{ErrorKind, Read},
    os::unix::fs::MetadataExt,
};

use anyhow::Result;
use sandwatch_core::snapshot::{Content, Entry, Omission, git};

use super::{
    coverage::MAX_FILE_BYTES,
    project::{Project, is_being_written},
    vault::{CHUNK_BYTES, Known, Vault},
};
use crate::store::now;

pub struct Saved {
    pub known: Known,
    /// Someone had it open for writing.
    pub is_open: bool,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Differs after any change of a file, but for one within the same tick of its file system's clock.
pub fn stamp(it: &Metadata) -> i64 {
    hash((it.ino(), it.len(), it.mode(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()))
        .cast_signed()
        | 1
}

fn trusted_stamp(it: &Metadata) -> i64 {
    let tick_micros = if it.ctime_nsec() == 0 { 2_000_000 } else { 20_000 };
    let changed = it.ctime().saturating_mul(1_000_000).saturating_add(it.ctime_nsec() / 1000);
    if now().0.saturating_sub(changed) > tick_micros { stamp(it) } else { 0 }
}

fn entry(content: Content, it: &Metadata) -> Entry {
    Entry { content, mode: it.mode(), owner: (it.uid(), it.gid()) }
}

impl Saved {
    fn of(content: Content, metadata: &Metadata) -> Self {
        Self { known: Known { entry: entry(content, metadata), stamp: 0 }, is_open: false }
    }

    pub fn left_out(why: Omission, it: &Metadata) -> Self {
        let version = if it.is_file() { hash((it.len(), it.mtime(), it.mtime_nsec())) } else { 0 };
        Self::of(Content::Unsaved { why, version }, it)
    }

    /// None if it has gone meanwhile. `earlier` is what was last known of the path.
    pub fn read(
        project: &Project,
        vault: &mut Vault,
        (path, metadata): (&str, &Metadata),
        earlier: Option<&Entry>,
        may_be_open: bool,
    ) -> Result<Option<Self>> {
        let opened = if metadata.is_dir() {
            return Ok(Some(Self::of(Content::Folder, metadata)));
        } else if metadata.is_symlink() {
            return Ok(project.link(path).ok().map(|it| Self::of(Content::Link(it), metadata)));
        } else if metadata.is_file() {
            project.file(path)
        } else {
            return Ok(Some(Self::left_out(Omission::Special, metadata)));
        };
        let (file, metadata) = match opened {
            Ok(opened) => opened,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(_) => return Ok(Some(Self::left_out(Omission::Unreadable, metadata))),
        };
        let (was_open, trusted) =
            (may_be_open && is_being_written(&file), trusted_stamp(&metadata));
        let read = if git::is_index(path) && metadata.len() <= MAX_FILE_BYTES {
            index(&file, vault, metadata.len(), earlier)?
        } else {
            chunks(&file, vault, metadata.len())?
        };
        let is_open = was_open || stamp(&file.metadata()?) != stamp(&metadata);
        let known = match read {
            Ok(content) => {
                Known { entry: entry(content, &metadata), stamp: if is_open { 0 } else { trusted } }
            }
            Err(why) => Self::left_out(why, &metadata).known,
        };
        Ok(Some(Self { known, is_open }))
    }
}

/// Reads no more than `size`, however fast the file grows.
fn chunks(mut file: impl Read, vault: &mut Vault, size: u64) -> Result<Result<Content, Omission>> {
    let (mut digests, mut chunk) = (Vec::new(), Vec::new());
    for start in (0..size).step_by(CHUNK_BYTES) {
        let length = (size - start).min(CHUNK_BYTES as u64);
        chunk.clear();
        chunk.reserve(usize::try_from(length)?);
        match file.by_ref().take(length).read_to_end(&mut chunk) {
            Err(_) => return Ok(Err(Omission::Unreadable)),
            Ok(0) => break,
            Ok(_) => {}
        }
        let Some(digest) = vault.put(&chunk)? else { return Ok(Err(Omission::NoRoom)) };
        digests.push(digest);
    }
    Ok(Ok(Content::File(digests)))
}

/// An index that stages the same as the earlier one is not saved again.
fn index(
    file: &File,
    vault: &mut Vault,
    size: u64,
    earlier: Option<&Entry>,
) -> Result<Result<Content, Omission>> {
    let mut bytes = Vec::new();
    if file.take(size).read_to_end(&mut bytes).is_err() {
        return Ok(Err(Omission::Unreadable));
    }
    let staged = git::Index::parse(&bytes).map(|it| it.staged);
    if let Some(same @ Content::GitIndex { staged: old, .. }) = earlier.map(|it| &it.content)
        && Some(*old) == staged
    {
        return Ok(Ok(same.clone()));
    }
    Ok(match (chunks(&bytes[..], vault, size)?, staged) {
        (Ok(Content::File(chunks)), Some(staged)) => Ok(Content::GitIndex { chunks, staged }),
        (other, _) => other,
    })
}
