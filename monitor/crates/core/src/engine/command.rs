//! Whether a lineage runs a call's command.

use super::{calls::Known, lineage::Lineage};
pub use crate::model::text::file_name;
use crate::{
    model::{Command, Intent},
    policy::shell::{self, Script, is_shell},
};

/// How many scripts within scripts are read.
const MAX_LAYERS: usize = 16;

/// The unwrapped command equals the call's, or the root ran the call's words with no shell.
pub fn is_same(lineage: &Lineage, call: &Known) -> bool {
    let ran = |words: &[&str]| lineage.argvs.iter().any(|argv| ends_with(argv, words));
    match &call.intent {
        Intent::Run(Command::Shell(command))
            if lineage.command.as_deref().map(str::trim) == Some(command.trim()) =>
        {
            true
        }
        // A harness that has a shell already may cut a leading `bash -c ` off, whatever follows it.
        Intent::Run(Command::Shell(command)) if lineage.is_wrapped && !lineage.is_generic() => {
            let cut = command.trim().split_once(" -c ").filter(|(shell, _)| is_shell(shell));
            cut.is_some_and(|(_, rest)| {
                lineage.command.as_deref().map(str::trim) == Some(rest.trim())
            })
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

/// A lineage's script, and the scripts that it hands to `eval` or to another shell.
pub struct Wrapper(Vec<(String, Script)>);

impl Wrapper {
    pub fn of(lineage: &Lineage) -> Self {
        let is_handed_on = |words: &[Option<String>], at: usize| {
            let before = words[..at].last().and_then(Option::as_deref).unwrap_or_default();
            before == "eval" || before.starts_with('-') && before.ends_with('c')
        };
        // A known wrapper has been taken off already, and what is left is the model's own text.
        let mut texts: Vec<_> =
            lineage.command.iter().filter(|_| !lineage.is_wrapped).cloned().collect();
        let mut layers = Vec::new();
        while let Some(text) = texts.pop().filter(|_| layers.len() < MAX_LAYERS) {
            let script = shell::analyse(&Command::Shell(text.clone()));
            for words in &script.commands {
                let handed = (0..words.len()).filter(|at| is_handed_on(words, *at));
                texts.extend(handed.filter_map(|at| words[at].clone()));
            }
            layers.push((text, script));
        }
        Self(layers)
    }

    /// The length of a call's command, if that stands whole in the wrapper, as commands and not in a string or a comment.
    pub fn holds(&self, call: &Known) -> Option<usize> {
        let (Intent::Run(Command::Shell(inner)), Some(script)) = (&call.intent, &call.script)
        else {
            return None;
        };
        let (inner, commands) = (inner.trim(), script.commands.as_slice());
        let is_in = |(text, outer): &(String, Script)| {
            text.trim() == inner
                || !commands.is_empty()
                    && text.contains(inner)
                    && outer.commands.windows(commands.len()).any(|it| it == commands)
        };
        // One call may list commands that each get a shell of their own.
        let is_line = |(text, _): &(String, Script)| inner.lines().any(|it| it == text);
        (self.0.iter().any(is_in) || self.0.first().is_some_and(is_line)).then_some(inner.len())
    }
}
