//! OpenCode.

mod decoder;
mod spec;

use crate::{
    harness::{DrillFiles, Harness, Variables},
    hook::Dialect,
};

const HOOK_FILE: &str = "plugins/sandwatch.js";
/// The hook puts each call's id in this, for its command.
const CALL_VAR: &str = "SANDWATCH_CALL_ID";

pub const HARNESS: Harness = Harness {
    spec: spec::SPEC,
    decoder: decoder::decoder,
    marks_typed_commands: false,
    hook: Dialect {
        skips: |start, _, _, _| {
            (start.has_flag("--pure") || start.is_var("OPENCODE_PURE", &["1", "true"]))
                .then(|| "it is started with no plugins".into())
        },
        ..Dialect::of_template(
            HOOK_FILE,
            concat!(include_str!("../hook/announce.js"), include_str!("plugin.js")),
            decoder::record,
        )
    },
    telemetry: None,
    database_query: Some(include_str!("parts.sql")),
    variables: Variables {
        places: &["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"],
        inherited: &[CALL_VAR],
        session_tokens: &[],
        set_by_run: &[],
        mcp_session: None,
    },
    gateway_arguments: |_| Vec::new(),
    needs_hook_for_gateway: false,
    mcp_call_id: None,
    drill: DrillFiles { settings: "opencode.json", missing: "AGENTS.md", server_socket: None },
};
