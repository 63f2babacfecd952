//! Whether a lineage runs a call's command.

use super::{calls::Known, lineage::Lineage};
pub use crate::model::text::file_name;
use crate::{
    model::{Command, Intent},
    policy::shell::is_shell,
};

/// The unwrapped command equals the call's, or the root ran the call's words with no shell.
pub fn is_same(lineage: &Lineage, call: &Known) -> bool {
    let ran = |words: &[&str]| lineage.argvs.iter().any(|argv| ends_with(argv, words));
    match &call.intent {
        Intent::Run(Command::Shell(command))
            if lineage.command.as_deref().map(str::trim) == Some(command.trim()) =>
        {
            true
        }
        Intent::Run(Command::Shell(_)) => {
            lineage.is_generic() && plain_commands(call).any(|words| ran(&words))
        }
        Intent::Run(Command::Argv(argv)) => {
            let script = argv
                .split_last()
                .filter(|(_, before)| before.last().is_some_and(|flag| flag.ends_with('c')));
            ran(&argv.iter().map(String::as_str).collect::<Vec<_>>())
                || script.is_some_and(|(script, _)| lineage.command.as_ref() == Some(script))
        }
        _ => false,
    }
}

/// The root's first exec is the call's command word for word, whatever a harness's file made of it.
pub fn is_first_exec(lineage: &Lineage, call: &Known) -> bool {
    match (lineage.argvs.first().map(Vec::as_slice), &call.intent) {
        (Some([_, .., script]), Intent::Run(Command::Shell(command))) => script == command,
        (Some(argv), Intent::Run(Command::Argv(words))) => argv == words,
        _ => false,
    }
}

/// The call's simple commands that have no expansion.
fn plain_commands(call: &Known) -> impl Iterator<Item = Vec<&str>> {
    let commands = call.script.iter().flat_map(|script| &script.commands);
    commands.filter_map(|words| words.iter().map(Option::as_deref).collect())
}

/// What comes before the words is an interpreter or a launcher such as `timeout 10`. The program may have been
/// found in PATH, so only its file name counts.
fn ends_with(argv: &[String], words: &[&str]) -> bool {
    let tail = argv.len().checked_sub(words.len()).map(|start| &argv[start..]);
    match (tail, words) {
        (Some([program, arguments @ ..]), [asked, asked_arguments @ ..]) => {
            let is_launched = argv.len() == words.len() || is_launcher(file_name(&argv[0]));
            is_launched && file_name(program) == file_name(asked) && arguments == asked_arguments
        }
        _ => false,
    }
}

pub fn is_launcher(name: &str) -> bool {
    const LAUNCHERS: [&str; 17] = [
        "busybox", "bwrap", "env", "firejail", "ionice", "nice", "node", "nohup", "perl", "php",
        "python", "ruby", "setsid", "stdbuf", "time", "timeout", "unshare",
    ];
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    LAUNCHERS.contains(&name) || is_shell(name)
}

/// The call's command stands whole inside the lineage's, as when a harness puts `cd /work && ` before it.
pub fn is_inside(lineage: &Lineage, call: &Known) -> bool {
    let (Intent::Run(Command::Shell(inner)), Some(outer)) = (&call.intent, &lineage.command) else {
        return false;
    };
    let inner = inner.trim();
    let is_edge = |c: Option<char>| c.is_none_or(|c| c.is_whitespace() || ";&|(){}'\"".contains(c));
    !inner.is_empty()
        && !lineage.is_wrapped
        && lineage.is_generic()
        && outer.match_indices(inner).any(|(at, _)| {
            is_edge(outer[..at].chars().next_back())
                && is_edge(outer[at + inner.len()..].chars().next())
        })
}
