//! The daemon's files for events and alerts.

use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sandwatch_core::config::Config;

/// The paths for events and for alerts, and which files were there when they were last opened.
pub struct OutputFiles {
    paths: [Option<PathBuf>; 2],
    opened: [Option<(u64, u64)>; 2],
    is_failing: bool,
}

fn open(path: &Path) -> Result<File> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    // A pipe that nothing reads must not hang the daemon.
    let flags = libc::O_NONBLOCK;
    let file = folder.and_then(|()| {
        File::options().append(true).create(true).mode(0o600).custom_flags(flags).open(path)
    });
    let file = file.with_context(|| format!("can't write to {}", path.display()))?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
    Ok(file)
}

impl OutputFiles {
    pub fn of(config: &Config) -> Self {
        Self {
            paths: [config.events.clone(), config.alerts.clone()],
            opened: [None; 2],
            is_failing: false,
        }
    }

    fn found(&self) -> [Option<(u64, u64)>; 2] {
        self.paths
            .each_ref()
            .map(|path| fs::metadata(path.as_ref()?).ok().map(|it| (it.dev(), it.ino())))
    }

    pub fn open(&mut self) -> Result<[Option<File>; 2]> {
        let [events, alerts] = self.paths.each_ref().map(|it| it.as_deref().map(open).transpose());
        let files = [events?, alerts?];
        self.opened = self.found();
        Ok(files)
    }

    /// Opens them anew if one has been renamed or removed, as by logrotate. A failure is tried again at the next call.
    pub fn reopen_if_moved(&mut self) -> Option<[Option<File>; 2]> {
        let reopened = (self.found() != self.opened).then(|| self.open())?;
        let was_failing = std::mem::replace(&mut self.is_failing, reopened.is_err());
        if let Some(error) = reopened.as_ref().err().filter(|_| !was_failing) {
            tracing::warn!("{error:#}; the file that was moved is still written to");
        }
        reopened.ok()
    }
}
