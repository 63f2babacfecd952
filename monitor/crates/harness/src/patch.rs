//! The files that a patch in the `apply_patch` format changes.

use std::path::Path;

use sandwatch_core::model::Intent;

use crate::record::{self, Reading};

const HEADERS: &[&str] =
    &["*** Add File: ", "*** Delete File: ", "*** Move to: ", "*** Update File: "];

/// A helper process may write the files. Their paths start from `folder`.
pub fn intent(patch: &str, folder: &Path, log: &Reading) -> Intent {
    let named = patch
        .lines()
        .filter_map(|line| HEADERS.iter().find_map(|header| line.trim_end().strip_prefix(header)));
    Intent::Write { paths: log.paths(named.map(|it| folder.join(record::path(it)))), spawns: true }
}
