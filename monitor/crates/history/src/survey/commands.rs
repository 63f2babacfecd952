//! The commands of shell calls, and the patterns that recognise them.

use std::{collections::BTreeSet, sync::Arc};

use sandwatch_core::{
    harness::Specs,
    model::{
        Command, Folders, Intent,
        text::{file_name, printable},
    },
    policy::shell::{
        self,
        steps::{self, Kind, Place, Step, Word},
    },
};
use serde_json::Value;

use super::Call;

/// What a rule calls the shell tool of any harness.
pub const SHELL: &str = "Bash";
/// Enough for an interpreter, its script and a subcommand.
const FIRST_WORDS: usize = 5;
pub const MAX_WORD_BYTES: usize = 256;

/// Programs whose next word says what they do: a subcommand, a target or a script.
const TWO_WORDS: &[&str] = &[
    "apt",
    "apt-get",
    "aws",
    "az",
    "bash",
    "bun",
    "bundle",
    "cargo",
    "composer",
    "conda",
    "deno",
    "docker",
    "dotnet",
    "gcloud",
    "gem",
    "gh",
    "git",
    "glab",
    "go",
    "gradle",
    "helm",
    "just",
    "kubectl",
    "make",
    "mvn",
    "node",
    "npm",
    "npx",
    "perl",
    "pip",
    "pip3",
    "pnpm",
    "podman",
    "poetry",
    "python",
    "python3",
    "ruby",
    "rustup",
    "sh",
    "terraform",
    "uv",
    "uvx",
    "yarn",
];

pub fn is_mcp(tool: &str) -> bool {
    tool.starts_with("mcp_")
}

/// As much of a call's intent as its arguments show: whether it runs a command.
pub fn intent(tool: &str, input: &Value, harnesses: Specs) -> Intent {
    let field = harnesses.command_argument(tool).unwrap_or("command");
    match serde_json::from_value(input[field].clone()) {
        Ok(command @ (Command::Shell(_) | Command::Argv(_))) if !is_mcp(tool) => {
            Intent::Run(command)
        }
        _ => Intent::Unknown,
    }
}

pub fn describe(tool: &str, intent: &Intent) -> String {
    let command = match intent {
        Intent::Run(Command::Shell(text)) => text,
        Intent::Run(Command::Argv(words)) => &words.join(" "),
        _ => return format!("a call of {}", printable(tool, 80)),
    };
    format!("the command `{}`", printable(command, 80))
}

pub fn first_words(argv: &[String]) -> Arc<[String]> {
    let short = |word: &String| {
        let name = file_name(word);
        name[..name.floor_char_boundary(MAX_WORD_BYTES / FIRST_WORDS)].to_owned()
    };
    argv.iter().take(FIRST_WORDS).map(short).collect()
}

/// Whether a word can go into a pattern as a literal.
pub fn is_plain(word: &str) -> bool {
    (1..=100).contains(&word.len())
        && !word.starts_with('-')
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./+".contains(&byte))
}

/// The words by which a simple command is recognised, or `NAME=` for the setting of a variable.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Head(Vec<String>);

pub type Heads = BTreeSet<Head>;

impl Head {
    fn of(step: &Step) -> Option<Self> {
        let plain =
            |bytes: &[u8]| str::from_utf8(bytes).ok().filter(|it| is_plain(it)).map(str::to_owned);
        let first = step.words.first()?;
        if step.kind == Kind::Set {
            let name = plain(first.shape.split(|byte| *byte == b'=').next()?)?;
            return Some(Self(vec![name + "="]));
        }
        let program = first.literal().and_then(|_| plain(first.system_name()))?;
        let next = step.words.get(1).and_then(Word::literal).and_then(plain);
        let next = next.filter(|_| TWO_WORDS.contains(&file_name(&program)));
        Some(Self([program].into_iter().chain(next).collect()))
    }

    pub fn pattern(&self) -> String {
        let words = self.0.join(" ");
        if words.ends_with('=') { words + "*" } else { words + " *" }
    }

    /// Whether a process with these first words runs this command, perhaps through an interpreter.
    fn is_run_by(&self, runner: &[String]) -> bool {
        let wanted = first_words(&self.0);
        runner.windows(wanted.len()).any(|words| *words == *wanted)
    }
}

/// The heads of the commands that rules must match for a call to get egress. None if one has no plain name, or if the
/// call leaves something running.
pub fn heads(call: &Call, folders: &Folders) -> Option<Heads> {
    let Intent::Run(command) = &call.intent else { return None };
    let is_background =
        ["run_in_background", "is_background"].iter().any(|key| call.input[key] == true);
    if is_background || shell::analyse(command).backgrounds {
        return None;
    }
    let place = Place { home: folders.home.clone(), cwd: folders.work.clone() };
    let steps = steps::of(command, &place).ok()?.list;
    steps.iter().filter(|step| step.needs_rule && step.kind != Kind::Write).map(Head::of).collect()
}

/// The commands of a call that started any of these processes.
pub fn behind<'a>(heads: &'a Heads, runners: &BTreeSet<Arc<[String]>>) -> Vec<&'a Head> {
    let ran = |head: &&Head| heads.len() == 1 || runners.iter().any(|it| head.is_run_by(it));
    heads.iter().filter(ran).collect()
}
