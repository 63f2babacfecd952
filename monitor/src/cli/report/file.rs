//! Writes the page atomically, readable only by its owner.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use sandwatch_history::store::Archive;
use sandwatch_linux::sandbox::caller::Caller;

pub fn write(path: &Path, page: &str) -> Result<()> {
    if path == Path::new("-") {
        let mut stdout = io::stdout().lock();
        stdout.write_all(page.as_bytes())?;
        return Ok(stdout.flush()?);
    }
    let Caller { account, env_owner, .. } = Caller::find(None)?;
    // Under sudo the file is the caller's, whose browser has to open it.
    let written = if env_owner.uid.is_root() && !account.uid.is_root() {
        account.on_files(|| replace(path, page))
    } else {
        replace(path, page)
    };
    written.with_context(|| format!("can't write the report to {}", path.display()))
}

/// A new file takes the name, so an older one's mode, links and readers don't carry over.
fn replace(path: &Path, page: &str) -> Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().context("it is a folder")?;
    if let Ok(old) = fs::symlink_metadata(&path) {
        ensure!(old.is_file(), "it is not a regular file: name one, or - for standard output");
        ensure!(!Archive::is_part(&path), "it is part of a history");
    }
    // The error would name the temporary file.
    let made = tempfile::Builder::new().prefix(".report-").tempfile_in(folder);
    let mut file = made.map_err(|error| io::Error::from(error.kind()))?;
    file.write_all(page.as_bytes())?;
    file.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}
