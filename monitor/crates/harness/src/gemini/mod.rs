//! Gemini CLI.

mod decoder;
mod hook;
mod spec;

use crate::harness::{DrillFiles, Harness, Variables};

/// Set for hooks alone.
const HOOK_VAR: &str = "GEMINI_PROJECT_DIR";
/// Set for MCP servers and for commands.
const CHILD_VAR: &str = "GEMINI_CLI";

pub const HARNESS: Harness = Harness {
    spec: spec::SPEC,
    decoder: decoder::decoder,
    marks_typed_commands: true,
    hook: hook::DIALECT,
    telemetry: None,
    database_query: None,
    variables: Variables {
        places: &["GEMINI_CLI_HOME"],
        inherited: &[HOOK_VAR, CHILD_VAR],
        session_tokens: &[],
        set_by_run: &[],
        mcp_session: None,
    },
    gateway_arguments: |_| Vec::new(),
    needs_hook_for_gateway: false,
    mcp_call_id: None,
    drill: DrillFiles { settings: "settings.json", missing: ".env", server_socket: None },
};
