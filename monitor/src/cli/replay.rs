//! `sandwatch replay`: runs a recording through the engine, without root.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufReader, IsTerminal, Read, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail};
use sandwatch_core::{
    model::{Detail, Input, Observation, PolicySource, Seen},
    policy::{MAX_BYTES, Policy},
};
use sandwatch_export::recording;
use sandwatch_harness::SPECS;
use sandwatch_runtime::pipeline::{self, Outputs};

use super::complain;

#[derive(clap::Args)]
pub struct Args {
    /// A recording made by `run --record`, or - for standard input
    file: PathBuf,
    /// Judge the recording by this policy [default: the one that it was made with]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Write the events here as JSON Lines; - is standard output
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Write the alerts here as JSON Lines; - is standard output
    #[arg(long, value_name = "FILE")]
    alerts: Option<PathBuf>,
    /// List `info` alerts in the summary, which on a terminal only counts them
    #[arg(long)]
    show_info: bool,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let Args { file, policy, events, alerts, show_info } = args;
    let name = file.display().to_string();
    let unreadable = || format!("can't read the recording {name}");
    let mut source =
        if file == Path::new("-") { duplicate(io::stdin()) } else { File::open(&file) }
            .with_context(unreadable)?;
    let mut in_use = vec![(source.metadata()?, "the recording")];

    // Check the header first, so that no output is emptied if the file is not a recording.
    let mut start = Vec::new();
    (&mut source).take(2 * MAX_BYTES as u64).read_to_end(&mut start).with_context(unreadable)?;
    let (_, inputs) = recording::read(start.as_slice()).with_context(|| name.clone())?;
    let inputs = inputs.map_while(Result::ok);
    let other_policy = policy.as_deref().map(|path| read_policy(path, inputs)).transpose()?;
    in_use.extend(policy.and_then(|path| fs::metadata(path).ok()).map(|it| (it, "the policy")));

    let [events, alerts] = open_outputs([("--events", events), ("--alerts", alerts)], in_use)?;
    let folds_info = !show_info && io::stderr().is_terminal();
    let outputs = Outputs { events, alerts, folds_info, ..Outputs::default() };
    let recording = BufReader::with_capacity(64 << 10, start.as_slice().chain(source));
    let report = pipeline::replay(recording, other_policy, outputs).context(name)?;
    let _ = io::stderr().write_all(report.summary.as_bytes());
    report.failures.iter().for_each(complain);
    Ok(if report.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// `.` and `~` mean what they did in the recorded sandbox, as far as the recording tells.
fn read_policy(
    path: &Path,
    mut inputs: impl Iterator<Item = Input>,
) -> anyhow::Result<PolicySource> {
    let mut source = super::policy::read(path)?;
    let recorded = inputs.find_map(|input| match input {
        Input::Policy(recorded) => Some((recorded.cwd, Some(recorded.home))),
        Input::Kernel(Observation {
            seen: Seen::Exec { detail: Detail::Exec(exec), .. }, ..
        }) => Some((exec.cwd, None)),
        _ => None,
    });
    if let Some((cwd, home)) = recorded {
        source.cwd = cwd;
        source.home = home.unwrap_or(source.home);
    }
    Policy::parse(&source, SPECS)?;
    Ok(source)
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// Empties no file until all are open. `in_use` has the files that this command reads, and what each is for.
fn open_outputs(
    options: [(&'static str, Option<PathBuf>); 2],
    mut in_use: Vec<(Metadata, &'static str)>,
) -> anyhow::Result<[Option<File>; 2]> {
    let (mut files, mut replaced) = ([None, None], Vec::new());
    for (slot, (option, path)) in files.iter_mut().zip(options) {
        let Some(path) = &path else { continue };
        let is_stdout = path == Path::new("-") || path == Path::new("/dev/stdout");
        let file = if is_stdout {
            duplicate(io::stdout())
        } else {
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
        };
        let file = file.with_context(|| format!("can't write {option} {}", path.display()))?;
        let found = file.metadata()?;
        let same = |other: &Metadata| (other.dev(), other.ino()) == (found.dev(), found.ino());
        if let Some((_, role)) = in_use.iter().find(|(other, _)| found.is_file() && same(other)) {
            bail!("{option} {} would overwrite {role}; choose another file", path.display());
        }
        if found.is_file() && !is_stdout {
            in_use.push((found, option));
            replaced.push(file.try_clone()?);
        }
        *slot = Some(file);
    }
    replaced.iter().try_for_each(|file| file.set_len(0))?;
    Ok(files)
}
