//! Git config and hooks that apply only in the sandbox, so that git copes with read-only and hidden files.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    ffi::OsString,
    fmt::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use sandwatch_core::policy::Right;

use super::{
    Layout, Site,
    programs::is_program,
    repository::{Repository, record_owner},
    shown,
};
use crate::sandbox::{
    entries,
    protected::{Allows, Mount, Placeholder, Protected},
};

/// Expiring the logs of a read-only worktree fails, and would fail all of `git gc`.
const KEEP_REFLOGS: &str = "[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n";

/// In it, `@TOP@` is the work tree, `@PATHS@` are the read-only files, and `@HOOK@` is the user's own hook.
const HOOK: &str = include_str!("git_hook.sh");
const GUARDING_HOOKS: [&str; 3] = ["post-checkout", "pre-rebase", "reference-transaction"];

/// A file that exists for one run, in a private folder.
#[derive(Clone)]
pub struct PrivateFile {
    pub path: PathBuf,
    pub content: Vec<u8>,
    pub mode: u32,
}

/// The name, in a private folder, of the config that each working copy there includes.
pub const EXTRA_CONFIG: &str = "sandbox.config";

/// `hooks` is the folder that `core.hooksPath` names.
pub fn adjust(
    layout: &mut Layout,
    site: &Site,
    repository: &Repository,
    hooks: Option<&Path>,
) -> Result<()> {
    if layout.files.right(&repository.common) != Right::Write {
        return Ok(());
    }
    let private = layout.private_folder(&repository.common);
    exclude_hidden(layout, site, repository, &private)?;
    note_untracked(layout, repository);
    let blocked = blocked_paths(layout, repository);
    if !layout.files.is_jail {
        return Ok(());
    }
    let mut config = String::new();
    let has_others = repository.folder != repository.common
        || layout.protected.iter().any(|it| record_owner(&it.path).is_some());
    if has_others {
        config.push_str(KEEP_REFLOGS);
    }
    if has_others || !blocked.is_empty() {
        let hooks = hooks.map_or_else(|| repository.common.join("hooks"), Path::to_owned);
        wrap_hooks(layout, &repository.work_tree, [&hooks, &private.join("hooks")], &blocked)?;
        let path =
            private.join("hooks").to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        writeln!(config, "[core]\n\thooksPath = \"{}\"", path.replace('\n', "\\n"))?;
    }
    if !config.is_empty() {
        let path = private.join(EXTRA_CONFIG);
        layout.private_files.push(PrivateFile { path, content: config.into(), mode: 0o644 });
    }
    Ok(())
}

/// A hidden file is a device that can't be opened, on which `git add -A` would fail. So git is told to ignore it.
fn exclude_hidden(
    layout: &mut Layout,
    site: &Site,
    repository: &Repository,
    private: &Path,
) -> Result<()> {
    let denied = layout.files.entries.iter().filter(|it| it.right == Right::Deny);
    let denied: Vec<_> = denied.map(|it| it.path.as_path()).collect();
    let untracked = repository.untracked(&denied);
    if untracked.is_empty() {
        return Ok(());
    }
    let exclude = repository.common.join("info/exclude");
    let mut content = site.read(&exclude)?;
    for path in untracked.iter().flat_map(|it| it.strip_prefix(&repository.work_tree)) {
        content.extend(b"\n/");
        for byte in path.as_os_str().as_bytes() {
            content.extend(b"*?[\\ ".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
        }
    }
    content.push(b'\n');
    let path = private.join("exclude");
    layout.private_files.push(PrivateFile { path: path.clone(), content, mode: 0o644 });
    let info = Protected::new(repository.common.join("info"), None, Allows::Anything);
    layout.protect(info.or_placeholder(Placeholder::Folder));
    let exclude = Protected::new(exclude, Some(Mount::StandIn(path)), Allows::Anything);
    layout.protect(exclude.or_placeholder(Placeholder::File(String::new())));
    Ok(())
}

/// Warns of an untracked file that is read-only, since git can't remove it.
fn note_untracked(layout: &mut Layout, repository: &Repository) {
    let mounted = layout.protected.iter().filter(|it| it.mount == Some(Mount::ReadOnly));
    let paths = mounted.map(|it| it.path.as_path()).filter(|it| !it.iter().any(|it| it == ".git"));
    if let Some(path) = repository.untracked(&paths.collect::<Vec<_>>()).first() {
        layout.notes.push(format!(
            "`git stash -u` and `git clean` will fail on {}, which is untracked and read-only in the sandbox: commit it, or add it to .git/info/exclude",
            shown(path)
        ));
    }
}

/// The pathspecs of the work tree's files that git may need to change and can't. Warns of what will fail.
fn blocked_paths(layout: &mut Layout, repository: &Repository) -> Vec<String> {
    let (top, files) = (&repository.work_tree, &layout.files);
    let inside = files.entries.iter().map(|it| &it.path).chain(&files.sealed);
    let inside: BTreeSet<_> =
        inside.map(PathBuf::as_path).filter(|it| it.starts_with(top)).collect();
    let (open, closed): (Vec<_>, Vec<_>) =
        inside.into_iter().partition(|it| files.right(it) == Right::Write);
    let is_top_closed = files.right(top) != Right::Write;
    let narrowed: Vec<_> = closed.into_iter().filter(|it| it != top).collect();
    let tracked: Vec<_> = repository.tracked(&narrowed).into_iter().map(|it| it.0).collect();
    if tracked.is_empty() && !is_top_closed {
        return Vec::new();
    }
    let spec = |magic: &str, path: &Path| {
        format!(":({magic}){}", path.strip_prefix(top).unwrap_or(path).to_string_lossy())
    };
    let specs: Vec<_> = if is_top_closed {
        let open = open.iter().map(|it| spec("top,literal,exclude", it));
        open.chain([":/".into()]).collect()
    } else {
        let narrowed = narrowed.iter().filter(|path| tracked.iter().any(|it| it.starts_with(path)));
        narrowed.map(|it| spec("top,literal", it)).collect()
    };
    let is_denied = |path: &&PathBuf| {
        files.entries.iter().any(|it| it.right == Right::Deny && it.path == **path)
    };
    if let Some(hidden) = tracked.iter().find(is_denied) {
        layout.notes.push(format!(
            "git tracks {}, which [files] deny hides, so `git add -A`, `commit -a` and `stash` will fail: name the files to add, or untrack that one with `git rm --cached`",
            shown(hidden)
        ));
    }
    if let Some(file) = repository.differing().iter().find(|it| files.right(it) != Right::Write) {
        let start = is_top_closed.then(|| format!("start in {}", shown(top)));
        let advice = start.as_deref().unwrap_or("do that outside");
        layout.notes.push(format!(
            "branches differ in {}, which is read-only in the sandbox, so git can't switch to them or merge them: {advice}",
            shown(file)
        ));
    }
    specs
}

/// Makes a folder of hooks that run the user's own, behind [`HOOK`].
fn wrap_hooks(
    layout: &mut Layout,
    top: &Path,
    [own, wrappers]: [&Path; 2],
    blocked: &[String],
) -> Result<()> {
    let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(Cow::into_owned);
    let mut names: BTreeSet<OsString> = layout.user.on_files(|| {
        let runs = |it: &Path| it.extension().is_none() && is_program(it);
        Ok(entries(own).filter(|it| runs(&it.path())).map(|it| it.file_name()).collect())
    })?;
    names.extend(GUARDING_HOOKS.map(Into::into));
    let paths = shlex::try_join(blocked.iter().map(String::as_str))?;
    for name in names {
        let script =
            HOOK.replace("@PATHS@", &paths).replacen("@HOOK@", &quoted(&own.join(&name))?, 1);
        let content = script.replacen("@TOP@", &quoted(top)?, 1).into();
        layout.private_files.push(PrivateFile { path: wrappers.join(name), content, mode: 0o755 });
    }
    Ok(())
}
