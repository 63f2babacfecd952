//! What sandwatch knows of each harness, and how logs, hooks, MCP and OTLP are decoded into tool calls.
//!
//! It does no I/O. Each [`Harness`] is one value, in a folder of its own, and [`HARNESSES`] lists them.
//! A [`Decoder`] reads a log's records, and [`Ingest`] decodes what is posted.

mod answer;
mod claude_code;
mod codex;
mod configured;
mod conversation;
mod copilot;
mod decoder;
pub mod drift;
mod exec;
mod gemini;
mod guess;
mod harness;
pub mod hook;
mod ingest;
pub mod json;
pub mod mcp;
pub mod model_api;
pub mod native;
mod opencode;
pub mod otlp;
mod patch;
pub mod paths;
mod pi;
pub mod record;
mod remote;
pub mod shell;
#[cfg(test)]
mod tests;
mod typed;

use std::{ffi::OsString, sync::LazyLock};

use sandwatch_core::harness::{Spec, Specs};

pub use answer::Form;
pub use decoder::{Decoder, Format, Launch, Problem};
pub use exec::Exec;
pub use harness::Harness;
pub use ingest::{Ingest, Posted, Received, Refusal, may_hold_calls, via};
pub use remote::by_sandbox;

/// Every harness that sandwatch knows. The first that recognises a log's record reads it.
pub const HARNESSES: &[&Harness] = &[
    &claude_code::HARNESS,
    &codex::HARNESS,
    &gemini::HARNESS,
    &pi::HARNESS,
    &opencode::HARNESS,
    &copilot::HARNESS,
];

/// The part of [`HARNESSES`] that policies, rules and the jail take.
pub const SPECS: Specs = Specs { known: &KNOWN, generic_starter: include_str!("generic.toml") };
const KNOWN: [&Spec; HARNESSES.len()] = {
    let (mut specs, mut index) = ([&HARNESSES[0].spec; HARNESSES.len()], 0);
    while index < specs.len() {
        specs[index] = &HARNESSES[index].spec;
        index += 1;
    }
    specs
};

/// The variables that look like keys, and only let a harness's children reach it.
pub static SESSION_TOKENS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    HARNESSES.iter().flat_map(|it| it.variables.session_tokens).copied().collect()
});

/// The harness that this command starts.
pub fn by_command(command: &str) -> Option<&'static Harness> {
    HARNESSES.iter().copied().find(|it| it.spec.command == command)
}

/// The harness that the program at this path is, going by its file name.
pub fn by_program(path: &std::path::Path) -> Option<&'static Harness> {
    by_command(path.file_name()?.to_str()?)
}

/// A decoder for the native log, and one for each harness.
pub fn decoders(launch: &Launch) -> Vec<Decoder> {
    let native = Decoder::bare(native::NAME, Box::new(native::Native));
    [native].into_iter().chain(HARNESSES.iter().map(|it| (it.decoder)(launch))).collect()
}

/// The variables of a [`Launch`] that any decoder reads.
pub fn launch_variables() -> impl Iterator<Item = &'static str> {
    let places = HARNESSES.iter().flat_map(|it| it.variables.places).copied();
    ["HOME", "TMPDIR"].into_iter().chain(places).chain(inherited_variables())
}

/// The variables that a harness sets for its children, and so has itself only if another started it.
pub fn inherited_variables() -> impl Iterator<Item = &'static str> {
    HARNESSES.iter().flat_map(|it| it.variables.inherited).copied()
}

/// Adds what keeps any harness's work inside a sandbox to its environment. A value that the user has set stays.
pub fn sandbox_environment(mut env: Vec<(OsString, OsString)>) -> Vec<(OsString, OsString)> {
    for (name, value) in HARNESSES.iter().flat_map(|it| it.variables.set_by_run) {
        if env.iter().all(|(set, _)| set != name) {
            env.push((name.into(), value.into()));
        }
    }
    env
}
