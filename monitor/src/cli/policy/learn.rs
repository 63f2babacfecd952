//! `sandwatch policy learn`: drafts a policy from past sessions.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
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
            let name = path.display();
            let is_input = args.past.recording.iter().any(|it| is_same_file(it, path));
            ensure!(
                !is_input,
                "--output {name} would overwrite the recording; choose another file"
            );
            super::write(path, &draft.text, args.force)?;
            complain(format_args!("wrote {name} from {}", survey.extent()));
        }
        None => super::print(&draft.text)?,
    }
    draft.left_out.iter().for_each(|note| complain(format_args!("left out: {note}")));
    for hole in survey.holes() {
        complain(format_args!("warning: the draft may lack something: {hole}"));
    }
    Ok(ExitCode::SUCCESS)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let inode = |path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    inode(one).is_some_and(|it| inode(other) == Some(it))
}
