//! The list of harnesses.

use sandwatch_core::harness::Specs;

#[path = "claude_code/spec.rs"]
mod claude_code;
#[path = "codex/spec.rs"]
mod codex;
#[path = "gemini/spec.rs"]
mod gemini;

pub const SPECS: Specs = Specs {
    known: &[&claude_code::SPEC, &codex::SPEC, &gemini::SPEC],
    generic_starter: include_str!("generic.toml"),
};
