//! Takes changes back. What they replace is saved first, and each file is replaced in one step, so an undo that is killed
//! can be run again, or be undone itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, PermissionsExt},
        },
    },
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    fs::{
        AtFlags, Gid, Mode, OFlags, Uid, chownat, mkdirat, openat, renameat, symlinkat, unlinkat,
    },
    io::Errno,
};
use sandwatch_core::{
    model::text,
    snapshot::{
        Author, Change, Content, Entry, Omission, Record, ancestors, git, join,
        undo::{OWNERS_RIGHTS, Present, Verdict, plan},
    },
};

use super::{
    Changes,
    coverage::MAX_FILE_BYTES,
    project::{Project, name_of},
    repository::Objects,
    saving::Saved,
    vault::Vault,
};
use crate::store::{folder, now};

pub(super) const ID_PREFIX: &str = "undo-";
/// Each file is written under this name first.
const TEMPORARY: &str = ".sandwatch-undo";

#[derive(Clone, Copy)]
pub struct Options {
    pub is_forced: bool,
    pub is_dry_run: bool,
}

pub struct Undone {
    /// By which it can be undone itself. None if nothing was changed.
    pub id: Option<String>,
    /// Each change with what was to be done, or with why that failed.
    pub outcomes: Vec<(Change, Result<Verdict>)>,
}

/// Works with the rights of the snapshots' owner.
pub fn undo(changes: Changes, options: Options) -> Result<Undone> {
    folder::as_owner_of(&changes.state_dir.clone(), || carry_out(changes, options))
}

fn carry_out(
    Changes { all, project, mut vault, .. }: Changes,
    Options { is_forced, is_dry_run }: Options,
) -> Result<Undone> {
    let mut modes = FolderModes { project: &project, wanted: BTreeMap::new() };
    if !is_dry_run {
        let folders: BTreeSet<_> =
            all.iter().flat_map(|it| ancestors(&it.path).chain([it.path.as_str()])).collect();
        for folder in folders {
            modes.open_up(folder);
        }
    }
    let paths: BTreeSet<_> = all.iter().map(|it| it.path.clone()).collect();
    let look = |change: Change| {
        let mut present = present(&project, &mut vault, &change.path, &paths)?;
        if let Some((entry, mode)) = present.entry.as_mut().zip(modes.wanted.get(&change.path)) {
            entry.mode = *mode;
        }
        present.lacks_objects = lacks_objects(&project, &vault, &change)?;
        Ok((change, present))
    };
    let all: Vec<_> = all.into_iter().map(look).collect::<Result<_>>()?;
    let mut verdicts: Vec<Result<Verdict>> = plan(&all, is_forced).into_iter().map(Ok).collect();
    let chosen =
        || all.iter().zip(0..).filter(|(_, at)| matches!(verdicts[*at], Ok(Verdict::Restore)));
    let chosen: Vec<(&(Change, Present), usize)> = chosen().filter(|_| !is_dry_run).collect();

    let id = (!chosen.is_empty())
        .then(|| format!("{ID_PREFIX}{}", &blake3::hash(&now().0.to_le_bytes()).to_hex()[..10]));
    if let Some(id) = &id {
        record(&mut vault, id, &project, chosen.iter().map(|(it, _)| *it))
            .context("can't save what is there now, so nothing was changed")?;
    }
    for ((change, present), at) in chosen.iter().rev() {
        if let Err(error) = make_way(&project, change, present.entry.as_ref(), &mut modes) {
            verdicts[*at] = Err(error.into());
        }
    }
    for ((change, _), at) in &chosen {
        if let Some(entry) = change.before.as_ref().filter(|_| verdicts[*at].is_ok())
            && let Err(error) = restore(&project, &vault, &change.path, entry, &mut modes)
        {
            verdicts[*at] = Err(error);
        }
    }
    Ok(Undone { id, outcomes: all.into_iter().map(|(change, _)| change).zip(verdicts).collect() })
}

/// Saves what is at a path. `changed` are the paths of all the changes.
fn present(
    project: &Project,
    vault: &mut Vault,
    path: &str,
    changed: &BTreeSet<String>,
) -> Result<Present> {
    let Ok(metadata) = project.metadata(path) else {
        let content = Content::Unsaved { why: Omission::Unreadable, version: 0 };
        return Ok(Present {
            entry: Some(Entry { content, mode: 0, owner: (0, 0) }),
            ..Present::default()
        });
    };
    let Some(metadata) = metadata else { return Ok(Present::default()) };
    let saved = if metadata.is_file()
        && metadata.len() > MAX_FILE_BYTES
        && git::folder_of(path).is_none()
    {
        Some(Saved::left_out(Omission::Large, &metadata))
    } else {
        Saved::read(project, vault, (path, &metadata), None, false)?
    };
    let is_other = |name: &OsStr| {
        name != TEMPORARY && !changed.contains(&join(path, &text::from_bytes(name.as_bytes())))
    };
    let holds_more = metadata.is_dir()
        && !project.names(path).is_ok_and(|all| !all.iter().any(|it| is_other(it)));
    Ok(Present { entry: saved.map(|it| it.known.entry), holds_more, lacks_objects: false })
}

/// Whether a change is of a ref, whose earlier version names an object that its repository lacks.
fn lacks_objects(project: &Project, vault: &Vault, change: &Change) -> Result<bool> {
    let holder = git::holder_of_ref(&change.path).map(|it| Project(project.whole(it)));
    // A worktree and a borrower have their objects elsewhere.
    let Some(holder) = holder.filter(|it| it.has("objects") && !it.has("objects/info/alternates"))
    else {
        return Ok(false);
    };
    let (text, objects) = (vault.content(change.before.as_ref())?, Objects::of(&holder));
    let ids = text
        .split(|it| *it == b'\n')
        .filter_map(|line| hex::decode(line.split(|it| *it == b' ').next()?).ok());
    Ok(ids.filter(|it| it.len() >= 20).any(|it| !objects.has(&it)))
}

/// Puts the undo into the vault as a run of its own.
fn record<'a>(
    vault: &mut Vault,
    id: &str,
    project: &Project,
    all: impl Iterator<Item = &'a (Change, Present)>,
) -> Result<()> {
    let (run, time) = (vault.add_run(id, &project.0, None)?, now());
    for (Change { path, before, .. }, present) in all {
        vault.add_record(
            run,
            &Record::Touch {
                time,
                path: path.clone(),
                authors: vec![Author::default()],
                is_rename: false,
            },
        )?;
        let difference = Some([present.entry.clone(), before.clone()].into());
        vault.add_record(
            run,
            &Record::Check { time, path: path.clone(), is_open: false, difference },
        )?;
    }
    vault.sync()
}

/// Removes what can't be replaced in one step.
fn make_way(
    project: &Project,
    change: &Change,
    present: Option<&Entry>,
    modes: &mut FolderModes,
) -> io::Result<()> {
    let Some(present) = present
        .filter(|now| change.before.as_ref().is_none_or(|it| it.is_folder() != now.is_folder()))
    else {
        return Ok(());
    };
    if present.is_folder() {
        let _ = unlinkat(project.folder(&change.path)?, TEMPORARY, AtFlags::empty());
    }
    let (folder, name) = project.place(&change.path)?;
    unlinkat(
        folder,
        name,
        if present.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() },
    )?;
    modes.wanted.remove(&change.path);
    Ok(())
}

/// Gives whether the owner is right. Only root can give a file away.
fn set_owner(folder: impl AsFd, name: &Path, (uid, gid): (u32, u32)) -> bool {
    chownat(
        folder,
        name,
        Some(Uid::from_raw(uid)),
        Some(Gid::from_raw(gid)),
        AtFlags::SYMLINK_NOFOLLOW,
    )
    .is_ok()
}

/// Makes a folder, and those above it, unless it is there.
fn make_folder(project: &Project, path: &str, mode: u32, owner: (u32, u32)) -> io::Result<OwnedFd> {
    if project.folder(path).err() == Some(Errno::NOENT) {
        let whole = project.whole(path);
        let name = Path::new(whole.file_name().unwrap_or_default());
        let parent = match ancestors(path).next_back() {
            Some(parent) => make_folder(project, parent, 0o755, owner)?,
            None => Project(whole.parent().unwrap_or(&whole).into()).folder("")?,
        };
        mkdirat(&parent, name, Mode::from_raw_mode(mode & 0o777))?;
        set_owner(&parent, name, owner);
    }
    Ok(project.folder(path)?)
}

fn restore(
    project: &Project,
    vault: &Vault,
    path: &str,
    entry: &Entry,
    modes: &mut FolderModes,
) -> Result<()> {
    if entry.is_folder() {
        let folder = make_folder(project, path, entry.mode | OWNERS_RIGHTS, entry.owner)?;
        modes.wanted.insert(path.into(), entry.mode);
        return Ok(fs::set_permissions(
            name_of(&folder),
            Permissions::from_mode(entry.mode | OWNERS_RIGHTS),
        )?);
    }
    make_folder(project, ancestors(path).next_back().unwrap_or_default(), 0o755, entry.owner)?;
    let (folder, name) = project.place(path)?;
    let remove_temporary = || unlinkat(&folder, TEMPORARY, AtFlags::empty()).unwrap_or_default();
    let write = || {
        if let Content::Link(target) = &entry.content {
            symlinkat(OsStr::from_bytes(target), &folder, TEMPORARY)?;
            set_owner(&folder, TEMPORARY.as_ref(), entry.owner);
        } else {
            let mut file = File::from(openat(
                &folder,
                TEMPORARY,
                OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                Mode::RUSR | Mode::WUSR,
            )?);
            for digest in entry.chunks().unwrap_or_default() {
                file.write_all(&vault.chunk(digest)?)?;
            }
            // Another user's setuid program must not become this user's.
            let is_theirs =
                std::os::unix::fs::fchown(&file, Some(entry.owner.0), Some(entry.owner.1)).is_ok();
            file.set_permissions(Permissions::from_mode(
                entry.mode & if is_theirs { 0o7777 } else { 0o777 },
            ))?;
        }
        // A new file takes the name, so nothing is written through a hard link either.
        anyhow::Ok(renameat(&folder, TEMPORARY, &folder, &name)?)
    };
    remove_temporary();
    write().inspect_err(|_| remove_temporary())
}

/// The folders that are open to their owner only while the undo works. Dropping this gives them their modes.
struct FolderModes<'a> {
    project: &'a Project,
    wanted: BTreeMap<String, u32>,
}

impl FolderModes<'_> {
    fn set(&self, path: &str, mode: u32) -> io::Result<()> {
        let folder = self.project.folder(path)?;
        fs::set_permissions(name_of(&folder), Permissions::from_mode(mode))
    }

    fn open_up(&mut self, path: &str) {
        let mode = self
            .project
            .metadata(path)
            .ok()
            .flatten()
            .filter(fs::Metadata::is_dir)
            .map(|it| it.mode());
        if let Some(mode) = mode.filter(|it| it & OWNERS_RIGHTS != OWNERS_RIGHTS)
            && self.set(path, mode | OWNERS_RIGHTS).is_ok()
        {
            self.wanted.insert(path.into(), mode);
        }
    }
}

impl Drop for FolderModes<'_> {
    fn drop(&mut self) {
        for (path, mode) in self.wanted.iter().rev() {
            // The same call has worked on it just before.
            let _ = self.set(path, *mode);
        }
    }
}
