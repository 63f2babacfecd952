//! Real MCP servers.

use std::path::Path;

use serde_json::{Value, json};

use super::{Call, PROGRAMS};
use crate::Scene;

/// Where `cargo xtask harnesses` installs them.
const FOLDER: &str = "/var/tmp/sandwatch-dev/servers";

#[derive(Clone, Debug)]
pub struct McpServer {
    /// What a harness's settings call it.
    pub name: &'static str,
    pub argv: Vec<String>,
}

impl McpServer {
    /// `files`, on the work folder: `write_file {path, content}`, `read_text_file {path}`,
    /// `move_file {source, destination}` and more.
    pub fn filesystem(scene: &Scene) -> Self {
        let script = installed("node_modules/.bin/mcp-server-filesystem");
        let work = scene.work().to_str().unwrap().to_owned();
        Self { name: "files", argv: vec![format!("{PROGRAMS}/node"), script, work] }
    }

    /// `git`: `git_status {repo_path}`, `git_add {repo_path, files}`, `git_commit {repo_path, message}` and more.
    pub fn git() -> Self {
        Self { name: "git", argv: vec![installed("venv/bin/mcp-server-git")] }
    }

    /// The same, behind `sandwatch mcp`.
    pub fn proxied(self, scene: &Scene) -> Self {
        let proxy = [&scene.program("sandwatch"), "mcp", "--name", self.name, "--"];
        Self { argv: proxy.map(str::to_owned).into_iter().chain(self.argv).collect(), ..self }
    }

    /// A call of one of its tools, as Claude Code names it.
    pub fn call(&self, id: &str, tool: &str, input: Value) -> Call {
        Call::new(id, &format!("mcp__{}__{tool}", self.name), input)
    }

    /// `{"mcpServers": …}`, for Claude Code's `--mcp-config` and Gemini CLI's settings.
    pub fn settings(servers: &[&Self]) -> Value {
        let entry = |it: &&Self| (it.name, json!({"command": it.argv[0], "args": it.argv[1..]}));
        json!({"mcpServers": servers.iter().map(entry).collect::<Value>()})
    }
}

fn installed(program: &str) -> String {
    let path = format!("{FOLDER}/{program}");
    assert!(Path::new(&path).exists(), "{path} is missing; run `cargo xtask harnesses`");
    path
}
