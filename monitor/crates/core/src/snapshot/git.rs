//! What snapshots must know of git's folder.

use super::{Digest, split};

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

/// Whether git keeps a file only for as long as one command takes.
pub fn is_transient(path: &str) -> bool {
    let name = split(path).1;
    folder_of(path).is_some()
        && (name.rsplit_once('.').is_some_and(|(_, end)| end == "lock")
            || is_object(path) && name.starts_with("tmp_"))
}

pub fn is_index(path: &str) -> bool {
    split(path).1 == "index" && folder_of(path).is_some()
}

/// The staging area.
pub struct Index<'a> {
    pub blob_ids: Vec<&'a [u8]>,
    /// Covers each entry's path, mode, flags and blob, and not what git has cached of its file.
    pub staged: Digest,
}

impl<'a> Index<'a> {
    /// Reads versions 2 to 4, as gitformat-index(5) has them. The file does not say whether its ids are SHA-1 or SHA-256.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        [20, 32].into_iter().find_map(|id_bytes| Self::with_ids_of(id_bytes, bytes))
    }

    fn with_ids_of(id_bytes: usize, bytes: &'a [u8]) -> Option<Self> {
        const EXTENDED: u8 = 0x40;
        let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let version = number(4).filter(|it| bytes.starts_with(b"DIRC") && (2..=4).contains(it))?;
        let (mut rest, mut blob_ids, mut hasher) =
            (bytes.get(12..)?, Vec::new(), blake3::Hasher::new());
        for _ in 0..number(8)? {
            let (mode, flags_at) = (rest.get(24..28)?, 40 + id_bytes);
            let flags = *rest.get(flags_at..)?.first_chunk::<2>()?;
            let mut name_at = flags_at + if flags[0] & EXTENDED == 0 { 2 } else { 4 };
            if version == 4 {
                // How much of the last path is dropped.
                name_at += rest.get(name_at..)?.iter().position(|it| *it < 0x80)? + 1;
            }
            let end = name_at + memchr::memchr(0, rest.get(name_at..)?)?;
            let has_its_length = version == 4
                || usize::from(u16::from_be_bytes(flags) & 0xfff) == (end - name_at).min(0xfff);
            if !has_its_length || !matches!(mode, [0, 0, 0x81 | 0xa0 | 0xe0 | 0x40, _]) {
                return None;
            }
            blob_ids.push(&rest[40..flags_at]);
            hasher.update(mode).update(&rest[40..=end]);
            rest =
                rest.get(if version == 4 { end + 1 } else { (end + 1).next_multiple_of(8) }..)?;
        }
        // A split index keeps its entries in another file, which this extension names.
        (!rest.starts_with(b"link")).then(|| Self { blob_ids, staged: hasher.finalize().into() })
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
