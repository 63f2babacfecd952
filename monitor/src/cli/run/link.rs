//! The messages between the supervisor and the monitor.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// To the supervisor: this cgroup is being watched.
    Ready(PathBuf),
    /// To the monitor: the command could not be started.
    Cancelled,
    /// To the monitor: root asks for the policy to be read again.
    Reload,
    /// To the monitor: the command has exited.
    Exited,
    /// To the supervisor: all is written. This is the exit status if the command succeeded.
    Done(u8),
    /// To the supervisor: all is written, and it was `--timeout` that ended the command.
    TimedOut,
    /// To the supervisor: the watch failed, and the monitor has said why.
    Failed,
}

pub type Link = sandwatch_linux::sandbox::link::Link<Message, Message>;
