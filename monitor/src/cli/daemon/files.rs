//! The daemon's config, the policies that it names, and its output files.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::Read,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sandwatch_core::{
    config::{self, Config, Selector},
    policy::{self, Mode, Policy, apis::Api},
};
use sandwatch_runtime::{
    gateway::{Keys, Network},
    pipeline::Plan,
    policy_file::{contents, open_regular},
};

/// Tells when a file has changed, or a symlink on the way to it.
type FileVersion = Option<(u64, u64, u64, i64, i64)>;

pub struct Files {
    config: PathBuf,
    /// The files that the last `read` opened, with their versions from just before it.
    read: Vec<(PathBuf, FileVersion)>,
    /// Those files' versions at the last poll.
    seen: Vec<FileVersion>,
}

fn version(path: &Path) -> FileVersion {
    fs::metadata(path).ok().map(|it| (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}

/// Reads at most one byte more than a config may have, so that an oversized one is noticed.
fn config_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(config::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("can't read the config {}", path.display()))?;
    Ok(bytes)
}

pub fn read_config(path: &Path) -> Result<Config> {
    Ok(config::parse(&path::absolute(path)?, &config::decode(path, &config_bytes(path)?)?)?)
}

/// Reads only `state_dir`, so that a mistake elsewhere in the config can't block an uninstall.
pub fn state_dir(path: &Path) -> Result<PathBuf> {
    read_config(path).map(|config| config.state_dir).or_else(|error| {
        let bytes = config_bytes(path).ok().filter(|it| it.len() <= config::MAX_BYTES);
        let Some(mut table) = bytes.and_then(|it| toml::from_slice::<toml::Table>(&it).ok()) else {
            return Err(error);
        };
        table.retain(|key, _| key == "state_dir");
        Ok(config::parse(&path::absolute(path)?, &format!("version = 1\n{table}"))?.state_dir)
    })
}

/// The daemon can't look into a sandbox that is yet to start, so it trusts the selector.
fn check_announcing(
    selector: &Selector,
    policy: &Policy,
    has_gateway: bool,
    path: &Path,
) -> Result<()> {
    let is_announced = selector.announces_calls || selector.posted_calls || has_gateway;
    let Some(rules) = policy.needs_announcing().filter(|_| !is_announced) else { return Ok(()) };
    let problem = format!(
        "{}: with calls known only from logs, {rules} can only be audited: install the hook in the sandboxes, and set `announces_calls = true` in the [[sandboxes]] table at line {}",
        path.display(),
        selector.line
    );
    ensure!(policy.mode() != Mode::Enforce, problem);
    tracing::warn!("{problem}");
    Ok(())
}

impl Files {
    pub fn new(config: PathBuf) -> Self {
        Self { config, read: Vec::new(), seen: Vec::new() }
    }

    pub fn read(&mut self) -> Result<Plan> {
        self.read = vec![(self.config.clone(), version(&self.config))];
        let config = read_config(&self.config)?;
        // Placeholders: each sandbox's own folder and HOME replace them once it has started.
        let (cwd, env) = (Path::new("/"), [(OsString::from("HOME"), OsString::from("/root"))]);
        let mut apis: Vec<_> =
            config.apis.iter().map(|it| (self.config.clone(), it.clone())).collect();
        let mut read = |selector: &Selector, path: &PathBuf| {
            self.read.push((path.clone(), version(path)));
            let name = path.to_string_lossy();
            let mut bytes_of = |path: &Path| {
                self.read.push((path.to_owned(), version(path)));
                open_regular(path).and_then(contents)
            };
            let bytes = File::open(path)
                .and_then(contents)
                .with_context(|| format!("can't read the policy {name}"))?;
            let source = policy::source_with_includes(&name, &bytes, cwd, &env, &mut bytes_of)?;
            let policy = Policy::parse(&source, sandwatch_harness::SPECS)?;
            ensure!(
                !policy.shared().is_read_only,
                "{}: `shared_read_only` holds only for a command that `sandwatch run` starts: remove it, and mount those paths read-only through the container's runtime",
                path.display()
            );
            ensure!(
                !policy.shapes_command(),
                "{}: [files] and [env] hold only for a command that `sandwatch run` starts: remove them, and give the container its mounts and variables through its runtime",
                path.display()
            );
            ensure!(
                policy.written_limits().is_empty(),
                "{}: [limits] holds only for a command that `sandwatch run` starts: remove it, and limit the container through its runtime",
                path.display()
            );
            let has_gateway = policy.apis().iter().chain(&config.apis).any(|it| !it.is_for_tools);
            check_announcing(selector, &policy, has_gateway, path)?;
            apis.extend(policy.apis().iter().map(|it| (path.clone(), it.clone())));
            anyhow::Ok(source)
        };
        let policies = config
            .sandboxes
            .iter()
            .map(|it| it.policy.as_ref().map(|path| read(it, path)).transpose());
        let policies = policies.collect::<Result<_>>()?;
        let network = (!apis.is_empty()).then(|| Network::of(&env::vars_os().collect::<Vec<_>>()));
        Ok(Plan { policies, keys: self.read_keys(&apis)?, network, config })
    }

    /// Each API comes with the file that has it. A key that changes is read again, as a policy is.
    fn read_keys(&mut self, apis: &[(PathBuf, Api)]) -> Result<Keys> {
        let mut keys = Keys::default();
        for (file, api) in apis {
            ensure!(
                api.key_env.is_empty() || api.preset.is_some(),
                "{}: `key_env` holds only for a command that `sandwatch run` starts: give the key of {} in `key_file`",
                file.display(),
                api.url
            );
            let Some(path) = &api.key_file else { continue };
            self.read.push((path.clone(), version(path)));
            let bytes = open_regular(path).and_then(contents);
            keys.add_file(
                path,
                &bytes.with_context(|| format!("can't read the key_file {}", path.display()))?,
            )?;
        }
        Ok(keys)
    }

    /// True only once a change has been stable for two polls, since a half-written policy may be valid.
    pub fn have_changed(&mut self) -> bool {
        let now: Vec<_> = self.read.iter().map(|(path, _)| version(path)).collect();
        let is_new = self.read.iter().map(|(_, version)| version).ne(&now);
        std::mem::replace(&mut self.seen, now) == self.seen && is_new
    }
}

/// The files for events and for alerts.
pub fn open_outputs(config: &Config) -> Result<[Option<File>; 2]> {
    let open = |path: &PathBuf| {
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        // A pipe that nothing reads must not hang the daemon.
        let flags = libc::O_NONBLOCK;
        let file = folder.and_then(|()| {
            File::options().append(true).create(true).mode(0o600).custom_flags(flags).open(path)
        });
        let file = file.with_context(|| format!("can't write to {}", path.display()))?;
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
        anyhow::Ok(file)
    };
    Ok([
        config.events.as_ref().map(open).transpose()?,
        config.alerts.as_ref().map(open).transpose()?,
    ])
}
