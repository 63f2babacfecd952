//! What `diff` and `undo` share: the choice of changes.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use sandwatch_core::model::text::printable;
use sandwatch_history::snapshots::Changes;
use sandwatch_tools::console::{Printer, complain};

use super::{Options, spellings};

#[derive(clap::Args)]
pub struct Choice {
    /// Only this file, or what is in this folder; repeatable
    #[arg(long, value_name = "PATH")]
    path: Vec<PathBuf>,
    /// Only in this run, by its sandbox's name or the start of its id
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    sandbox: Option<String>,
    /// Read the history in this folder [default: ~/.local/state/sandwatch; for root, /var/lib/sandwatch]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl Choice {
    /// Gives `work` the changes of what `id` names, or else of the latest session.
    pub fn with(
        &self,
        id: Option<&str>,
        work: impl FnOnce(Changes, &mut Printer) -> Result<()>,
    ) -> Result<ExitCode> {
        let options = Options::of(self.state_dir.clone(), self.sandbox.clone());
        options.read(|archive, _, printer| {
            let mut changes = Changes::find(archive, id, |it| options.admits(it))?;
            if !self.path.is_empty() {
                changes.keep_at(
                    &self.path.iter().map(|it| spellings(it)).collect::<Result<Vec<_>>>()?.concat(),
                )?;
            }
            for gap in &changes.gaps {
                complain(format_args!("warning: changes may be missing: {}", printable(gap, 500)));
            }
            work(changes, printer)
        })
    }
}
