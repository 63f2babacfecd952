//! Keeps a repository's config and the sandbox's working copy of it in step.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sandwatch_core::{
    model::{
        Revert,
        text::{self, path::path_of},
    },
    policy::git_config,
};
use serde::{Deserialize, Serialize};

use super::{
    Host,
    snapshot::{Content, Snapshot},
};
use crate::sandbox::{
    jail::{EXTRA_CONFIG, Walk},
    nofollow,
};

/// The limit on changed keys, since each takes a run of git to save.
const MAX_KEYS: usize = 500;

#[derive(Serialize, Deserialize)]
pub struct WorkingCopy {
    #[serde(with = "text::path")]
    pub path: PathBuf,
    /// What the copy held when its changes were last saved.
    synced: String,
    /// Lines at the copy's end that apply only in the sandbox.
    extra: String,
    /// The user has changed the real config since the last sync.
    pub is_outdated: bool,
}

impl WorkingCopy {
    /// Makes the copy, and the link to it that the jail mounts. Without those, the config is read-only.
    pub fn make(path: PathBuf, config: &str, host: &Host) -> Option<Self> {
        host.git.as_ref()?;
        let (folder, name) = path.parent().zip(path.file_name())?;
        let private = Path::new(folder.file_name()?);
        let has_extra = name == "config.copy"
            && host.as_user(|| nofollow::hold(&folder.join(EXTRA_CONFIG))).is_ok();
        let include = format!("\n[include]\n\tpath = {}\n", private.join(EXTRA_CONFIG).display());
        let extra = if has_extra { include } else { String::new() };
        let synced = [config, &extra].concat();
        let made = host.as_user(|| {
            nofollow::create(&path, &text::to_bytes(&synced), 0o600)?;
            nofollow::symlink(&private.join(name), &path.with_added_extension("link"))
        });
        made.ok().map(|()| Self { path, synced, extra, is_outdated: false })
    }

    /// Gives whether anything changed, or None if a lock was taken and it must be tried again soon.
    pub fn sync(
        &mut self,
        config: &Path,
        saved: &mut Snapshot,
        original: &str,
        host: &mut Host,
    ) -> Option<bool> {
        self.path.parent().into_iter().for_each(|it| host.watch(it));
        let Ok(present) = host.as_user(|| nofollow::read(&self.path)) else { return Some(false) };
        let (synced, base) = (text::to_bytes(&self.synced), saved.bytes().unwrap_or_default());
        let has_changed = present != synced;
        if has_changed {
            let is_locked =
                host.as_user(|| nofollow::hold(&config.with_added_extension("lock"))).is_ok();
            if is_locked && !host.is_over {
                return None;
            }
            let (keys, content) = filter(config, original, [&base, &synced, &present], host)
                .unwrap_or_else(|error| {
                    (vec![format!("all ({error:#})")], text::from_bytes(&base))
                });
            replace_locked(config, &base, &text::to_bytes(&content), host)?;
            (saved.content, self.synced) = (Content::File(content), text::from_bytes(&present));
            if !keys.is_empty() {
                let written = Some(text::path::spell(&self.path));
                let kept = host.quarantine.keep(config, &present);
                host.report(Revert { keys, written, ..Revert::of(config) }, kept);
            }
        }
        if !self.is_outdated || host.is_over {
            return Some(has_changed);
        }
        let fresh = [saved.bytes().unwrap_or_default(), self.extra.clone().into()].concat();
        replace_locked(&self.path, &present, &fresh, host)?;
        (self.synced, self.is_outdated) = (text::from_bytes(&fresh), false);
        Some(true)
    }
}

/// Applies to `base` the inert changes from `before` to `after`. Gives the keys that it held back, and the result.
pub fn filter(
    config: &Path,
    original: &str,
    [base, before, after]: [&[u8]; 3],
    host: &Host,
) -> Result<(Vec<String>, String)> {
    let git = host.git.as_ref().context("git is not installed")?;
    let [original, before, after] =
        [&text::to_bytes(original), before, after].map(|it| git.parse_config(it));
    let is_work_tree = |value: &str| {
        Walk::named_in(config, &path_of(value), &host.user)
            .is_ok_and(|it| host.is_in_project(&it.end))
    };
    let changes = git_config::changes(&original?, &before?, &after?, is_work_tree);
    anyhow::ensure!(
        changes.inert.values().flatten().count().max(changes.inert.len()) <= MAX_KEYS,
        "more than {MAX_KEYS} keys were changed"
    );
    let content = text::from_bytes(&git.edit_config(base, &changes.inert)?);
    Ok((changes.held_back.iter().map(|key| git_config::without_subsection(key)).collect(), content))
}

/// Writes in place under git's own lock, if the file still holds `old`.
fn replace_locked(path: &Path, old: &[u8], new: &[u8], host: &Host) -> Option<()> {
    if old == new {
        return Some(());
    }
    let lock = path.with_added_extension("lock");
    let replaced = host.as_user(|| {
        let is_locked = match nofollow::create(&lock, b"", 0o600) {
            // A killed git has left the lock behind.
            Err(error) if error.kind() == ErrorKind::AlreadyExists && host.is_over => false,
            made => made.map(|()| true)?,
        };
        let is_unchanged = nofollow::read(path).is_ok_and(|it| it == old);
        let written = is_unchanged.then(|| nofollow::overwrite(path, new)).transpose();
        if is_locked {
            nofollow::remove(&lock)?;
        }
        written
    });
    replaced.ok().flatten()
}
