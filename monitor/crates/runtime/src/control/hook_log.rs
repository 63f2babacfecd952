//! The containers that the OCI hook has dealt with. None of them has run unpoliced, so a daemon that hears of one only
//! after it has gone raises no alert.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

/// Has a file for each daemon, with a line for each cgroup.
const FOLDER: &str = "/run/sandwatch/hooked";

pub struct HookLog {
    file: PathBuf,
    /// What has been taken from the file since the last [`Self::age`], and in the round before.
    taken: [BTreeSet<String>; 2],
}

impl HookLog {
    pub fn of(daemon: &str) -> Self {
        Self { file: Path::new(FOLDER).join(daemon), taken: Default::default() }
    }

    pub fn add(&self, cgroup: &str) -> io::Result<()> {
        fs::create_dir_all("/run/sandwatch")?;
        DirBuilder::new().recursive(true).mode(0o700).create(FOLDER)?;
        let mut file = File::options().append(true).create(true).open(&self.file)?;
        file.write_all(format!("{cgroup}\n").as_bytes())
    }

    pub fn has(&mut self, cgroup: &str) -> bool {
        self.take();
        self.taken.iter().any(|it| it.contains(cgroup))
    }

    /// Forgets what was known at the last call but one.
    pub fn age(&mut self) {
        self.taken = [BTreeSet::new(), std::mem::take(&mut self.taken[0])];
        self.take();
    }

    /// Moves the file aside first, so that a hook which comes meanwhile begins a new one.
    fn take(&mut self) {
        let aside = self.file.with_extension("taken");
        if fs::rename(&self.file, &aside).is_ok() {
            self.taken[0]
                .extend(fs::read_to_string(&aside).unwrap_or_default().lines().map(Into::into));
            let _ = fs::remove_file(aside);
        }
    }
}
