//! Verdicts on a jailed sandbox's files and sockets. The kernel only reports what succeeded and what failed.

use std::{
    collections::{BTreeSet, VecDeque},
    path::{Path, PathBuf},
};

use libc::{EACCES, EBUSY, ENOENT, EXDEV};

use crate::{
    model::{Connect, FileAccess, FileOp, Guarded, Verdict, text::path::path_of},
    policy::{
        Right,
        files::{Files, paths_of},
    },
};

/// The files of a git folder that decide what git runs.
pub const GIT_CONFIGS: [&str; 2] = ["config", "config.worktree"];
pub const GIT_HOOKS: &str = "hooks";
pub const GIT_COMMON: &str = "commondir";
const MAX_OWN_SOCKETS: usize = 1024;

/// What `run` has set up round a sandbox. Paths have their symlinks followed.
#[derive(Default)]
pub struct Jail {
    pub files: Files,
    /// The mounts are in place. In audit mode only the history is protected.
    pub is_enforced: bool,
    /// The sockets outside the sandbox that its policy allows. None if it has no policy.
    pub allowed_sockets: Option<BTreeSet<PathBuf>>,
    /// The writable folders that are searched for repositories.
    pub project: Vec<PathBuf>,
    pub history: Vec<PathBuf>,
    /// The paths at which the keeper judges what the sandbox writes.
    pub protected: Vec<PathBuf>,
    /// The protected paths that git may check out.
    pub tracked_settings: Vec<PathBuf>,
    /// The paths at which the sandbox has listened, latest first.
    pub own_sockets: VecDeque<String>,
}

/// The host's files, as the sandbox's user would find them with no jail.
pub trait Host {
    fn has(&self, path: &Path) -> bool;

    /// False also if the folder can't be listed.
    fn is_full_folder(&self, path: &Path) -> bool;

    /// Whether the path is another user's, and its permissions keep this user from writing to it.
    fn forbids_writing(&self, path: &Path) -> bool;
}

/// Whether the host would have refused a change too.
fn fails_anyway(file: &FileAccess, host: &impl Host) -> bool {
    let path = path_of(&file.path);
    let has_closed_folder = |it: &Path| it.parent().is_some_and(|it| host.forbids_writing(it));
    match file.op {
        FileOp::Read | FileOp::Chmod | FileOp::Chown => false,
        FileOp::Write | FileOp::Truncate if host.has(&path) => host.forbids_writing(&path),
        // A program that makes a path's folders in turn would have gone past this one.
        FileOp::Mkdir if host.has(&path) => false,
        FileOp::Rename => paths_of(file).any(|it| has_closed_folder(&it)),
        _ => has_closed_folder(&path),
    }
}

/// Whether a file of this name, wherever it is, could make git run something.
pub fn is_named_like_gits(path: &Path) -> bool {
    let names = GIT_CONFIGS.into_iter().chain([GIT_HOOKS, GIT_COMMON, ".git", "config.lock"]);
    { names }.any(|name| path.ends_with(name))
        || path.parent().is_some_and(|it| it.ends_with(GIT_HOOKS))
}

/// Whether an operation gives a file a name, by making, moving or linking it.
pub fn names_a_file(file: &FileAccess) -> bool {
    use FileOp::{Chmod, Chown, Delete, Read, Truncate, Write};
    file.created || !matches!(file.op, Read | Write | Truncate | Delete | Chmod | Chown)
}

impl Jail {
    fn is_made_in_project(&self, file: &FileAccess, path: &Path) -> bool {
        file.op != FileOp::Delete && self.project.iter().any(|it| path.starts_with(it))
    }

    /// Whether the keeper must look for a new repository after this operation. A rename may bring a whole one.
    pub fn may_make_repository(&self, file: &FileAccess) -> bool {
        file.is_change() && {
            let path = path_of(&file.path);
            self.is_made_in_project(file, &path)
                && (file.op == FileOp::Rename
                    || is_named_like_gits(&path)
                    || ["HEAD", "objects", "refs"].iter().any(|it| path.ends_with(it)))
        }
    }

    /// Sets the verdict of an operation that succeeded, and marks a change to the history or to a protected path.
    pub fn judge(&self, file: &mut FileAccess) {
        let mut is_tampering = false;
        if file.is_change() {
            let path = path_of(&file.path);
            let is_git_file = self.is_made_in_project(file, &path)
                && is_named_like_gits(&path)
                && file.path.contains(".git");
            let reaches = |it: &PathBuf| {
                path.starts_with(it) || file.op != FileOp::Mkdir && it.starts_with(&path)
            };
            if self.reaches_history(file) {
                file.guarded = Some(Guarded::History);
            } else if self.is_enforced && (is_git_file || self.protected.iter().any(reaches)) {
                // The keeper judges this change.
                file.guarded = Some(Guarded::Protected);
                return;
            }
            // An audit has no keeper to read the content. Git checks a file out by making it anew.
            let is_edit = file.op == FileOp::Rename || file.op == FileOp::Write && !file.created;
            let is_hook = file.path.contains(".git/hooks/") && !file.path.ends_with(".sample");
            is_tampering = is_git_file && is_hook || is_edit && self.is_tracked_setting(&path);
        }
        // In an enforced jail, a path that no entry covers is in the jail's own tmpfs, and so is not the host's.
        let is_host_file = || {
            !self.is_enforced
                || !self.files.is_jail
                || self.files.entry_for(&path_of(&file.path)).is_some()
        };
        if self.allowed_sockets.is_some()
            && (is_tampering || !self.files.permits(file) && is_host_file())
        {
            file.verdict = Verdict::WouldDeny;
        }
    }

    /// Whether git may check a file out at this path, so that a write there is no tampering in itself.
    pub fn may_be_checkout(&self, file: &FileAccess) -> bool {
        self.is_enforced && self.is_tracked_setting(&path_of(&file.path))
    }

    fn is_tracked_setting(&self, path: &Path) -> bool {
        self.tracked_settings.iter().any(|it| path.starts_with(it))
    }

    /// Whether an operation acts on the history, or moves or removes a folder that holds it.
    pub fn reaches_history(&self, file: &FileAccess) -> bool {
        let takes_folders = matches!(file.op, FileOp::Rename | FileOp::Delete);
        let reaches = |path: PathBuf| {
            self.history
                .iter()
                .any(|it| path.starts_with(it) || takes_folders && it.starts_with(&path))
        };
        paths_of(file).any(reaches)
    }

    /// The kernel knows a socket for the sandbox's own only while the process that listened on it is alive.
    pub fn listened(&mut self, socket: &str) {
        self.own_sockets.push_front(socket.into());
        self.own_sockets.truncate(MAX_OWN_SOCKETS);
    }

    /// Sets the verdict of a successful connect to a Unix socket, which may have appeared too late to be hidden.
    pub fn judge_socket(&self, connect: &mut Connect) {
        let path = path_of(&connect.addr);
        let is_own = connect.local.is_some() || self.own_sockets.contains(&connect.addr);
        if connect.verdict == Verdict::Allowed
            && !is_own
            && path.is_absolute()
            && self.allowed_sockets.as_ref().is_some_and(|it| !it.contains(&path))
        {
            connect.verdict = Verdict::WouldDeny;
        }
    }

    /// Whether a path is in the jail's own /tmp, where the sandbox may make what it likes, whatever the host's holds.
    /// The folders there that lead to an entry stand for the host's.
    fn is_private(&self, path: &Path) -> bool {
        let files = &self.files;
        let top: PathBuf = path.components().take(3).collect();
        files.is_jail
            && top.parent() == Some(Path::new("/tmp"))
            && files.entry_for(path).is_none()
            && !files.entries.iter().any(|entry| entry.path.starts_with(&top))
    }

    /// Whether an operation failed because of the jail's mounts, and would have worked on the host.
    pub fn has_refused(&self, file: &FileAccess, errno: i32, host: &impl Host) -> bool {
        let (files, path) = (&self.files, path_of(&file.path));
        let on_host = |it: &Path| host.has(it);
        // Git and `rmdir -p` try to remove each folder above a file, and count on a full one to stay.
        if file.op == FileOp::Delete && errno != ENOENT && host.is_full_folder(&path) {
            return false;
        }
        // A hard link across mounts is no change to what it links to.
        if errno == EXDEV && file.op != FileOp::Rename {
            return false;
        }
        // The user may have no right to look at the history.
        if file.op != FileOp::Read && self.reaches_history(file) {
            return errno != ENOENT || paths_of(file).any(|it| files.right(&it) == Right::Deny);
        }
        let is_on_the_way = |path: &Path| {
            let entries = files.entries.iter().map(|entry| &entry.path);
            entries.chain(&files.sealed).any(|it| it.starts_with(path))
        };
        // A folder on the way to an entry is a mount point, and so is busy.
        let is_busy = errno == EBUSY && paths_of(file).any(|it| is_on_the_way(&it));
        if !self.is_enforced || files.permits(file) && !is_busy {
            return false;
        }
        // The folders above an entry may be read.
        let is_only_on_the_way =
            |path: PathBuf| is_on_the_way(&path) && files.entry_for(&path).is_none();
        if file.op == FileOp::Read && paths_of(file).all(is_only_on_the_way) {
            return false;
        }
        let is_open = |it: PathBuf| self.is_private(&it) || files.right(&it) == Right::Write;
        if matches!(errno, ENOENT | EXDEV) && paths_of(file).all(is_open) {
            return false;
        }
        // An attempt on the policy or on shared state counts, whoever owns the file.
        let is_sealed = |it: PathBuf| files.sealed.iter().any(|sealed| it.starts_with(sealed));
        if !paths_of(file).any(is_sealed) && fails_anyway(file, host) {
            return false;
        }
        let has_folder = || path.parent().is_some_and(on_host);
        match file.op {
            FileOp::Write if file.created => has_folder(),
            FileOp::Mkdir | FileOp::Mknod | FileOp::Symlink => has_folder(),
            // The program has often removed the file that it meant to rename, by the time of this check.
            FileOp::Rename if !matches!(errno, ENOENT | EACCES) => has_folder(),
            FileOp::Rename | FileOp::Link => {
                has_folder() && paths_of(file).skip(1).all(|it| on_host(&it))
            }
            _ => on_host(&path),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{model::PolicySource, policy::Policy};

    fn jail(is_enforced: bool) -> Jail {
        let text = "files = { read = ['/usr'], write = ['/w'], deny = ['/w/.env'] }".into();
        let source =
            PolicySource { text, cwd: "/w".into(), home: "/h".into(), ..PolicySource::default() };
        Jail {
            files: Policy::parse(&source, crate::harness::tests::SPECS).unwrap().files().clone(),
            is_enforced,
            allowed_sockets: Some(["/run/ok".into()].into()),
            project: vec!["/w".into()],
            history: vec!["/h/state/sandwatch".into()],
            protected: vec!["/w/.envrc".into()],
            tracked_settings: vec!["/w/.envrc".into()],
            ..Jail::default()
        }
    }

    fn access(op: &str, path: &str) -> FileAccess {
        serde_json::from_value(json!({"op": op, "path": path, "verdict": "allowed"})).unwrap()
    }

    #[test]
    fn what_got_through_is_marked_for_the_keeper_or_as_what_a_jail_would_deny() {
        for (is_enforced, op, path, verdict, guarded) in [
            (true, "write", "/w/main.c", Verdict::Allowed, None),
            (true, "write", "/w/.envrc", Verdict::Allowed, Some(Guarded::Protected)),
            (true, "write", "/w/a/.git/hooks/x", Verdict::Allowed, Some(Guarded::Protected)),
            (true, "write", "/tmp/scratch", Verdict::Allowed, None),
            (false, "write", "/w/.envrc", Verdict::WouldDeny, None),
            (false, "write", "/w/a/.git/hooks/x", Verdict::WouldDeny, None),
            (false, "read", "/h/diary", Verdict::WouldDeny, None),
            (false, "delete", "/h/state", Verdict::WouldDeny, Some(Guarded::History)),
        ] {
            let mut file = access(op, path);
            jail(is_enforced).judge(&mut file);
            assert_eq!((file.verdict, file.guarded), (verdict, guarded), "{op} {path}");
        }
    }

    /// Has every path but those named `missing`. Root owns /usr.
    struct FakeHost;

    impl Host for FakeHost {
        fn has(&self, path: &Path) -> bool {
            !path.ends_with("missing")
        }

        fn is_full_folder(&self, path: &Path) -> bool {
            path.ends_with("full")
        }

        fn forbids_writing(&self, path: &Path) -> bool {
            path.starts_with("/usr")
        }
    }

    fn refused(is_enforced: bool, op: &str, path: &str, errno: i32) -> bool {
        jail(is_enforced).has_refused(&access(op, path), errno, &FakeHost)
    }

    #[test]
    fn a_change_that_the_host_would_refuse_too_is_not_the_jails_doing() {
        for (op, path, is_refused) in [
            ("delete", "/h/full", false),
            ("delete", "/h/empty", true),
            ("rename", "/h/full", true),
            ("write", "/usr/lib/a", false),
            ("delete", "/usr/lib/a", false),
            ("mkdir", "/usr/lib/missing", false),
            ("mkdir", "/h/missing", true),
            ("write", "/h/diary", true),
        ] {
            assert_eq!(refused(true, op, path, libc::EROFS), is_refused, "{op} {path}");
        }
    }

    #[test]
    fn what_the_private_tmp_lacks_is_not_refused() {
        assert!(!refused(true, "mkdir", "/tmp/cache/missing", ENOENT));
        assert!(!refused(true, "read", "/tmp/cache/a", ENOENT));
        assert!(refused(true, "mkdir", "/var/tmp/cache/missing", ENOENT));
        let moved = |to| FileAccess { from: Some("/tmp/a".into()), ..access("rename", to) };
        assert!(!jail(true).has_refused(&moved("/w/a"), EXDEV, &FakeHost));
        assert!(jail(true).has_refused(&moved("/w/.env"), EXDEV, &FakeHost));
    }

    #[test]
    fn a_failure_is_the_jails_doing_only_if_the_host_has_what_it_wanted() {
        assert!(
            refused(true, "read", "/h/diary", ENOENT) && refused(true, "read", "/w/.env", EACCES)
        );
        assert!(
            !refused(true, "read", "/h/missing", ENOENT) && !refused(true, "read", "/w/a", ENOENT)
        );
        assert!(
            !refused(false, "read", "/h/diary", ENOENT)
                && !refused(true, "link", "/h/diary", EXDEV)
        );
        assert!(refused(false, "delete", "/h/state/sandwatch/history.db", EACCES));
    }

    #[test]
    fn a_socket_must_be_allowed_or_the_sandboxs_own() {
        let mut jail = jail(true);
        jail.listened("/w/own");
        for (addr, verdict) in [
            ("/run/ok", Verdict::Allowed),
            ("/w/own", Verdict::Allowed),
            ("/w/other", Verdict::WouldDeny),
        ] {
            let connect = json!({"proto": "unix", "addr": addr, "verdict": "allowed"});
            let mut connect: Connect = serde_json::from_value(connect).unwrap();
            jail.judge_socket(&mut connect);
            assert_eq!(connect.verdict, verdict, "{addr}");
        }
    }
}
