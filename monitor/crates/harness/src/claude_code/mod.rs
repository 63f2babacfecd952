//! Claude Code.

mod decoder;
mod hook;
mod spec;
mod telemetry;

use crate::harness::{DrillFiles, Harness, Variables};

/// Set for hooks, the status line and MCP servers, and not for tools.
const PROJECT_VAR: &str = "CLAUDE_PROJECT_DIR";
const SESSION_VAR: &str = "CLAUDE_CODE_SESSION_ID";

pub const HARNESS: Harness = Harness {
    spec: spec::SPEC,
    decoder: decoder::decoder,
    marks_typed_commands: false,
    hook: hook::DIALECT,
    telemetry: Some(telemetry::TELEMETRY),
    database_query: None,
    variables: Variables {
        places: &[
            "CLAUDE_CODE_TMPDIR",
            "CLAUDE_CONFIG_DIR",
            "XDG_CACHE_HOME",
            "XDG_CONFIG_HOME",
            "XDG_DATA_HOME",
            "XDG_RUNTIME_DIR",
            "XDG_STATE_HOME",
        ],
        inherited: &[PROJECT_VAR],
        session_tokens: &["CLAUDE_CODE_MESSAGING_TOKEN"],
        set_by_run: &[],
        mcp_session: Some(SESSION_VAR),
    },
    gateway_arguments: |_| Vec::new(),
    needs_hook_for_gateway: false,
    mcp_call_id: Some("claudecode/toolUseId"),
    drill: DrillFiles { settings: "settings.json", missing: "CLAUDE.md", server_socket: None },
};
