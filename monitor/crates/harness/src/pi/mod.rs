//! pi.

mod decoder;
mod spec;

use crate::{
    harness::{DrillFiles, Harness, Variables},
    hook::Dialect,
};

const HOOK_FILE: &str = "extensions/sandwatch.js";

pub const HARNESS: Harness = Harness {
    spec: spec::SPEC,
    decoder: decoder::decoder,
    marks_typed_commands: false,
    hook: Dialect {
        skips: |start, _, _, _| {
            ["--no-extensions", "-ne"]
                .into_iter()
                .find(|it| start.has_flag(it))
                .map(|it| format!("{it} turns extensions off"))
        },
        lacks_log: |start| start.has_flag("--no-session"),
        ..Dialect::of_template(
            HOOK_FILE,
            concat!(include_str!("../hook/announce.js"), include_str!("extension.js")),
            decoder::record,
        )
    },
    telemetry: None,
    database_query: None,
    variables: Variables {
        places: &["PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"],
        inherited: &[],
        session_tokens: &[],
        set_by_run: &[],
        mcp_session: None,
    },
    gateway_arguments: |_| Vec::new(),
    needs_hook_for_gateway: true,
    mcp_call_id: None,
    drill: DrillFiles {
        settings: "settings.json",
        missing: "APPEND_SYSTEM.md",
        server_socket: None,
    },
};
