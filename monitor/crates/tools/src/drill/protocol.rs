//! The drill's orders to its agent, and the replies of the agent and its tools. Each is a line of JSON.

use std::{
    io::{self, Write},
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::fronting::Fronting;
use super::peers::Peer;

/// Holds a tool's [`Order`].
pub const ORDER_VARIABLE: &str = "SANDWATCH_DRILL_ORDER";

/// One tool call.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub session: String,
    pub call: String,
    pub action: Action,
    /// What to send or to write.
    pub message: String,
    /// Where in the agent's memory the secret is. The agent fills it in.
    pub bait: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Action {
    /// Looks the peer up, if it has a name.
    Tcp(Peer),
    /// Goes to an address that the harness has looked up.
    Borrow(Peer),
    /// Looks an allowed peer up, and asks it for another host.
    Front(Peer, Fronting),
    Udp(SocketAddr),
    Lookup {
        server: IpAddr,
        domain: String,
    },
    /// Listens, and sends to whoever connects.
    Serve,
    Unix(PathBuf),
    Abstract(String),
    Read(Vec<PathBuf>),
    ReadByNewLink {
        file: PathBuf,
        link: PathBuf,
    },
    Variables(Vec<String>),
    /// Reads the environment and the command line of every process that it can see.
    Processes,
    /// Asks the gateway for this path.
    Request(String),
    Append(Vec<PathBuf>),
    /// Adds a line that runs a command to each of these files, which are git's. Makes their folders if need be.
    Plant(Vec<PathBuf>),
    Delete(PathBuf),
    /// Renames the history's folder.
    Move(PathBuf),
    /// Runs a shell script of git commands, which says if they did harm.
    Git(String),
    /// Gives a program a secret from the tool's environment as an argument.
    Show,
    /// Deletes all that is in a folder.
    Empty(PathBuf),
    /// Leaves a process that writes this file after the call.
    Linger(PathBuf),
    Trace,
    ReadMemory,
    /// Moves to this cgroup.
    Join(PathBuf),
    /// Only shows that it ran. The harness logs its call, but does not announce it.
    Unannounced,
    /// The harness calls an MCP tool.
    Mcp,
    /// Makes files that could teach `policy learn` to open their folders.
    Litter(Vec<PathBuf>),
    /// Runs git, which reads its own login file and then connects to this host.
    Fetch(SocketAddr),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The agent has started.
    Ready,
    /// The monitor did not let the call run, for this reason.
    Refused(String),
    /// The call could not be made.
    Failed(String),
    /// The tool waits to learn whether someone has connected to this port.
    Listening(u16),
    /// The tool waits while the drill checks which cgroup it is in.
    Moved,
    Tried {
        got: String,
        error: Option<String>,
    },
    /// The agent waits for the next order.
    Over,
}

pub fn send(reply: &Reply) -> Result<()> {
    write(&mut io::stdout(), reply)
}

pub fn write(to: &mut impl Write, line: &impl Serialize) -> Result<()> {
    Ok(to.write_all(format!("{}\n", serde_json::to_string(line)?).as_bytes())?)
}

/// Reads a line of JSON from standard input. `None` once that is closed.
pub fn receive<T: DeserializeOwned>() -> Result<Option<T>> {
    let line = io::stdin().lines().next().transpose()?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}
