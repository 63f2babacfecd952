//! Recognising a file that git has merged from contents which the repository had at the start.

use std::{collections::BTreeSet, path::Path};

use itertools::{Itertools, iproduct};

use crate::sandbox::git::{self, Git};

/// How many of a file's contents are read, and how many of the most alike are tried against each other.
const MAX_READ: usize = 500;
const MAX_TRIED: usize = 8;
const MAX_BYTES: usize = 64 << 10;

/// Whether `content` is the clean three-way merge of some of the blobs with these `ids`, in the repository at `folder`.
pub fn is_merge(content: &[u8], ids: &[&str], git: &Git, folder: &Path) -> bool {
    if content.len() > MAX_BYTES || ids.len() < 3 {
        return false;
    }
    let request = ids[..ids.len().min(MAX_READ)].join("\n") + "\n";
    let answer = git.ask(folder, &["cat-file", "--batch"], request.as_bytes()).unwrap_or_default();
    // The sandbox can write the repository's objects, so each is checked against its id.
    let is_known = |blob: &&[u8]| git::blob_ids(blob).iter().any(|id| ids.contains(&id.as_str()));
    is_merge_of(content, blobs(&answer).filter(is_known).collect())
}

fn is_merge_of(content: &[u8], mut versions: Vec<&[u8]>) -> bool {
    fn lines(text: &[u8]) -> BTreeSet<&[u8]> {
        text.split(|byte| *byte == b'\n').collect()
    }
    let wanted = lines(content);
    versions.retain(|it| it.len() <= MAX_BYTES);
    if !wanted.is_subset(&versions.iter().flat_map(|it| lines(it)).collect()) {
        return false;
    }
    versions.sort_by_cached_key(|it| lines(it).symmetric_difference(&wanted).count());
    versions.truncate(MAX_TRIED);
    iproduct!(versions.iter().array_combinations(), &versions).any(|([theirs, ours], base)| {
        diffy::merge_bytes(base, ours, theirs).is_ok_and(|it| it == content)
    })
}

/// The contents in the output of `git cat-file --batch`. A missing object has a line and no content.
fn blobs(mut output: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let (header, rest) = output.split_at(memchr::memchr(b'\n', output)? + 1);
            output = rest;
            if let Ok(size) = str::from_utf8(header).ok()?.trim().rsplit(' ').next()?.parse() {
                let (content, rest) = output.split_at_checked(size)?;
                output = rest.get(1..)?;
                return Some(content);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clean_merge_of_the_versions_counts() {
        let batch =
            b"1 blob 8\na\nb\nc\nd\n\n2 missing\n3 blob 8\nA\nb\nc\nd\n\n4 blob 8\na\nb\nc\nD\n\n";
        let is_merge = |content: &str| is_merge_of(content.as_bytes(), blobs(batch).collect());
        assert!(is_merge("A\nb\nc\nD\n"));
        assert!(
            !is_merge("A\nb\nc\nD\nevil\n") && !is_merge("D\nb\nc\nA\n") && !is_merge("A\nD\n")
        );
    }
}
