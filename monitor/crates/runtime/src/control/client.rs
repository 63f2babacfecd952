//! Finding the monitors on this node, and asking them.

use std::{
    fs,
    io::{ErrorKind, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use sandwatch_core::model::text::printable;

use super::{Changes, Request, Response, folder, wire};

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

/// The monitors at which a user other than root may answer held calls.
pub fn approving(timeout: Duration) -> Result<Vec<Monitor>> {
    let mut all = all_within(folder::GUESTS)?;
    all.retain(|it| {
        !matches!(it.ask(&Request::Waiting, timeout), Ok(None | Some(Response::NoApprover)))
    });
    Ok(all)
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

type WithMonitors<'a, T> = Vec<(T, &'a Monitor)>;

/// Asks all at once, so that hung monitors cost one time-out between them. `items` takes the list from the right kind
/// of answer. A monitor that is not running has an empty list. Gives all items, and the failures.
pub fn survey<'a, T>(
    monitors: &'a [Monitor],
    request: &Request,
    timeout: Duration,
    items: fn(Response) -> Option<Vec<T>>,
) -> (WithMonitors<'a, T>, WithMonitors<'a, anyhow::Error>) {
    let list = |name, answer| match answer {
        None => Ok(Vec::new()),
        Some(Response::Failed(why)) => bail!("{name} refused: {why}"),
        Some(other) => items(other).with_context(|| format!("{name} answered another question")),
    };
    thread::scope(|scope| {
        let ask =
            |monitor: &'a Monitor| (monitor, scope.spawn(move || monitor.ask(request, timeout)));
        let asking: Vec<_> = monitors.iter().map(ask).collect();
        let (mut found, mut failures) = (Vec::new(), Vec::new());
        for (monitor, thread) in asking {
            let answer = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            match answer.and_then(|it| list(&monitor.name, it)) {
                Ok(all) => found.extend(all.into_iter().map(|it| (it, monitor))),
                Err(error) => failures.push((error, monitor)),
            }
        }
        (found, failures)
    })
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

    /// Has the monitor carry a request out. False if it is not running.
    pub fn command(&self, request: &Request, timeout: Duration) -> Result<bool> {
        match self.ask(request, timeout)? {
            None => Ok(false),
            Some(Response::Done) => Ok(true),
            Some(Response::Failed(why)) => bail!("{}", printable(&why, 1000)),
            Some(_) => bail!("{} answered another question", self.name),
        }
    }

    /// Has the monitor change a policy.
    pub fn change(&self, request: &Request, timeout: Duration) -> Result<Changes> {
        match self.ask(request, timeout)?.context("its monitor has ended")? {
            Response::Changed(changes) => Ok(changes),
            Response::Failed(why) => bail!("{}", printable(&why, 1000)),
            _ => bail!("{} answered another question", self.name),
        }
    }

    pub fn is_running(&self, timeout: Duration) -> bool {
        !matches!(self.ask(&Request::List, timeout), Ok(None))
    }

    fn path(&self) -> PathBuf {
        folder::socket(&self.folder, &self.name)
    }

    fn silence(&self) -> String {
        format!("no answer from the monitor at {}", self.path().display())
    }

    /// Sends a request. Gives `None` if the monitor is not running, and then removes the socket that it left.
    pub(crate) fn send(&self, request: &Request, timeout: Duration) -> Result<Option<UnixStream>> {
        let path = self.path();
        let stream = match folder::connect(&path, timeout) {
            Ok(stream) => stream,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    folder::clean(&self.folder, &path);
                    return Ok(None);
                }
                ErrorKind::PermissionDenied => bail!(NEEDS_ROOT),
                _ => return Err(error).with_context(|| self.silence()),
            },
        };
        // If this fails, the monitor may still have said why.
        let _ = (&stream).write_all(&wire::encode(request)?);
        Ok(Some(stream))
    }

    pub(super) fn ask(&self, request: &Request, timeout: Duration) -> Result<Option<Response>> {
        let deadline = Instant::now() + timeout;
        let Some(stream) = self.send(request, timeout)? else { return Ok(None) };
        match wire::read(&stream, wire::MAX_RESPONSE, deadline) {
            // It was ending as we asked.
            Err(_) if !self.path().exists() => Ok(None),
            other => other.map(Some).with_context(|| self.silence()),
        }
    }
}
