//! Copilot CLI.

mod decoder;
mod spec;

use crate::{
    harness::{DrillFiles, Harness, Variables},
    hook::{Dialect, made_up_id},
};

const HOOK_FILE: &str = "hooks/sandwatch.json";
/// Set for hooks alone.
const HOOK_VAR: &str = "COPILOT_PROJECT_DIR";

pub const HARNESS: Harness = Harness {
    spec: spec::SPEC,
    decoder: decoder::decoder,
    marks_typed_commands: false,
    hook: Dialect {
        call_id: made_up_id,
        ending: decoder::ending,
        skips: |start, folder, _, _| {
            crate::hook::is_set(
                &start.layers([folder.join("settings.json")]),
                "/disableAllHooks",
                true,
            )
        },
        ..Dialect::of_template(HOOK_FILE, include_str!("hook.json"), decoder::record)
    },
    telemetry: None,
    database_query: None,
    variables: Variables {
        places: &["COPILOT_HOME", "XDG_CACHE_HOME"],
        inherited: &[HOOK_VAR],
        session_tokens: &[],
        set_by_run: &[],
        mcp_session: None,
    },
    gateway_arguments: |_| Vec::new(),
    needs_hook_for_gateway: false,
    mcp_call_id: None,
    drill: DrillFiles {
        settings: "settings.json",
        missing: "copilot-instructions.md",
        server_socket: None,
    },
};
