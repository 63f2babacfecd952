//! Tools' names, which differ between harnesses.

use crate::{harness::Specs, policy::wildcard};

/// In a policy, this name stands for the shell tool of every harness.
const SHELL: &str = "Bash";
const MCP: &str = "mcp__";

pub fn is_shell(tool: &str, harnesses: Specs) -> bool {
    tool == SHELL || harnesses.command_argument(tool).is_some()
}

#[derive(Clone, Debug)]
pub struct NamePattern {
    written: Vec<u8>,
    /// For `mcp__…`: with double underscores as written, and with the single ones that some harnesses use.
    mcp: Option<[Vec<u8>; 2]>,
}

/// Each harness has its own idea of the characters that a name may keep, and puts `_` for the others.
fn plain(name: &str, keeps: &[char]) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !keeps.contains(&c), "_")
}

impl NamePattern {
    pub fn new(text: &str) -> Self {
        let mcp = text.starts_with(MCP).then(|| {
            [text.to_owned(), text.replacen("__", "_", 2)]
                .map(|it| wildcard::from_stars(&plain(&it, &['*'])))
        });
        Self { written: wildcard::from_stars(text), mcp }
    }

    pub fn matches(&self, tool: &str, is_shell: bool) -> bool {
        wildcard::covers(&self.written, tool.as_bytes())
            || (is_shell && self.written == SHELL.as_bytes())
            || self.mcp.as_ref().filter(|_| tool.starts_with("mcp_")).is_some_and(
                |[double, single]| {
                    let pattern = if tool.starts_with(MCP) { double } else { single };
                    wildcard::covers(pattern, plain(tool, &[]).as_bytes())
                },
            )
    }

    pub fn covers(&self, other: &Self) -> bool {
        wildcard::covers(&self.written, &other.written)
    }
}
