//! What `sessions`, `show` and `alerts` share: their options, and the way to the store.

pub mod changes;
pub mod tree;

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use sandwatch_core::{
    model::{Rule, SandboxInfo, Severity, Time, text},
    policy::files::collapse_parents,
};
use sandwatch_history::store::{Archive, Filter, Session, now};
use sandwatch_linux::sandbox::caller::Caller;
use sandwatch_tools::console::Printer;

use super::state_dir;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Read the history in this folder [default: ~/.local/state/sandwatch; for root, /var/lib/sandwatch]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Only from this time on: RFC 3339, or an age such as 90s, 15m, 2h or 7d
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    /// Only this sandbox: its name, container or pod, or the start of its id or its container's
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    sandbox: Option<String>,
    /// Only what raised an alert of this rule, built in or from a policy's [[detect]]
    #[arg(long, value_name = "RULE", value_parser = Rule::typed)]
    rule: Option<Rule>,
    /// Only what raised an alert at least this severe
    #[arg(long, value_name = "SEVERITY", value_parser = named(Severity::ALL, Severity::name))]
    severity: Option<Severity>,
    /// Only what touched this file, or anything in this folder
    #[arg(long, value_name = "PATH", conflicts_with = "host")]
    path: Option<PathBuf>,
    /// Only what looked up or connected to this name or address; takes *.example.com and HOST:PORT
    #[arg(long, value_name = "HOST", value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

/// Parses an option's value as the name of one of `all`.
pub fn named<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().copied().map(name))
        .try_map(move |given| all.iter().copied().find(|it| name(*it) == given).ok_or("unknown"))
}

pub fn time(text: &str) -> Result<Time, &'static str> {
    let age = |(unit, seconds): (char, u64)| {
        let count: u64 = text.strip_suffix(unit)?.parse().ok()?;
        Some(now() - Duration::from_secs(count.saturating_mul(seconds)))
    };
    Time::parse(text)
        .or_else(|| [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)].into_iter().find_map(age))
        .ok_or("write a time such as 2026-01-05T10:00:00Z, or an age such as 90s, 15m, 2h or 7d")
}

/// Each path that an argument may mean, once. It may have been copied from the output, which escapes some characters and
/// bytes.
fn spellings(given: &Path) -> Result<Vec<String>> {
    let unescaped = given.to_str().map(|it| text::path::path_of(&text::from_printable(it)));
    let meant = [given].into_iter().chain(unescaped.as_deref());
    meant.map(written_and_resolved).flatten_ok().process_results(|all| all.unique().collect())
}

/// A path as it is written, which is how a container knows it, and as this host resolves it.
fn written_and_resolved(path: &Path) -> Result<Vec<String>> {
    let absolute = std::path::absolute(path).context("--path")?;
    // The file itself may be long gone.
    let resolved = absolute.ancestors().find_map(|known| {
        let rest = absolute.strip_prefix(known).ok()?;
        Some(known.canonicalize().ok()?.components().chain(rest.components()).collect::<PathBuf>())
    });
    let paths = [Some(collapse_parents(&absolute)), resolved].into_iter().flatten();
    Ok(paths.map(|path| text::path::spell(&path)).collect())
}

impl Options {
    pub fn of(state_dir: Option<PathBuf>, sandbox: Option<String>) -> Self {
        Self { state_dir, sandbox, ..Self::default() }
    }

    pub fn admits(&self, sandbox: &SandboxInfo) -> bool {
        let workload = &sandbox.workload;
        self.sandbox.as_deref().is_none_or(|wanted| {
            let names =
                [Some(&*sandbox.name), workload.container.as_deref(), workload.pod.as_deref()];
            let ids = [Some(&sandbox.id), workload.container_id.as_ref()];
            names.contains(&Some(wanted)) || ids.iter().flatten().any(|id| id.starts_with(wanted))
        })
    }

    /// The sessions of the sandboxes that `--sandbox` admits.
    pub fn sessions(&self, archive: &Archive) -> Result<Vec<Session>> {
        Ok(archive.sessions()?.into_iter().filter(|it| self.admits(&it.sandbox)).collect())
    }

    fn filter(&self) -> Result<Filter> {
        let Self { since, until, rule, severity, .. } = *self;
        ensure!(until.is_none() || since <= until, "--since is later than --until");
        let paths = self.path.as_deref().map(spellings).transpose()?.unwrap_or_default();
        let host = self.host.clone();
        Ok(Filter { since, until, paths, host, rule, severity, ..Filter::default() })
    }

    fn folder(&self) -> Result<PathBuf> {
        if let Some(dir) = &self.state_dir {
            return Ok(dir.clone());
        }
        let Caller { account, env, env_owner, .. } = Caller::find(None)?;
        // A shell that root started for another user still has SUDO_UID.
        let account = if env_owner.uid.is_root() { &account } else { &env_owner };
        let own = state_dir::default(account, &env, &env_owner)?;
        // An operator who types `sudo` and has no history means the daemon's.
        let means_daemon = account.uid != env_owner.uid
            && env::var_os("XDG_STATE_HOME").is_none()
            && !Archive::exists(&own).unwrap_or(true);
        Ok(if means_daemon { state_dir::SYSTEM.into() } else { own })
    }

    /// Opens the store, and has `work` print from it.
    pub fn read(
        &self,
        work: impl FnOnce(&Archive, Filter, &mut Printer) -> Result<()>,
    ) -> Result<ExitCode> {
        let (filter, dir) = (self.filter()?, self.folder()?);
        let failed = || format!("can't read the history in {}", dir.display());
        ensure!(
            Archive::exists(&dir).with_context(failed)?,
            "there is no history in {}: `sandwatch run` makes one, and --state-dir names another folder",
            dir.display()
        );
        let printed = Printer::with(|printer| {
            work(&Archive::open(&dir).with_context(failed)?, filter, printer)
        });
        // The error may quote a sandbox's text from the store.
        printed.map_err(|error| anyhow!(text::printable(&format!("{error:#}"), 2000)))?;
        Ok(ExitCode::SUCCESS)
    }
}
