//! The daemon's config with the policies and keys that it names.

use std::{
    env,
    ffi::OsString,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sandwatch_core::{
    config::Selector,
    policy::{self, Mode, Policy, apis::Api},
};
use sandwatch_export::Deliveries;
use sandwatch_runtime::{
    gateway::{Keys, Network},
    pipeline::Plan,
    policy_file::{contents, open_regular},
};

use super::reader::{FileVersion, Reader, version};

pub struct Files {
    pub config: PathBuf,
    /// What the last `read` has read.
    pub reader: Reader,
    /// The versions of those files at the last poll.
    seen: Vec<FileVersion>,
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
        "{}: with calls known only from logs, {rules} can only be audited: install the hook in the sandboxes, and set `announces_calls = true` in the [[sandboxes]] table at line {} of {}",
        path.display(),
        selector.line,
        selector.file.display()
    );
    ensure!(policy.mode() != Mode::Enforce, problem);
    tracing::warn!("{problem}");
    Ok(())
}

impl Files {
    pub fn new(config: PathBuf) -> Self {
        Self { config, reader: Reader::default(), seen: Vec::new() }
    }

    pub fn read(&mut self) -> Result<Plan> {
        self.reader = Reader::default();
        self.plan()
    }

    /// The plan that was last in force with this `state_dir`. Its keys are read anew, since no copy of them is kept.
    pub fn last_good(&self, state_dir: &Path) -> Option<Result<Plan>> {
        Some(
            Self { reader: Reader::last_good(state_dir)?, ..Self::new(self.config.clone()) }.plan(),
        )
    }

    fn plan(&mut self) -> Result<Plan> {
        let config = self.reader.config(&self.config)?;
        // Placeholders: each sandbox's own folder and HOME replace them once it has started.
        let (cwd, env) = (Path::new("/"), [(OsString::from("HOME"), OsString::from("/root"))]);
        let mut apis: Vec<_> =
            config.apis.iter().map(|it| (self.config.clone(), it.clone())).collect();
        let mut read = |selector: &Selector, path: &PathBuf| {
            let name = path.to_string_lossy();
            let bytes = self.reader.bytes(path, || File::open(path).and_then(contents));
            let bytes = bytes.with_context(|| format!("can't read the policy {name}"))?;
            let mut bytes_of =
                |path: &Path| self.reader.bytes(path, || open_regular(path).and_then(contents));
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
        Deliveries::check(&config.sinks)?;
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
            self.reader.watch(path);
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
        let now: Vec<_> = self.reader.opened.iter().map(|(path, _)| version(path)).collect();
        let is_new = self.reader.opened.iter().map(|(_, version)| version).ne(&now);
        std::mem::replace(&mut self.seen, now) == self.seen && is_new
    }
}
