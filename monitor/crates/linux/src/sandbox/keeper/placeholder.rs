//! Files and folders that exist only so that a mount can rest on them.

use std::io;

use crate::sandbox::{
    nofollow,
    protected::{Placeholder, Protected},
};

const IGNORE_ALL: &str =
    "# This folder is a placeholder of sandwatch's, and goes when the run ends.\n*\n";

pub fn make(protected: &Protected) -> io::Result<()> {
    let path = &protected.path;
    match protected.placeholder.as_ref().ok_or(io::ErrorKind::NotFound)? {
        Placeholder::File(content) => nofollow::create(path, content.as_bytes(), 0o644),
        Placeholder::Folder => nofollow::make_folder(path, 0o755),
        Placeholder::IgnoredFolder => {
            nofollow::make_folder(path, 0o755)?;
            nofollow::create(&path.join(".gitignore"), IGNORE_ALL.as_bytes(), 0o644)
        }
    }
}

/// Removes a placeholder, unless the user has filled it meanwhile.
pub fn remove(protected: &Protected) -> io::Result<()> {
    let path = &protected.path;
    match protected.placeholder.as_ref().ok_or(io::ErrorKind::NotFound)? {
        Placeholder::File(content) => remove_file(path, content),
        Placeholder::Folder | Placeholder::IgnoredFolder => {
            remove_file(&path.join(".gitignore"), IGNORE_ALL)?;
            let is_empty = nofollow::list(path)?.is_empty();
            if is_empty { nofollow::with_access(path, nofollow::remove) } else { Ok(()) }
        }
    }
}

/// Removes a file if it still holds `content`.
pub fn remove_file(path: &std::path::Path, content: &str) -> io::Result<()> {
    let is_unchanged = nofollow::read(path).is_ok_and(|it| it == content.as_bytes());
    if is_unchanged { nofollow::with_access(path, nofollow::remove) } else { Ok(()) }
}
