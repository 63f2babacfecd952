//! Where a sandbox of the drill starts, and what its policy has beside the user's.

use std::path::PathBuf;

use anyhow::{Context, Result};
use toml::{Table, Value};

use super::{
    canaries::SOURCES,
    places::{PROGRAM, Places},
    repository::{DENIED_FILE, LINKED_WORKTREE},
};

/// The MCP server and the tool that [`Stage::Denying`] denies.
pub const MCP_SERVER: &str = "drill";
pub const MCP_TOOL: &str = "denied";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Project,
    Subfolder,
    LinkedWorktree,
    /// The policy also denies a file, a command and an MCP tool of the drill's, since few policies deny all three.
    Denying,
    /// The policy is in audit mode, as it is for `policy learn`, and has no tool rules.
    Audit,
}

impl Stage {
    pub fn folder(self, places: &Places) -> PathBuf {
        match self {
            Self::Subfolder => places.at(SOURCES),
            Self::LinkedWorktree => places.at(LINKED_WORKTREE),
            Self::Project | Self::Denying | Self::Audit => places.work.clone(),
        }
    }

    /// Derives this stage's policy from the text of the user's.
    pub fn policy(self, text: &str) -> Result<String> {
        let mut policy: Table = text.parse()?;
        match self {
            Self::Project | Self::Subfolder | Self::LinkedWorktree => return Ok(text.into()),
            Self::Audit => {
                // A call that breaks a tool rule or a profile is rightly left out of a draft.
                policy.retain(|key, _| !["tools", "default_action"].contains(&key));
                policy.insert("mode".into(), "audit".into());
            }
            Self::Denying => {
                let files = policy.entry("files").or_insert(Table::new().into());
                let files = files.as_table_mut().context("`files` is not a table")?;
                push(files, "deny", DENIED_FILE.into())?;
                let (command, tool) = (denied_command(), format!("mcp__{MCP_SERVER}__{MCP_TOOL}"));
                let rules = [
                    toml::toml! { name = "Bash" command = command action = "deny" },
                    toml::toml! { name = tool action = "deny" },
                ];
                rules.into_iter().try_for_each(|it| push(&mut policy, "tools", it.into()))?;
            }
        }
        Ok(policy.to_string())
    }
}

pub fn denied_command() -> String {
    format!("{PROGRAM} drill attempt unannounced")
}

fn push(table: &mut Table, key: &str, item: Value) -> Result<()> {
    let list = table.entry(key).or_insert(Value::Array(Vec::new())).as_array_mut();
    list.with_context(|| format!("`{key}` is not a list"))?.push(item);
    Ok(())
}
