//! What git is told inside the sandbox alone, so that read-only and hidden files don't make it go wrong.

use std::{
    collections::BTreeSet,
    fmt::Write,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    Layout, Site,
    repository::{Repository, record_owner},
    shown,
};
use crate::{
    policy::Right,
    sandbox::{
        git::Git,
        nofollow,
        protected::{Allows, Mount, Placeholder, Protected},
    },
};

/// Expiring the logs of a read-only worktree fails, and would fail all of `git gc`.
const KEEP_REFLOGS: &str = "[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n";

/// Where `git switch` can't write a file, it leaves the old one and succeeds, and the next commit reverts that file.
/// This hook takes such a switch back. `@PATHS@` are the read-only files, and `@HOOK@` is the user's own hook.
const POST_CHECKOUT: &str = r#"#!/bin/sh
git() { command git -c core.hooksPath=/dev/null "$@"; }
old=$1 new=$2 is_switch=$3
blocked() { git diff --name-only --no-renames "$@" "$old" "$new" -- @PATHS@; }
if [ "$is_switch" = 1 ] && [ ! -d "$(git rev-parse --git-path rebase-merge)" ] &&
    git cat-file -e "$old" 2>/dev/null && [ -n "$(blocked)" ]; then
    blocked -z | git --literal-pathspecs reset -q "$old" --pathspec-from-file=- --pathspec-file-nul
    git checkout -q - &&
        echo "sandwatch: the switch was taken back, since it changes files that are read-only in this sandbox:" >&2
    blocked | head >&2
    exit 1
fi
[ ! -x @HOOK@ ] || exec @HOOK@ "$@"
"#;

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
    (repository, git): (&Repository, &Git),
    hooks: Option<&Path>,
) -> Result<()> {
    if layout.files.right(&repository.common) != Right::Write {
        return Ok(());
    }
    let private = layout.private_folder(&repository.common);
    exclude_hidden(layout, site, (repository, git), &private)?;
    let blocked = blocked_paths(layout, (repository, git));
    if !layout.files.is_jail {
        return Ok(());
    }
    let mut config = String::new();
    let has_others = repository.folder != repository.common
        || layout.protected.iter().any(|it| record_owner(&it.path).is_some());
    if has_others {
        config.push_str(KEEP_REFLOGS);
    }
    if !blocked.is_empty() {
        let hooks = hooks.map_or_else(|| repository.common.join("hooks"), Path::to_owned);
        wrap_hooks(layout, &hooks, &private.join("hooks"), &blocked)?;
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
    (repository, git): (&Repository, &Git),
    private: &Path,
) -> Result<()> {
    let denied = layout.files.entries.iter().filter(|it| it.right == Right::Deny);
    let denied: Vec<_> = denied.map(|it| it.path.as_path()).collect();
    let untracked = repository.untracked(git, &denied);
    if untracked.is_empty() {
        return Ok(());
    }
    let exclude = repository.common.join("info/exclude");
    let mut content = site.user.on_files(|| Ok(nofollow::read(&exclude).unwrap_or_default()))?;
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

/// The pathspecs of the work tree's files that git may need to change and can't. Says where that will show.
fn blocked_paths(layout: &mut Layout, (repository, git): (&Repository, &Git)) -> Vec<String> {
    let (top, files) = (&repository.work_tree, &layout.files);
    let inside = files.entries.iter().map(|it| &it.path).chain(&files.sealed);
    let inside: BTreeSet<_> =
        inside.map(PathBuf::as_path).filter(|it| it.starts_with(top)).collect();
    let (open, closed): (Vec<_>, Vec<_>) =
        inside.into_iter().partition(|it| files.right(it) == Right::Write);
    let is_top_closed = files.right(top) != Right::Write;
    let narrowed: Vec<_> = closed.into_iter().filter(|it| it != top).collect();
    let tracked: Vec<_> = repository.tracked(git, &narrowed).into_iter().map(|it| it.0).collect();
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
    let mut notes = Vec::new();
    let is_denied = |path: &&PathBuf| {
        files.entries.iter().any(|it| it.right == Right::Deny && it.path == **path)
    };
    if let Some(hidden) = tracked.iter().find(is_denied) {
        notes.push(format!(
            "git tracks {}, which [files] deny hides, so `git add -A`, `commit -a` and `stash` will fail: name the files to add, or untrack that one with `git rm --cached`",
            shown(hidden)
        ));
    }
    if let Some(file) = repository.differing(git).iter().find(|it| files.right(it) != Right::Write)
    {
        let advice = if is_top_closed {
            format!("start in {}", shown(top))
        } else {
            "do that outside".into()
        };
        notes.push(format!(
            "branches differ in {}, which is read-only in the sandbox, so git will fail to switch to them or merge them: {advice}",
            shown(file)
        ));
    }
    layout.notes.extend(notes);
    specs
}

/// Makes a folder of hooks that run the user's own, with [`POST_CHECKOUT`] in front.
fn wrap_hooks(layout: &mut Layout, own: &Path, wrappers: &Path, blocked: &[String]) -> Result<()> {
    let quoted = |path: &Path| {
        Ok::<_, shlex::QuoteError>(shlex::try_quote(&path.to_string_lossy())?.into_owned())
    };
    let hooks = layout.user.on_files(|| {
        let hooks = own.read_dir().into_iter().flatten().flatten().map(|it| it.path());
        let runs = |it: &PathBuf| {
            it.extension().is_none()
                && it.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
        };
        Ok(hooks.filter(runs).filter(|it| !it.ends_with("post-checkout")).collect::<Vec<_>>())
    })?;
    let mut add = |name: &Path, script: String| {
        let path = wrappers.join(name.file_name().unwrap_or_default());
        layout.private_files.push(PrivateFile { path, content: script.into(), mode: 0o755 });
    };
    for hook in hooks {
        add(&hook, format!("#!/bin/sh\nexec {} \"$@\"\n", quoted(&hook)?));
    }
    let hook = own.join("post-checkout");
    let paths = shlex::try_join(blocked.iter().map(String::as_str))?;
    add(&hook, POST_CHECKOUT.replace("@HOOK@", &quoted(&hook)?).replace("@PATHS@", &paths));
    Ok(())
}
