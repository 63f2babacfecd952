//! `sandwatch policy learn`: drafts a policy from past sessions.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use sandwatch_history::survey::draft;
use sandwatch_tools::console::complain;

use super::past::Past;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    past: Past,
    /// Leave out the file jail
    #[arg(long)]
    no_jail: bool,
    /// Write the draft to this new file [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file of --output if it exists
    #[arg(long, requires = "output")]
    force: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let survey = args.past.survey()?;
    let draft = draft::of(&survey, !args.no_jail).context("the draft is not a valid policy")?;
    match args.output.as_deref().filter(|path| *path != Path::new("-")) {
        Some(path) => {
            write(path, &draft.text, args)?;
            complain(format_args!("wrote {} from {}", path.display(), survey.extent()));
        }
        None => super::print(&draft.text)?,
    }
    draft.left_out.iter().for_each(|note| complain(format_args!("left out: {note}")));
    for hole in survey.holes() {
        complain(format_args!("warning: the draft may lack something: {hole}"));
    }
    Ok(ExitCode::SUCCESS)
}

fn write(path: &Path, text: &str, args: &Args) -> Result<()> {
    let name = path.display();
    let inode = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let is_input =
        inode(path).is_some() && args.past.recording.iter().any(|it| inode(it) == inode(path));
    ensure!(!is_input, "--output {name} would overwrite the recording; choose another file");
    match if args.force { File::create(path) } else { File::create_new(path) } {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{name} exists: choose another file, or replace it with --force")
        }
        file => file.and_then(|mut file| file.write_all(text.as_bytes())),
    }
    .with_context(|| format!("can't write {name}"))
}
