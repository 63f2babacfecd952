//! Finding the monitors on this node, and asking them.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::net::SendFlags;

use super::{Request, Response, folder, wire};

const NEEDS_ROOT: &str = "only root may talk to sandwatch's monitors: use sudo";

pub struct Monitor {
    pub name: String,
    folder: PathBuf,
}

/// Every monitor that has a socket, dead ones included.
pub fn monitors() -> Result<Vec<Monitor>> {
    if !rustix::process::geteuid().is_root() {
        bail!(NEEDS_ROOT);
    }
    all_within(folder::FOLDER)
}

/// The monitors that this user may ask about held calls.
pub fn approving() -> Result<Vec<Monitor>> {
    all_within(if rustix::process::geteuid().is_root() { folder::FOLDER } else { folder::GUESTS })
}

fn all_within(folder: &str) -> Result<Vec<Monitor>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            return Ok(Vec::new());
        }
        other => other.with_context(|| format!("can't read {folder}"))?,
    };
    let named = |entry: fs::DirEntry| {
        Some(Monitor::within(Path::new(folder), entry.file_name().to_str()?.strip_suffix(".sock")?))
    };
    Ok(entries.flatten().filter_map(named).collect())
}

impl Monitor {
    pub fn named(name: &str) -> Self {
        Self::within(Path::new(folder::FOLDER), name)
    }

    pub(super) fn within(folder: &Path, name: &str) -> Self {
        Self { name: name.to_owned(), folder: folder.to_owned() }
    }

    pub fn is_daemon(&self) -> bool {
        self.name.starts_with("daemon-")
    }

    /// Sends a request. Gives `None` if the monitor is not running, and then removes the socket that it left.
    pub fn ask(&self, request: &Request, timeout: Duration) -> Result<Option<Response>> {
        let deadline = Instant::now() + timeout;
        let path = folder::socket(&self.folder, &self.name);
        let failed = || format!("no answer from the monitor at {}", path.display());
        let stream = match folder::connect(&path, timeout) {
            Ok(stream) => stream,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    folder::clean(&self.folder, &path);
                    return Ok(None);
                }
                ErrorKind::PermissionDenied => bail!(NEEDS_ROOT),
                _ => return Err(error).with_context(failed),
            },
        };
        // If this fails, the monitor may still have said why.
        let _ = wire::write(&stream, &mut wire::encode(request)?.as_slice(), SendFlags::empty());
        match wire::read(&stream, wire::MAX_RESPONSE, deadline) {
            // It was ending as we asked.
            Err(_) if !path.exists() => Ok(None),
            other => other.map(Some).with_context(failed),
        }
    }
}
