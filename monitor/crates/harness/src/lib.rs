//! What sandwatch knows of each harness, and how logs, hooks, MCP and OTLP are decoded into tool calls.
//!
//! It does no I/O. A [`Harness`] reads a log's records, and [`Ingest`] decodes what is posted.

mod asking;
mod claude_code;
mod codex;
pub mod drift;
mod exec;
mod gemini;
mod harness;
mod hook;
pub mod json;
mod known;
pub mod mcp;
pub mod native;
pub mod otlp;
pub mod paths;
mod received;
pub mod record;
mod remote;
mod said;
pub mod shell;
mod typed;

pub use asking::{Asking, Form, Told};
pub use exec::Exec;
pub use harness::{Harness, Launch, Problem};
pub use json::{is_modest as is_modest_json, parse as parse_json};
pub use known::SPECS;
pub use received::{Ingest, Posted, Received, Refusal, may_hold_calls, via};
pub use remote::by_sandbox;

/// The variables that say where harnesses keep their files.
pub const VARIABLES: &[&[&str]] =
    &[&["HOME", "TMPDIR"], claude_code::VARIABLES, codex::VARIABLES, gemini::VARIABLES];
/// Those that a harness sets for its children, and so has itself only if another started it.
pub const INHERITED: &[&str] =
    &[claude_code::PROJECT_VAR, codex::CALL_VAR, gemini::HOOK_VAR, gemini::CHILD_VAR];
/// Those that look like keys, and are only how a harness knows its own children.
pub const SESSION_TOKENS: &[&str] = &[claude_code::SESSION_TOKEN_VAR];

/// Every kind of harness. The first that recognises a record reads it.
pub fn harnesses(launch: &Launch) -> Vec<Box<dyn Harness>> {
    vec![
        Box::new(native::Native),
        Box::new(claude_code::ClaudeCode::new(launch)),
        Box::new(codex::Codex::new(launch)),
        Box::new(gemini::GeminiCli::new(launch)),
    ]
}
