//! The files that container runtimes keep on the host, read from the host or from a container.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use rustix::process::Uid;
use sandwatch_core::sync::lock;
use serde::de::DeserializeOwned;

use crate::files::{Budget, Links, Root};

const MAX_BYTES: u64 = 8 << 20;
const MAX_ENTRIES: usize = 1024;

pub struct Files {
    root: Root,
    /// Files of anyone else are not read, wherever this user's symlinks lead.
    owner: Option<u32>,
}

/// A user can put a file system that hangs in their home, so each has a budget for all of their containers.
fn budget_of(uid: u32) -> Budget {
    static BUDGETS: Mutex<BTreeMap<u32, Budget>> = Mutex::new(BTreeMap::new());
    lock(&BUDGETS).entry(uid).or_default().clone()
}

/// Our own root, and the host's as a container with the host's pid namespace sees it.
const ROOTS: [&str; 2] = ["/", "/proc/1/root"];

/// How this process reaches a runtime's socket, if there is one at that path of the host.
pub fn on_host(socket: &Path) -> Option<PathBuf> {
    let below = socket.strip_prefix("/").ok()?;
    ROOTS.iter().map(|root| Path::new(root).join(below)).find(|it| it.exists())
}

impl Files {
    /// Our own root, and then the host's if that is another.
    pub fn roots() -> impl Iterator<Item = Self> {
        let id = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        ROOTS
            .into_iter()
            .filter(move |root| *root == "/" || id(*root) != id("/"))
            .filter_map(|root| Self::under(Path::new(root)))
    }

    pub fn under(root: &Path) -> Option<Self> {
        Some(Self { root: Root::at(root, &budget_of(0)).ok()?, owner: None })
    }

    pub fn owned_by(&self, uid: u32) -> Self {
        Self { root: self.root.charging(&budget_of(uid)), owner: Some(uid) }
    }

    pub fn text(&self, path: &Path) -> Option<String> {
        let file = self.root.find(path, Links::Follow).ok()?;
        if file.stat.size > MAX_BYTES || self.owner.is_some_and(|it| it != file.stat.owner) {
            return None;
        }
        Some(String::from_utf8_lossy(&file.read(MAX_BYTES).ok()?).into_owned())
    }

    pub fn json<T: DeserializeOwned>(&self, path: &Path) -> Option<T> {
        serde_json::from_str(&self.text(path)?).ok()
    }

    /// The names in a folder.
    pub fn list(&self, folder: &Path) -> Vec<String> {
        let entries = self.root.find(folder, Links::Follow).and_then(|it| it.list(MAX_ENTRIES));
        entries.into_iter().flatten().filter_map(|(_, name)| name.into_string().ok()).collect()
    }

    pub fn home_of(&self, uid: u32) -> Option<PathBuf> {
        let listed = self.text(Path::new("/etc/passwd")).and_then(|users| {
            users.lines().find_map(|line| {
                let fields: Vec<_> = line.split(':').collect();
                (fields.get(2)?.parse() == Ok(uid)).then_some(PathBuf::from(fields.get(5)?))
            })
        });
        listed.or_else(|| Some(sandwatch_nss::by_uid(Uid::from_raw_unchecked(uid))?.home))
    }
}
