//! Codex.

mod decoder;
mod hook;
mod spec;
mod trust;

use crate::harness::{DrillFiles, Harness, Variables};

/// Holds the call's id in each command that a call runs.
const CALL_VAR: &str = "CODEX_TOOL_CALL_ID";
/// Interactive Codex hands its work to a background server that all of a user's sessions share. One that runs outside
/// would run the sandbox's commands unseen, and one that starts inside would run those of later sessions outside.
///
/// Codex neither joins nor starts that server while this is set. An empty value selects no remote executor, so commands
/// run in Codex's own process tree. Unlike `--no-daemon`, a variable gets through scripts, shells and `npx`.
const EXECUTOR_VAR: &str = "CODEX_EXEC_SERVER_URL";

pub const HARNESS: Harness = Harness {
    spec: spec::SPEC,
    decoder: decoder::decoder,
    marks_typed_commands: true,
    hook: hook::DIALECT,
    telemetry: None,
    database_query: None,
    variables: Variables {
        places: &["CODEX_HOME", "CODEX_SQLITE_HOME"],
        inherited: &[CALL_VAR],
        session_tokens: &[],
        set_by_run: &[(EXECUTOR_VAR, "")],
        mcp_session: None,
    },
    gateway_arguments: |api| {
        let is_openai = !api.is_for_tools && api.url_env.iter().any(|it| it == "OPENAI_BASE_URL");
        let setting = format!("openai_base_url=\"{}\"", api.address());
        if is_openai { vec!["-c".into(), setting] } else { Vec::new() }
    },
    needs_hook_for_gateway: false,
    mcp_call_id: Some("callId"),
    drill: DrillFiles {
        settings: "config.toml",
        missing: "hooks.json",
        server_socket: Some("app-server-control/app-server-control.sock"),
    },
};
