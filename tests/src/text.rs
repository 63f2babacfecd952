//! Reading and checking what a program printed.

use std::{fs, path::Path};

/// Fails unless `text` contains `part`.
#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// Fails if the file is missing. Bytes that are not UTF-8 are replaced.
#[track_caller]
pub(crate) fn read_text(path: &Path) -> String {
    match fs::read(path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => panic!("can't read {}: {error}", path.display()),
    }
}
