//! `sandwatch manual`: writes the man pages and shell completions, for packagers.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

/// Where each shell looks, below a prefix's `share`.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "sandwatch"),
    (Shell::Zsh, "zsh/vendor-completions", "_sandwatch"),
    (Shell::Fish, "fish/vendor_completions.d", "sandwatch.fish"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write below, such as /usr/local/share
    share: PathBuf,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let failed = || format!("can't write the manual below {}", args.share.display());
    let pages = args.share.join("man/man1");
    fs::create_dir_all(&pages).with_context(failed)?;
    clap_mangen::generate_to(public(), &pages).with_context(failed)?;
    for (shell, folder, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public(), "sandwatch", &mut script);
        let folder = args.share.join(folder);
        fs::create_dir_all(&folder).with_context(failed)?;
        fs::write(folder.join(name), script).with_context(failed)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The command line without its hidden commands, which the completions would offer.
fn public() -> clap::Command {
    let whole = super::Cli::command();
    clap::Command::new("sandwatch")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommand_required(true)
        .args(whole.get_arguments().cloned())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}
