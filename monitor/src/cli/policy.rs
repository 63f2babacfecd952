//! `sandwatch policy`: works on policy files, without root.

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;

use crate::{
    model::{PolicySource, text::printable},
    policy::{self, Effect, Entry, Mode, Policy},
};

const SHOWN_ENTRIES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Validate a policy and say what it means
    Check { file: PathBuf },
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let Action::Check { file } = args.action;
    let cwd = env::current_dir().context("can't find the current folder")?;
    let source = read(&file, &cwd, &env::vars_os().collect::<Vec<_>>())?;
    let policy = Policy::parse(&source)?;
    let mut text = format!("{} is valid\n", printable(&source.file, 500));
    for (label, meaning) in [egress(&policy), rules(&policy), notes(&policy)].concat() {
        text.extend([format!("  {label:9}"), printable(&meaning, 2000), "\n".into()]);
    }
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("can't write to standard output")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub(super) fn read(
    path: &Path,
    cwd: &Path,
    env: &[(OsString, OsString)],
) -> anyhow::Result<PolicySource> {
    let name = path.to_string_lossy();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(policy::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("can't read the policy {name}"))?;
    Ok(policy::source(&name, &bytes, cwd, env)?)
}

type Row = (&'static str, String);

fn entries(policy: &Policy, effect: Effect) -> impl Iterator<Item = &Entry> {
    policy.entries().iter().filter(move |entry| entry.effect == effect)
}

fn egress(policy: &Policy) -> Vec<Row> {
    let list = |effect| {
        let mut all = entries(policy, effect);
        let shown: Vec<_> =
            all.by_ref().take(SHOWN_ENTRIES).map(|it| it.endpoint.to_string()).collect();
        match all.count() {
            0 => shown.join(", "),
            more => format!("{} and {more} more", shown.join(", ")),
        }
    };
    let mode = match policy.mode() {
        Mode::Enforce => "enforce: egress that is not allowed is blocked",
        Mode::Audit => "audit: egress that is not allowed is reported, and nothing is blocked",
    };
    let allowed = Some(list(Effect::Allow)).filter(|list| !list.is_empty());
    let mut rows = vec![
        ("mode", mode.to_owned()),
        ("allow", allowed.unwrap_or_else(|| "only the sandbox's own listeners".into())),
        ("harness", list(Effect::AllowHarness)),
        ("deny", list(Effect::Deny)),
    ];
    rows.retain(|(_, meaning)| !meaning.is_empty());
    rows
}

fn rules(policy: &Policy) -> Vec<Row> {
    let mut rows = Vec::new();
    for (rule, settings) in policy.rules() {
        rows.extend(
            settings.severity.map(|severity| ("rule", format!("{rule} has severity {severity}"))),
        );
        rows.extend(settings.exceptions.iter().map(|it| ("rule", format!("{rule} ignores {it}"))));
    }
    rows
}

/// What is valid, and probably not what was meant.
fn notes(policy: &Policy) -> Vec<Row> {
    let denials: Vec<_> = entries(policy, Effect::Deny).collect();
    let grants = || policy.entries().iter().filter(|entry| entry.effect != Effect::Deny);
    let mut notes: Vec<_> = grants()
        .filter_map(|Entry { endpoint, line, .. }| {
            let denial = denials.iter().find(|denial| denial.endpoint.includes(endpoint))?;
            Some(format!(
                "{endpoint} on line {line} has no effect, since line {} denies it",
                denial.line
            ))
        })
        .take(SHOWN_ENTRIES)
        .collect();
    if policy.mode() == Mode::Enforce && !grants().any(|entry| entry.endpoint.ports.contains(&53)) {
        notes.push("DNS is blocked too; for names to resolve, allow the resolver's port 53".into());
    }
    notes.into_iter().map(|note| ("note", note)).collect()
}
