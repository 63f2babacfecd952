//! What snapshots must know of git's folder.

use super::{Digest, split};
use crate::model::text;

/// The outermost `.git` that a path is at or below.
pub fn folder_of(path: &str) -> Option<&str> {
    let ends = path.match_indices(".git").map(|(at, _)| at + ".git".len());
    ends.filter(|end| matches!(path.as_bytes().get(*end), None | Some(b'/')))
        .map(|end| &path[..end])
        .find(|it| split(it).1 == ".git")
}

/// Whether a path is in a store of objects, a submodule's too. A branch may be called `objects` as well.
pub fn is_object(path: &str) -> bool {
    let inside = folder_of(path).map_or("", |it| &path[it.len()..]);
    inside.split('/').take_while(|it| !["refs", "logs"].contains(it)).any(|it| it == "objects")
}

/// Whether a file is kept only for as long as one command takes, or is a jail's working copy of git's config.
pub fn is_transient(path: &str) -> bool {
    let (name, Some(folder)) = (split(path).1, folder_of(path)) else { return false };
    let is_jails = |name: &str| {
        name.strip_prefix("sandwatch-")
            .is_some_and(|id| id.len() == 16 && id.bytes().all(|it| it.is_ascii_hexdigit()))
    };
    name.rsplit_once('.').is_some_and(|(_, end)| end == "lock")
        || is_object(path) && name.starts_with("tmp_")
        || !is_ref(path) && path[folder.len()..].split('/').any(is_jails)
}

/// The folder of the repository or submodule that this is a ref of: `HEAD`, `packed-refs` or a file in `refs`.
pub fn holder_of_ref(path: &str) -> Option<&str> {
    let top = folder_of(path)?.len();
    let holder = match path[top..].find("/refs/") {
        Some(at) => &path[..top + at],
        None => Some(split(path)).filter(|(_, name)| ["HEAD", "packed-refs"].contains(name))?.0,
    };
    (split(holder).1 != "logs").then_some(holder)
}

pub fn is_ref(path: &str) -> bool {
    holder_of_ref(path).is_some()
}

pub fn is_index(path: &str) -> bool {
    split(path).1 == "index" && folder_of(path).is_some()
}

/// The staging area.
pub struct Index<'a> {
    pub blob_ids: Vec<&'a [u8]>,
    /// Each path, as how many bytes to drop from the end of the last one, and what to add.
    names: Vec<(usize, &'a [u8])>,
    /// Covers each entry's path, mode, flags and blob, and not what git has cached of its file.
    pub staged: Digest,
}

impl<'a> Index<'a> {
    /// Reads versions 2 to 4, as gitformat-index(5) has them. The file does not say whether its ids are SHA-1 or SHA-256.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        [20, 32].into_iter().find_map(|id_bytes| Self::with_ids_of(id_bytes, bytes))
    }

    /// Each staged path, as events spell it.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.names.iter().scan(Vec::new(), |path, (dropped, added)| {
            path.truncate(path.len().saturating_sub(*dropped).min(libc::PATH_MAX as usize));
            path.extend(*added);
            Some(text::from_bytes(path))
        })
    }

    fn with_ids_of(id_bytes: usize, bytes: &'a [u8]) -> Option<Self> {
        const EXTENDED: u8 = 0x40;
        let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let version = number(4).filter(|it| bytes.starts_with(b"DIRC") && (2..=4).contains(it))?;
        let (mut rest, mut blob_ids, mut hasher) =
            (bytes.get(12..)?, Vec::new(), blake3::Hasher::new());
        let mut names = Vec::new();
        for _ in 0..number(8)? {
            let (mode, flags_at) = (rest.get(24..28)?, 40 + id_bytes);
            let flags = *rest.get(flags_at..)?.first_chunk::<2>()?;
            let mut name_at = flags_at + if flags[0] & EXTENDED == 0 { 2 } else { 4 };
            let mut dropped = usize::MAX;
            if version == 4 {
                let length = rest.get(name_at..)?.iter().position(|it| *it < 0x80)? + 1;
                let digits = rest[name_at..][..length].iter().map(|it| usize::from(it & 0x7f));
                dropped =
                    digits.reduce(|sum, it| sum.saturating_add(1).saturating_mul(128) | it)?;
                name_at += length;
            }
            let end = name_at + memchr::memchr(0, rest.get(name_at..)?)?;
            let has_its_length = version == 4
                || usize::from(u16::from_be_bytes(flags) & 0xfff) == (end - name_at).min(0xfff);
            if !has_its_length || !matches!(mode, [0, 0, 0x81 | 0xa0 | 0xe0 | 0x40, _]) {
                return None;
            }
            names.push((dropped, &rest[name_at..end]));
            blob_ids.push(&rest[40..flags_at]);
            hasher.update(mode).update(&rest[40..=end]);
            rest =
                rest.get(if version == 4 { end + 1 } else { (end + 1).next_multiple_of(8) }..)?;
        }
        // A split index keeps its entries in another file, which this extension names.
        (!rest.starts_with(b"link")).then(|| Self {
            blob_ids,
            names,
            staged: hasher.finalize().into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_name_is_gits_folder() {
        for (path, folder) in [
            (".git", Some(".git")),
            ("a/.git/x/.git/b", Some("a/.git")),
            ("a.git/.github/.git", Some("a.git/.github/.git")),
            (".gitignore", None),
        ] {
            assert_eq!(folder_of(path), folder);
        }
        assert!(
            is_object(".git/modules/a/objects/ab")
                && !is_object(".git/refs/heads/objects/a")
                && !is_object("objects/a")
        );
        assert!(is_transient(".git/index.lock") && !is_transient("Cargo.lock"));
    }
}
