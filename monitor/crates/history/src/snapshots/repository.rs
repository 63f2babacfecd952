//! What git can bring back. Only its files are read: running git would run what the sandbox has put in its config.

use std::{
    collections::HashSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use sandwatch_core::snapshot::{git::Index, join};

use super::{coverage::MAX_FILE_BYTES, project::Project, saving::stamp};

/// The ids that git would give this content as a blob: with SHA-1, and with SHA-256.
pub fn blob_ids(content: &[u8]) -> [Vec<u8>; 2] {
    let object = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
    [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256].map(|it| digest(it, &object).as_ref().into())
}

/// Those of the content itself, with Unix line ends, and as a pointer of Git LFS.
fn possible_ids(content: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..3).flat_map(|form| match form {
        0 => blob_ids(content),
        1 => blob_ids(String::from_utf8_lossy(content).replace("\r\n", "\n").as_bytes()),
        _ => {
            let id = hex::encode(digest(&SHA256, content));
            blob_ids(
                format!(
                    "version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize {}\n",
                    content.len()
                )
                .as_bytes(),
            )
        }
    })
}

pub struct Repository {
    /// Has its `HEAD` and its index.
    own: Project,
    /// Has its objects. It differs for a worktree.
    common: Project,
    /// The blobs that were staged when the run began.
    first: HashSet<Vec<u8>>,
    /// Those that have been since.
    later: HashSet<Vec<u8>>,
    index_stamp: i64,
}

/// Follows a file that names a folder, as `.git` and `commondir` may.
fn pointed_at(holder: &Project, folder: &str, name: &str) -> Option<PathBuf> {
    let text = holder.read(&join(folder, name), 4096).ok()?;
    let target = text.strip_prefix(b"gitdir: ").unwrap_or(&text).trim_ascii_end();
    holder.whole(folder).join(Path::new(OsStr::from_bytes(target))).canonicalize().ok()
}

impl Repository {
    /// That of a folder which holds a `.git`. None if its index can't be read, since nothing can then be told.
    pub fn of(project: &Project, folder: &str) -> Option<Self> {
        let own = Project(
            pointed_at(project, folder, ".git")
                .unwrap_or_else(|| project.whole(&join(folder, ".git"))),
        );
        let common = pointed_at(&own, "", "commondir").map_or_else(|| own.clone(), Project);
        let mut repository =
            Self { own, common, first: HashSet::new(), later: HashSet::new(), index_stamp: 0 };
        let is_readable = repository.refresh().is_some() || !repository.own.has("index");
        repository.first = std::mem::take(&mut repository.later);
        (is_readable && repository.exists()).then_some(repository)
    }

    pub fn exists(&self) -> bool {
        self.own.has("HEAD") && self.common.has("objects")
    }

    /// Takes note of what is staged now.
    pub fn refresh(&mut self) -> Option<()> {
        let stamp = stamp(&self.own.metadata("index").ok()??);
        if std::mem::replace(&mut self.index_stamp, stamp) != stamp {
            let bytes = self.own.read("index", MAX_FILE_BYTES).ok()?;
            self.later.extend(
                Index::parse(&bytes)?
                    .blob_ids
                    .into_iter()
                    .filter(|it| !self.first.contains(*it))
                    .map(Into::into),
            );
        }
        Some(())
    }

    pub fn had_at_first(&self, content: &[u8]) -> bool {
        possible_ids(content).any(|it| self.first.contains(&it))
    }

    /// A stash is in no index, but its objects are loose.
    pub fn has(&self, content: &[u8]) -> bool {
        let is_loose = |id: &[u8]| {
            self.common.has(&format!("objects/{}/{}", hex::encode(&id[..1]), hex::encode(&id[1..])))
        };
        possible_ids(content)
            .any(|it| self.first.contains(&it) || self.later.contains(&it) || is_loose(&it))
    }
}
