//! The policy and output files that the options name. Root opens them with the caller's rights.

use std::{
    ffi::OsString,
    fs::{self, File, Metadata, Permissions},
    io,
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use sandwatch_core::{model::PolicySource, policy::Policy};
use sandwatch_harness::SPECS;
use sandwatch_linux::sandbox::{
    account::Account,
    caller::{Caller, descriptor},
};
use sandwatch_runtime::{
    pipeline::Outputs,
    policy_file::{open_regular, read_source},
};
use scopeguard::guard;

use super::{Args, announcing::Unannounced};

/// The mode of output files, since events hold the sandbox's command lines and paths.
const PRIVATE: u32 = 0o600;

/// What it takes to read a run's policy again.
pub struct PolicyFile {
    pub path: PathBuf,
    pub reader: Account,
    pub cwd: PathBuf,
    pub env: Vec<(OsString, OsString)>,
    pub unannounced: Unannounced,
}

impl PolicyFile {
    pub fn read(&self) -> anyhow::Result<PolicySource> {
        let Self { path, reader, cwd, env, unannounced } = self;
        let source = reader.on_files(|| read_source(path, self.open(), cwd, env))?;
        let policy = Policy::parse(&source, SPECS)?;
        super::apis::refuse_key_files(&policy)?;
        unannounced.check(&policy).map(|()| source)
    }

    fn open(&self) -> io::Result<File> {
        let is_stream =
            descriptor(&self.path).is_some() || self.path.metadata().is_ok_and(|it| !it.is_file());
        if is_stream {
            return Err(io::Error::other(
                "only a regular file, given by its name, can be read again",
            ));
        }
        open_regular(&self.path)
    }
}

/// The output files, open but not yet truncated.
#[derive(Default)]
pub struct Opened {
    outputs: Outputs,
    /// The files to empty, each with its option for messages. A stream such as /dev/stdout is written to as it is,
    /// even if a file is behind it.
    replaced: Vec<(String, File)>,
}

impl Opened {
    pub fn open(args: &Args, caller: &Caller) -> anyhow::Result<Self> {
        // A run that can't open all its files leaves none of them behind.
        let mut created = guard(Vec::new(), |paths: Vec<PathBuf>| {
            for path in paths {
                let _ = fs::remove_file(path);
            }
        });
        let (mut opened, mut named) = (Self::default(), Vec::new());
        for (option, path, slot) in [
            ("--events", &args.events, &mut opened.outputs.events),
            ("--alerts", &args.alerts, &mut opened.outputs.alerts),
            ("--record", &args.record, &mut opened.outputs.record),
        ] {
            let Some(path) = path else { continue };
            let label = format!("{option} {}", path.display());
            let is_new = path.symlink_metadata().is_err() && descriptor(path).is_none();
            let file = open(path, caller).with_context(|| format!("{label}: can't write there"))?;
            created.extend(is_new.then(|| path.clone()));
            let metadata = file.metadata()?;
            if metadata.is_file() && descriptor(path).is_none() {
                opened.replaced.push((label.clone(), file.try_clone()?));
            }
            named.push((label, metadata));
            *slot = Some(file);
        }
        let written = named.len();
        let read = args.policy.iter().map(|path| ("--policy", path));
        for (option, path) in read.chain(args.tool_log.iter().map(|path| ("--tool-log", path))) {
            named
                .extend(path.metadata().map(|file| (format!("{option} {}", path.display()), file)));
        }
        for (index, (label, file)) in named[..written].iter().enumerate() {
            if let Some((other, _)) =
                named[index + 1..].iter().find(|(_, other)| clash(file, other))
            {
                bail!("{label} and {other} are the same file: give each its own");
            }
        }
        created.clear();
        Ok(opened)
    }

    /// Empties the files.
    pub fn into_outputs(self) -> anyhow::Result<Outputs> {
        for (label, file) in self.replaced {
            file.set_len(0).with_context(|| format!("{label}: can't empty it"))?;
        }
        Ok(self.outputs)
    }
}

/// /dev/null and terminals can take several outputs.
fn clash(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino()) && !one.file_type().is_char_device()
}

fn open(path: &Path, caller: &Caller) -> anyhow::Result<File> {
    // Opening these anew would fail for a socket, and for the terminal that sudo makes for root.
    match descriptor(path) {
        Some(1) => return Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
        Some(2) => return Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
        _ => {}
    }
    let with = |flags| {
        let flags = flags | libc::O_NONBLOCK | libc::O_NOCTTY;
        File::options()
            .append(true)
            .create(true)
            .mode(PRIVATE)
            .custom_flags(flags)
            .open(caller.locate(path))
    };
    let is = |error: &io::Error, code| error.raw_os_error() == Some(code);
    let is_stream = descriptor(path).is_some();
    let opened = match with(if is_stream { 0 } else { libc::O_NOFOLLOW }) {
        Err(error) if is(&error, libc::ELOOP) => {
            // An earlier sandbox may have left a link to a file that only the caller can write.
            if ![0, caller.account.uid.as_raw()].contains(&path.symlink_metadata()?.uid()) {
                bail!("it is another user's symbolic link");
            }
            with(0)
        }
        opened => opened,
    };
    let file = match opened {
        Err(error) if is(&error, libc::ENXIO) => {
            bail!("it is a socket, or a pipe that nothing reads")
        }
        opened => opened?,
    };
    fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
    if !is_stream && file.metadata()?.is_file() {
        // This fails for a shared file of someone else's, whose mode is theirs to choose.
        let _ = file.set_permissions(Permissions::from_mode(PRIVATE));
    }
    Ok(file)
}
