//! What git can bring back. Only its files are read: running git would run what the sandbox has put in its config.

use std::{
    cmp::Ordering,
    collections::HashSet,
    ffi::OsStr,
    fs::File,
    io,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use sandwatch_core::snapshot::{git::Index, join};

use super::{coverage::MAX_FILE_BYTES, project::Project, saving::stamp};

const MAX_PACKS: usize = 64;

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
    /// A worktree's are in another folder.
    objects: Objects,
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

/// The git folder of a working tree.
pub fn git_folder(project: &Project, folder: &str) -> Project {
    Project(
        pointed_at(project, folder, ".git").unwrap_or_else(|| project.whole(&join(folder, ".git"))),
    )
}

/// The objects of a git folder, loose or packed.
pub struct Objects {
    folder: Project,
    /// Each pack's `.idx` file.
    packs: Vec<File>,
}

impl Objects {
    pub fn of(folder: &Project) -> Self {
        let names = folder.names("objects/pack").unwrap_or_default();
        let names =
            names.iter().map(Path::new).filter(|it| it.extension().is_some_and(|it| it == "idx"));
        let packs = names
            .take(MAX_PACKS)
            .flat_map(|it| folder.file(&format!("objects/pack/{}", it.display())))
            .map(|(it, _)| it);
        Self { folder: folder.clone(), packs: packs.collect() }
    }

    pub fn has(&self, id: &[u8]) -> bool {
        self.folder.has(&format!("objects/{}/{}", hex::encode(&id[..1]), hex::encode(&id[1..])))
            || self.packs.iter().any(|it| is_in_pack(it, id).unwrap_or(false))
    }
}

/// Searches an index of version 2. After 8 bytes it has, for each first byte, how many ids begin with that or less; and
/// then the ids, sorted.
fn is_in_pack(index: &File, id: &[u8]) -> io::Result<bool> {
    let count = |first: u8| {
        let mut bytes = [0; 4];
        index
            .read_exact_at(&mut bytes, 8 + 4 * u64::from(first))
            .map(|()| u64::from(u32::from_be_bytes(bytes)))
    };
    let (mut low, mut high, mut found) =
        (id[0].checked_sub(1).map_or(Ok(0), count)?, count(id[0])?, id.to_vec());
    while low < high {
        let middle = low.midpoint(high);
        index.read_exact_at(&mut found, 8 + 4 * 256 + middle * id.len() as u64)?;
        match found[..].cmp(id) {
            Ordering::Equal => return Ok(true),
            Ordering::Less => low = middle + 1,
            Ordering::Greater => high = middle,
        }
    }
    Ok(false)
}

impl Repository {
    /// That of a folder which holds a `.git`. None if its index can't be read, since nothing can then be told.
    pub fn of(project: &Project, folder: &str) -> Option<Self> {
        let own = git_folder(project, folder);
        let common = pointed_at(&own, "", "commondir").map_or_else(|| own.clone(), Project);
        let mut repository = Self {
            own,
            objects: Objects::of(&common),
            first: HashSet::new(),
            later: HashSet::new(),
            index_stamp: 0,
        };
        let is_readable = repository.refresh().is_some() || !repository.own.has("index");
        repository.first = std::mem::take(&mut repository.later);
        (is_readable && repository.exists()).then_some(repository)
    }

    fn exists(&self) -> bool {
        self.own.has("HEAD") && self.objects.folder.has("objects")
    }

    /// Takes note of what is staged and packed now.
    pub fn refresh(&mut self) -> Option<()> {
        self.objects = Objects::of(&self.objects.folder);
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

    pub fn has(&self, content: &[u8]) -> bool {
        possible_ids(content)
            .any(|it| self.first.contains(&it) || self.later.contains(&it) || self.objects.has(&it))
    }
}
