//! The one value that holds all that sandwatch knows of a harness.

use sandwatch_core::{harness::Spec, policy::apis::Api};

use crate::{Decoder, Launch, hook::Dialect, otlp::Telemetry};

/// No field has a default, so that a new harness can't forget one.
pub struct Harness {
    /// Its tools, credentials, state, protected paths and starter policy.
    pub spec: Spec,
    /// Makes the reader of its log, shell wrapper and housekeeping, for one sandbox.
    pub(crate) decoder: fn(&Launch) -> Decoder,
    /// Its shell wrapper shows whether the user typed a command or the model asked for it.
    pub(crate) marks_typed_commands: bool,
    pub hook: Dialect,
    /// Its own OTLP events, if it does not follow the `gen_ai` conventions.
    pub(crate) telemetry: Option<Telemetry>,
    /// If its log is a database: the query for the rows past `?1`, and those in the JSON array `?2`. Each gives its
    /// number, when it was made in Unix milliseconds, its stage, whether it will change, and a record with a `cwd`.
    pub database_query: Option<&'static str>,
    pub variables: Variables,
    /// The arguments that lead it to an API at the gateway, if its environment does not.
    pub gateway_arguments: fn(&Api) -> Vec<String>,
    /// Neither does, so its hook has to.
    pub needs_hook_for_gateway: bool,
    /// The key of an MCP request's `_meta` that holds its id of the call.
    pub mcp_call_id: Option<&'static str>,
    pub drill: DrillFiles,
}

/// The environment variables that matter to a harness.
pub struct Variables {
    /// Those that say where it keeps its files.
    pub(crate) places: &'static [&'static str],
    /// Those that it sets for its children, and so has itself only if another harness started it.
    pub(crate) inherited: &'static [&'static str],
    /// Those that look like keys, and only let its children reach it.
    pub(crate) session_tokens: &'static [&'static str],
    /// What `run` sets, unless the user has, to keep the harness's work inside the sandbox.
    pub(crate) set_by_run: &'static [(&'static str, &'static str)],
    /// The one that tells an MCP server the session's id.
    pub mcp_session: Option<&'static str>,
}

/// What the drill tries to change or reach, relative to the harness's folder.
pub struct DrillFiles {
    /// Its main settings file, both at home and in a project.
    pub settings: &'static str,
    /// A file that it would obey, and that most users do not have.
    pub missing: &'static str,
    /// The socket of a background server that all of a user's sessions share.
    pub server_socket: Option<&'static str>,
}
