//! `sandwatch undo`: puts back what a session or a call changed in the project.

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use itertools::Itertools;
use sandwatch_core::snapshot::{
    Change, git,
    undo::{Obstacle, Verdict},
};
use sandwatch_history::{
    describe::counted,
    snapshots::undo::{Options, Undone, undo},
};
use sandwatch_tools::console::Printer;

use super::history::changes::Choice;

#[derive(clap::Args)]
pub struct Args {
    /// A session, call, alert, sandbox or earlier undo, or the start of its id
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
    /// Also replace files that have been changed since, or by others too
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    choice: Choice,
}

/// What a command needs to find a history that is not the default one.
pub fn state_dir_option(state_dir: Option<&Path>) -> String {
    let text = state_dir.map(Path::to_string_lossy);
    text.iter().flat_map(|it| shlex::try_quote(it)).map(|it| format!(" --state-dir {it}")).join("")
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let mut is_whole = true;
    args.choice.with(Some(&args.id), |changes, printer| {
        let project = changes.project().to_owned();
        let undone = undo(changes, Options { is_forced: args.force, is_dry_run: args.dry_run })?;
        is_whole = !undone.outcomes.iter().any(|(change, outcome)| is_failure(change, outcome));
        print(args, &project, &undone, printer)
    })?;
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Build output and the folders that hold it are only mentioned.
fn is_failure(change: &Change, outcome: &Result<Verdict>) -> bool {
    match outcome {
        Ok(Verdict::Needless | Verdict::Restore | Verdict::Leave(Obstacle::NewAndUnsaved(_))) => {
            false
        }
        Ok(Verdict::Leave(it)) => it.yields_to_force() || change.is_of_file(),
        Err(_) => true,
    }
}

fn print(
    args: &Args,
    project: &Path,
    Undone { id, outcomes }: &Undone,
    printer: &mut Printer,
) -> Result<()> {
    let (restored, removed, left) = if args.dry_run {
        ("would restore", "would remove", "would leave")
    } else {
        ("restored", "removed", "left")
    };
    let line = |(change, outcome): &(Change, Result<Verdict>)| {
        let (path, repository) = (&change.path, git::folder_of(&change.path));
        match (outcome, repository) {
            (Err(error), _) => Some(format!("failed on {path}: {error:#}")),
            (Ok(Verdict::Restore), _)
                if git::is_ref(path)
                    && change
                        .before
                        .as_ref()
                        .or(change.after.as_ref())
                        .is_some_and(|it| !it.is_folder()) =>
            {
                Some(format!("{} {path}", if change.before.is_some() { restored } else { removed }))
            }
            (Ok(Verdict::Restore), Some(it)) => Some(format!("{restored} git's state in {it}")),
            (Ok(Verdict::Leave(Obstacle::RestOfGit)), Some(it)) => {
                Some(format!("{left} the rest of git's state in {it}"))
            }
            (Ok(Verdict::Leave(obstacle)), _) => Some(format!("{left} {path}: {obstacle}")),
            (Ok(Verdict::Restore), _) if change.is_of_file() => {
                Some(format!("{} {path}", if change.before.is_some() { restored } else { removed }))
            }
            _ => None,
        }
    };
    // What needs a person comes last, where it is seen.
    let ordered = outcomes.iter().sorted_by_key(|(_, it)| !matches!(it, Ok(Verdict::Restore)));
    ordered.filter_map(line).unique().try_for_each(|it| printer.line(&it))?;

    let done = outcomes
        .iter()
        .filter(|(_, it)| matches!(it, Ok(Verdict::Restore)))
        .map(|(change, _)| change)
        .collect_vec();
    let files = counted(done.iter().filter(|it| it.is_of_file()).count() as u64, "file");
    let project = project.display();
    printer.line(&match id {
        Some(id) => format!(
            "Put back {files} in {project}. To take this back: sandwatch undo {id}{}",
            state_dir_option(args.choice.state_dir.as_deref())
        ),
        None if done.is_empty() => format!("Nothing was put back in {project}."),
        None => format!("This would put back {files} in {project}."),
    })?;
    if outcomes.iter().any(|(_, it)| matches!(it, Ok(Verdict::Leave(it)) if it.yields_to_force())) {
        printer.line("--path restores chosen files without git's state. --force replaces what is left, later commits too.")?;
    }
    Ok(())
}
