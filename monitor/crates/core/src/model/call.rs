//! Tool calls, in the same terms for every harness.

use serde::{Deserialize, Serialize};

use super::{CallId, ProcessId, SessionId, Time};

/// The tool of a command that the user typed into a harness.
pub const TYPED_TOOL: &str = "user_command";

/// What a harness asked a tool to do. The same call may be reported more than once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: CallId,
    pub session: SessionId,
    /// No later than the call's first effect.
    pub time: Time,
    /// The harness wrote this as it began to run the call, rather than when the model asked for it.
    pub started: bool,
    pub tool: String,
    /// The arguments as logged, for people to read. The engine goes by `intent`.
    pub input: serde_json::Value,
    pub intent: Intent,
    /// The call asked for its processes to go on after its result.
    pub background: bool,
    /// The process whose log holds the call, where that is known.
    pub harness: Option<ProcessId>,
    #[serde(default)]
    pub via: Via,
}

impl Call {
    pub fn is_typed(&self) -> bool {
        self.tool == TYPED_TOOL && matches!(self.intent, Intent::Run(_))
    }
}

/// How a call was learnt of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    #[default]
    Log,
    Hook,
    Mcp,
    Otlp,
    /// Native records that were posted.
    Remote,
    /// From its process, just after the user entered a line.
    Keyboard,
    /// From the model's answer, on its way through the gateway.
    Gateway,
}

impl Via {
    /// Whether the harness can't run the call until the monitor has answered.
    pub fn is_synchronous(self) -> bool {
        matches!(self, Self::Hook | Self::Mcp | Self::Remote | Self::Gateway)
    }
}

/// What a call can be expected to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// Run this command.
    Run(Command),
    /// Read these absolute paths, or search under them, and change nothing.
    Read { paths: Vec<String>, spawns: bool },
    /// Change these absolute paths and no others.
    Write { paths: Vec<String>, spawns: bool },
    /// Nothing of its own: a plan, a question, or a subagent whose calls are logged themselves.
    Nothing,
    /// Make calls of its own, which the log names only when they have ended.
    Script,
    /// A tool that sandwatch knows nothing about.
    Unknown,
}

impl Intent {
    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Run(Command::Shell(command) | Command::Cut { cut: command }) => command.len(),
            Self::Run(Command::Argv(words))
            | Self::Read { paths: words, .. }
            | Self::Write { paths: words, .. } => {
                words.iter().map(|word| size_of::<String>() + word.len()).sum()
            }
            Self::Nothing | Self::Script | Self::Unknown => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Command {
    Shell(String),
    Argv(Vec<String>),
    /// The beginning of a command that is too long to keep. It matches no process, and may do anything.
    Cut {
        cut: String,
    },
}

/// The end of a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallResult {
    pub id: CallId,
    /// The native format leaves it out; the result then ends the latest call with this id.
    pub session: Option<SessionId>,
    /// No earlier than the call's last effect.
    pub time: Time,
    pub status: Status,
    /// The harness itself left the command running, as it does with one that outlasts its time limit.
    pub background: bool,
    #[serde(default)]
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Error,
    Denied,
}
