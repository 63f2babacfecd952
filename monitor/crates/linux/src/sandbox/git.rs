//! Asking the system's git about a repository, from outside the sandbox.
//!
//! An earlier sandbox may have written the repository's config, so only commands that run nothing of it are used.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::{Seek, Write},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Gid, Uid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};
use sandwatch_core::{
    model::text,
    policy::git_config::{self, Config},
};
use sandwatch_nss::set_file_ids;

use super::account::Account;
use crate::sys::signal::{Disposition, SigSet};

/// PATH is not searched, since it may lead into the project.
const PROGRAMS: [&str; 4] =
    ["/usr/local/bin/git", "/usr/bin/git", "/bin/git", "/run/current-system/sw/bin/git"];
/// The variables that decide which config files git reads.
const VARIABLES: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];
/// A named pipe in the place of one of its files would keep git waiting for ever.
const TIMEOUT_SECONDS: u32 = 20;
/// Where configs are edited. Only root can write here.
const SCRATCH: &str = "/run/sandwatch";

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    user: Account,
    env: Vec<(OsString, OsString)>,
}

impl Git {
    /// Finds the git to run as `user`. None if git is not installed.
    pub fn find(user: &Account, env: &[(OsString, OsString)]) -> Option<Self> {
        let program = PROGRAMS.iter().map(PathBuf::from).find(|it| it.is_file())?;
        let env = env.iter().filter(|(name, _)| VARIABLES.iter().any(|it| name == it));
        Some(Self { program, user: user.clone(), env: env.cloned().collect() })
    }

    /// Runs a command in a folder, and gives what it printed.
    pub fn ask(&self, folder: &Path, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let mut stdin = fs::File::from(memfd_create("git-input", MemfdFlags::CLOEXEC)?);
        stdin.write_all(input)?;
        stdin.rewind()?;
        let mut command = self.command();
        command.envs(self.env.iter().cloned()).arg("-C").arg(folder).args(args).stdin(stdin);
        let Account { uid, gid, groups, .. } = self.user.clone();
        let become_user = move || {
            // The calling thread may be acting on files as the user, which has cost it capabilities.
            set_file_ids((Uid::ROOT, Gid::ROOT));
            set_thread_groups(&groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
            SigSet::of([]).set_mask()?;
            // SAFETY: it takes a number.
            unsafe { libc::alarm(TIMEOUT_SECONDS) };
            Ok(())
        };
        // SAFETY: `become_user` only makes system calls.
        output(unsafe { command.pre_exec(become_user) })
    }

    /// The keys of one config file, without those that it includes.
    pub fn parse_config(&self, content: &[u8]) -> Result<Config> {
        let args = ["config", "--file", "-", "--no-includes", "--list", "--null"];
        Ok(git_config::parse(&text::from_bytes(&self.ask("/".as_ref(), &args, content)?)))
    }

    /// A config file with these keys replaced, and its comments kept. It must be called as root.
    pub fn edit_config(&self, content: &[u8], keys: &Config) -> Result<Vec<u8>> {
        fs::create_dir_all(SCRATCH)?;
        let file = tempfile::NamedTempFile::new_in(SCRATCH)?.into_temp_path();
        fs::write(&file, content)?;
        let present = self.parse_config(content)?;
        let edit = |action: &str, words: &[&String]| {
            let mut command = self.command();
            command.args(["config", action, "--file"]).arg(&file).arg("--");
            let words: Vec<_> = words.iter().map(|it| text::to_bytes(it)).collect();
            output(command.args(words.iter().map(|it| OsStr::from_bytes(it))))
        };
        for (key, values) in keys {
            let mut values = values.iter();
            match values.next() {
                Some(first) => edit("--replace-all", &[key, first])?,
                None if present.contains_key(key) => edit("--unset-all", &[key])?,
                None => continue,
            };
            values.try_for_each(|value| edit("--add", &[key, value]).map(drop))?;
        }
        Ok(fs::read(&file)?)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().current_dir("/").stdin(Stdio::null());
        // An empty list of protocols keeps a partial clone from fetching what it lacks.
        command.envs([("GIT_ALLOW_PROTOCOL", ""), ("GIT_OPTIONAL_LOCKS", "0")]);
        command.args(["--no-pager", "--literal-pathspecs", "-c", "core.fsmonitor="]);
        command
    }
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    // A caller that ignores SIGCHLD would have git's status discarded.
    let callers = Disposition::DEFAULT.set(libc::SIGCHLD);
    let output = command.output();
    callers.set(libc::SIGCHLD);
    let output = output.context("can't run git")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "git: {}", text::printable(complaint.trim(), 300));
    Ok(output.stdout)
}

/// Whether git would take this folder for a repository's own. `has` tells whether it holds a name.
pub fn is_git_folder(folder: &Path, has: impl Fn(&str) -> bool) -> bool {
    folder.ends_with(".git") || has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

/// The path in a `.git` file or a `commondir` file, relative to the folder that holds the file.
pub fn pointer(content: &[u8]) -> &Path {
    let line = content.strip_prefix(b"gitdir: ").unwrap_or(content);
    let end = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    // Git reads a C string.
    OsStr::from_bytes(line[..end].split(|byte| *byte == 0).next().unwrap_or_default()).as_ref()
}

/// The ids that git would give a blob with this content, in a SHA-1 and in a SHA-256 repository.
pub fn blob_ids(content: &[u8]) -> [String; 2] {
    use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
    let object = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
    [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256].map(|algorithm| hex::encode(digest(algorithm, &object)))
}

/// Whether git would write this content for blobs that are all known: one as it is, one with other line ends, or
/// several between conflict markers.
pub fn is_checkout(content: &[u8], is_known: impl Fn(&[u8]) -> bool) -> bool {
    let unix = String::from_utf8_lossy(content).replace("\r\n", "\n");
    let is_conflict =
        || conflict_sides(&unix).is_some_and(|it| it.iter().all(|side| is_known(side.as_bytes())));
    is_known(content) || is_known(unix.as_bytes()) || is_conflict()
}

/// The texts that result from taking ours, the base if it is shown, or theirs, in every conflict.
fn conflict_sides(text: &str) -> Option<Vec<String>> {
    /// A marker's label is a branch or a commit's subject, and is too short to hold much else.
    const MAX_MARKER_BYTES: usize = 120;
    let (mut sides, mut side, mut has_base) = ([const { String::new() }; 3], None, false);
    for line in text.split_inclusive('\n') {
        let marker = line.get(..8).filter(|_| line.len() <= MAX_MARKER_BYTES);
        match (marker, side) {
            (Some("<<<<<<< "), None) => side = Some(0),
            (Some("||||||| "), Some(0)) => (side, has_base) = (Some(1), true),
            (Some("=======\n"), Some(0 | 1)) => side = Some(2),
            (Some(">>>>>>> "), Some(2)) => side = None,
            (_, Some(side)) => sides[side].push_str(line),
            (_, None) => sides.iter_mut().for_each(|it| it.push_str(line)),
        }
    }
    let [ours, base, theirs] = sides;
    (side.is_none() && ours != theirs)
        .then(|| [ours, theirs].into_iter().chain(has_base.then_some(base)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blob_ids_are_gits() {
        let [sha1, sha256] = blob_ids(b"");
        assert_eq!(sha1, "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
        assert_eq!(sha256, "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813");
    }

    #[test]
    fn a_checkout_is_made_of_known_blobs_alone() {
        let is_checkout = |text: &str| {
            is_checkout(text.as_bytes(), |it| [&b"a\nb\n"[..], b"a\nc\n"].contains(&it))
        };
        assert!(is_checkout("a\r\nb\r\n"));
        assert!(is_checkout("a\n<<<<<<< HEAD\nb\n=======\nc\n>>>>>>> topic\n"));
        for planted in [
            "b\na\n",
            "a\n<<<<<<< HEAD\nb\n=======\nevil\n>>>>>>> topic\n",
            "a\n<<<<<<< HEAD\nb\n||||||| base\nevil\n=======\nc\n>>>>>>> topic\n",
            "evil\na\n<<<<<<< HEAD\nb\n=======\nc\n>>>>>>> topic\n",
            "a\nb\n<<<<<<< evil\n=======\n>>>>>>> evil\n",
        ] {
            assert!(!is_checkout(planted), "{planted}");
        }
    }

    #[test]
    fn a_pointer_is_read_as_git_reads_it() {
        for (content, path) in [("gitdir: ../a b\r\n", "../a b"), (".\n", "."), ("/a\0/../b", "/a")]
        {
            assert_eq!(pointer(content.as_bytes()), Path::new(path));
        }
    }
}
